"""Fit temperatures on part of a pool of examples, and judge them on the rest."""

import dataclasses
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from tqdm import tqdm

from iclab.core import checks, digests
from iclab.core.errors import InputError
from iclab.llm.exams import Change, Exam
from iclab.llm.fitting import Recipe, check_pool, resume_fit
from iclab.llm.models import Grades, LanguageModel
from iclab.llm.resuming import SavedWork
from iclab.llm.tasks import Task, generator

HELD_OUT = 256
_LEAST_HELD_OUT = 4
# At most one question in this many is held out.
_ONE_IN = 3

_VERDICTS = {1: "gain", 0: "no gain", -1: "loss"}
_ON_EXACT_MATCH = {
    1: "Gain: the tuned model answers more of the held-out examples exactly.",
    0: "No gain shown: the change in exact match is within the noise.",
    -1: "Loss: the tuned model answers fewer held-out examples exactly. Keep the original.",
}
_ON_NLL = {
    -1: "The held-out answers are likelier under the tuned model.",
    0: "The change in NLL is within the noise.",
    1: "The held-out answers are less likely under the tuned model.",
}


class Tuning(NamedTuple):
    """Fitted temperatures, and what they change on examples that the fit never saw."""

    temperatures: Float[np.ndarray, "layers heads"]
    exact_match: Change
    nll: Change
    fitted: int
    held_out: int
    recipe: Recipe

    @property
    def verdict(self) -> str:
        """Whether exact match shows a "gain", "no gain" or a "loss"."""
        return _VERDICTS[self.exact_match.sign]

    def as_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON. Exact match is a fraction, and NLL is in nats per answer."""
        return {
            "recipe": dataclasses.asdict(self.recipe),
            "fitted": self.fitted,
            "held_out": self.held_out,
            "exact_match": self.exact_match._asdict(),
            "nll": self.nll._asdict(),
            "verdict": self.verdict,
            "temperatures": self.temperatures.tolist(),
        }

    def report(self) -> str:
        """Before and after as a table, and the verdict in words."""
        lines = [
            f"{self.fitted} examples to fit on, {self.held_out} held out",
            f"{'':<13}{'before':>8}{'after':>8}{'change':>8}   95% interval",
        ]
        rows = ("exact match %", self.exact_match.times(100), 1), ("NLL, nats", self.nll, 2)
        for name, (before, after, change, _, low, high), digits in rows:
            lines.append(
                f"{name:<13}{before:>8.{digits}f}{after:>8.{digits}f}{change:>+8.{digits}f}"
                f"   {low:+.{digits}f} to {high:+.{digits}f}"
            )
        verdict = f"{_ON_EXACT_MATCH[self.exact_match.sign]} {_ON_NLL[self.nll.sign]}"
        return "\n".join([*lines, "", *textwrap.wrap(verdict, 76)])


def hold_out(key: PRNGKeyArray, task: Task, noise: float = 0.0, held_out: int = HELD_OUT) -> Task:
    """Split the task's pool into a pool to fit on, and questions to judge the fit by.

    The questions are a third of the different inputs, or `held_out` if that is fewer. No input
    is on both sides, and any that is among the task's own questions is on neither. `noise`
    makes a share of the new pool's answers wrong, once and for all. The questions keep theirs.
    """
    held_out = checks.count("held_out", held_out, least=_LEAST_HELD_OUT)
    order_key, noise_key = jax.random.split(key)
    reserved = {question.words for question in task.questions}
    order = generator(order_key).permutation(len(task.pool))
    pool = [task.pool[index] for index in order if task.pool[index].words not in reserved]
    distinct = list({example.words: example for example in pool}.values())
    if len(distinct) < _ONE_IN * _LEAST_HELD_OUT:
        raise InputError(
            f"too few examples: tuning needs at least {_ONE_IN * _LEAST_HELD_OUT} with different "
            f"inputs, and there are {len(distinct)}. A hundred or more serve much better."
        )
    questions = distinct[: min(held_out, len(distinct) // _ONE_IN)]
    asked = {question.words for question in questions}
    kept = Task([example for example in pool if example.words not in asked], questions)
    return dataclasses.replace(task, pool=kept.noisy_pool(noise_key, noise), questions=questions)


def tune(
    key: PRNGKeyArray,
    model: LanguageModel,
    task: Task,
    shots: int = 6,
    noise: float = 0.0,
    recipe: Recipe | None = None,
    held_out: int = HELD_OUT,
    progress: bool = False,
    checkpoint: str | Path | None = None,
) -> Tuning:
    """Fit attention temperatures to the task's pool, and measure them on a held-out part of it.

    The task's questions play no part, so they remain a fair test. With a `checkpoint`, every step
    is saved in that file, and the same call goes on from it. One that was made with other
    settings, examples or weights is refused.
    """
    recipe = recipe or Recipe()
    if recipe.dials == "gain":
        raise InputError("tune fits temperatures. For the control with gains, call fitting.fit.")
    split_key, exam_key, fit_key = jax.random.split(key, 3)
    split = hold_out(split_key, task, noise, held_out)
    distinct = len({example.words for example in split.pool})
    if distinct <= shots:
        raise InputError(
            f"too few examples for {shots} shots: only {distinct} different ones are left to fit "
            f"on, after {len(split.questions)} are held out"
        )
    exam = Exam.of(exam_key, model, split, shots)
    saved = SavedWork()
    if checkpoint:
        check_pool(model, split, shots)
        settings = {"shots": shots, "noise": noise, "held_out": held_out}
        saved = SavedWork(Path(checkpoint), settings | _identity(key, model, task, recipe))

    temperatures = resume_fit(saved, fit_key, model, split, shots, recipe, progress).temperatures
    with tqdm(desc="held out", total=2 * len(exam.answers), disable=not progress) as bar:

        def grades(name: str, temperature: Any) -> Grades:
            found: Grades | None = saved.find(name, like=Grades(np.empty(0), np.empty(0, bool)))
            if found:
                bar.update(len(exam.answers))
                return found
            found = exam.grade(model, temperature, bar.update)
            saved.store(name, found)
            return found

        before, after = grades("before", 1.0), grades("after", temperatures)
    return Tuning(
        temperatures,
        Change.of(before.exact_match, after.exact_match, exam.draws),
        Change.of(-before.log_likelihood, -after.log_likelihood, exam.draws),
        len(split.pool),
        len(split.questions),
        dataclasses.replace(recipe, trusted=recipe.trusted_in(split.pool)),
    )


def _identity(
    key: PRNGKeyArray, model: LanguageModel, task: Task, recipe: Recipe
) -> dict[str, Any]:
    examples = digests.of_json([list(task.pool), list(task.questions)])
    return {
        **dataclasses.asdict(recipe),
        "seed": int.from_bytes(np.asarray(jax.random.key_data(key), ">u4").tobytes()),
        "template": task.template,
        "dtype": model.decoder.blocks[0].attention.query.weight.dtype.name,
        digests.ENTRY: {"the examples": examples, "the model": model.digest},
    }
