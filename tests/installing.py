"""A repository to install from, and a Python to install into, both outside the checkout."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# With these variables, `make` in a copy of the book uses this environment and installs nothing.
# It ignores the ARGS that `make test` was given.
ALREADY_INSTALLED = {"MAKEFLAGS": f"INSTALLED= ARGS= BIN={Path(sys.executable).parent}"}


def output(*command, **options):
    run = subprocess.run(command, capture_output=True, text=True, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def uv(*arguments, **options):
    return output(sys.executable, "-m", "uv", *arguments, **options)


def environment(version, folder, *requirements):
    """A new environment, on one of the other Pythons that `make` has installed."""
    base = Path(os.environ["OTHER_PYTHONS"], f"python{version}", "bin", "python").absolute()
    uv("venv", "--python", base, folder / "venv")
    python = folder / "venv" / "bin" / "python"
    uv("pip", "install", "--python", python, *requirements)
    return python


def pins(text):
    """The exact versions in a list of requirements, by package."""
    found = re.findall(r"(?m)^([\w.-]+)==(\S+)", text)
    return {normalised(name): version for name, version in found}


def normalised(name):
    return name.lower().replace("-", "_")


def packages(python):
    found = importlib.metadata.distributions(path=[str(site_packages(python))])
    return {normalised(package.name): package.version for package in found}


def commit_all(folder):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Publish"]):
        output("git", *command, cwd=folder)


def publish(folder):
    """Commit the working tree's package to a new git repository, and return its URL."""
    shutil.copytree(ROOT / "src", folder / "src")
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, folder)
    commit_all(folder)
    return folder.as_uri()


def site_packages(python):
    return Path(output(python, "-c", "import site; print(site.getsitepackages()[0])").strip())


def environment_over(python, folder):
    """A new Python that sees the packages of `python`, bar editable ones, and installs apart."""
    output(python, "-m", "venv", "--without-pip", folder)
    layered = folder / "bin" / "python"
    (site_packages(layered) / "preinstalled.pth").write_text(str(site_packages(python)))
    return layered
