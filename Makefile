PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
SITE_READY := .venv/.site-ready
PRETRAINED_READY := .venv/.pretrained-ready
TESTED_MODELS := chronos:amazon/chronos-2 chronos:amazon/chronos-bolt-tiny language:distilbert/distilgpt2
BENCHMARKS := theory attention simulation accuracy neglected training_time convergence sweeps training causal models table evaluation series series_findings backtest

.PHONY: setup demo test lint bytecode bench docs site pretrained

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --upgrade pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[train,trees,slurm,explore]" --group dev
	touch $@

# The demo needs no extra, so it also runs where JAX has no wheel.
$(BIN)/iclab:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .

demo: $(BIN)/iclab
	@$(BIN)/python examples/demo.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# Where Python may not write bytecode, every command would compile the source again.
bytecode: $(READY)
	$(BIN)/python -m compileall -q src

# Each test process gets one BLAS thread, since the processes already fill the cores.
# A file stays in one process, where its tests share fixtures and compiled programs.
test: lint bytecode
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

bench: bytecode
	for name in $(BENCHMARKS); do \
		env -u OPENBLAS_NUM_THREADS -u OMP_NUM_THREADS $(BIN)/python benchmarks/$$name.py || exit 1; \
	done

docs: $(READY)
	$(BIN)/python scripts/keywords.py
	$(BIN)/python scripts/tables.py

$(SITE_READY): $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --group site
	touch $@

# The extra `pretrained` and the models that its tests use. Of PyTorch, only what they import is compiled.
pretrained: $(PRETRAINED_READY)

$(PRETRAINED_READY): $(READY)
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt torch transformers chronos-forecasting
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/python -c "import iclab, sys; \
		iclab.sweep(iclab.Experiment(dim=1), {}, sys.argv[1:], test_prompts=1)" $(TESTED_MODELS)
	touch $@

# A broken link, or a notebook that fails, stops the build.
site: $(SITE_READY)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --doctree-dir build/doctrees docs build/site
	@echo "Open build/site/index.html"
