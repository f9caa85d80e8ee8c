"""What may be skipped, and how the work is shared. It applies to tests and notebooks alike.

A test names what it downloads with ``mark.download("sciq", "gpt2")``, and a cell with the tags
``needs-sciq`` and ``needs-gpt2``.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from iclab.core import plotted
from iclab.core.errors import DownloadError

MODELS = {
    "gpt2": "openai-community/gpt2",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M",
}


def take_a_share_of_the_cores():
    """XLA starts a thread for each core that it may use, so workers would crowd each other out."""
    index = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    if len(cores) >= workers:
        os.sched_setaffinity(0, cores[index::workers])


# Not in a hook, since tests/conftest.py starts XLA before any is called.
if "PYTEST_XDIST_WORKER" in os.environ and sys.platform == "linux":
    take_a_share_of_the_cores()


def fetch_data(name):
    from iclab.core import datasets

    files = [file for file in datasets.SOURCES if file.startswith(f"{name}/")]
    assert files, f"there is no download called {name!r}"
    for file in files:
        datasets.fetch(file)


def fetch_model(name):
    from iclab.llm import encoder, export
    from iclab.llm.checkpoint import Checkpoint

    # Every file, or a progress bar or the hub's advice would turn up in a cell's output.
    checkpoint = Checkpoint(MODELS[name])
    checkpoint.weight_files()
    export.companions(checkpoint)
    if MODELS[name] == encoder.DEFAULT_ENCODER:
        encoder.load_encoder()


def reach_the_package_index():
    command = [sys.executable, "-m", "pip", "index", "versions", "--retries", "0", "hatchling"]
    if subprocess.run(command, capture_output=True).returncode:
        raise DownloadError("pip can't reach its index")


@functools.cache
def download_problem(name):
    try:
        if name in MODELS:
            fetch_model(name)
        elif name == "packages":
            reach_the_package_index()
        else:
            fetch_data(name)
    except DownloadError as error:
        return str(error)
    return None


def downloads(item):
    tags = item.cell.metadata.get("tags", ()) if hasattr(item, "cell") else ()
    needs = [tag.removeprefix("needs-") for tag in tags if tag.startswith("needs-")]
    return needs + [name for mark in item.iter_markers("download") for name in mark.args]


def pytest_configure(config):
    os.environ["PYTHONSTARTUP"] = str(Path(__file__).parent / "book/tooling/kernel_startup.py")
    # Programs recur from file to file and from run to run, so each is compiled once and stored.
    # Workers keep theirs apart, since JAX could read one that another is still writing.
    if hasattr(config, "cache"):
        worker = os.environ.get("PYTEST_XDIST_WORKER", "gw0")
        settings = {
            "jax_compilation_cache_dir": str(config.cache.mkdir(f"jax-{worker}")),
            "jax_persistent_cache_min_compile_time_secs": 0,
        }
        for name, value in settings.items():
            jax.config.update(name, value)
            os.environ[name.upper()] = str(value)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keep a file with one worker, since a notebook's cells share a kernel.

    All that loads a pretrained model goes to one worker too, so that two are never in memory.
    That is the longest share, so it starts first.
    """
    if not hasattr(config, "workerinput"):
        return

    def unit(item):
        return item.path if hasattr(item, "cell") else item

    with_models = {unit(item) for item in items if MODELS.keys() & downloads(item)}
    for item in items:
        group = (
            "models" if unit(item) in with_models else f"{item.path.parent.name}/{item.path.stem}"
        )
        item.add_marker(pytest.mark.xdist_group(group))
    # The docstrings' examples are short, so with them last the workers finish together.
    items.sort(key=lambda item: len(item.path.parts))
    # Notebooks go before the tests, which leave memory behind in the worker.
    items.sort(key=lambda item: (unit(item) not in with_models, not hasattr(item, "cell")))


def pytest_runtest_setup(item):
    for name in downloads(item):
        if problem := download_problem(name):
            pytest.skip(f"{item.nodeid} needs a download: {problem}")


def plotted_values(outputs):
    notes = (output.get("metadata", {}) for output in outputs)
    return [note[plotted.KEY] for note in notes if plotted.KEY in note]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """nbval skips pictures, so what they plot is compared here."""
    yield
    if hasattr(item, "cell") and "varies" not in item.cell.metadata.get("tags", ()):
        stored, fresh = plotted_values(item.cell.outputs), plotted_values(item.test_outputs)
        for before, after in zip(stored, fresh, strict=False):
            if moved := plotted.differences(before, after):
                details = (f"{name}: {before.get(name)} is now {after.get(name)}" for name in moved)
                item.raise_cell_error("The figure's plotted values differ", "\n".join(details))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure: {report.longrepr}"
    return report
