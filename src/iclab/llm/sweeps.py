"""One attention temperature for the whole model, swept over a grid."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray
from tqdm import tqdm

from iclab.core import checks
from iclab.core.errors import InputError
from iclab.core.estimates import Estimate
from iclab.llm.exams import ask
from iclab.llm.models import LanguageModel
from iclab.llm.tasks import Task

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

TEMPERATURES = (0.7, 0.85, 1.0, 1.15, 1.35)
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


class Sweep(NamedTuple):
    """Exact match and negative log-likelihood, for each temperature and independent sample.

    Args:
        temperatures: The grid of temperatures.
        exact_match: The fraction of a sample's answers that greedy decoding gives. In the result of
            `sweep` a sample is one question, so this is 0 or 1.
        nll: The negative log-likelihood of a sample's answers, in nats per answer.

    Examples:
        >>> exact_match, nll = np.array([[0, 1], [1, 1]]), np.array([[3.0, 1.0], [2.0, 1.0]])
        >>> Sweep(np.array([0.7, 1.0]), exact_match, nll).frame()["nll_change"].tolist()
        [1.5, 0.0]
    """

    temperatures: Float[np.ndarray, " temperatures"]
    exact_match: Float[np.ndarray, "samples temperatures"]
    nll: Float[np.ndarray, "samples temperatures"]

    @property
    def baseline(self) -> int:
        """The index of the temperature nearest to 1, which the others are compared with."""
        return int(np.abs(np.log(self.temperatures)).argmin())

    def change(self, metric: str) -> Estimate:
        """A metric less its value at the baseline, paired sample by sample.

        Args:
            metric: "exact_match" or "nll".

        Returns:
            The mean change at each temperature, with its standard error.
        """
        values = getattr(self, metric)
        return Estimate.of(values - values[:, [self.baseline]])

    def rows(self) -> list[dict[str, float]]:
        """For each temperature, both metrics and their changes, with standard errors.

        Returns:
            A dictionary for each temperature. Its keys are "temperature", "exact_match" and "nll",
            and each metric's name followed by "_stderr", "_change" and "_change_stderr".
        """
        columns = {"temperature": self.temperatures}
        for metric in ("exact_match", "nll"):
            columns[metric], columns[f"{metric}_stderr"] = Estimate.of(getattr(self, metric))
            columns[f"{metric}_change"], columns[f"{metric}_change_stderr"] = self.change(metric)
        return [
            {name: float(values[index]) for name, values in columns.items()}
            for index in range(len(self.temperatures))
        ]

    def frame(self) -> "pd.DataFrame":
        """The `rows` as a pandas DataFrame.

        Returns:
            A row for each temperature. Exact match is a fraction, and NLL is in nats per answer.
        """
        import pandas as pd

        return pd.DataFrame(self.rows())

    def table(self) -> str:
        """The `rows` as text, each figure with its standard error.

        Returns:
            A header and a line for each temperature. Exact match is in per cent.
        """
        from tabulate import tabulate

        percent = self._replace(exact_match=100 * self.exact_match)
        columns = {
            "exact match %": (Estimate.of(percent.exact_match), ".1f"),
            "change": (percent.change("exact_match"), "+.1f"),
            "NLL, nats": (Estimate.of(self.nll), ".2f"),
            "NLL change": (self.change("nll"), "+.2f"),
        }
        rows = []
        for index, temperature in enumerate(self.temperatures):
            cells = [format(estimate.at(index), spec) for estimate, spec in columns.values()]
            if index == self.baseline:
                cells[1] = cells[3] = "baseline"
            rows.append([f"{temperature:g}", *cells])
        headers = ["temperature", *columns]
        return tabulate(rows, headers, tablefmt="plain", stralign="right", disable_numparse=True)

    def plot(self, title: str = "") -> "Figure":
        """Both metrics against temperature.

        Args:
            title: The figure's title.

        Returns:
            A figure with a panel for each metric, and bars of two standard errors.
        """
        from iclab.core import figures

        figure, panels = figures.subplots(columns=2)
        order = np.argsort(self.temperatures)
        metrics = {"exact match (%)": 100 * self.exact_match, "answer's NLL (nats)": self.nll}
        for axes, (label, values) in zip(panels, metrics.items(), strict=True):
            estimate = Estimate.of(values[:, order])
            figures.plot_estimate(axes, self.temperatures[order], estimate, linestyle="-")
            axes.set(xlabel="attention temperature τ", ylabel=label)
        figure.suptitle(f"{title}\nbars: ± 2 standard errors".strip(), size=10, parse_math=False)
        return figure


def sweep(
    key: PRNGKeyArray,
    model: LanguageModel,
    task: Task,
    temperatures: Sequence[float] = TEMPERATURES,
    shots: int = 6,
    noise: float = 0.0,
    progress: bool = False,
) -> Sweep:
    """Ask the task's questions at each temperature, with one draw of demonstrations.

    The samples are the questions, so standard errors don't cover the choice of demonstrations.

    Args:
        key: The random key that draws the demonstrations and their noise.
        model: The language model.
        task: The pool of demonstrations, and two or more questions.
        temperatures: The temperatures to try. Each is used for every head.
        shots: The number of demonstrations in a prompt.
        noise: The share of the pool's answers that are made wrong.
        progress: Whether to show a progress bar.

    Returns:
        Each question's exact match and negative log-likelihood at each temperature.

    Examples:
        This downloads GPT-2::

            model = llm.load("openai-community/gpt2")
            found = llm.sweep(jax.random.key(0), model, llm.sample_task(), [0.85, 1.0, 1.15])
            print(found.table())
    """
    if checks.positive_array("temperature", np.asarray(temperatures)).ndim != 1:
        raise InputError("temperatures must be a list of numbers")
    checks.count("the number of temperatures", len(temperatures), least=1)
    checks.count("the number of questions", len(task.questions), least=2)

    answers = ask([key], model, task, shots, noise)
    with tqdm(desc="sweep", total=len(temperatures), bar_format=_BAR, disable=not progress) as bar:

        def advance(share: float) -> None:
            # Rounding must not carry the bar past its end.
            bar.update(min(share, len(temperatures) - bar.n))

        grades = [model.grade(answers, tau, advance) for tau in temperatures]
    return Sweep(
        np.array(temperatures, dtype=float),
        np.stack([grade.exact_match for grade in grades], axis=1).astype(float),
        np.stack([-grade.log_likelihood for grade in grades], axis=1),
    )
