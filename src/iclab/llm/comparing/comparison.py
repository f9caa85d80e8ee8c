"""`compare`: test methods on the same folds of a pool of examples, and refit the best."""

import collections
import dataclasses
import math
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from iclab.core import checks, digests
from iclab.core.errors import InputError
from iclab.llm.comparing import contest, folder, metrics
from iclab.llm.comparing import rows as preparing
from iclab.llm.comparing.asking import most_answer_tokens, token_count
from iclab.llm.comparing.contest import Entry
from iclab.llm.comparing.features import Features
from iclab.llm.comparing.methods import NEED_MODEL, STACK, STACK_WITHOUT_MODEL, chosen
from iclab.llm.comparing.predictor import Predictor
from iclab.llm.comparing.report import Comparison, Score, Suspect, Winner
from iclab.llm.comparing.rows import Rows
from iclab.llm.comparing.stack import Doubts
from iclab.llm.comparing.tfidf import Tfidf
from iclab.llm.comparing.trials import Setting
from iclab.llm.comparing.work import Work
from iclab.llm.encoder import SentenceEncoder
from iclab.llm.examples import Example
from iclab.llm.fitting import Recipe
from iclab.llm.models import LanguageModel
from iclab.llm.tasks import Task, generator

# The default budget. It leaves time for loading and saving, within 3 minutes for 400 rows. A large
# file gets less for each row, or it would fit in more methods and its time would outgrow its size.
_SECONDS_A_ROW, _LEAST_SECONDS = 0.25, 150.0
_STACKS = (STACK, STACK_WITHOUT_MODEL)


def compare(
    key: PRNGKeyArray,
    model: LanguageModel | None,
    task: Task,
    encoder: SentenceEncoder | None = None,
    methods: Iterable[str] | None = None,
    shots: int = 6,
    answers: str | None = None,
    minutes: float | None = None,
    recipe: Recipe | None = None,
    lines: Sequence[int] | None = None,
    progress: bool = False,
    checkpoint: str | Path | None = None,
) -> Comparison:
    """Test methods on the same five folds of the task's pool, and refit the best on all of it.

    Args:
        key: The random key that deals the folds and draws the demonstrations.
        model: The language model, or None to do without one.
        task: The examples, some of which may be wrong, and their template. Its questions, if it has
            any, are taken to be right. They test the winner, and play no part in choosing it.
        encoder: A sentence encoder from `load_encoder`, or None to do without one.
        methods: Some of "majority", "tfidf", "encoder", "hidden-states", "random", "trusted",
            "channel", "nearest", "filtered", "temperatures" and "stack". By default they are all
            that suit the answers and the models given, but for "temperatures".
        shots: The number of demonstrations in a prompt.
        answers: "labels" or "free". By default answers are labels if each occurs three times or
            more on average.
        minutes: The time after which the dearer methods are left out. By default it is 1 for each
            240 examples and at least 2.5, and there is no limit if `methods` is given.
        recipe: How temperatures are fitted. The default is ``Recipe()``.
        lines: The number of each example's line in its file, for the list of suspects. By default
            they are counted from 1.
        progress: Whether to show progress bars.
        checkpoint: A folder in which the slow steps are kept, so that the same call goes on from
            them. One that was made with other settings, examples or weights is refused.

    Returns:
        Each method's accuracy, the winner as a `Predictor`, and the labels that may be wrong.

    Examples:
        >>> colours = {"grass": "green", "snow": "white", "coal": "black"}
        >>> pool = [Example(f"{n} {thing}", colours[thing]) for thing in colours for n in range(10)]
        >>> found = compare(jax.random.key(0), None, Task(pool, []))
        >>> found.best, found.predictor.predict(["more snow"]).answers
        ('tfidf', ['white'])
    """
    shots, recipe = checks.count("shots", shots, least=0), recipe or Recipe()
    if recipe.dials == "gain":
        raise InputError("compare fits temperatures, and not gains")
    lines = range(1, len(task.pool) + 1) if lines is None else lines
    if len(lines) != len(task.pool):
        raise InputError(f"there are {len(lines)} lines for {len(task.pool)} examples")
    folds_key, methods_key, luck_key = jax.random.split(key, 3)
    rows = preparing.prepare(generator(folds_key), task.pool, answers)
    questions = preparing.fair_questions(rows, task.questions)
    names = _available(chosen(methods, bool(rows.classes)), methods is not None, model, encoder)
    _check_shots(rows, names, shots)

    tfidf = Tfidf.fit(rows.texts)
    features = Features(task.template, tfidf, encoder, model, task.instruction, task.chat)
    prompts = any(name in NEED_MODEL for name in names)
    answer_tokens = _answer_tokens(model, rows) if model and prompts else 0
    work = Work(
        Path(checkpoint) if checkpoint else None,
        _identity(key, rows, features, shots, recipe),
        _budget(minutes, methods is not None, len(rows.examples)),
        progress,
    )
    setting = Setting(methods_key, rows, features, answer_tokens, shots, recipe, work)
    run = contest.of_labels if rows.classes else contest.of_free_answers
    entries, unfinished, doubts = run(names, setting)

    scores = [_score(entry, rows) for entry in entries]
    correct = np.array([_correct(entry, rows) for entry in entries])
    head_starts = _head_starts(scores, correct)
    # Among equals the first, which is the cheapest, wins.
    best = entries[int((correct.sum(axis=1) + head_starts).argmax())]
    voters, weights = best.refit()
    predictor = Predictor(best.name, rows.classes, voters, weights, features, answer_tokens)
    if questions:
        winner = _on_questions(predictor, questions)
    else:
        rng = generator(luck_key)
        accuracy = metrics.accuracy_without_luck(rng, correct, rows.groups, head_starts)
        winner = _winner("examples", accuracy, rows.examples, best.answers, bool(rows.classes))
    commonest = max(collections.Counter(each.output for each in rows.examples).values())
    informative = max(score.low for score in scores) > commonest / len(rows.examples)
    return Comparison(
        methods=scores,
        best=best.name,
        winner=winner,
        noise=doubts.noise if doubts else None,
        noise_interval=doubts.interval if doubts else None,
        suspects=_suspects(doubts, rows, task.pool, lines) if doubts else [],
        model_gain=_model_gain(entries, rows),
        beats_majority=informative,
        unfinished=unfinished,
        examples=len(rows.examples),
        predictor=predictor,
    )


