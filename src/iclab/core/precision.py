"""The precision of matrix products: full, where a GPU would round to TF32, or bfloat16."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

from iclab.core import devices
from iclab.core.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")
DTYPES = ("float32", "bfloat16")
_BFLOAT16 = "BF16_BF16_F32"


def full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` with the highest matrix-product precision, whatever the global setting."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def check_dtype(dtype: str) -> str:
    """The name of a type in which models can multiply."""
    if dtype not in DTYPES:
        raise InputError(f"dtype must be {' or '.join(DTYPES)}, but got {dtype!r}")
    return dtype


def products_in(dtype: str) -> contextlib.AbstractContextManager[object]:
    """With "bfloat16", a block's matrix products round their factors, and still sum in float32.

    A device that can't do so multiplies in float32, with a warning the first time.
    """
    if check_dtype(dtype) == "float32":
        return contextlib.nullcontext()
    if not has_bfloat16():
        _warn_once(devices.available()[0].device_kind, "so training uses float32")
        return contextlib.nullcontext()
    return jax.default_matmul_precision(_BFLOAT16)


def has_bfloat16() -> bool:
    """Whether XLA takes a request for bfloat16 products here: on Ampere or later, or a TPU."""
    return devices.cuda_capability() >= 8 or devices.available()[0].platform == "tpu"


def report_slow_bfloat16() -> None:
    """Warn, once, if this is an NVIDIA card that can store bfloat16 but not multiply it."""
    if devices.cuda_capability() and not has_bfloat16():
        consequence = "so the type saves memory but not time, and attention is not fused"
        _warn_once(devices.available()[0].device_kind, consequence)


@functools.cache
def _warn_once(device: str, consequence: str) -> None:
    warnings.warn(f"this device ({device}) has no bfloat16 products, {consequence}", stacklevel=1)


def in_bfloat16() -> bool:
    """Whether this is inside ``products_in("bfloat16")``."""
    return bool(jax.config.jax_default_matmul_precision == _BFLOAT16)  # type: ignore[attr-defined]
