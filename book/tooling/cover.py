"""The figure of the landing page and the README. Run as ``python -m tooling.cover``."""

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iclab import bayes, temperature
from iclab.core import figures, results
from iclab.core.estimates import Estimate
from iclab.core.files import write_atomically
from iclab.llm import subjects
from tooling.layout import Book


def _derive(axes: Axes) -> None:
    weights = temperature.pretrained_weights(temperature.Regression.isotropic(50), 100)
    test = temperature.Regression.isotropic(50, input_var=2.0)
    curve, points = np.geomspace(1.6, 12, 80), np.geomspace(1.6, 12, 9)
    exact = temperature.error(weights, test, 100, curve, exact=True)
    simulated = temperature.simulate(jax.random.key(0), weights, test, 100, points, 100_000)
    axes.plot(curve, exact, color=figures.INK, label="theorem")
    figures.plot_estimate(axes, points, simulated, color=figures.BLUE, label="simulation")
    axes.set(title="Derive it", xlabel=r"attention temperature $\tau$", ylabel="error")
    axes.set_ylim(0, 115)
    figures.log_x(axes, [2, 4, 8])
    axes.legend(loc="upper right")


def _split(axes: Axes) -> None:
    terms = bayes.decompose(jax.random.key(1), bayes.curves(), bayes.load("uniform"), 16, 20_000)
    axes.stackplot(
        terms.lengths,
        terms.variance.mean,
        terms.gap.mean,
        colors=["#CCCCCC", figures.BLUE],
        labels=["the prompt's", "the model's"],
    )
    axes.set(title="Split it", xlabel="examples in the prompt", ylabel="error", xlim=(1, 16))
    axes.set_xticks([1, 8, 16])
    axes.legend(loc="upper right", reverse=True)


def _tune(axes: Axes) -> None:
    stored, models = results.load("tuning-sciq"), (subjects.GPT2, subjects.SMOL)
    bars = {"before": ("untuned_exact_match", "#CCCCCC"), "tuned": ("exact_match", figures.BLUE)}
    for side, (label, (field, colour)) in zip((-0.2, 0.2), bars.items(), strict=True):
        right = [Estimate.of(100 * stored.values(field, model=m).mean(axis=0)) for m in models]
        means, stderrs = np.transpose(right)
        axes.bar(np.arange(2) + side, means, 0.38, yerr=2 * stderrs, color=colour, label=label)
    axes.set(title="Tune it", xlabel="60% of examples wrong", ylabel="right answers (%)")
    axes.set_xticks([0, 1], ["GPT-2", "SmolLM2"])
    axes.set_ylim(0, 100)
    axes.legend(loc="upper left")


def draw() -> Figure:
    """One result from each of Parts I, II and V."""
    figures.use_style()
    figure, panels = figures.subplots(columns=3, height=2.8)
    for axes, panel in zip(panels, (_derive, _split, _tune), strict=True):
        panel(axes)
    return figure


if __name__ == "__main__":
    write_atomically(Book().root / "book" / "cover.png", figures.to_png(draw()))
