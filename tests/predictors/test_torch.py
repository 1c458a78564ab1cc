"""A PyTorch module is scored as it is."""

from pathlib import Path

import pytest

import iclab
from iclab import Experiment, InputError
from iclab._predictors.prediction import Prediction

torch = pytest.importorskip("torch")
nn = torch.nn

EXPERIMENT = Experiment(dim=3, context_length=6)


class Network(nn.Module):
    """It gives the last label, through a layer and dropout that must change nothing."""

    def __init__(self, finish=lambda mean: mean):
        super().__init__()
        self.layer = nn.Linear(4, 1, bias=False)
        self.layer.weight.data = torch.tensor([[0.0, 0, 0, 1]])
        self.dropout = nn.Dropout(0.5)
        self.finish = finish

    def forward(self, x, y, x_query):
        features = torch.cat([x_query, y[:, -1:]], dim=1)
        return self.finish(self.dropout(self.layer(features)))


def scored(predictor, experiment=EXPERIMENT):
    return iclab.evaluate(experiment, predictor, by_position=True, test_prompts=40)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_module_is_scored_without_dropout_and_is_left_as_it_was(dtype):
    network = Network().to(dtype)
    network.layer.eval()
    expected = scored(lambda x, y, x_query: y[:, -1])
    assert scored(network).position_errors == pytest.approx(expected.position_errors)
    assert (network.training, network.layer.training) == (True, False)


def test_a_module_may_say_how_sure_it_is():
    found = scored(Network(lambda mean: (mean, 1 + mean**2)))
    expected = scored(lambda x, y, x_query: (y[:, -1], 1 + y[:, -1] ** 2))
    assert found.log_loss == pytest.approx(expected.log_loss)

    binary = EXPERIMENT.replace(task="logistic")
    found = scored(Network(Prediction.from_log_odds), binary)
    expected = scored(lambda x, y, x_query: Prediction.from_log_odds(y[:, -1]), binary)
    assert found.log_loss == pytest.approx(expected.log_loss)


@pytest.mark.parametrize(
    ("module", "dim", "words"),
    [
        (nn.Linear(3, 1), 3, r"forward\(self, x, y, x_query\)"),
        (Network(), 5, r"\(40, 6, 5\).*--dim"),
        (Network(lambda mean: mean.repeat(1, 7)), 3, r"shape \(40, 7\).*\(40,\)"),
    ],
)
def test_wrong_shapes_are_refused_with_the_right_ones(module, dim, words):
    with pytest.raises(InputError, match=words):
        scored(module, EXPERIMENT.replace(dim=dim))


def test_a_sweep_takes_a_module_and_notices_new_weights(tmp_path):
    network = Network()

    def error():
        table = iclab.sweep(
            EXPERIMENT, {}, {"net": network}, test_prompts=40, out=tmp_path
        )
        return table.icl_error.item()

    assert error() == pytest.approx(scored(network).icl_error)
    network.layer.weight.data *= 2
    assert error() == pytest.approx(scored(network).icl_error)


def test_the_manuals_module_runs_and_is_scored_by_its_name(cli, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/evaluation.md").read_text("utf-8")
    code = page.split("```py\n")[1].split("```")[0]
    (tmp_path / "manuals_module.py").write_text(code.split("\nresult = ")[0], "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    torch.manual_seed(0)
    flags = "--dim 4 --context-length 16 --predictor manuals_module:model"
    assert cli(f"evaluate {flags} --json").json["icl_error"] == pytest.approx(
        0.2, abs=0.05
    )
