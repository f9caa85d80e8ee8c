"""Part V: the attention temperature of pretrained language models."""

from iclab.llm.examples import Example, read_examples
from iclab.llm.exams import Change, Exam
from iclab.llm.export import read_temperatures, save_folded
from iclab.llm.fitting import Fit, Recipe, fit
from iclab.llm.loading import load
from iclab.llm.models import LanguageModel
from iclab.llm.moments import ScoreMoments, score_moments
from iclab.llm.sweeps import Sweep, sweep
from iclab.llm.tasks import Task, sample_task, sciq
from iclab.llm.tuning import Tuning, hold_out, tune

__all__ = [
    "Change",
    "Exam",
    "Example",
    "Fit",
    "LanguageModel",
    "Recipe",
    "ScoreMoments",
    "Sweep",
    "Task",
    "Tuning",
    "fit",
    "hold_out",
    "load",
    "read_examples",
    "read_temperatures",
    "sample_task",
    "save_folded",
    "sciq",
    "score_moments",
    "sweep",
    "tune",
]
