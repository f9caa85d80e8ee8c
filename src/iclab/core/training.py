"""The one training loop: data drawn on the device, many steps to a call, and checkpoints.

Step t draws its data from ``fold_in(key, t)``. So a result depends neither on how the steps fall
into calls, nor on what trains beside it, nor on whether the run was interrupted.
"""

import itertools
import json
import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence, Sized
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray
from tqdm import tqdm

from iclab.core import checks, devices, digests, precision, versions, weights
from iclab.core.errors import DivergedError, InputError

Checkpoints = Sequence[str | Path | None] | None
_SECONDS_PER_CALL = 1.0


class Job(NamedTuple):
    """A model to train. ``loss(model, key)`` draws a batch from the key and returns its mean loss.

    Every floating-point array of `model` is trained. `settings` describes the loss and optimizer
    in JSON: a checkpoint made with other settings, another key or other steps is refused.

    A loss with a memory starts from `carry`, a tree of arrays. It is then called as
    ``loss(model, key, carry)`` and returns the next carry too. No gradient flows through it.
    It may hold infinities, as a mask or a running maximum does, but not NaN.

    With ``dtype="bfloat16"`` the loss and its gradient multiply matrices in that type, where the
    device can. The weights, the sums and the optimizer stay in float32.
    """

    model: Any
    loss: Callable[..., Any]
    optimizer: optax.GradientTransformation
    key: PRNGKeyArray
    steps: int
    settings: Mapping[str, Any] = {}
    carry: Any = None
    dtype: str = "float32"


class Trained(NamedTuple):
    """A finished job: its model, each step's loss, and its share of the wall time."""

    model: Any
    losses: Float[np.ndarray, " steps"]
    seconds: float


class _State(NamedTuple):
    model: Any
    optimizer: optax.OptState
    losses: Float[Array, " steps"]
    step: Int[Array, ""]
    carry: Any


def train(
    job: Job, checkpoint: str | Path | None = None, progress: bool = True, save_every: float = 30.0
) -> Trained:
    """Train one model. With a `checkpoint`, save every `save_every` seconds and resume from it.

    >>> job = Job(jnp.zeros(()), lambda w, _: (w - 3) ** 2, optax.sgd(0.25), jax.random.key(0), 40)
    >>> float(train(job, progress=False).model)
    3.0
    """
    return train_together([job], [checkpoint], progress, save_every)[0]


def train_together(
    jobs: Sequence[Job],
    checkpoints: Checkpoints = None,
    progress: bool = True,
    save_every: float = 30.0,
) -> list[Trained]:
    """Train models side by side, each to the result that `train` gives. They may differ in any way.

    Job i runs on local device i, modulo their number.
    An error in one job, or Ctrl-C, stops them all, and each saves its last good state. Jobs run
    in threads, which see the settings of ``jax.config.update`` but not those of a ``with`` block.
    """
    runs = _runs(jobs, checkpoints)
    # Saving first finds an unwritable folder before any work is done.
    for run in runs:
        run.save()
    total, done = sum(run.job.steps for run in runs), sum(run.step for run in runs)
    stop, active = threading.Event(), set[_Run]()

    def work(run: _Run) -> None:
        active.add(run)
        saved = time.perf_counter()
        try:
            while run.step < run.job.steps and not stop.is_set():
                losses = run.advance(sharing=len(active))
                with bar.get_lock():
                    bar.set_postfix(loss=f"{losses.mean():.4g}", refresh=False)
                    bar.update(len(losses))
                if time.perf_counter() - saved >= save_every:
                    run.save()
                    saved = time.perf_counter()
        finally:
            active.remove(run)
            run.save()

    # XLA keeps a core idle for much of a small model's step, so each model gets a thread.
    with (
        tqdm(None, "training", total, initial=done, unit="step", disable=not progress) as bar,
        futures.ThreadPoolExecutor(_threads(jobs)) as pool,
    ):
        try:
            for finished in futures.as_completed([pool.submit(work, run) for run in runs]):
                finished.result()
        finally:
            stop.set()
    return [Trained(run.state.model, np.asarray(run.state.losses), run.seconds) for run in runs]


