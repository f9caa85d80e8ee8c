"""Stored results: their JSON format, and the copies that ship with the package."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from iclab.core.errors import CorruptFileError, InputError
from iclab.core.files import write_atomically

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parents[1] / "results"


@dataclasses.dataclass(frozen=True)
class Result:
    """One run of an experiment. Each row holds one case and seed, with what was measured."""

    experiment: str
    scale: str
    config: dict[str, Any]
    seeds: list[int]
    versions: dict[str, str]
    device: str
    wall_seconds: float
    rows: list[dict[str, Any]]

    def values(self, field: str, **case: Any) -> Float[np.ndarray, "seeds ..."]:
        """The `field` of every row that matches `case`, stacked along a new first axis."""
        found = [row[field] for row in self.rows if case.items() <= row.items()]
        if not found:
            raise InputError(f"the result of {self.experiment} has no row with {case}")
        return np.array(found, dtype=np.float64)

    def provenance(self) -> str:
        """A sentence on how the result was made, for a chapter that loads it."""
        seeds = "1 seed" if len(self.seeds) == 1 else f"{len(self.seeds)} seeds"
        return (
            f"{self.experiment} at {self.scale} scale: {seeds}, "
            f"{self.wall_seconds / 60:.1f} minutes on {self.device}"
        )

    def save(self, path: Path) -> None:
        """Write the result atomically, one row to a line."""
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        rows = ",\n".join(f"  {json.dumps(row, allow_nan=False)}" for row in fields.pop("rows"))
        head = "".join(f' "{name}": {json.dumps(value)},\n' for name, value in fields.items())
        write_atomically(path, f'{{\n{head} "rows": [\n{rows}\n ]\n}}\n'.encode())


def file_name(experiment: str, scale: str) -> str:
    """The name under which a result is stored."""
    return f"{experiment}.{scale}.json"


def read(path: str | Path) -> Result:
    """The result in a file that ``iclab reproduce`` wrote."""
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
    """The book's own result of an experiment, which ships with the package."""
    path = SHIPPED / file_name(experiment, "book")
    if not path.is_file():
        names = sorted(file.name.split(".")[0] for file in SHIPPED.glob("*.json"))
        raise InputError(f"no stored result {experiment!r}; there are {', '.join(names)}")
    return read(path)
