"""Record a release's promises in a folder beside this file, which the tests then hold to.

Run it with the Python of a checkout of that release:

    PYTHONPATH=tests CHECKOUT/.venv/bin/python -m released.record
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import yaml

import iclab
import tiny_models
from iclab import catalog, llm
from iclab.core import experiments, training
from released import interface, promised, stored


def record_interface(root, path):
    toc = yaml.safe_load((root / "_toc.yml").read_text())
    pages = [toc["root"], *(page["file"] for part in toc["parts"] for page in part["chapters"])]
    notebooks = sorted(f"notebooks/{file.name}" for file in (root / "notebooks").glob("*.ipynb"))
    names = {name: interface.describe(interface.find(name)) for name in promised.names(root)}
    write_lines(path / "names.json", names)
    write_lines(path / "commands.json", interface.commands())
    lists = {
        "experiments": interface.experiments(),
        "make targets": interface.make_targets(root),
        "addresses": ["index.html", "search.html", *(f"{p}.html" for p in pages), *notebooks],
    }
    write_lines(path / "lists.json", lists)


def record_files(path):
    for part, job in stored.jobs().items():
        training.train(job, path / "checkpoints" / f"{part}.safetensors", progress=False)

    config = experiments.configuration(catalog.EXPERIMENTS[stored.EXPERIMENT], "quick")
    # Eight models train at a time. So the first eight have rows, and the ninth is cut short.
    config["grid"] = {"setting": ["base"], "angle": [*range(20, 181, 20)], "seed": [0]}
    experiment = stored.experiment_with(config)
    experiments.run(experiment, "quick", path / "finished")
    shutil.rmtree(path / "finished" / f"{stored.EXPERIMENT}.quick.models")
    with contextlib.suppress(KeyboardInterrupt), interrupted_at(angle=180, step=7):
        experiments.run(experiment, "quick", path / "unfinished")

    with tempfile.TemporaryDirectory() as work:
        tiny_models.write(Path(work, "model"))
        rows = "".join(f"question {i},answer {i}\n" for i in range(15))
        Path(work, "rows.csv").write_text("input,output\n" + rows)
        options = "tune --model model --demos rows.csv --out tuned --steps 2 --shots 2"
        subprocess.run([Path(sys.executable).with_name("iclab"), *options.split()], cwd=work)
        shutil.copytree(Path(work, "tuned"), path / "tuned")

    outputs = {part: stored.model_output(part, path) for part in stored.jobs()}
    outputs["tuned"] = stored.tuned_output(path)
    outputs["temperatures"] = llm.read_temperatures(path / "tuned")
    write_lines(
        path / "outputs.json", {name: np.asarray(x).tolist() for name, x in outputs.items()}
    )


def interrupted_at(angle, step):
    advance = training._Run.advance

    def advance_or_stop(run, **options):
        if run.job.settings["half_angle_deg"] == angle and run.step >= step:
            raise KeyboardInterrupt
        return advance(run, **options)

    return mock.patch.object(training._Run, "advance", advance_or_stop)


def write_lines(path, entries):
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    checkout = Path(iclab.__file__).parents[2]
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True)
    folder = Path(__file__).with_name(commit[:7])
    folder.mkdir()
    record_interface(checkout, folder)
    record_files(folder)
