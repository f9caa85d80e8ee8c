"""What ``run`` and ``reproduce`` share: their options, and the way from those to a result."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Option

from iclab.cli import tables
from iclab.core.errors import InputError

if TYPE_CHECKING:
    from iclab.core.experiments import Config, Experiment, TrainingExperiment
    from iclab.core.results import Result

AnyExperiment: TypeAlias = "Experiment | TrainingExperiment"

Out = Annotated[Path, Option(help="The folder for the result.")]
OnlyEstimate = Annotated[bool, Option("--estimate", help="Only say how long it would take.")]
Dtype = Annotated[
    str | None, Option(help="float32 or bfloat16, for training and for language models.")
]
Cluster = Annotated[
    bool, Option("--cluster", help="Share the work with the other tasks of a Slurm or MPI job.")
]
Coordinator = Annotated[
    str | None, Option(help="HOST:PORT of process 0, to share the work without Slurm or MPI.")
]
Processes = Annotated[int | None, Option(min=1, help="How many processes share it.")]
Rank = Annotated[int | None, Option(min=0, help="Which of them this is, from 0.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Run it again, and replace the finished result.")
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting, as in base.dim=5 or grid.seed=0,1. May be repeated.",
    ),
]


def join(cluster: bool, coordinator: str | None, processes: int | None, rank: int | None) -> None:
    """Join the other processes, if any option asks for that.

    Call it before importing experiments, since it is too late once one has made an array.

    Args:
        cluster: Whether to find them through Slurm or Open MPI.
        coordinator: The address of process 0.
        processes: How many there are.
        rank: Which of them this is.
    """
    from iclab.core import devices

    if cluster or (coordinator, processes, rank) != (None, None, None):
        devices.join(coordinator, processes, rank)


def has_language_model(config: "Config") -> bool:
    """Whether a configuration runs one of the book's pretrained models.

    Args:
        config: The configuration.

    Returns:
        True if its grid names one under ``"model"``.
    """
    from iclab.llm import subjects

    return any(str(model) in subjects.NAMES for model in config["grid"].get("model", ()))


def with_dtype(experiment: AnyExperiment, scale: str, dtype: str | None) -> AnyExperiment:
    """Apply ``--dtype``.

    Args:
        experiment: The experiment.
        scale: The scale that will run.
        dtype: The option's value, if it was given.

    Returns:
        The experiment, with that type in its configuration.
    """
    from iclab.core import experiments, precision

    if not dtype:
        return experiment
    config = experiments.configuration(experiment, scale)
    trains = isinstance(experiment, experiments.TrainingExperiment)
    if not (trains or "dtype" in config or has_language_model(config)):
        raise InputError(f"{experiment.name} has no network for --dtype to change")
    config["dtype"] = precision.check_dtype(dtype)
    return dataclasses.replace(experiment, configs={scale: config})


def with_settings(
    experiment: AnyExperiment, scale: str, assignments: Sequence[str] | None
) -> AnyExperiment:
    """Apply ``--set``.

    Args:
        experiment: The experiment.
        scale: The scale that will run.
        assignments: The option's values, if it was given.

    Returns:
        The variation, or the experiment itself if nothing is set.
    """
    from iclab.core import experiments, overrides

    config = experiments.configuration(experiment, scale)
    settings = overrides.parse(assignments or (), config, experiment.sweepable)
    return experiments.vary(experiment, scale, settings)


def timed_forecast(experiment: AnyExperiment, scale: str, out: Path, source: str = "") -> str:
    """Say how long a run will take, by timing a little of it.

    Args:
        experiment: The experiment.
        scale: The scale that will run.
        out: The folder that may hold its checkpoint.
        source: The digest of a user's code.

    Returns:
        The forecast, in a sentence or two.
    """
    from iclab.core import experiments

    if isinstance(experiment, experiments.TrainingExperiment):
        print("Timing a few steps of training.", file=sys.stderr)
        left = tables.duration(experiments.training_seconds(experiment, scale, out, source))
        return f"Training will take about {left} on this machine. Evaluation follows it."
    print("Timing up to two cases.", file=sys.stderr)
    left = tables.duration(experiments.measuring_seconds(experiment, scale, out, source))
    return f"The run will take about {left} on this machine, if its cases are alike."


def prepare(
    experiment: AnyExperiment, scale: str, out: Path, overwrite: bool, source: str = ""
) -> bool:
    """Say if the run is finished already, and otherwise check that its folder can be written.

    Args:
        experiment: The experiment.
        scale: The scale that will run.
        out: The folder for its result.
        overwrite: Whether a finished result is to be replaced.
        source: The digest of a user's code.

    Returns:
        Whether this is the process that reports, and there is work to do.
    """
    from iclab.core import devices, experiments, files

    if not devices.leads():
        return False
    if not overwrite and experiments.find_finished(experiment, scale, out, source):
        print("This run is finished. To run it again, give --overwrite.", file=sys.stderr)
        return False
    files.check_writable(out)
    return True


def complete(
    experiment: AnyExperiment, scale: str, out: Path, overwrite: bool, source: str = ""
) -> "Result | None":
    """Run, resume or reuse an experiment.

    Args:
        experiment: The experiment.
        scale: The scale to run.
        out: The folder for its result.
        overwrite: Whether a finished result is to be replaced.
        source: The digest of a user's code.

    Returns:
        The result in the process that reports, and None in the others.
    """
    from iclab.core import devices, experiments

    result = experiments.run(experiment, scale, out, "replace" if overwrite else "reuse", source)
    return result if devices.leads() else None


def report(result: "Result", out: Path, with_table: bool) -> None:
    """Print how a result was made, and where it is.

    Args:
        result: The result.
        out: Its folder.
        with_table: Whether to print its measurements first.
    """
    from iclab.core import results

    if with_table and (table := tables.measurements(result)):
        print(table)
    print(result.provenance())
    print(f"Stored in {out / results.file_name(result.experiment, result.scale)}")
