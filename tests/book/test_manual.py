import re

import pytest
import typer

from iclab import cli
from tooling.layout import Book

MANUAL = Book().root / "book" / "manual"
NEEDS_GPT2 = pytest.mark.download("gpt2")
EXAMPLES = re.findall(r"```python\n(.*?)```", (MANUAL / "api.md").read_text(), re.DOTALL)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=str(index), marks=[NEEDS_GPT2] if "llm.load" in code else [])
        for index, code in enumerate(EXAMPLES)
    ],
)
def test_the_manuals_examples_run_and_check_themselves(code):
    assert "assert " in code
    exec(code, {})


def test_every_option_is_documented():
    text = (MANUAL / "command-line.md").read_text()
    for name, command in typer.main.get_command(cli.app).commands.items():
        section = text.partition(f"## `iclab {name}`")[2].partition("\n## ")[0]
        if "#options-of-both" in section:
            section += text.partition("## Options of both")[2].partition("\n## ")[0]
        options = [option for p in command.params for option in p.opts if option.startswith("--")]
        assert [option for option in options if option not in section] == []
