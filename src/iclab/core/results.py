"""Stored results: their JSON format, and the copies that ship with the package."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from iclab.core import frames
from iclab.core.errors import CorruptFileError, InputError
from iclab.core.files import write_atomically

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parents[1] / "results"


@dataclasses.dataclass(frozen=True)
class Result:
    """One run of an experiment.

    Args:
        experiment: The experiment's name.
        scale: The scale at which it ran.
        config: The whole configuration, whose ``"grid"`` lists the cases.
        seeds: The seeds in that grid.
        versions: The version of each library that it used. For a user's own file, ``"source"``
            holds the digest of the code.
        device: The hardware, in words.
        wall_seconds: How long it took.
        rows: One case and seed in each, with what was measured.
    """

    experiment: str
    scale: str
    config: dict[str, Any]
    seeds: list[int]
    versions: dict[str, str]
    device: str
    wall_seconds: float
    rows: list[dict[str, Any]]

    def values(self, field: str, **case: Any) -> Float[np.ndarray, "seeds ..."]:
        """One measurement of the rows that match a case.

        Args:
            field: The measurement's name.
            **case: The values that a row must have. Names that are left out may have any.

        Returns:
            The rows' values in float64, stacked along a new first axis.
        """
        found = [row[field] for row in self.rows if case.items() <= row.items()]
        if not found:
            raise InputError(f"the result of {self.experiment} has no row with {case}")
        return np.array(found, dtype=np.float64)

    def frame(self, expand: str | Sequence[str] = ()) -> "pd.DataFrame":
        """The result as a pandas DataFrame, with a row for each stored row.

        Args:
            expand: One array-valued field, or several of equal length, to give in long form. Each
                entry along their first axis then has a row, whose column ``index`` is its position.
                The other arrays are left out, and so are rows that have none of these fields.

        Returns:
            A column for each name of the grid and each measurement. An array is a NumPy array in
            its cell, a list in the grid is a tuple, so that rows can be grouped by it, and a field
            that a row lacks is NaN. ``attrs`` holds the result's other fields, and `provenance`.

        Examples:
            >>> result = load("diversity-transition")
            >>> result.frame()[["angle", "seed", "cap", "far"]].shape
            (36, 4)
            >>> long = result.frame(expand=["by_length", "least_squares"])
            >>> long.groupby(["angle", "index"])["by_length"].mean().shape
            (144,)
        """
        fields = dataclasses.asdict(self)
        frame = frames.of_rows(fields.pop("rows"), self.config.get("grid", {}), expand)
        frame.attrs = fields | {"provenance": self.provenance()}
        return frame

    def provenance(self) -> str:
        """How the result was made, for a chapter that loads it.

        Returns:
            A sentence with the experiment, the scale, the seeds, the time and the hardware.
        """
        seeds = "1 seed" if len(self.seeds) == 1 else f"{len(self.seeds)} seeds"
        return (
            f"{self.experiment} at {self.scale} scale: {seeds}, "
            f"{self.wall_seconds / 60:.1f} minutes on {self.device}"
        )

    def save(self, path: Path) -> None:
        """Write the result atomically, one row to a line.

        Args:
            path: The file to write. Missing folders are created.
        """
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        rows = ",\n".join(f"  {json.dumps(row, allow_nan=False)}" for row in fields.pop("rows"))
        head = "".join(f' "{name}": {json.dumps(value)},\n' for name, value in fields.items())
        write_atomically(path, f'{{\n{head} "rows": [\n{rows}\n ]\n}}\n'.encode())


def file_name(experiment: str, scale: str) -> str:
    """The name under which a result is stored.

    Args:
        experiment: The experiment's name.
        scale: The scale of the run.

    Returns:
        ``EXPERIMENT.SCALE.json``.
    """
    return f"{experiment}.{scale}.json"


def read(path: str | Path) -> Result:
    """Open a file that ``iclab run`` or ``iclab reproduce`` wrote.

    Args:
        path: A result's file, or the checkpoint of an unfinished run.

    Returns:
        The result.
    """
    try:
        fields = json.loads(Path(path).read_bytes())
        version = fields.pop("format_version")
        if version == FORMAT_VERSION:
            return Result(**fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CorruptFileError(f"{path} is damaged, or is not a result file ({error})") from error
    raise InputError(
        f"{path} has format version {version}, and this iclab reads version {FORMAT_VERSION}. "
        "Upgrade iclab to open it."
    )


def load(experiment: str) -> Result:
    """The book's own result of an experiment, which ships with the package.

    Args:
        experiment: The experiment's name, as ``iclab reproduce`` lists it.

    Returns:
        The result at book scale.

    Examples:
        >>> load("diversity-transition").values("far", angle=90).shape
        (3,)
    """
    path = SHIPPED / file_name(experiment, "book")
    if not path.is_file():
        names = sorted(file.name.split(".")[0] for file in SHIPPED.glob("*.json"))
        raise InputError(f"no stored result {experiment!r}; there are {', '.join(names)}")
    return read(path)
