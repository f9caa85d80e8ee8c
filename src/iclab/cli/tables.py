"""Results and times, written for a terminal."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

if TYPE_CHECKING:
    from iclab.core.results import Result


def duration(seconds: float) -> str:
    """A time, rounded to a unit that suits it.

    Args:
        seconds: The time.

    Returns:
        Text such as ``45 s``, ``12 min`` or ``2.5 h``.
    """
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def measurements(result: "Result") -> str:
    """A table of a result's scalar measurements, and a line that names its arrays.

    Args:
        result: The result.

    Returns:
        A row for each case, with means and their standard errors where there are several seeds.
    """
    from iclab.core import configs

    grid = result.config["grid"]
    names = [name for name in grid if name != "seed"]
    by_case: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for case, row in zip(configs.cases(grid), result.rows, strict=True):
        by_case.setdefault(tuple(json.dumps(case[name]) for name in names), []).append(row)
    measured = dict.fromkeys(name for row in result.rows for name in row if name not in grid)
    arrays = [
        name
        for name in measured
        if any(isinstance(row.get(name), list | dict) for row in result.rows)
    ]
    scalars = [name for name in measured if name not in arrays]
    table = [
        [_text(json.loads(value)) for value in case]
        + [_cell([row[name] for row in rows if row.get(name) is not None]) for name in scalars]
        for case, rows in by_case.items()
    ]
    lines = []
    if scalars:
        lines.append(tabulate(table, names + scalars, disable_numparse=True))
        if len(result.seeds) > 1:
            lines.append("Each entry is the mean over seeds ± its standard error.")
    if arrays:
        lines.append(f"Stored but not shown: {', '.join(arrays)}")
    return "\n".join(lines)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _cell(values: Sequence[Any]) -> str:
    """One measurement of a case, from its value for each seed."""
    from iclab.core.estimates import Estimate

    if not values or any(isinstance(value, str) for value in values):
        return ", ".join(dict.fromkeys(map(str, values)))
    if len(set(values)) == 1 and isinstance(values[0], int):
        return str(values[0])
    if len(values) == 1:
        return f"{values[0]:.4g}"
    mean, stderr = Estimate.of(values)
    return f"{mean:.4g} ± {stderr:.2g}"
