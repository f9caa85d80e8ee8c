"""Every part's experiments and rules in one place, since `core` may import no part."""

import dataclasses
from typing import TYPE_CHECKING

from iclab.bayes import claims as bayes_claims
from iclab.bayes import experiments as bayes_experiments
from iclab.contextual import claims as contextual_claims
from iclab.contextual import experiments as contextual_experiments
from iclab.contextual import frozen_experiments
from iclab.core import claims, results, tables
from iclab.diversity import claims as diversity_claims
from iclab.diversity import experiments as diversity_experiments
from iclab.diversity import long_experiments
from iclab.foundations import experiments as foundations_experiments
from iclab.llm import claims as llm_claims
from iclab.llm import experiments as llm_experiments
from iclab.llm import rival_experiments, tuning_experiments
from iclab.llr import claims as llr_claims
from iclab.llr import experiments as llr_experiments
from iclab.synthesis import claims as synthesis_claims
from iclab.synthesis import experiments as synthesis_experiments
from iclab.temperature import claims as temperature_claims
from iclab.temperature import experiments as temperature_experiments

if TYPE_CHECKING:
    import pandas as pd

EXPERIMENTS = {
    experiment.name: experiment
    for experiment in (
        *foundations_experiments.EXPERIMENTS,
        *temperature_experiments.EXPERIMENTS,
        *bayes_experiments.EXPERIMENTS,
        *llr_experiments.EXPERIMENTS,
        *diversity_experiments.EXPERIMENTS,
        *long_experiments.EXPERIMENTS,
        *llm_experiments.EXPERIMENTS,
        *tuning_experiments.EXPERIMENTS,
        *rival_experiments.EXPERIMENTS,
        *contextual_experiments.EXPERIMENTS,
        *frozen_experiments.EXPERIMENTS,
        *synthesis_experiments.EXPERIMENTS,
    )
}
RULES = (
    *temperature_claims.RULES,
    *bayes_claims.RULES,
    *llr_claims.RULES,
    *diversity_claims.RULES,
    *llm_claims.RULES,
    *contextual_claims.RULES,
    *synthesis_claims.RULES,
)


def ledger() -> list[claims.Row]:
    """All the claims, judged on the book's stored results.

    Returns:
        A row for each claim.
    """
    return [_with_train_file(row) for row in claims.ledger(RULES)]


def _with_train_file(row: claims.Row) -> claims.Row:
    """WikiText-2's training text has no pinned copy, so its command must name the reader's."""
    if "wikitext-heads" not in row.command.split():
        return row
    return dataclasses.replace(row, command=f"{row.command} --train-file wiki.train.tokens")


def ledger_frame() -> "pd.DataFrame":
    """The `ledger` as a pandas DataFrame.

    Returns:
        A row for each claim, and a column of text for each field of `claims.Row`.
    """
    import pandas as pd

    return pd.DataFrame(ledger()).map(str)


def summary(chapter: str) -> str:
    """The verdicts on the claims that one chapter tests.

    Args:
        chapter: The chapter's file name, without its suffix.

    Returns:
        Each claim with its verdict and the evidence, as text.
    """
    return claims.as_text(_tested_in(chapter))


def show(chapter: str) -> None:
    """Display, in a notebook, the verdicts on the claims that one chapter tests.

    Args:
        chapter: The chapter's file name, without its suffix.
    """
    rows = _tested_in(chapter)
    tables.show(
        {
            "Claim and verdict": [f"{row.id}. {row.claim}: {row.verdict}." for row in rows],
            "Evidence": [_evidence(row) for row in rows],
        }
    )


def rejudged(result: results.Result) -> str:
    """The verdicts on the claims that one experiment tests, with a new result of it.

    Args:
        result: The result, which stands in for the book's. Other experiments keep the book's.

    Returns:
        Each claim with its verdict and the evidence, as text.
    """

    def load(name: str) -> results.Result:
        return result if name == result.experiment else results.load(name)

    tested = {rule.claim for rule in RULES if rule.experiment == result.experiment}
    return claims.as_text(_rows(tested, load))


def _tested_in(chapter: str) -> list[claims.Row]:
    return _rows({rule.claim for rule in RULES if rule.chapter == chapter})


def _rows(wanted: set[str], load: claims.Load | None = None) -> list[claims.Row]:
    """Each claim is judged by all of its rules, so that it has one verdict wherever it is shown."""
    rows = claims.ledger((rule for rule in RULES if rule.claim in wanted), load)
    return [row for row in rows if row.id in wanted]


def _evidence(row: claims.Row) -> str:
    parts = {"The paper": row.paper, "Ours": row.ours, "Scale": row.scale}
    sentences = [f"{label}: {text}." for label, text in parts.items() if text]
    return " ".join([*sentences, claims.HINDSIGHT] if row.hindsight else sentences)
