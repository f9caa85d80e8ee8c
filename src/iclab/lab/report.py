"""What an evaluation found, as estimates, a table and a figure."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.lab import plotting

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A quantity and the learners that it is of, such as ("risk", "ridge") or ("variance",).
Series = tuple[str, ...]


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """Estimates with one entry for each number of examples k, from 0. It prints as a table.

    Where the posterior is known, risk = gap + variance. Otherwise those two and `residual` are
    None.

    Args:
        loss: "squared error", or for classes and tokens "log loss".
        count: The number of prompts.
        risk: Each learner's mean loss.
        gap: Each learner's squared distance to the posterior mean, or for classes its KL
            divergence from the posterior. It is the risk that a better learner could avoid.
        variance: The posterior's variance, or for classes its entropy. No learner's risk is less.
        residual: Each learner's risk − gap − variance, which is zero if the posterior is right.
        accuracy: For classes, how often each learner's likeliest class is the label.
        differences: The paired differences that `difference` looks up.
        average: The same report, with each estimate averaged over k.
        average_from: The first k that the average takes in.
    """

    loss: str
    count: int
    risk: dict[str, Estimate]
    gap: dict[str, Estimate] | None
    variance: Estimate | None
    residual: dict[str, Estimate] | None
    accuracy: dict[str, Estimate] | None
    differences: dict[tuple[str, ...], Estimate]
    average: "Report | None" = None
    average_from: int = 0

    @classmethod
    def of(
        cls, estimates: Mapping[Series, Estimate], count: int, loss: str, average_from: int = 0
    ) -> "Report":
        """Arrange an evaluation's estimates.

        Args:
            estimates: For each series, an entry for each k, and then one for their average.
            count: The number of prompts.
            loss: The name of the loss.
            average_from: The first k in that average.

        Returns:
            The report.
        """

        def at(index: Any, average: Report | None) -> Report:
            chosen = {series: estimate.at(index) for series, estimate in estimates.items()}

            def by_learner(term: str) -> dict[str, Estimate]:
                return {series[1]: found for series, found in chosen.items() if series[0] == term}

            return cls(
                loss,
                count,
                risk=by_learner("risk"),
                gap=by_learner("gap") or None,
                variance=chosen.get(("variance",)),
                residual=by_learner("residual") or None,
                accuracy=by_learner("accuracy") or None,
                differences={s[1:]: found for s, found in chosen.items() if s[0] == "difference"},
                average=average,
                average_from=average_from,
            )

        return at(slice(-1), average=at(-1, None))

    def difference(self, first: str, second: str) -> Estimate:
        """Compare two learners on the same prompts, which is sharper than comparing their risks.

        Args:
            first: A learner's name.
            second: Another's.

        Returns:
            The first's risk less the second's, with a paired standard error.
        """
        if (first, second) in self.differences:
            return self.differences[first, second]
        if (second, first) in self.differences:
            mean, stderr = self.differences[second, first]
            return Estimate(-mean, stderr)
        raise InputError(
            f"give two different learners of {[*self.risk]}, not {first!r} and {second!r}"
        )

    def frame(self) -> "pandas.DataFrame":
        """Make a table with a row for each learner and k.

        Returns:
            The columns `learner`, `examples` (k), and each of `risk`, `gap`, `variance` and
            `accuracy` that is known, with its standard error, as in `risk_stderr`. The `average`
            has no `examples`.
        """
        import pandas

        tables = []
        for name, risk in self.risk.items():
            columns: dict[str, Any] = {"learner": name}
            if self.average is not None:
                columns["examples"] = np.arange(len(risk.mean))
            for term, estimate in self._terms(name).items():
                columns[term], columns[f"{term}_stderr"] = map(np.atleast_1d, estimate)
            tables.append(pandas.DataFrame(columns))
        return pandas.concat(tables, ignore_index=True)

    def plot(self, axes: "Axes | None" = None, *, log: bool = False) -> "Figure":
        """Draw the risks against k, with bands of two standard errors, and the Bayes risk.

        Args:
            axes: Where to draw. The default is a new figure in the book's style.
            log: Use a logarithmic scale. A linear one stops at twice the largest risk with no
                example, since least squares can peak far above that.

        Returns:
            The figure, which shows itself in a notebook and has `savefig`.
        """
        from iclab.core import figures

        if self.average is None:
            raise InputError("an average has nothing to plot against k: plot its report")
        with plotting.canvas(axes) as (figure, panel):
            markers, colours = itertools.cycle("osD^"), itertools.cycle(figures.PALETTE)
            for name, risk in self.risk.items():
                marker, colour = next(markers), next(colours)
                k, band = np.arange(len(risk.mean)), 2 * risk.stderr
                panel.plot(k, risk.mean, color=colour, marker=marker, label=plotting.literal(name))
                lower, upper = risk.mean - band, risk.mean + band
                panel.fill_between(k, lower, upper, color=colour, alpha=0.2, linewidth=0)
            if self.variance is not None:
                panel.plot(self.variance.mean, color=figures.INK, ls="--", label="Bayes risk")
            if log:
                panel.set_yscale("log")
            else:
                limit = 2 * max(risk.mean[0] for risk in self.risk.values())
                top = panel.get_ylim()[1]
                panel.set_ylim(0, min(top, limit) if limit > 0 else top)
            panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            panel.set(xlabel="examples in the prompt, k", ylabel=self.loss)
            panel.legend()
        return figure

    def __repr__(self) -> str:
        overall = self.average or self
        headers = ["learner", *overall._terms(next(iter(self.risk)))]
        rows = {name: [*overall._terms(name).values()] for name in self.risk}
        title = f"{self.loss.capitalize()} on {self.count:,} prompts, averaged over k"
        if self.average_from:
            title += f" ≥ {self.average_from}"
        if self.average is not None:
            headers.append(f"risk at k = {len(next(iter(self.risk.values())).mean) - 1}")
            for name, row in rows.items():
                row.append(self.risk[name].at(-1))
        cells = [[name, *map(format, row)] for name, row in rows.items()]
        return f"{title}\n{tabulate(cells, headers, disable_numparse=True)}"

    def _terms(self, name: str) -> dict[str, Estimate]:
        terms = {"risk": self.risk[name]}
        if self.gap is not None and self.variance is not None:
            terms |= {"gap": self.gap[name], "variance": self.variance}
        if self.accuracy is not None:
            terms["accuracy"] = self.accuracy[name]
        return terms
