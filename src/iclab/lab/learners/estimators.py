"""scikit-learn's estimators as learners."""

from typing import Any

import numpy as np

from iclab.core.errors import InputError
from iclab.lab.learners import prefixes
from iclab.lab.protocols import Learner


def from_sklearn(estimator: Any, *, min_examples: int = 1, classes: int | None = None) -> Learner:
    """Fit a new copy of an estimator for every prompt and every k.

    That is count × points fits, of about a millisecond each for the simplest estimators.

    Args:
        estimator: A regressor, or a classifier with `predict_proba`, or a pipeline that ends in
            one. A token is given to it as one integer feature.
        min_examples: The fewest examples that it can be fitted to. With fewer, the prediction is
            the labels' mean, or their smoothed frequencies.
        classes: For a classifier, the number of classes. Its probabilities are smoothed by
            Laplace's rule, since it gives none to a class that it hasn't seen.

    Returns:
        The learner.

    Examples:
        >>> from sklearn.linear_model import Ridge
        >>> learner = from_sklearn(Ridge(alpha=1.0, fit_intercept=False))
        >>> learner([[[1.0], [3.0]]], [[2.0, 6.0]]).round(6).tolist()
        [[0.0, 3.0]]
    """
    from sklearn import base

    name = type(estimator).__name__
    if not isinstance(estimator, base.BaseEstimator):
        raise InputError(
            f"the estimator must be one of scikit-learn's, such as Ridge(), not {name}"
        )
    if base.is_classifier(estimator) != (classes is not None):
        raise InputError(f"give `classes` for a classifier, and only then: this is a {name}")
    if classes is not None and not hasattr(estimator, "predict_proba"):
        raise InputError(f"{name} has no predict_proba: wrap it in CalibratedClassifierCV")

    def rule(xs: np.ndarray, ys: np.ndarray, query: np.ndarray) -> Any:
        if classes is not None and len(set(ys.tolist())) == 1:
            # Most classifiers refuse a single class.
            return prefixes.average(np.ones(len(ys)), ys, classes)
        row = np.reshape(query, (1, -1))
        try:
            fitted = base.clone(estimator).fit(xs.reshape(len(ys), -1), ys)
            answer = fitted.predict(row) if classes is None else fitted.predict_proba(row)[0]
        except ValueError as error:
            raise InputError(
                f"{name} failed on {len(ys)} examples: {error}. If it needs more, raise "
                "`min_examples`."
            ) from error
        if classes is None:
            return answer
        probabilities = np.zeros(classes)
        probabilities[fitted.classes_] = answer
        return prefixes.smoothed(probabilities, len(ys))

    return prefixes.from_rule(rule, min_examples=max(1, min_examples), classes=classes)
