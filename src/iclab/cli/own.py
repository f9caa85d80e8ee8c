"""The command for a user's own experiment: ``run``."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from iclab.cli import running
from iclab.cli.running import AnyExperiment
from iclab.core.errors import InputError, OtherSettingsError

if TYPE_CHECKING:
    from iclab.core.results import Result


def run(
    target: Annotated[
        str,
        Argument(
            metavar="FILE.py[:NAME]",
            help="The file that defines the experiment, and its name if there are several.",
        ),
    ],
    scale: Annotated[
        str | None, Option(help="One of its scales. The default is its only one, or quick.")
    ] = None,
    out: running.Out = Path("results"),
    settings: running.Settings = None,
    estimate: running.OnlyEstimate = False,
    dtype: running.Dtype = None,
    cluster: running.Cluster = False,
    coordinator: running.Coordinator = None,
    processes: running.Processes = None,
    rank: running.Rank = None,
    overwrite: running.Overwrite = False,
) -> None:
    """Run your own experiment and store its result. After an interruption, run it again."""
    from iclab.cli import scripts

    # A misspelt file is refused before this process waits for the others.
    script = scripts.Script(target)
    running.join(cluster, coordinator, processes, rank)
    with script.showing_tracebacks():
        experiment, source = script.load()
        scale = _chosen_scale(experiment, scale)
        experiment = running.with_dtype(experiment, scale, dtype)
        experiment = running.with_settings(experiment, scale, settings)
        if estimate:
            print(running.timed_forecast(experiment, scale, out, source))
            return
        running.prepare(experiment, scale, out, overwrite, source)
        result = _complete(experiment, scale, out, overwrite, source)
    if result is not None:
        running.report(result, out, with_table=True)


def _chosen_scale(experiment: AnyExperiment, scale: str | None) -> str:
    if scale is not None:
        return scale
    if len(experiment.configs) == 1:
        return next(iter(experiment.configs))
    if "quick" in experiment.configs:
        return "quick"
    known = ", ".join(experiment.configs)
    raise InputError(f"choose a scale with --scale; {experiment.name} has {known}")


def _complete(
    experiment: AnyExperiment, scale: str, out: Path, overwrite: bool, source: str
) -> "Result | None":
    """Editing a file often leaves a run that can't go on, which ``--overwrite`` discards."""
    import jax

    from iclab.core import experiments

    try:
        return running.complete(experiment, scale, out, overwrite, source)
    except OtherSettingsError as error:
        # Other processes may be writing to the run.
        if jax.process_count() > 1:
            raise
        if not overwrite:
            raise OtherSettingsError(f"{error} Or give --overwrite, which discards it.") from None
    print("Discarding the unfinished run, which has other settings.", file=sys.stderr)
    experiments.discard_unfinished(experiment, scale, out)
    return running.complete(experiment, scale, out, overwrite, source)
