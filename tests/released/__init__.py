"""The two promises: programs keep working, and stored data keeps opening."""

import json
from pathlib import Path

# One folder for each released commit, written by `record`.
RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/names.json"))


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text("utf-8"))