def _available(
    names: list[str], asked: bool, model: LanguageModel | None, encoder: SentenceEncoder | None
) -> list[str]:
    """The methods whose models are at hand. One that was `asked` for must have its model."""
    lacking = [
        name
        for name in names
        if (name in NEED_MODEL and model is None) or (name == "encoder" and encoder is None)
    ]
    if lacking and (asked or lacking == names):
        needed = "an encoder" if lacking[0] == "encoder" else "a language model"
        raise InputError(f"the method {lacking[0]} needs {needed}, and none was given")
    return [name for name in names if name not in lacking]


def _check_shots(rows: Rows, names: list[str], shots: int) -> None:
    if 0 < shots < len(rows.classes) and {"random", "trusted", "temperatures"} & set(names):
        warnings.warn(
            f"there are {len(rows.classes)} classes and {shots} shots, so a prompt can't show "
            "every class. All are still scored, but random demonstrations may do poorly.",
            stacklevel=3,
        )
    fewest = min(rows.outside(fold).sum() for fold in range(preparing.FOLDS))
    if shots > fewest and any(name in NEED_MODEL and name != "hidden-states" for name in names):
        raise InputError(
            f"too few examples for {shots} shots: only {fewest} are left while a fold is held out"
        )


def _answer_tokens(model: LanguageModel, rows: Rows) -> int:
    """The room to leave for an answer. A label is never cut, since it has to be scored whole."""
    longest = max(token_count(model, f" {each.output}") for each in rows.examples)
    if rows.classes:
        return longest
    most = most_answer_tokens(model)
    if longest > most or any("\n" in each.output for each in rows.examples):
        warnings.warn(
            f"the model writes one line of about {most} tokens at most, so the answers that are "
            "longer can't be matched",
            stacklevel=3,
        )
    return min(longest, most)


def _budget(minutes: float | None, asked: bool, rows: int) -> float:
    if minutes is None:
        return math.inf if asked else max(_LEAST_SECONDS, _SECONDS_A_ROW * rows)
    if not minutes >= 0:
        raise InputError(f"minutes must be zero or more, but got {minutes}")
    return 60 * minutes


