"""Part III: in-context likelihood-ratio tests."""

from iclab.llr.baselines import mean_plug_in_logit, nadaraya_watson_logit, variance_plug_in_logit
from iclab.llr.context import as_learner
from iclab.llr.mechanism import (
    Patch,
    ablated_logits,
    logit_lens,
    ov_scores,
    patched_logits,
    probe,
    query_streams,
    record,
    share_of_effect,
    stream_sites,
)
from iclab.llr.metrics import Roc, calibration, correct, log_loss, roc
from iclab.llr.models import Classifier
from iclab.llr.pretraining import Recipe, load
from iclab.llr.tasks import Episodes, ShiftedMean, Task, Variance
from iclab.llr.theory import (
    oracle_logit,
    prior_logit,
    shifted_mean_bayes_logit,
    variance_bayes_logit,
)

__all__ = [
    "Classifier",
    "Episodes",
    "Patch",
    "Recipe",
    "Roc",
    "ShiftedMean",
    "Task",
    "Variance",
    "ablated_logits",
    "as_learner",
    "calibration",
    "correct",
    "load",
    "log_loss",
    "logit_lens",
    "mean_plug_in_logit",
    "nadaraya_watson_logit",
    "oracle_logit",
    "ov_scores",
    "patched_logits",
    "prior_logit",
    "probe",
    "query_streams",
    "record",
    "roc",
    "share_of_effect",
    "shifted_mean_bayes_logit",
    "stream_sites",
    "variance_bayes_logit",
    "variance_plug_in_logit",
]
