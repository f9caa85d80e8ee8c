"""Benchmarking the library against its peers: one process for each side, taking turns."""

import contextlib
import functools
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from tabulate import tabulate

T = TypeVar("T")
# Sides share a GPU, so none may claim most of its memory in advance.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class Work(NamedTuple):
    """One side's work. `turn` does `units` of it, and returns only when they are finished.

    `answer` is what the sides must agree on, and `flops` counts one unit's matrix products.
    Work that is already `warm` needs no first turn to compile or to fill its caches.
    """

    turn: Callable[[], object]
    units: float
    answer: Callable[[], Any]
    flops: Callable[[], float] = lambda: 0.0
    warm: bool = False


Side = Callable[[], Work]
# A worker process holds one side's work, between the calls that it is sent.
_held: list[Work] = []


def _worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """Call it in a new process. This one must stay small, since its children inherit its peak."""
    with _worker() as worker:
        return worker.submit(function, *arguments).result()


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def peak_gib() -> float:
    """The most resident memory that this process has had."""
    unit = 2**30 if sys.platform == "darwin" else 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def torch_device() -> str:
    """A peer runs where JAX does."""
    return "cpu" if jax.default_backend() == "cpu" else "cuda"


def _start(side: Side) -> tuple[float, float, float, Any]:
    _held.append(work := side())
    return 0 if work.warm else seconds(work.turn), work.units, work.flops(), work.answer()


def _turn() -> float:
    return seconds(_held[0].turn)


def _multiply() -> tuple[float, str]:
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    on_device, product = jax.device_put(matrix), jax.jit(jax.numpy.matmul)
    ways = [lambda: product(on_device, on_device).block_until_ready()]
    if jax.default_backend() == "cpu":
        ways.append(lambda: matrix @ matrix)
    best = min(seconds(way) for way in ways for _ in range(8))
    return 2 * size**3 / best, f"{jax.devices()[0].device_kind}, {os.cpu_count()} CPU cores"


@functools.cache
def matmul_rate() -> float:
    """This machine's best rate on one large float32 product, in operations a second."""
    rate, machine = apart(_multiply)
    print(f"{machine}: large products run at {rate / 1e9:,.0f} GFLOP/s\n")
    return rate


def rounding() -> float:
    """How far two right answers of order one may differ. A GPU rounds its products to TF32."""
    return 1e-4 if jax.default_backend() == "cpu" else 2e-2


def close(tolerance: float) -> Callable[[Any, Any], bool]:
    return lambda ours, theirs: bool(np.allclose(ours, theirs, rtol=0, atol=tolerance))


def benchmark(
    title: str, sides: Mapping[str, Side], agree: Callable[[Any, Any], bool], turns: int = 5
) -> None:
    """Print a row for each side. The first side is ours, and a ratio is a side's time over it."""
    rate = matmul_rate()
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(_worker()) for name in sides}
        started = {name: workers[name].submit(_start, sides[name]).result() for name in sides}
        ours = next(iter(sides))
        for name, (*_, answer) in started.items():
            if not agree(started[ours][-1], answer):
                sys.exit(f"{title}: {name} gives {answer}, and {ours} {started[ours][-1]}")
        # Taking turns spreads any drift in the machine's speed over all sides.
        rounds = [{n: workers[n].submit(_turn).result() for n in sides} for _ in range(turns)]
        peaks = {name: workers[name].submit(peak_gib).result() for name in sides}

    rows = []
    for name, (first, units, flops, _) in started.items():
        times = [turn[name] / units for turn in rounds]
        median = statistics.median(times)
        ratio = median * started[ours][1] / statistics.median(turn[ours] for turn in rounds)
        warm_up = max(0.0, first - median * units)
        rows.append(
            {
                "side": name,
                "median (range)": _spread(times),
                "ratio": f"{ratio:.2f}",
                "warm-up": f"{warm_up:.1f} s",
                "peak": f"{peaks[name]:.2f} GiB",
                "of rate": f"{flops / median / rate:.0%}" if flops else "",
            }
        )
    table = tabulate(rows, "keys", disable_numparse=True, stralign="right", colalign=["left"])
    print(f"{title}\n{table}\n", flush=True)


def _spread(times: list[float]) -> str:
    median = statistics.median(times)
    scale, unit = (1, "s") if median >= 1 else (1e3, "ms") if median >= 1e-3 else (1e6, "µs")
    return f"{median * scale:.3g} {unit} ({min(times) * scale:.3g} to {max(times) * scale:.3g})"


def growth(title: str, side: Callable[[int], Work], usual: int) -> None:
    """Print time and peak memory at the usual size and at ten times it, each in a new process."""
    (time_once, peak_once), (time_ten, peak_ten) = (
        apart(_grown, side, size) for size in (usual, 10 * usual)
    )
    print(
        f"{title}, from {usual:,} to {10 * usual:,}: time × {time_ten / time_once:.1f}, "
        f"peak {peak_once:.2f} to {peak_ten:.2f} GiB\n",
        flush=True,
    )


def _grown(side: Callable[[int], Work], size: int) -> tuple[float, float]:
    work = side(size)
    work.turn()
    return seconds(work.turn), peak_gib()
