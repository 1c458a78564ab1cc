"""The settings that each formula understands, so that it can refuse all others."""

from iclab import tasks
from iclab._experiment.scope import PAPERS, PRETRAINING_ONLY, Scope, anything, of_kind

_READ = (*PAPERS, "noise_kernel")
_SINGLE_INDEX = {
    "task": of_kind(tasks.SingleIndex, tasks.Relu, tasks.Sign, tasks.Logistic),
    "n_prompts": anything,
}

ATTENTION = Scope("the theory", "iclab simulate", _READ, _SINGLE_INDEX)
RIDGE = Scope(
    "the theory of ridge and least squares",
    "iclab evaluate",
    _READ,
    _SINGLE_INDEX,
    PRETRAINING_ONLY,
)
BAYES = Scope(
    "the theory of bayes-ridge", "iclab evaluate", _READ, irrelevant=PRETRAINING_ONLY
)
LEMMA1 = Scope("lemma1", "ReducedModel.risk or iclab.evaluate", _READ, _SINGLE_INDEX)
LEMMA2 = Scope("lemma2", "ReducedModel.risk or iclab.evaluate")
