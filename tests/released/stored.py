"""Small files of each stored format: how a release writes them, and what it reads from them."""

import dataclasses

import jax
import numpy as np

from iclab import bayes, catalog, contextual, diversity, llm, llr

KEY = jax.random.key(0)
TOKENS = np.array([1, 2, 3, 0, 4, 2, 1, 0], np.int32)
EXPERIMENT = "diversity-settings"


def jobs():
    sizes = {"steps": 20, "batch": 4, "layers": 1, "width": 4, "heads": 1, "hidden": 4}
    corpus = contextual.Corpus([*"abcde"], *[np.tile(TOKENS, 8)] * 3)
    words = contextual.Recipe("contextual", rank=2, features=4, widths=(4,), batch=2, length=4)
    return {
        "bayes": bayes.Recipe(width=2, length=3, steps=10).job(KEY, bayes.curves()),
        "llr": llr.Recipe(**sizes).job(KEY, llr.ShiftedMean(dim=2, examples=3)),
        "diversity": diversity.Recipe(**sizes).job(KEY, diversity.Problem("linear", 2, 3), 90),
        "contextual": contextual.job(KEY, words, corpus),
    }


def model_output(part, folder):
    """What a part's model makes of fixed inputs, which no random stream can change."""
    path = folder / "checkpoints" / f"{part}.safetensors"
    xs, ys = np.sin(np.arange(8.0)).reshape(4, 2), np.array([1.0, 0.0, 1.0])
    match part:
        case "bayes":
            return bayes.load(path)(xs[:, :1], ys)
        case "llr":
            return llr.load(path)(xs[:3], ys.astype(int), xs[3])
        case "diversity":
            return diversity.load(path)(xs[:3], ys)
        case "contextual":
            return contextual.perplexity(contextual.load(path), TOKENS)


def tuned_output(folder):
    return llm.load(folder / "tuned").log_likelihood("the cat sat", [" on", " there"])


def experiment_with(config):
    """The run keeps the release's configuration, whatever the quick scale has since become."""
    return dataclasses.replace(catalog.EXPERIMENTS[EXPERIMENT], configs={"quick": config})
