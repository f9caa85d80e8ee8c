"""Spreading independent work over a machine's devices, and over processes.

Nothing is scheduled: item i goes to place i modulo the number of places.
"""

import collections
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from iclab.core.errors import InputError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def available() -> list[jax.Device]:
    """This process's devices, or only the one that ``jax.default_device`` has chosen."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def spread(work: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
    """``map(work, items)``, with each of the `available` devices working through its share."""
    places = available()
    if min(len(places), len(items)) < 2:
        yield from map(work, items)
        return

    def work_on(device: jax.Device, item: Item) -> Outcome:
        with jax.default_device(device):
            return work(item)

    pools = [futures.ThreadPoolExecutor(1) for _ in places]
    try:
        pending = collections.deque(
            pools[i % len(pools)].submit(work_on, places[i % len(places)], item)
            for i, item in enumerate(items)
        )
        while pending:
            yield pending.popleft().result()
    finally:
        for pool in pools:
            pool.shutdown(wait=False, cancel_futures=True)


def one_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Each item, once the next has been started, so that a device works while the host reads."""
    held: list[Item] = []
    for item in items:
        yield from held
        held = [item]
    yield from held


def join(
    coordinator: str | None = None, processes: int | None = None, rank: int | None = None
) -> None:
    """Become one of several processes. Under Slurm or Open MPI, JAX finds the arguments itself.

    Call it before anything is computed. It returns when all the processes have called it.
    """
    if processes is not None and rank is not None and not 0 <= rank < processes:
        raise InputError(f"the rank must be from 0 to {processes - 1}, not {rank}")
    if coordinator is not None and not re.fullmatch(r".+:\d+", coordinator):
        raise InputError(f"the coordinator's address must be HOST:PORT, not {coordinator!r}")
    try:
        jax.distributed.initialize(
            coordinator, processes, rank, coordinator_bind_address=coordinator
        )
    except ValueError as error:
        raise InputError(
            f"could not join the other processes ({error}). Outside Slurm and Open MPI, give the "
            "coordinator's address, the number of processes, and this one's rank."
        ) from error
    # The first exchange opens the connections, and won't wait long for a process that is busy.
    if jax.process_count() > 1:
        gather([None])


def leads() -> bool:
    """Whether this is the one process that writes results."""
    return jax.process_index() == 0


def share(items: Sequence[Item]) -> Sequence[Item]:
    """This process's part of a list that all processes have."""
    return items[jax.process_index() :: jax.process_count()]


def gather(mine: Sequence[Any]) -> list[Any]:
    """The outcomes of every process's `share`, in the list's order. They travel as JSON."""
    text = np.frombuffer(json.dumps(mine).encode(), np.uint8)
    longest = multihost_utils.process_allgather(np.int32(len(text))).max()
    padded = np.pad(text, (0, longest - len(text)), constant_values=ord(" "))
    parts = [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]
    return [parts[i % len(parts)][i // len(parts)] for i in range(sum(map(len, parts)))]


def describe() -> str:
    """The hardware, as a stored result names it."""
    device, count = jax.devices()[0], jax.device_count()
    if device.platform != "cpu":
        return f"{count} × {device.device_kind}" if count > 1 else str(device.device_kind)
    processes = f", in each of {jax.process_count()} processes" * (jax.process_count() > 1)
    return f"{os.cpu_count()} CPU cores{processes}"
