"""A repository to install from, and a Python to install into, both outside the checkout."""

import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def output(*command, **options):
    run = subprocess.run(command, capture_output=True, text=True, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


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
