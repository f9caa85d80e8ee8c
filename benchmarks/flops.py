"""Counting the floating-point operations of a computation's matrix products, without running it."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from iclab.core import training


def count(function: Callable[..., Any], *arguments: Any) -> float:
    """Two for each multiply-add. The body of a scan counts every time, and of other loops once."""
    return _in_jaxpr(eqx.filter_make_jaxpr(function)(*arguments)[0].jaxpr)


def _in_jaxpr(jaxpr: Jaxpr) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            left, result = equation.invars[0].aval, equation.outvars[0].aval
            total += 2 * result.size * math.prod(left.shape[axis] for axis in summed)
        repeats = equation.params["length"] if equation.primitive.name == "scan" else 1
        total += repeats * sum(map(_in_jaxpr, jaxprs_in_params(equation.params)))
    return total


def training_step(job: training.Job) -> float:
    """Of one step's loss and gradient. The optimizer's own products are left out."""

    def loss(model: Any) -> Any:
        key = jax.random.key(0)
        return job.loss(model, key) if job.carry is None else job.loss(model, key, job.carry)[0]

    return count(eqx.filter_grad(loss), job.model)
