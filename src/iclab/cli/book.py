"""The commands about the book's own experiments: ``claims`` and ``reproduce``."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from iclab.core.errors import InputError

if TYPE_CHECKING:
    from iclab.core.experiments import Config, Experiment, TrainingExperiment


def claims(as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """List the five papers' claims, with the book's verdict on each."""
    from iclab import catalog
    from iclab.core.claims import as_text

    rows = catalog.ledger()
    print(json.dumps([*map(dataclasses.asdict, rows)], indent=2) if as_json else as_text(rows))


def reproduce(
    name: Annotated[str | None, Argument(help="The experiment. Leave out to list them.")] = None,
    scale: Annotated[str, Option(help="quick, book or paper.")] = "quick",
    out: Annotated[Path, Option(help="The folder for the result.")] = Path("results"),
    estimate: Annotated[
        bool, Option("--estimate", help="Only say how long it would take.")
    ] = False,
    model: Annotated[
        str | None, Option(help="A language model to use in place of the experiment's own.")
    ] = None,
    revision: Annotated[
        str | None, Option(help="The branch, tag or commit of --model on the hub.")
    ] = None,
    dtype: Annotated[
        str | None, Option(help="float32 or bfloat16, for training and for language models.")
    ] = None,
    train_file: Annotated[
        Path | None, Option(help="WikiText-2's training text, for wikitext-heads.")
    ] = None,
    cluster: Annotated[
        bool, Option("--cluster", help="Share the work with the other tasks of a Slurm or MPI job.")
    ] = False,
    coordinator: Annotated[
        str | None, Option(help="HOST:PORT of process 0, to share the work without Slurm or MPI.")
    ] = None,
    processes: Annotated[int | None, Option(min=1, help="How many processes share it.")] = None,
    rank: Annotated[int | None, Option(min=0, help="Which of them this is, from 0.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Run it again, and replace the finished result.")
    ] = False,
) -> None:
    """Run an experiment and store its result. After an interruption, run it again to resume."""
    from iclab.core import claims, devices, experiments, files, results

    if cluster or (coordinator, processes, rank) != (None, None, None):
        devices.join(coordinator, processes, rank)
    # Some experiments make arrays as they are imported, after which it is too late to join.
    from iclab import catalog

    if name is None:
        print(f"{'experiment':<21}{'book scale':>10}  what it does")
        for experiment in catalog.EXPERIMENTS.values():
            stored = "book" in experiment.configs
            took = _duration(results.load(experiment.name).wall_seconds) if stored else "none"
            print(f"{experiment.name:<21}{took:>10}  {experiment.summary}")
        return
    if name not in catalog.EXPERIMENTS:
        raise InputError(f"unknown experiment {name!r}; there are {', '.join(catalog.EXPERIMENTS)}")
    experiment = catalog.EXPERIMENTS[name]
    if dtype:
        experiment = _with_dtype(experiment, scale, dtype)
    if revision and not model:
        raise InputError("--revision is that of --model, which is missing")
    if model:
        experiment = _with_model(experiment, scale, model, revision)
    if train_file or "train_file" in experiments.configuration(experiment, scale):
        experiment = _with_train_file(experiment, scale, train_file)
    if estimate:
        print(_forecast(experiment, scale, out))
        return
    if devices.leads():
        if not overwrite and experiments.find_finished(experiment, scale, out):
            print("This run is finished. To run it again, give --overwrite.", file=sys.stderr)
        else:
            files.check_writable(out)
            if scale != "quick":
                print(_forecast(experiment, scale, out), file=sys.stderr)
    result = experiments.run(experiment, scale, out, "replace" if overwrite else "reuse")
    if not devices.leads():
        return
    print(f"{result.provenance()}\nStored in {out / results.file_name(name, scale)}")
    # A quick run only shows that the code works: it is too small to judge a claim.
    if scale != "quick":
        rules = [rule for rule in catalog.RULES if rule.experiment == name]
        print(claims.verdicts(rules, lambda _: result))


def _with_dtype(
    experiment: "Experiment | TrainingExperiment", scale: str, dtype: str
) -> "Experiment | TrainingExperiment":
    from iclab.core import experiments, precision

    config = experiments.configuration(experiment, scale)
    if not (isinstance(experiment, experiments.TrainingExperiment) or _has_language_model(config)):
        raise InputError(f"{experiment.name} has no network for --dtype to change")
    config["dtype"] = precision.check_dtype(dtype)
    return dataclasses.replace(experiment, configs={scale: config})


def _has_language_model(config: "Config") -> bool:
    from iclab.llm import subjects

    return bool(set(map(str, config["grid"].get("model", ()))) & set(subjects.NAMES))


def _with_model(
    experiment: "Experiment | TrainingExperiment", scale: str, model: str, revision: str | None
) -> "Experiment | TrainingExperiment":
    from iclab.core import experiments
    from iclab.llm import subjects

    config = experiments.configuration(experiment, scale)
    if not _has_language_model(config):
        raise InputError(f"{experiment.name} has no language model for --model to replace")
    if revision:
        config["revision"] = revision
    # A model that can't be loaded must not leave a checkpoint that blocks the corrected command.
    subjects.model(config, model)
    config["grid"]["model"] = [model]
    return dataclasses.replace(experiment, configs={scale: config})


def _with_train_file(
    experiment: "Experiment | TrainingExperiment", scale: str, path: Path | None
) -> "Experiment | TrainingExperiment":
    from iclab.contextual.experiments import corpus
    from iclab.core import experiments

    config = experiments.configuration(experiment, scale)
    if "train_file" not in config:
        raise InputError(f"{experiment.name} takes no --train-file")
    config["train_file"] = path and str(path)
    # As with a model, a wrong file must be refused before a checkpoint is written.
    corpus(config)
    return dataclasses.replace(experiment, configs={scale: config})


def _forecast(experiment: "Experiment | TrainingExperiment", scale: str, out: Path) -> str:
    from iclab.core import experiments, results

    experiments.configuration(experiment, scale)
    if isinstance(experiment, experiments.TrainingExperiment):
        print("Timing a few steps of training.", file=sys.stderr)
        left = _duration(experiments.training_seconds(experiment, scale, out))
        return f"Training will take about {left} on this machine. Evaluation follows it."
    book = results.load(experiment.name)
    took = f"At book scale this took {_duration(book.wall_seconds)} on {book.device}."
    remarks = {
        "quick": " A quick run takes seconds.",
        "paper": " Paper scale is meant for a GPU: the progress bar will time its first case.",
    }
    return took + remarks.get(scale, "")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
