"""Running an experiment case by case, with a checkpoint after each."""

import contextlib
import dataclasses
import itertools
import json
import math
import reprlib
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import quote

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from tqdm import tqdm

from iclab.core import (
    checks,
    configs,
    devices,
    digests,
    finished,
    overrides,
    results,
    training,
    versions,
    weights,
)
from iclab.core.configs import Case, Config
from iclab.core.errors import DivergedError, IclabError, InputError

SCALES = ("quick", "book", "paper")
# A case's row, and its share of the wall time in seconds.
Outcome = tuple[dict[str, Any], float]
# A process trains this many models at a time, which bounds the memory that a large grid takes.
_GROUP = 8


def _reads_nothing(_: Config) -> Mapping[str, str]:
    return {}


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A grid of cases, measured one at a time.

    Args:
        name: The name under which its results are stored.
        summary: What it does, in a line.
        configs: A JSON configuration for each scale. The book's scales are `SCALES`. The entry
            ``"grid"`` maps names, ``"seed"`` among them, to lists of values, and each combination
            is a case.
        measure: ``measure(config, case)`` returns named numbers or arrays, which depend on nothing
            else.
        content: If a configuration names files that could change, ``content(config)`` gives a
            digest for each.
        sweepable: The top-level settings that the experiment reads from the case in preference to
            the configuration. `vary` may add them to the grid.
    """

    name: str
    summary: str
    configs: Mapping[str, Config]
    measure: Callable[[Config, Case], Mapping[str, Any]]
    content: Callable[[Config], Mapping[str, str]] = _reads_nothing
    sweepable: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class TrainingExperiment:
    """An `Experiment` that trains a model for each case, and keeps its weights.

    Args:
        name: The name under which its results are stored.
        summary: What it does, in a line.
        configs: A JSON configuration for each scale, as for an `Experiment`. Its entry ``"dtype"``,
            if it has one, becomes that of the jobs.
        job: ``job(config, case)`` says what to train.
        measure: ``measure(config, case, trained)`` scores the model, in named numbers or arrays.
        content: If a configuration names files that could change, ``content(config)`` gives a
            digest for each.
        sweepable: The top-level settings that the experiment reads from the case in preference to
            the configuration. `vary` may add them to the grid.
    """

    name: str
    summary: str
    configs: Mapping[str, Config]
    job: Callable[[Config, Case], training.Job]
    measure: Callable[[Config, Case, training.Trained], Mapping[str, Any]]
    content: Callable[[Config], Mapping[str, str]] = _reads_nothing
    sweepable: Sequence[str] = ()


_Kind = TypeVar("_Kind", bound=Experiment | TrainingExperiment)


def case_key(case: Case, purpose: str) -> PRNGKeyArray:
    """A random key of its own for each case and purpose, so that no two share a stream.

    Args:
        case: The case, which must have a ``"seed"``.
        purpose: What the key is for, such as ``"training"``.

    Returns:
        The key, which depends on every value of the case.
    """
    label = json.dumps([purpose, case], sort_keys=True)
    return jax.random.fold_in(jax.random.key(case["seed"]), np.uint32(zlib.crc32(label.encode())))


def seed_key(case: Case, purpose: str) -> PRNGKeyArray:
    """A key that all cases of one seed share, so that differences between them are paired.

    Args:
        case: The case, of which only the ``"seed"`` counts.
        purpose: What the key is for, such as ``"training"``.

    Returns:
        The key.
    """
    return case_key({"seed": case["seed"]}, purpose)


def configuration(experiment: Experiment | TrainingExperiment, scale: str) -> Config:
    """The experiment's configuration at one scale, as it reads back from JSON.

    Args:
        experiment: The experiment.
        scale: One of its scales.

    Returns:
        A copy, which the caller may change. One that isn't JSON or has no usable grid is refused.
    """
    if scale not in experiment.configs:
        known = ", ".join(experiment.configs)
        raise InputError(f"unknown scale {scale!r}; {experiment.name} has {known}")
    return configs.checked(experiment.configs[scale], experiment.name)


def vary(experiment: _Kind, scale: str, settings: Mapping[str, Any]) -> _Kind:
    """An experiment with some settings changed, under a name of its own.

    Args:
        experiment: The experiment to start from.
        scale: The scale whose configuration is changed.
        settings: The new value for each dotted path, such as ``"base.dim"``. A value must be of the
            kind that it replaces, or None. One value serves for a list of one, and a dict changes
            only the entries that it names. For a `sweepable` NAME, ``"grid.NAME"`` adds it to the
            grid, and ``"NAME"`` sets its list there if it has one.

    Returns:
        An experiment with that one scale, for `run`. Its name states the changes and ends in their
        digest, whatever their order. With no settings, it is `experiment` itself.

    Examples:
        >>> config = {"grid": {"seed": [0]}, "base": {"dim": 2}}
        >>> plain = Experiment("toy", "A toy", {"quick": config}, lambda config, case: {})
        >>> varied = vary(plain, "quick", {"base.dim": 5, "grid.seed": [0, 1]})
        >>> varied.configs["quick"]
        {'grid': {'seed': [0, 1]}, 'base': {'dim': 5}}
        >>> varied.name[:-9]  # Without the digest.
        'toy+base.dim=5+grid.seed=0,1'
    """
    config = configuration(experiment, scale)
    if not settings:
        return experiment
    config, label = overrides.apply(config, settings, experiment.sweepable)
    varied = {scale: configs.checked(config, experiment.name)}
    return dataclasses.replace(experiment, name=f"{experiment.name}+{label}", configs=varied)


def model_path(result_path: Path, case: Case) -> Path:
    """Where the model that was trained for a case is kept.

    Args:
        result_path: Where the result is.
        case: The case, with its names in the grid's order.

    Returns:
        The path of a safetensors file, which need not exist.
    """
    name = ",".join(f"{field}={quote(str(value), safe=' ')}" for field, value in case.items())
    return finished.models_folder(result_path) / f"{name.replace(' ', '-')}.safetensors"


def shipped_model(experiment: str, **case: Any) -> Path:
    """Where the package keeps the book's model for seed 0 of a case.

    Args:
        experiment: The name of one of the book's experiments.
        **case: The case's values in the grid's order, without the seed.

    Returns:
        The path of a safetensors file, which need not exist.
    """
    return model_path(results.SHIPPED / results.file_name(experiment, "book"), case | {"seed": 0})


def run(
    experiment: Experiment | TrainingExperiment,
    scale: str,
    folder: Path,
    earlier: Literal["keep", "reuse", "replace"] = "keep",
    source: str = "",
) -> results.Result:
    """Run an experiment and store its result in `folder`, resuming from a checkpoint there.

    Cases are dealt among the local devices, and among processes that have called `devices.join`.
    Those must all see the same `folder`. Each saves its own models, and the first the result.

    Args:
        experiment: What to run.
        scale: Which of its configurations to use.
        folder: Where the result, its checkpoint and its models go.
        earlier: What becomes of a finished result in `folder`. "keep" moves it to a numbered name
            once the new one is done. "reuse" does so too, but first looks for one with the same
            configuration, and returns that without running. "replace" deletes it.
        source: A digest of the experiment's code, which is recorded among the result's versions.
            A finished result of other code is not reused, and an unfinished one goes on with a
            warning.

    Returns:
        The result, with a row for each case.
    """
    if earlier not in ("keep", "reuse", "replace"):
        raise InputError(f"earlier must be keep, reuse or replace, but got {earlier!r}")
    path = folder / results.file_name(experiment.name, scale)
    result = _empty_result(experiment, scale, source)
    if earlier == "reuse" and (found := _reuse(experiment, result, path)):
        return found
    _discard_if_empty(path)
    result = _resume(experiment, result, path)
    try:
        result = _complete(experiment, result, path)
    except Exception as error:
        # The message of a DivergedError points to the checkpoint.
        if not isinstance(error, DivergedError):
            _discard_if_empty(path)
        raise
    if devices.leads():
        _finish(path, configs.cases(result.config["grid"]), replace=earlier == "replace")
    return result


def _complete(
    experiment: Experiment | TrainingExperiment, result: results.Result, path: Path
) -> results.Result:
    """The result with the rows that it lacks, each saved to the checkpoint as it comes."""

    def save() -> None:
        if devices.leads():
            result.save(_unfinished(path))

    # Saving first finds an unwritable folder before any work is done.
    save()
    cases, done = configs.cases(result.config["grid"]), len(result.rows)
    if jax.process_count() > 1:
        _check_agreement(result, path)
    outcomes = _outcomes(experiment, result.config, cases[done:], path)
    with tqdm(
        outcomes,
        experiment.name,
        len(cases),
        initial=done,
        unit="case",
        disable=not devices.leads(),
    ) as bar:
        for row, seconds in bar:
            _check_finite(row, result, _unfinished(path))
            seconds = round(result.wall_seconds + seconds, 3)
            result = dataclasses.replace(result, rows=[*result.rows, row], wall_seconds=seconds)
            save()
    return result


def find_finished(
    experiment: Experiment | TrainingExperiment, scale: str, folder: Path, source: str = ""
) -> Path | None:
    """Look for a finished result that `run` would reuse.

    Args:
        experiment: The experiment.
        scale: One of its scales.
        folder: Where its results are.
        source: The digest of its code, as for `run`.

    Returns:
        The result's file, or None if there is work to do.
    """
    path = folder / results.file_name(experiment.name, scale)
    return _find_finished(experiment, _empty_result(experiment, scale, source), path)


def discard_unfinished(
    experiment: Experiment | TrainingExperiment, scale: str, folder: Path
) -> None:
    """Delete the checkpoint of an unfinished run, with its models. Finished results stay.

    Args:
        experiment: The experiment.
        scale: The scale of the run.
        folder: Where its results are.
    """
    _discard_unfinished(folder / results.file_name(experiment.name, scale))


def _discard_unfinished(path: Path) -> None:
    for file in [*_unfinished_models(path), _unfinished(path)]:
        file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        finished.models_folder(path).rmdir()


def _discard_if_empty(path: Path) -> None:
    """A checkpoint with no work in it would only stand in the way of a corrected run."""
    # Another process may be reading or writing it.
    if jax.process_count() > 1:
        return
    with contextlib.suppress(IclabError, OSError):
        steps = (weights.read(model).arrays["step"] for model in _unfinished_models(path))
        if not results.read(_unfinished(path)).rows and not any(steps):
            _discard_unfinished(path)


def _find_finished(
    experiment: Experiment | TrainingExperiment, empty: results.Result, path: Path
) -> Path | None:
    if _unfinished(path).exists():
        return None
    trains = isinstance(experiment, TrainingExperiment)
    trained = configs.cases(empty.config["grid"]) if trains else []
    for file, result in finished.stored(path):
        if result.config != empty.config:
            continue
        same_code = versions.same_source(result.versions, empty.versions)
        if same_code and all(model_path(file, case).exists() for case in trained):
            return file
    return None


def _reuse(
    experiment: Experiment | TrainingExperiment, empty: results.Result, path: Path
) -> results.Result | None:
    """The finished result with this configuration, moved to `path`. The first process looks."""
    fields = None
    if devices.leads() and (file := _find_finished(experiment, empty, path)):
        if file != path:
            _make_way(path)
            finished.move(file, path)
        fields = dataclasses.asdict(results.read(path))
        versions.warn_of_reuse(path, fields["versions"], empty.versions)
    if jax.process_count() > 1:
        fields = devices.gather([fields])[0]
    return results.Result(**fields) if fields else None


def _finish(path: Path, cases: Sequence[Case], replace: bool) -> None:
    """Give the checkpoint and its models their final names."""
    if replace and path.exists():
        finished.remove(path)
    _make_way(path)
    for file in [*(model_path(path, case) for case in cases), path]:
        if _unfinished(file).exists():
            _unfinished(file).replace(file)


def _make_way(path: Path) -> None:
    if path.exists():
        warnings.warn(f"the earlier result is kept as {finished.set_aside(path)}", stacklevel=1)


def _check_finite(row: Mapping[str, Any], result: results.Result, checkpoint: Path) -> None:
    for name, value in row.items():
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            case = configs.describe({field: row[field] for field in result.config["grid"]})
            kept = f" The cases before it are kept in {checkpoint}." if result.rows else ""
            raise InputError(
                f"the measurement {name!r} is NaN or infinite in the case {case}.{kept}"
            ) from None


def _check_agreement(result: results.Result, path: Path) -> None:
    """Processes that differ would wait for each other for ever, or mix up their rows."""
    runs = devices.gather([[result.experiment, result.config, result.versions, len(result.rows)]])
    if any(run != runs[0] for run in runs):
        raise InputError(
            "the processes differ in their command, code, library versions or checkpoint"
        )
    # A network drive may remember that a file was missing, so list the folder afresh.
    if not all(devices.gather([_unfinished(path) in path.parent.glob("*")])):
        raise InputError(
            f"not every process can see {path.parent}; choose a folder that they share"
        )


def training_seconds(
    experiment: TrainingExperiment, scale: str, folder: Path, source: str = ""
) -> float:
    """Estimate the training that `run` has left to do, from a few steps on this machine.

    Args:
        experiment: The experiment.
        scale: One of its scales.
        folder: Where its checkpoint is, if it has one. Nothing is written.
        source: The digest of its code, as for `run`.

    Returns:
        The time in seconds, without that of measuring the models.
    """
    path = folder / results.file_name(experiment.name, scale)
    config, left = _remaining(experiment, scale, path, source)
    timed = left[:: max(1, math.ceil(len(left) / _GROUP))]
    seconds = training.estimate_seconds(*_jobs(experiment, config, timed, path))
    return seconds * len(left) / max(1, len(timed)) / jax.process_count()


def measuring_seconds(experiment: Experiment, scale: str, folder: Path, source: str = "") -> float:
    """Estimate the measuring that `run` has left to do, by timing up to two of its cases.

    Args:
        experiment: The experiment.
        scale: One of its scales.
        folder: Where its checkpoint is, if it has one. Nothing is written.
        source: The digest of its code, as for `run`.

    Returns:
        The time in seconds.
    """
    path = folder / results.file_name(experiment.name, scale)
    config, left = _remaining(experiment, scale, path, source)

    def seconds(case: Case) -> float:
        start = time.perf_counter()
        _row(case, experiment.measure(config, case))
        return time.perf_counter() - start

    if not left:
        return 0.0
    # The first case pays for compiling, so one from the middle stands for the others.
    first, later_rounds = seconds(left[0]), math.ceil(len(left) / jax.device_count()) - 1
    return first + later_rounds * seconds(left[len(left) // 2]) if later_rounds else first


def _remaining(
    experiment: Experiment | TrainingExperiment, scale: str, path: Path, source: str
) -> tuple[Config, list[Case]]:
    result = _resume(experiment, _empty_result(experiment, scale, source), path)
    return result.config, configs.cases(result.config["grid"])[len(result.rows) :]


def _outcomes(
    experiment: Experiment | TrainingExperiment, config: Config, cases: list[Case], path: Path
) -> Iterator[Outcome]:
    """Every case's outcome, in order, whichever process found it."""
    processes = jax.process_count()
    if isinstance(experiment, TrainingExperiment):
        size = max(_GROUP * processes, jax.device_count())
    else:
        # Processes report after each round, and a process alone has nobody to wait for.
        size = jax.device_count() if processes > 1 else max(1, len(cases))
    for first in range(0, len(cases), size):
        mine = _measured(experiment, config, devices.share(cases[first : first + size]), path)
        yield from devices.gather([*mine]) if processes > 1 else mine


