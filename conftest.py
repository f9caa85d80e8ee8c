"""What may be skipped, and when. It applies to the tests and to the notebooks' cells alike."""

import functools
import os

import pytest

from iclab.core.errors import DownloadError

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M")


@functools.cache
def download_problem():
    from iclab.core import datasets
    from iclab.llm.checkpoint import Checkpoint

    try:
        for name in datasets.SOURCES:
            datasets.fetch(name)
        # Every file, or its progress bar would turn up in a cell's output.
        for checkpoint in map(Checkpoint, MODELS):
            checkpoint.path("config.json")
            checkpoint.path("tokenizer.json")
            checkpoint.weight_files()
    except DownloadError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    tags = item.cell.metadata.get("tags", ()) if hasattr(item, "cell") else ()
    if ("needs-download" in tags or item.get_closest_marker("download")) and download_problem():
        pytest.skip(f"{item.nodeid} needs a download: {download_problem()}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure: {report.longrepr}"
    return report
