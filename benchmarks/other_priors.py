"""`lab.pretrain`'s defaults on other priors, beside a classical learner and the Bayes risk."""

import jax
from tabulate import tabulate

from iclab import lab

# Each prior with its points and the simplest learner that suits it. A very wide kernel gives the
# tokens' frequencies.
CASES = {
    "Gaussian process": (lab.GaussianProcess(), 20, lab.nearest_neighbours(1)),
    "Two Gaussian classes": (lab.ShiftedMeanClasses(4), 20, lab.nearest_neighbours(5, classes=2)),
    "Markov chains": (lab.MarkovChains(3), 32, lab.kernel_smoother(1e3, classes=3)),
}

if __name__ == "__main__":
    rows = []
    for name, (prior, points, simple) in CASES.items():
        model = lab.pretrain(jax.random.key(0), prior, points=points, progress=False)
        learners = {"model": model, "simple": simple}
        found = lab.evaluate(jax.random.key(1), prior, learners, count=4000, points=points).average
        estimates = found.variance, found.gap["model"], found.gap["simple"]
        rows.append(
            [name, points, f"{model.history.seconds:.0f}", *(f"{e:.3f}" for e in estimates)]
        )
    headers = ["prior", "points", "seconds", "Bayes risk", "model's gap", "simple learner's gap"]
    print(tabulate(rows, headers), end="\n\n")
