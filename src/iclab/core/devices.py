"""Spreading independent work over a machine's devices, and over processes.

Nothing is scheduled: item i goes to device or process i, modulo their number.
"""

import collections
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from iclab.core.errors import InputError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def available() -> list[jax.Device]:
    """This process's devices, or only the one that ``jax.default_device`` has chosen."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def on_cpu() -> bool:
    """Whether the `available` devices are CPUs."""
    return bool(available()[0].platform == "cpu")


def cuda_capability() -> float:
    """The compute capability of an NVIDIA card, such as 7.5 for a T4, or 0 for any other device."""
    # An AMD card reports a name here, such as gfx90a.
    number = re.match(r"\d+\.\d+", str(getattr(available()[0], "compute_capability", "")))
    return float(number[0]) if number else 0.0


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


def prefetch(items: Iterable[Item]) -> Iterator[Item]:
    """Yield each item once the next has been started, so a device works while the host reads."""
    held: list[Item] = []
    for item in items:
        yield from held
        held = [item]
    yield from held


one_ahead = prefetch  # The released name.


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
    # That service catches SIGTERM, and leaves the process running.
    jax.config.update("jax_enable_preemption_service", False)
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
    longest = _from_each_process(np.array(len(text), np.int32)).max()
    padded = np.pad(text, (0, longest - len(text)), constant_values=ord(" "))
    parts = [json.loads(row.tobytes()) for row in _from_each_process(padded)]
    return [parts[i % len(parts)][i // len(parts)] for i in range(sum(map(len, parts)))]


def _from_each_process(mine: np.ndarray) -> np.ndarray:
    """Every process's array, stacked. JAX's own version needs equally many devices in each."""
    firsts = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    mesh = Mesh(np.array(firsts), "process")
    stacked = jax.make_array_from_single_device_arrays(
        (len(firsts), *mine.shape),
        NamedSharding(mesh, PartitionSpec("process")),
        [jax.device_put(mine[None], firsts[jax.process_index()])],
    )
    everywhere = jax.jit(jnp.asarray, out_shardings=NamedSharding(mesh, PartitionSpec()))(stacked)
    return np.asarray(everywhere.addressable_data(0))


def describe() -> str:
    """The hardware, as a stored result names it."""
    device, count = jax.devices()[0], jax.device_count()
    if device.platform != "cpu":
        return f"{count} × {device.device_kind}" if count > 1 else str(device.device_kind)
    cores, processes = f"{os.cpu_count()} CPU cores", jax.process_count()
    return f"{cores}, in each of {processes} processes" if processes > 1 else cores