def estimate_seconds(jobs: Sequence[Job], checkpoints: Checkpoints = None) -> float:
    """How long `train_together` would take, from a second or two of each job. It saves nothing."""
    runs = [run for run in _runs(jobs, checkpoints) if run.step < run.job.steps]

    def seconds_left(run: _Run) -> float:
        first, start = run.step, time.perf_counter()
        while run.step < run.job.steps and time.perf_counter() - start < _SECONDS_PER_CALL:
            run.advance()
        return (time.perf_counter() - start) * (run.job.steps - first) / max(1, run.step - first)

    with futures.ThreadPoolExecutor(_threads(runs)) as pool:
        # The first step compiles, and is not timed.
        list(pool.map(_Run.advance, runs))
        return sum(pool.map(seconds_left, runs)) / _threads(runs)


def read_checkpoint(source: str | Path, named: Mapping[str, Path]) -> weights.Stored:
    """The checkpoint at a path, or under one of these names. It warns if training is unfinished."""
    path = named.get(source, source) if isinstance(source, str) else source
    if not Path(path).is_file():
        raise InputError(f"{str(source)!r} is neither a file, nor one of {', '.join(named)}")
    stored = weights.read(path)
    if (step := stored.arrays.get("step", 0)) < (steps := len(stored.arrays.get("losses", ()))):
        warnings.warn(f"{path} is unfinished: step {step} of {steps}", stacklevel=3)
    return stored


def _threads(jobs: Sized) -> int:
    return max(1, min(len(jobs), max(os.cpu_count() or 1, len(devices.available()))))


def _runs(jobs: Sequence[Job], checkpoints: Checkpoints) -> list["_Run"]:
    paths = [None if path is None else Path(path) for path in checkpoints or [None] * len(jobs)]
    named = [path.resolve() for path in paths if path]
    if len(paths) != len(jobs) or len(set(named)) < len(named):
        raise InputError(f"each of the {len(jobs)} jobs needs a checkpoint of its own")
    return [*map(_Run, jobs, paths, itertools.cycle(devices.available()))]


