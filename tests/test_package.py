import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
COLAB = {
    "ipywidgets": "7.7.1",
    "jax": "0.7.2",
    "matplotlib": "3.10.0",
    "numpy": "2.1.3",
    "optax": "0.2.8",
    "scipy": "1.16.3",
}


def test_importing_changes_no_jax_setting_and_loads_nothing_optional():
    script = """
import sys, jax
before = dict(jax.config.values)
import iclab.catalog, iclab.cli, iclab.core.sliders
assert {name: jax.config.values[name] for name in before} == before
optional = "torch transformers ipywidgets pooch huggingface_hub pyarrow openpyxl markdown_it"
optional += " pandas sklearn"
loaded = set(optional.split()) & set(sys.modules)
assert not loaded, loaded
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("dependency", [*map(Requirement, PROJECT["dependencies"])], ids=str)
def test_dependencies_have_lower_bounds_that_colab_meets(dependency):
    assert {specifier.operator for specifier in dependency.specifier} == {">="}
    assert dependency.name not in COLAB or COLAB[dependency.name] in dependency.specifier


def test_every_dependency_is_pinned_and_jupyter_book_stays_at_version_1():
    lines = (ROOT / "requirements.txt").read_text().splitlines()[1:]
    pinned = {name.lower(): version for name, version in (line.split("==") for line in lines)}
    extras = PROJECT["optional-dependencies"]
    for wanted in map(Requirement, PROJECT["dependencies"] + extras["book"] + extras["test"]):
        assert pinned[wanted.name] in wanted.specifier
        assert wanted.name != "jupyter-book" or "2.0.0" not in wanted.specifier