def _measured(
    experiment: Experiment | TrainingExperiment, config: Config, cases: Sequence[Case], path: Path
) -> Iterator[Outcome]:
    """The outcomes of these cases, on this process's devices."""
    trained = []
    if isinstance(experiment, TrainingExperiment) and cases:
        trained = training.train_together(*_jobs(experiment, config, cases, path), devices.leads())
    measure: Callable[..., Mapping[str, Any]] = experiment.measure
    sharing = min(len(cases), len(devices.available()))

    def outcome(pair: tuple[Case, training.Trained | None]) -> Outcome:
        (case, model), start = pair, time.perf_counter()
        measured = measure(config, case, model) if model else measure(config, case)
        row = _row(case, measured)
        seconds = (time.perf_counter() - start) / sharing + (model.seconds if model else 0)
        return row, seconds / jax.process_count()

    return devices.spread(outcome, [*itertools.zip_longest(cases, trained)])


def _row(case: Case, measured: Any) -> dict[str, Any]:
    """The case with what was measured, in JSON's types."""
    if not isinstance(measured, Mapping) or not all(isinstance(name, str) for name in measured):
        raise InputError(
            'measure must return a dict of named numbers or arrays, such as {"risk": 0.1}, '
            f"but returned {reprlib.repr(measured)} in the case {configs.describe(case)}"
        )
    row = dict(case)
    for name, value in measured.items():
        try:
            row[name] = np.asarray(value).tolist()
            json.dumps(row[name])
        except (TypeError, ValueError):
            raise InputError(
                f"the measurement {name!r} must be a real number, text or a rectangular array, "
                f"but is {reprlib.repr(value)} in the case {configs.describe(case)}"
            ) from None
        if name in case and row[name] != case[name]:
            message = f"the measurement {name!r} hides the grid's value of that name"
            warnings.warn(message, stacklevel=1)
    return row