class _Run:
    """A job in progress. Its state is always one whose weights and losses are finite."""

    def __init__(self, job: Job, checkpoint: Path | None, device: jax.Device) -> None:
        job = job._replace(steps=checks.count("steps", job.steps, least=1))
        self.job, self.checkpoint, self.seconds, self.steps_per_call = job, checkpoint, 0.0, 1
        self.device, key = device, jax.random.key_data(job.key)
        identity = {**job.settings, "steps": job.steps, "key": key}
        if precision.check_dtype(job.dtype) != "float32":
            identity["dtype"] = job.dtype
        self.identity = json.loads(json.dumps(identity, default=lambda array: array.tolist()))
        self.versions = versions.installed(versions.FOR_TRAINING)
        optimizer = job.optimizer.init(eqx.filter(job.model, eqx.is_inexact_array))
        losses, step = jnp.zeros(job.steps), jnp.zeros((), jnp.int32)
        self.state = _State(job.model, optimizer, losses, step, job.carry)
        if checkpoint and checkpoint.exists():
            self._resume(weights.read(checkpoint))

    @property
    def step(self) -> int:
        return int(self.state.step)

    def _resume(self, stored: weights.Stored) -> None:
        remedy = "Move it away, or choose another place, to start afresh."
        digests.check_same_run(stored.path, stored.notes.get("settings", {}), self.identity, remedy)
        finished = stored.arrays["step"] == self.job.steps
        recorded = stored.notes.get("versions", {})
        if finished:
            self.versions = recorded
        else:
            self.versions = versions.continued(stored.path, recorded, self.versions)
        self.state = stored.fill(self.state._replace(optimizer=None) if finished else self.state)
        self.seconds = stored.notes["seconds"]

    def save(self) -> None:
        if self.checkpoint:
            finished = self.step == self.job.steps
            state = self.state._replace(optimizer=None) if finished else self.state
            notes = {"settings": self.identity, "versions": self.versions, "seconds": self.seconds}
            weights.save(self.checkpoint, state, notes)

    def advance(self, sharing: int = 1) -> Float[np.ndarray, " steps"]:
        """Take about a second's steps, among `sharing` running jobs, and return their losses."""
        job, first, start = self.job, self.step, time.perf_counter()
        last = min(first + self.steps_per_call, job.steps)
        state, finite = self._advanced(self.state, last)
        if not finite:
            raise DivergedError(self._diagnosis(state))
        losses = np.asarray(state.losses)[first:last]
        elapsed = time.perf_counter() - start
        self.state, self.seconds = state, self.seconds + elapsed / sharing
        if elapsed < _SECONDS_PER_CALL:
            self.steps_per_call *= 2
        return losses

    def _advanced(self, state: _State, last: int) -> tuple[_State, Array]:
        job = self.job
        with jax.default_device(self.device):
            return _advance(state, job.loss, job.optimizer, job.dtype, job.key, jnp.int32(last))

    def _diagnosis(self, bad: _State) -> str:
        # NaN spreads within a step or two, so find by bisection the step at which it first appears.
        good = self.state
        while int(bad.step) - int(good.step) > 1:
            state, finite = self._advanced(good, (int(good.step) + int(bad.step)) // 2)
            good, bad = (state, bad) if finite else (good, state)
        cause = _cause(good, bad, f"at step {int(bad.step)} of {self.job.steps}")
        if not self.checkpoint:
            return cause
        return f"{cause} The state after step {self.step} is kept in {self.checkpoint}."


def _cause(before: _State, after: _State, when: str) -> str:
    """What went wrong in the one step between these states."""
    if (weight := checks.first_not_finite(before.model)) is not None:
        return f"the weight model{weight} holds NaN or infinity before training."
    if _holds_nan(before.carry):
        return "the carry holds NaN before training."
    if not np.isfinite(loss := np.asarray(after.losses)[int(before.step)]):
        what = f"the loss became {loss}"
    elif checks.first_not_finite((after.model, after.optimizer)) is not None:
        what = "the update overflowed"
    else:
        return f"the carry became NaN {when}, while the loss and the weights were finite."
    if int(before.step) == 0:
        return (
            f"{what} {when}, with the initial weights. Check the loss, its gradient and the data."
        )
    return f"{what} {when}. Retrain at a lower learning rate."


def _holds_nan(tree: Any) -> Array:
    leaves = jax.tree.leaves(eqx.filter(tree, eqx.is_inexact_array))
    return jnp.array([jnp.isnan(leaf).any() for leaf in leaves], bool).any()


@eqx.filter_jit
def _advance(
    state: _State,
    loss: Callable[..., Any],
    optimizer: optax.GradientTransformation,
    dtype: str,
    key: PRNGKeyArray,
    last: Int[Array, ""],
) -> tuple[_State, Array]:
    trainable, fixed = eqx.partition(state.model, eqx.is_inexact_array)

    def loss_and_carry(model: Any, key: PRNGKeyArray, carry: Any) -> Any:
        return (loss(model, key), None) if carry is None else loss(model, key, carry)

    def take_step(state: _State) -> _State:
        model, step_key = eqx.combine(state.model, fixed), jax.random.fold_in(key, state.step)
        with precision.products_in(dtype):
            (value, carry), gradient = eqx.filter_value_and_grad(loss_and_carry, has_aux=True)(
                model, step_key, state.carry
            )
        updates, moments = optimizer.update(gradient, state.optimizer, state.model)
        losses = state.losses.at[state.step].set(value)
        updated = optax.apply_updates(state.model, updates)
        return _State(updated, moments, losses, state.step + 1, carry)

    state = jax.lax.while_loop(
        lambda at: at.step < last, take_step, state._replace(model=trainable)
    )
    trained = jax.tree.leaves(state._replace(carry=None))
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in trained]).all()
    finite &= ~_holds_nan(state.carry)
    return state._replace(model=eqx.combine(state.model, fixed)), finite
