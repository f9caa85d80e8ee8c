"""The code on the manual's pages."""

import re
from pathlib import Path

MANUAL = Path(__file__).parents[1] / "book" / "manual"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (MANUAL / f"{page}.md").read_text(), re.DOTALL)
