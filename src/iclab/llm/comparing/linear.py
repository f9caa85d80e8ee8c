"""Ridge and logistic regression on labels, for a list of penalties at once."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from iclab.llm.comparing import noise

# Both lists suit features whose rows have a length of about 1.
RIDGE_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
LOGISTIC_PENALTIES = (1.0, 0.3, 0.1, 0.02)
# A class that no row has gets an intercept this far below the lowest.
_ABSENT = 5.0

Affine = tuple[Float[np.ndarray, "features classes"], Float[np.ndarray, " classes"]]
Labels = Int[np.ndarray, " rows"]
Targets = Float[np.ndarray, "rows classes"]


class Ridge:
    """Ridge regression on `x`, for any targets and penalty, from one eigendecomposition.

    Features are standardised for the fit, and the result applies to them as they were.
    """

    def __init__(self, x: Float[np.ndarray, "rows features"]) -> None:
        x = x.astype(np.float64)
        self._mean, spread = x.mean(axis=0), x.std(axis=0)
        # A feature that hardly varies holds only rounding error, which must not be magnified.
        self._scale = np.maximum(spread, 1e-3 * spread.mean() + 1e-6) * np.sqrt(x.shape[1])
        z = (x - self._mean) / self._scale
        # The smaller of z zᵀ and zᵀ z gives the same solution sooner. Either way the weights are
        # basis · diag(1 / (eigenvalues + penalty)) · dualᵀ · targets.
        if len(z) < z.shape[1]:
            self._eigenvalues, self._dual = np.linalg.eigh(z @ z.T)
            self._basis = z.T @ self._dual
        else:
            self._eigenvalues, self._basis = np.linalg.eigh(z.T @ z)
            self._dual = z @ self._basis
        self._z = z

    def path(self, targets: Targets, penalties: Sequence[float]) -> Iterator[Affine]:
        """The weight and bias for each penalty."""
        projected = self._dual.T @ (targets - targets.mean(axis=0))
        for penalty in penalties:
            shrunk = projected / (self._eigenvalues + penalty)[:, None]
            weight = self._basis @ shrunk / self._scale[:, None]
            yield weight, targets.mean(axis=0) - self._mean @ weight

    def leave_one_out(self, targets: Targets, penalty: float) -> Targets:
        """Each row's prediction from a fit to the others, with the features scaled as they are."""
        centred = targets - targets.mean(axis=0)
        # The hat matrix is smoother · dualᵀ, plus 1 / rows for the bias.
        smoother = self._z @ self._basis / (self._eigenvalues + penalty)
        leverage = (smoother * self._dual).sum(axis=1) + 1 / len(targets)
        residuals = centred - smoother @ (self._dual.T @ centred)
        return np.asarray(targets - residuals / (1 - leverage)[:, None])


def ridge_path(
    x: Float[np.ndarray, "rows features"],
    labels: Labels,
    classes: int,
    penalties: Sequence[float] = RIDGE_PENALTIES,
) -> Iterator[Affine]:
    """The weight and bias for each penalty."""
    return Ridge(x).path(np.eye(classes)[labels], penalties)


def denoised_ridge_path(
    x: Float[np.ndarray, "rows features"], labels: Labels, classes: int, penalties: Sequence[float]
) -> Iterator[Affine]:
    """Ridge on the posterior of each row's true label, which a first fit at each penalty gives."""
    ridge, given = Ridge(x), np.eye(classes)[labels]
    for penalty in penalties:
        scores = ridge.leave_one_out(given, penalty)[None]
        vote = noise.fit(scores, labels, with_offsets=True)
        denoised = noise.posterior(vote.probabilities(scores), labels, vote.noise)
        # Bayes' penalty is inverse to the signal's variance, which the wrong labels had shrunk.
        yield from ridge.path(denoised, [penalty * noise.shrinkage(vote.noise, classes) ** 2])


def logistic_path(
    x: Any, labels: Labels, classes: int, penalties: Sequence[float] = LOGISTIC_PENALTIES
) -> Iterator[Affine]:
    """The weight and bias for each penalty, each fit starting from the last. `x` may be sparse."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    present = np.unique(labels)
    x = x.astype(np.float64)
    # Some encoders put all texts close together, so dense features are brought to one size.
    size = np.sqrt(x.var(axis=0).sum()) + 1e-6 if isinstance(x, np.ndarray) else 1.0
    regression = LogisticRegression(solver="newton-cg", warm_start=True)
    for penalty in penalties:
        weight, bias = np.zeros((x.shape[1], classes)), np.zeros(classes)
        if len(present) > 1:
            with warnings.catch_warnings():
                # A fit that stops early is judged on the folds like any other.
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.filterwarnings("ignore", "The number of unique classes")
                regression.set_params(C=1 / penalty).fit(x / size, labels)
            # With two classes there is one column, for the second against the first.
            signs = np.array([-0.5, 0.5]) if len(present) == 2 else 1.0
            weight[:, present] = signs * regression.coef_.T / size
            bias[present] = signs * regression.intercept_
        bias[np.setdiff1d(np.arange(classes), present)] = bias[present].min() - _ABSENT
        yield weight, bias
