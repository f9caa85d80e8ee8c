"""Running an experiment case by case, with a checkpoint after each."""

import dataclasses
import itertools
import json
import math
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from tqdm import tqdm

from iclab.core import devices, digests, finished, results, training, versions
from iclab.core.errors import InputError

SCALES = ("quick", "book", "paper")
Config = dict[str, Any]
Case = dict[str, Any]
# A case's row, and its share of the wall time in seconds.
Outcome = tuple[dict[str, Any], float]
# A process trains this many models at a time, which bounds the memory that a large grid takes.
_GROUP = 8


def _reads_nothing(_: Config) -> Mapping[str, str]:
    return {}


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A grid of cases, measured one at a time.

    `configs` has a JSON configuration for each of its `SCALES`. Its entry ``"grid"`` maps names,
    ``"seed"`` among them, to lists of values, and each combination is a case.
    ``measure(config, case)`` returns named numbers or arrays, which depend on nothing else.

    If a configuration names files that could change, ``content(config)`` gives a digest for each.
    """

    name: str
    summary: str
    configs: Mapping[str, Config]
    measure: Callable[[Config, Case], Mapping[str, Any]]
    content: Callable[[Config], Mapping[str, str]] = _reads_nothing


@dataclasses.dataclass(frozen=True)
class TrainingExperiment:
    """An `Experiment` that trains a model for each case, and keeps its weights.

    ``job(config, case)`` says what to train, and ``measure(config, case, trained)`` scores it.
    A configuration's entry ``"dtype"``, if it has one, becomes that of its jobs.
    """

    name: str
    summary: str
    configs: Mapping[str, Config]
    job: Callable[[Config, Case], training.Job]
    measure: Callable[[Config, Case, training.Trained], Mapping[str, Any]]
    content: Callable[[Config], Mapping[str, str]] = _reads_nothing


def case_key(case: Case, purpose: str) -> PRNGKeyArray:
    """A random key of its own for each case and purpose, so that no two share a stream."""
    label = json.dumps([purpose, case], sort_keys=True)
    return jax.random.fold_in(jax.random.key(case["seed"]), np.uint32(zlib.crc32(label.encode())))


def seed_key(case: Case, purpose: str) -> PRNGKeyArray:
    """A key that all cases of one seed share, so that differences between them are paired."""
    return case_key({"seed": case["seed"]}, purpose)


def configuration(experiment: Experiment | TrainingExperiment, scale: str) -> Config:
    """The experiment's configuration at one scale, as it reads back from JSON."""
    if scale not in experiment.configs:
        known = ", ".join(experiment.configs)
        raise InputError(f"unknown scale {scale!r}; {experiment.name} has {known}")
    return json.loads(json.dumps(experiment.configs[scale]))


def model_path(result_path: Path, case: Case) -> Path:
    """Where the model that was trained for `case` is kept, given where the result is."""
    name = ",".join(f"{field}={quote(str(value), safe=' ')}" for field, value in case.items())
    return finished.models_folder(result_path) / f"{name.replace(' ', '-')}.safetensors"


def shipped_model(experiment: str, **case: Any) -> Path:
    """Where the package keeps the book's model for seed 0 of a case."""
    return model_path(results.SHIPPED / results.file_name(experiment, "book"), case | {"seed": 0})


def run(
    experiment: Experiment | TrainingExperiment,
    scale: str,
    folder: Path,
    earlier: Literal["keep", "reuse", "replace"] = "keep",
) -> results.Result:
    """Run an experiment and store its result in `folder`, resuming from a checkpoint there.

    Cases are dealt among the local devices, and among processes that have called `devices.join`.
    Those must all see the same `folder`. Each saves its own models, and the first the result.

    `earlier` says what becomes of a finished result in `folder`. "keep" moves it to a numbered
    name once the new one is done. "reuse" does so too, but first looks for one with the same
    configuration, and returns that without running. "replace" deletes it.
    """
    if earlier not in ("keep", "reuse", "replace"):
        raise InputError(f"earlier must be keep, reuse or replace, but got {earlier!r}")
    path = folder / results.file_name(experiment.name, scale)
    result = _empty_result(experiment, scale)
    if earlier == "reuse" and (found := _reuse(experiment, result, path)):
        return found
    result = _resume(result, _unfinished(path))

    def save() -> None:
        if devices.leads():
            result.save(_unfinished(path))

    # Saving first finds an unwritable folder before any work is done.
    save()
    cases, done = _cases(result.config["grid"]), len(result.rows)
    if jax.process_count() > 1:
        _check_agreement(result, path)
    outcomes = _outcomes(experiment, result.config, cases[done:], path)
    bar = tqdm(
        outcomes,
        experiment.name,
        len(cases),
        initial=done,
        unit="case",
        disable=not devices.leads(),
    )
    for row, seconds in bar:
        _check_finite(row, result.config["grid"], _unfinished(path))
        seconds = round(result.wall_seconds + seconds, 3)
        result = dataclasses.replace(result, rows=[*result.rows, row], wall_seconds=seconds)
        save()
    if devices.leads():
        _finish(path, cases, replace=earlier == "replace")
    return result