def _identity(
    key: PRNGKeyArray, rows: Rows, features: Features, shots: int, recipe: Recipe
) -> dict[str, Any]:
    model, encoder = folder.reference(features.model), folder.reference(features.encoder)
    return {
        **dataclasses.asdict(recipe),
        "seed": int.from_bytes(np.asarray(jax.random.key_data(key), ">u4").tobytes()),
        "shots": shots,
        "answers": "labels" if rows.classes else "free",
        "template": features.template,
        **features.task().framing,
        "dtype": model and model["dtype"],
        digests.ENTRY: {
            "the examples": digests.of_json(rows.examples),
            "the model": model and model["digest"],
            "the encoder": encoder and encoder["digest"],
        },
    }


def _correct(entry: Entry, rows: Rows) -> np.ndarray:
    pairs = zip(entry.answers, rows.examples, strict=True)
    return np.array([answer == example.output for answer, example in pairs])


def _head_starts(scores: list[Score], correct: np.ndarray) -> np.ndarray:
    """What is added to each method's count of right rows, when the winner is chosen.

    A stack seldom does worse than one of its parts on new rows, so a part must lead by more than
    the standard error of their difference. Among free answers, token F1 breaks a tie.
    """
    is_stack = np.array([score.name in _STACKS for score in scores])
    if not is_stack.any():
        return np.array([(score.token_f1 or 0.0) / 2 for score in scores])
    stack, other = (max(correct[side], key=np.sum) for side in (is_stack, ~is_stack))
    return np.where(is_stack, np.sqrt((stack != other).sum()), 0.0)


def _loose_grades(given: list[str], written: list[str]) -> tuple[float, float]:
    """The mean lenient match and token F1."""
    lenient = np.mean(list(map(metrics.lenient_match, given, written)))
    return float(lenient), float(np.mean(list(map(metrics.token_f1, given, written))))


def _score(entry: Entry, rows: Rows) -> Score:
    given, accuracy = [each.output for each in rows.examples], float(_correct(entry, rows).mean())
    score = Score(entry.name, accuracy, *metrics.wilson(accuracy, rows.distinct), entry.seconds)
    if rows.classes:
        return score._replace(macro_f1=metrics.macro_f1(given, entry.answers))
    lenient, f1 = _loose_grades(given, entry.answers)
    return score._replace(lenient_match=lenient, token_f1=f1)


def _winner(
    against: str, accuracy: float, examples: Sequence[Example], answers: list[str], labels: bool
) -> Winner:
    given = [example.output for example in examples]
    low, high = metrics.wilson(accuracy, len({example.words for example in examples}))
    winner = Winner(against, len(examples), accuracy, low, high)
    if labels:
        f1, errors = metrics.macro_f1(given, answers), metrics.confusions(given, answers)
        return winner._replace(macro_f1=f1, confusions=errors)
    lenient, f1 = _loose_grades(given, answers)
    return winner._replace(lenient_match=lenient, token_f1=f1)


def _on_questions(predictor: Predictor, questions: list[Example]) -> Winner:
    answers = predictor.predict([question.input for question in questions]).answers
    right = sum(answer == each.output for answer, each in zip(answers, questions, strict=True))
    return _winner("questions", right / len(questions), questions, answers, bool(predictor.labels))


def _model_gain(entries: list[Entry], rows: Rows) -> tuple[float, float, float] | None:
    """What the language model adds: to the stack if there is one, and else to the best method."""

    def champion(uses_model: bool) -> np.ndarray | None:
        side = [entry for entry in entries if entry.uses_model == uses_model]
        stacks = [entry for entry in side if entry.name in _STACKS]
        return max((_correct(entry, rows) for entry in stacks or side), key=np.sum, default=None)

    without, with_model = champion(False), champion(True)
    if without is None or with_model is None:
        return None
    return metrics.paired_gain(without, with_model, rows.groups)


def _suspects(
    doubts: Doubts, rows: Rows, pool: Sequence[Example], lines: Sequence[int]
) -> list[Suspect]:
    return [
        Suspect(
            int(lines[row]),
            pool[row].input,
            pool[row].output,
            rows.classes[doubts.suggested[row]],
            float(doubts.probability_wrong[row]),
        )
        for row in np.argsort(-doubts.probability_wrong, kind="stable").tolist()
    ]
