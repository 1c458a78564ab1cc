# The public names. `__init__.py` loads each on first use.

from . import asymptotics as asymptotics
from . import baselines as baselines
from . import design as design
from . import kernels as kernels
from . import methods as methods
from . import models as models
from . import noise as noise
from . import spectra as spectra
from . import tasks as tasks
from . import tokens as tokens
from ._experiment.batches import Prompts as Prompts
from ._experiment.experiment import Experiment as Experiment
from ._experiment.prompts import PromptDistribution as PromptDistribution
from ._experiment.streams import prompt_batches as prompt_batches
from ._experiment.streams import sample_prompts as sample_prompts
from ._experiment.streams import sample_tasks as sample_tasks
from ._predictors.evaluate import evaluate as evaluate
from ._predictors.evaluation import Evaluation as Evaluation
from ._predictors.prediction import Prediction as Prediction
from ._series.backtest import Backtest as Backtest
from ._series.backtest import Backtests as Backtests
from ._series.backtest import backtest as backtest
from ._series.diagnose import Diagnosis as Diagnosis
from ._series.diagnose import diagnose as diagnose
from ._settling.result import Theory as Theory
from ._settling.theory import theory as theory
from ._simulation.result import Simulation as Simulation
from ._simulation.risk import ReducedModel as ReducedModel
from ._simulation.simulate import simulate as simulate
from ._support.errors import ComputationError as ComputationError
from ._support.errors import InputError as InputError
from ._sweeps.fitting import fit_power_laws as fit_power_laws
from ._sweeps.learning_curves import learning_curves as learning_curves
from ._sweeps.plot import plot_sweep as plot_sweep
from ._sweeps.reports import SweepWarning as SweepWarning
from ._sweeps.slurm import Slurm as Slurm
from ._sweeps.sweep import export_sweep as export_sweep
from ._sweeps.sweep import load_sweep as load_sweep
from ._sweeps.sweep import sweep as sweep
from ._training.inspection import Inspection as Inspection
from ._training.result import Training as Training
from ._training.train import train as train
from ._training.trained import TrainedModel as TrainedModel

__version__: str
