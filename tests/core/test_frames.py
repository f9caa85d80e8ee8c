import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from iclab import catalog
from iclab.core import results
from iclab.core.errors import InputError

ROWS = [
    {"pair": ["a", 1], "seed": 0, "risk": 0.5, "ours": [1, 2], "theirs": [3, 4], "other": [9]},
    {"pair": ["b", 2], "seed": 0, "ours": [5]},
    {"pair": ["c", 3], "seed": 0, "risk": 0.25},
]
GRID = {"pair": [row["pair"] for row in ROWS], "seed": [0]}
TOY = results.Result("toy", "quick", {"grid": GRID}, [0], {}, "a CPU", 60.0, ROWS)


@pytest.mark.parametrize("path", sorted(results.SHIPPED.glob("*.json")), ids=lambda path: path.stem)
def test_every_shipped_result_is_a_frame_that_loses_nothing(path):
    stored, result = json.loads(path.read_bytes()), results.read(path)
    frame, grid = result.frame(), stored["config"]["grid"]
    arrays = set()
    for row, cells in zip(stored["rows"], frame.to_dict("records"), strict=True):
        assert row.keys() <= cells.keys()
        for name, cell in cells.items():
            if row.get(name) is None:
                assert pd.isna(cell)
            elif isinstance(row[name], list) and name not in grid:
                assert cell.tolist() == row[name]
                arrays.add(name)
            else:
                assert json.loads(json.dumps(cell)) == row[name]
    for name in arrays:
        assert len(result.frame(name)) == sum(len(row.get(name, ())) for row in stored["rows"])
    assert (frame.attrs["config"], frame.attrs["device"]) == (stored["config"], stored["device"])


def test_the_long_form_has_a_row_for_each_entry():
    expected = {
        "pair": [("a", 1), ("a", 1), ("b", 2)],
        "seed": [0, 0, 0],
        "risk": [0.5, 0.5, np.nan],
        "index": [0, 1, 0],
        "ours": [1, 2, 5],
        "theirs": [3, 4, np.nan],
    }
    long = TOY.frame(expand=["ours", "theirs"])
    pd.testing.assert_frame_equal(long, pd.DataFrame(expected))
    assert long.attrs["provenance"] == "toy at quick scale: 1 seed, 1.0 minutes on a CPU"
    with pytest.raises(InputError, match=r"'risk' is not an array.*ours, theirs, other"):
        TOY.frame("risk")
    with pytest.raises(InputError, match="equally long"):
        TOY.frame(["ours", "other"])
    with pytest.raises(InputError, match="adds a column 'index'"):
        dataclasses.replace(TOY, rows=[ROWS[0] | {"index": 7}]).frame("ours")


def test_the_ledger_is_a_frame():
    frame = catalog.ledger_frame().set_index("id")
    assert (len(frame), frame.loc["C1", "verdict"]) == (38, "not run")
