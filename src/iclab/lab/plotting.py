"""What the laboratory's plots share. Matplotlib is imported only when one is drawn."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@contextlib.contextmanager
def canvas(axes: "Axes | None") -> Iterator[tuple["Figure", "Axes"]]:
    """The given axes and their figure, or new ones in the book's style."""
    import matplotlib

    from iclab.core import figures

    if axes is not None:
        owner: Any = axes.figure
        yield owner, axes
        return
    with matplotlib.rc_context():
        figures.use_style()
        figure, panel = figures.subplots()
        # A notebook shows a figure that isn't pyplot's only if it has this method.
        figure._repr_png_ = lambda: figures.to_png(figure)  # type: ignore[attr-defined]
        yield figure, panel


def literal(name: Any) -> str:
    """A legend's label that shows as it is. Matplotlib reads $ as a formula, and hides _names."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