def _jobs(
    experiment: TrainingExperiment, config: Config, cases: Sequence[Case], path: Path
) -> tuple[list[training.Job], list[Path]]:
    jobs = [experiment.job(config, case) for case in cases]
    for job in jobs:
        if not isinstance(job, training.Job):
            raise InputError(f"job must return a training.Job, but returned {reprlib.repr(job)}")
    jobs = [job._replace(dtype=config.get("dtype", job.dtype)) for job in jobs]
    return jobs, [_unfinished(model_path(path, case)) for case in cases]


def _unfinished(path: Path) -> Path:
    return path.with_suffix(".partial")


def _unfinished_models(path: Path) -> list[Path]:
    return list(finished.models_folder(path).glob("*.partial"))


def _empty_result(
    experiment: Experiment | TrainingExperiment, scale: str, source: str
) -> results.Result:
    trains = isinstance(experiment, TrainingExperiment)
    config = configuration(experiment, scale)
    if content := experiment.content(config):
        config[digests.ENTRY] = dict(content)
    used = versions.installed(versions.FOR_TRAINING if trains else versions.FOR_MEASURING)
    if source:
        used[versions.SOURCE] = source
    return results.Result(
        experiment=experiment.name,
        scale=scale,
        config=config,
        seeds=config["grid"]["seed"],
        versions=used,
        device=devices.describe(),
        wall_seconds=0.0,
        rows=[],
    )


