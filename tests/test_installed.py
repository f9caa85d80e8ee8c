"""The package as a user installs it: outside the checkout, from a wheel or from a git URL."""

import json
import sys

import pytest

import installing
import tiny_models


@pytest.mark.download("packages")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_commands_run(source, tmp_path):
    python = installing.environment_over(sys.executable, tmp_path / "python")
    wanted = f"git+{installing.publish(tmp_path / 'repository')}"
    if source == "wheel":
        pip_wheel = python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path
        installing.output(*pip_wheel, tmp_path / "repository")
        (wanted,) = tmp_path.glob("iclab-*.whl")
        assert wanted.stat().st_size < 25e6
    installing.output(python, "-m", "pip", "install", "--force-reinstall", "--no-deps", wanted)

    home = tiny_models.write(tmp_path / "home")
    (home / "rows.csv").write_text("input,output\n" + "".join(f"q{i},a{i}\n" for i in range(9)))

    def iclab(*arguments):
        return installing.output(python.with_name("iclab"), *arguments, cwd=home)

    found = installing.output(python, "-c", "import iclab; print(iclab.__file__)", cwd=home)
    assert found.startswith(str(tmp_path / "python"))
    assert len(json.loads(iclab("claims", "--json"))) == 38
    iclab("reproduce", "softmax-expansion", "--scale", "quick")
    assert json.loads((home / "results" / "softmax-expansion.quick.json").read_text())["rows"]
    files = "--demos", "rows.csv", "--questions", "rows.csv"
    swept = json.loads(iclab("sweep", "--model", ".", *files, "--temperatures", "1,2", "--json"))
    assert len({row["nll"] for row in swept["rows"]}) == 2
