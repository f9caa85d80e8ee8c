"""The stored experiments of Part VI that train a word-level model from scratch."""

import dataclasses
from typing import Any

from iclab.contextual import analysis, corpora, pretraining
from iclab.contextual.lstm import Dropout
from iclab.contextual.pretraining import Recipe
from iclab.core import training
from iclab.core.errors import InputError
from iclab.core.experiments import Case, Config, TrainingExperiment, seed_key

# Each variant's head, and the temperature that it starts from.
Variants = dict[str, tuple[str, float]]

# "contextual" has α = 1, β ≈ 0.5.
VARIANTS = {
    "contextual": ("contextual", 2.0),
    "contextual from 1": ("contextual", 1.0),
    "constant 2": ("constant", 2.0),
    "baseline": ("constant", 1.0),
    "constant 0.5": ("constant", 0.5),
    "schedule": ("schedule", 1.0),
    "per context": ("per context", 1.0),
    "additive": ("additive", 1.0),
    "log-linear": ("log-linear", 1.0),
    "contextual from 0.5": ("contextual", 0.5),
}
_AT_PAPER_SCALE = ["contextual", "constant 2", "baseline", "schedule", "per context", "additive"]

# The settings in the README and main.py of github.com/zihangdai/mos, the paper's base model.
# The head's rank is the book's choice.
PAPER_PTB = Recipe(
    rank=280,
    features=280,
    widths=(960, 960, 620),
    softmaxes=15,
    epochs=1000,
    batch=12,
    length=70,
    spread=5.0,
    optimizer="averaged sgd",
    learning_rate=20.0,
    clip=0.25,
    weight_decay=1.2e-6,
    dropout=Dropout(words=0.1, inputs=0.4, weights=0.5, between=0.225, outputs=0.4, latents=0.29),
    activation=2.0,
    slowness=1.0,
    start_at_unigram=False,
)
PAPER_WIKITEXT = dataclasses.replace(
    PAPER_PTB,
    rank=300,
    features=300,
    widths=(1150, 1150, 650),
    batch=15,
    learning_rate=15.0,
    dropout=Dropout(words=0.1, inputs=0.55, weights=0.5, between=0.2, outputs=0.4, latents=0.29),
)
_QUICK = Recipe(rank=2, features=8, widths=(8,), epochs=1)
# These rates and this length were set before any run with them, and are not tuned.
_WITH_DROPOUT = Recipe(epochs=5, dropout=Dropout(inputs=0.1, outputs=0.1, latents=0.1))
_QUICK_WITH_DROPOUT = dataclasses.replace(_QUICK, dropout=_WITH_DROPOUT.dropout)
# The level with the lowest validation loss in "ptb-levels".
_BEST_LEVEL = 0.25


def corpus(config: Config) -> corpora.Corpus:
    """The configuration's corpus, with each text cut to its ``"tokens"`` if that is set."""
    if "train_file" not in config:
        whole = corpora.penn_treebank()
    elif config["train_file"]:
        whole = corpora.wikitext(config["train_file"])
    else:
        raise InputError("WikiText-2's training text has no pinned copy: name it with --train-file")
    if (size := config.get("vocabulary")) not in (None, len(whole.vocabulary)):
        raise InputError(
            f"{config['train_file']} has {len(whole.vocabulary):,} distinct words, and "
            f"WikiText-2's word-level training text has {size:,}"
        )
    texts = (text[: config["tokens"]] for text in (whole.train, whole.valid, whole.test))
    return corpora.Corpus(whole.vocabulary, *texts)


def _content(config: Config) -> dict[str, str]:
    return {"the corpus": corpus(config).digest}


def recipe(config: Config, variant: str) -> Recipe:
    """The configuration's recipe, with one variant's head."""
    head, tau = config["variants"][variant]
    return Recipe(**config["recipe"] | {"head": head, "tau": tau})


def _job(config: Config, case: Case) -> training.Job:
    """A seed's variants share their first weights, their batches and their dropout masks."""
    return pretraining.job(seed_key(case, "train"), recipe(config, case["variant"]), corpus(config))


def _measure(config: Config, case: Case, trained: training.Trained) -> dict[str, Any]:
    return analysis.report(trained.model, corpus(config), recipe(config, case["variant"]).tau)


def _named(*names: str) -> Variants:
    return {name: VARIANTS[name] for name in names}


def _constants(*levels: float) -> Variants:
    return {f"constant {level:g}": ("constant", level) for level in levels}


def _rivals(level: float) -> Variants:
    return {head: (head, level) for head in ("constant", "contextual", "schedule")}


def _config(
    base: Recipe, variants: Variants, seeds: int, tokens: int | None = None, **more: Any
) -> Config:
    return {
        "grid": {"variant": list(variants), "seed": list(range(seeds))},
        "variants": dict(variants),
        "recipe": dataclasses.asdict(base),
        "tokens": tokens,
        **more,
    }


EXPERIMENTS = (
    TrainingExperiment(
        "ptb-heads",
        "Word-level LSTMs on Penn Treebank, with each kind of output temperature",
        {
            "quick": _config(_QUICK, _named("contextual"), 1, tokens=1024),
            "book": _config(Recipe(), VARIANTS, 2),
            "paper": _config(PAPER_PTB, _named(*_AT_PAPER_SCALE), 3),
        },
        _job,
        _measure,
    ),
    TrainingExperiment(
        "ptb-levels",
        "Which constant temperature suits a word-level LSTM that is trained with dropout",
        {
            "quick": _config(_QUICK_WITH_DROPOUT, _constants(0.5), 1, tokens=1024),
            "book": _config(_WITH_DROPOUT, _constants(0.125, 0.25, 0.5, 1.0), 1),
            "paper": _config(PAPER_PTB, _constants(0.5, 1.0, 2.0, 4.0), 1),
        },
        _job,
        _measure,
    ),
    TrainingExperiment(
        "ptb-dropout",
        "The contextual head against a constant and a schedule, from one level and with dropout",
        {
            "quick": _config(_QUICK_WITH_DROPOUT, _named("contextual"), 1, tokens=1024),
            "book": _config(_WITH_DROPOUT, _rivals(_BEST_LEVEL), 3),
            "paper": _config(PAPER_PTB, _rivals(2.0), 3),
        },
        _job,
        _measure,
    ),
    TrainingExperiment(
        "wikitext-heads",
        "The paper's model on WikiText-2, with and without its contextual temperature",
        {
            "quick": _config(
                _QUICK, _named("contextual"), 1, tokens=1024, train_file=None, vocabulary=None
            ),
            "paper": _config(
                PAPER_WIKITEXT,
                _named("contextual", "baseline"),
                3,
                train_file=None,
                vocabulary=33278,
            ),
        },
        _job,
        _measure,
        _content,
    ),
)