def _resume(
    experiment: Experiment | TrainingExperiment, empty: results.Result, path: Path
) -> results.Result:
    checkpoint = _unfinished(path)
    if not checkpoint.exists():
        return empty
    saved = results.read(checkpoint)
    if not saved.rows and not _unfinished_models(path):
        return empty
    if saved.config != empty.config and _models_decide(experiment, saved, empty):
        changed = checks.differences(saved.config, empty.config)
        warnings.warn(f"{checkpoint} was made with other settings: {changed}", stacklevel=1)
    else:
        models = finished.models_folder(checkpoint)
        stale = f"it and the .partial files in {models}" if models.exists() else "it"
        remedy = f"Move {stale} away, or choose another folder, to start afresh."
        digests.check_same_run(checkpoint, saved.config, empty.config, remedy)
    record = versions.continued(checkpoint, saved.versions, empty.versions)
    return dataclasses.replace(saved, config=empty.config, versions=record)


def _models_decide(
    experiment: Experiment | TrainingExperiment, saved: results.Result, empty: results.Result
) -> bool:
    """Whether a mended file may change the configuration, and keep the models that still fit it.

    That needs jobs that state their settings, since a model's checkpoint compares nothing else.
    """
    if saved.rows or versions.same_source(saved.versions, empty.versions):
        return False
    if any(saved.config.get(name) != empty.config.get(name) for name in ("grid", digests.ENTRY)):
        return False
    if not isinstance(experiment, TrainingExperiment):
        return False
    first = configs.cases(empty.config["grid"])[0]
    return bool(getattr(experiment.job(empty.config, first), "settings", None))
