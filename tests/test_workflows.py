"""The workflows' own commands, as a hosted runner would start them."""

import itertools
import re
import shutil
import subprocess

import pytest
import yaml

from tooling.layout import Book

ROOT = Book().root
WORKFLOWS = {
    path.stem: yaml.safe_load(path.read_text()) for path in (ROOT / ".github/workflows").iterdir()
}
# What GitHub's Ubuntu image exports. CONDA names a folder, on the images that still have one.
RUNNER = {"CI": "true", "GITHUB_ACTIONS": "true", "CONDA": "/usr/share/miniconda"}


def commands(job):
    matrix = job.get("strategy", {}).get("matrix", {})
    for values, step in itertools.product(itertools.product(*matrix.values()), job["steps"]):
        command = step.get("run", "")
        for name, value in zip(matrix, values, strict=True):
            command = command.replace(f"${{{{ matrix.{name} }}}}", value)
        if command.startswith(("make ", ".ci/run")) and "git " not in command:
            yield command


def rehearse(command, folder, programs):
    """What a command would run in a fresh checkout, with only these programs added to the PATH."""
    checkout, tools = folder / "checkout", folder / "tools"
    lists = [*ROOT.glob("tests/*/requirements.txt"), ROOT / "requirements.txt"]
    for file in [ROOT / "Makefile", ROOT / "pyproject.toml", ROOT / ".ci" / "run", *lists]:
        copy = checkout / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    tools.mkdir()
    for name in ("bash", "cat", "dirname", "env", "make", "mkdir", "sh"):
        (tools / name).symlink_to(shutil.which(name))
    for name in programs:
        (tools / name).symlink_to(shutil.which("false"))
    environment = RUNNER | {"PATH": str(tools), "MAKEFLAGS": "--dry-run"}
    return subprocess.run(
        ["bash", "-ec", command], cwd=checkout, env=environment, capture_output=True, text=True
    )


JOBS = [job for workflow in WORKFLOWS.values() for job in workflow["jobs"].values()]


@pytest.mark.parametrize(
    ("command", "job"),
    [(command, job) for job in JOBS for command in commands(job)],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_step_uses_only_programs_that_its_job_has(command, job, tmp_path):
    has_micromamba = any("setup-micromamba" in step.get("uses", "") for step in job["steps"])
    run = rehearse(command, tmp_path, ["google-chrome", *["micromamba"] * has_micromamba])
    assert run.returncode == 0, run.stderr
    assert ".venv/bin/" in run.stdout
    assert RUNNER["CONDA"] not in run.stdout
    assert set(re.findall(r"(?m)^(\S+) create ", run.stdout)) <= {f"{tmp_path}/tools/micromamba"}


def test_without_conda_the_message_says_what_to_install(tmp_path):
    assert "needs micromamba, mamba or conda" in rehearse("make colab", tmp_path, []).stderr


def test_the_jobs_together_run_all_that_ci_runs(tmp_path):
    def tests_run_by(command, name):
        run = rehearse(command, tmp_path / name, ["google-chrome", "micromamba"])
        return set(re.findall(r"\.venv/bin/(?:pytest|ruff|mypy|jupyter-book|lint-).*", run.stdout))

    jobs = commands(WORKFLOWS["book"]["jobs"]["test"])
    apart = set().union(*(tests_run_by(job, str(index)) for index, job in enumerate(jobs)))
    assert len(apart) > 8
    assert apart == tests_run_by(".ci/run", "whole")
