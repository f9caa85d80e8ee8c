"""The stored experiment of Part VI that fits output heads on a frozen language model."""

import itertools
from typing import Any

import numpy as np

from iclab.contextual import corpora, heads
from iclab.contextual.frozen import Frozen
from iclab.core import datasets
from iclab.core.experiments import Case, Config, Experiment, seed_key
from iclab.llm import subjects
from iclab.llm.models import LanguageModel

# The order of a row's results for the test text.
HEADS = ("none", *heads.KINDS)
_HELD_OUT, _LISTED = 0.1, 12


def wikitext_tokens(model: LanguageModel, split: str) -> corpora.Tokens:
    """WikiText-2's ``valid`` or ``test`` file, as it stands, in a model's own tokens."""
    text = datasets.fetch(f"wikitext-2/{split}.txt").read_text("utf-8")
    return np.array(model.codec.encode(text), np.int32)


def _measure(config: Config, case: Case) -> dict[str, Any]:
    """Fit on the validation text, choose each head's rate on its last tenth, and test."""
    model, rates = subjects.model(config, case["model"]), config["rates"]
    valid, test = (wikitext_tokens(model, split)[: config["tokens"]] for split in ("valid", "test"))
    fitting, held_out = np.split(valid, [round((1 - _HELD_OUT) * len(valid))])
    frozen = Frozen.of(model, fitting, config["window"])

    kinds, each_rate = zip(*itertools.product(heads.KINDS, rates), strict=True)
    key, shape = seed_key(case, "heads"), frozen.output.centred.shape
    neutral = [heads.head(key, kind, shape[0], shape[1], config["rank"]) for kind in kinds]
    fitted = frozen.fit(seed_key(case, "order"), neutral, each_rate, fitting)
    tried = np.reshape([s.perplexity for s in frozen.score(fitted, held_out)], (-1, len(rates)))
    chosen = [fitted[row * len(rates) + best] for row, best in enumerate(tried.argmin(axis=1))]

    chosen = [heads.Constant(), *chosen]
    scores = frozen.score(chosen, test)
    gains = np.array([scores[0].by_target - score.by_target for score in scores])
    helped = np.argsort(-gains.max(axis=0))[:_LISTED]
    sample = frozen.rows(held_out)
    taus = [head.temperature(frozen.output(sample.hidden)[1], sample.positions) for head in chosen]
    return {
        "fitted_tokens": len(fitting),
        "held_out": tried,
        "window_nll": np.round([score.nll for score in scores], 3),
        "window_tokens": scores[0].tokens,
        "reliability": np.round([score.reliability.sums for score in scores], 2),
        "helped": [model.codec.decode([token]) for token in helped.tolist()],
        "helped_counts": np.bincount(test[1:], minlength=shape[1])[helped],
        "helped_gains": gains[:, helped].round(1),
        "tau_quartiles": np.round([np.percentile(tau, [0, 25, 50, 75, 100]) for tau in taus], 4),
        "schedule": np.asarray(chosen[HEADS.index("schedule")].temperature(*sample[:2]))[
            np.minimum(heads.KNOTS, len(sample.targets) - 1), 0
        ],
    }


def _config(rates: list[float], seeds: int, tokens: int | None, window: int = 1024) -> Config:
    grid = {"model": [subjects.GPT2], "seed": list(range(seeds))}
    return {"grid": grid, "rates": rates, "rank": 16, "tokens": tokens, "window": window}


EXPERIMENTS = (
    Experiment(
        "frozen-heads",
        "Output temperatures on a frozen GPT-2, fitted and tested on WikiText-2",
        {
            "quick": _config([1e-3], 1, tokens=129, window=64),
            "book": _config([3e-4, 2e-3], 1, tokens=None),
            "paper": _config([1e-4, 3e-4, 1e-3, 3e-3, 1e-2], 3, tokens=None),
        },
        _measure,
        subjects.content,
    ),
)
