"""A result's rows as a pandas DataFrame."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from iclab.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_POSITION = "index"


def of_rows(
    rows: Sequence[Mapping[str, Any]], grid: Collection[str], expand: str | Sequence[str] = ()
) -> "pd.DataFrame":
    """The table that `iclab.core.results.Result.frame` describes.

    Args:
        rows: The stored rows.
        grid: The names that say which case a row belongs to.
        expand: The array-valued fields to give in long form.

    Returns:
        The DataFrame, with no ``attrs``.
    """
    import pandas as pd

    records = [
        {name: _hashable(value) if name in grid else _array(value) for name, value in row.items()}
        for row in rows
    ]
    fields = [expand] if isinstance(expand, str) else list(expand)
    return pd.DataFrame(list(_long_form(records, fields)) if fields else records)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _array(value: Any) -> Any:
    return np.array(value) if isinstance(value, list) else value


def _long_form(records: Sequence[dict[str, Any]], fields: list[str]) -> Iterator[dict[str, Any]]:
    arrays = dict.fromkeys(
        name for row in records for name, value in row.items() if isinstance(value, np.ndarray)
    )
    for field in fields:
        if field not in arrays:
            known = ", ".join(arrays) or "none"
            raise InputError(f"{field!r} is not an array-valued field; the result has {known}")
    for number, row in enumerate(records):
        scalars = {name: value for name, value in row.items() if name not in arrays}
        if _POSITION in scalars or _POSITION in fields:
            raise InputError(f"the long form adds a column {_POSITION!r}, which the result has")
        present = {name: np.atleast_1d(row[name]) for name in fields if row.get(name) is not None}
        lengths = {name: len(values) for name, values in present.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"the fields must be equally long, but row {number} has {lengths}")
        for position in range(max(lengths.values(), default=0)):
            entries = {name: values[position] for name, values in present.items()}
            yield scalars | {_POSITION: position} | entries