def find_finished(
    experiment: Experiment | TrainingExperiment, scale: str, folder: Path
) -> Path | None:
    """The file in `folder` that `run` would reuse, or None if there is work to do."""
    path = folder / results.file_name(experiment.name, scale)
    return _find_finished(experiment, _empty_result(experiment, scale).config, path)


def _find_finished(
    experiment: Experiment | TrainingExperiment, config: Config, path: Path
) -> Path | None:
    if _unfinished(path).exists():
        return None
    trained = _cases(config["grid"]) if isinstance(experiment, TrainingExperiment) else []
    for file, result in finished.stored(path):
        if result.config == config and all(model_path(file, case).exists() for case in trained):
            return file
    return None


def _reuse(
    experiment: Experiment | TrainingExperiment, empty: results.Result, path: Path
) -> results.Result | None:
    """The finished result with this configuration, moved to `path`. The first process looks."""
    fields = None
    if devices.leads() and (file := _find_finished(experiment, empty.config, path)):
        if file != path:
            _make_way(path)
            finished.move(file, path)
        fields = dataclasses.asdict(results.read(path))
        if changed := versions.changes(fields["versions"], empty.versions):
            warnings.warn(f"{path} was made with other versions: {changed}", stacklevel=1)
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


def _check_finite(row: Mapping[str, Any], grid: Mapping[str, Any], checkpoint: Path) -> None:
    for name, value in row.items():
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            case = ", ".join(f"{field}={row[field]}" for field in grid)
            raise InputError(
                f"the measurement {name!r} is NaN or infinite in the case {case}. "
                f"The cases before it are kept in {checkpoint}."
            ) from None


def _check_agreement(result: results.Result, path: Path) -> None:
    """Processes that differ would wait for each other for ever, or mix up their rows."""
    runs = devices.gather([[result.experiment, result.config, result.versions, len(result.rows)]])
    if any(run != runs[0] for run in runs):
        raise InputError("the processes differ in their command, library versions or checkpoint")
    # A network drive may remember that a file was missing, so list the folder afresh.
    if not all(devices.gather([_unfinished(path) in path.parent.glob("*")])):
        raise InputError(
            f"not every process can see {path.parent}; choose a folder that they share"
        )


def training_seconds(experiment: TrainingExperiment, scale: str, folder: Path) -> float:
    """An estimate of the training that `run` has left to do, from a few steps on this machine."""
    path = folder / results.file_name(experiment.name, scale)
    result = _resume(_empty_result(experiment, scale), _unfinished(path))
    left = _cases(result.config["grid"])[len(result.rows) :]
    timed = left[:: max(1, math.ceil(len(left) / _GROUP))]
    seconds = training.estimate_seconds(*_jobs(experiment, result.config, timed, path))
    return seconds * len(left) / max(1, len(timed)) / jax.process_count()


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
        row = case | {name: np.asarray(value).tolist() for name, value in measured.items()}
        seconds = (time.perf_counter() - start) / sharing + (model.seconds if model else 0)
        return row, seconds / jax.process_count()

    return devices.spread(outcome, [*itertools.zip_longest(cases, trained)])


def _jobs(
    experiment: TrainingExperiment, config: Config, cases: Sequence[Case], path: Path
) -> tuple[list[training.Job], list[Path]]:
    jobs = [experiment.job(config, case) for case in cases]
    jobs = [job._replace(dtype=config.get("dtype", job.dtype)) for job in jobs]
    return jobs, [_unfinished(model_path(path, case)) for case in cases]


def _unfinished(path: Path) -> Path:
    return path.with_suffix(".partial")


def _cases(grid: Mapping[str, Sequence[Any]]) -> list[Case]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _empty_result(experiment: Experiment | TrainingExperiment, scale: str) -> results.Result:
    trains = isinstance(experiment, TrainingExperiment)
    config = configuration(experiment, scale)
    if content := experiment.content(config):
        config[digests.ENTRY] = dict(content)
    return results.Result(
        experiment=experiment.name,
        scale=scale,
        config=config,
        seeds=config["grid"]["seed"],
        versions=versions.installed(versions.FOR_TRAINING if trains else versions.FOR_MEASURING),
        device=devices.describe(),
        wall_seconds=0.0,
        rows=[],
    )


def _resume(empty: results.Result, checkpoint: Path) -> results.Result:
    if not checkpoint.exists():
        return empty
    saved = results.read(checkpoint)
    models = finished.models_folder(checkpoint)
    stale = f"it and the .partial files in {models}" if models.exists() else "it"
    remedy = f"Move {stale} away, or choose another folder, to start afresh."
    digests.check_same_run(checkpoint, saved.config, empty.config, remedy)
    record = versions.continued(checkpoint, saved.versions, empty.versions)
    return dataclasses.replace(saved, config=empty.config, versions=record)
