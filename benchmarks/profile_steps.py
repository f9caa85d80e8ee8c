"""Where a training step's time goes on a CPU, by kind of operation, from JAX's profiler."""

import collections
import tempfile
from pathlib import Path

import jax
from tabulate import tabulate

import train_regressor
from iclab import llr
from iclab.core import training

# XLA names an operation after its last step. The first kind whose word is in the name counts.
KINDS = {"products": ("dot", "ynn"), "copies": ("copy", "transpose", "concatenate", "slice", "pad")}
# Their time is that of the operations inside them.
CONTROL = ("while", "call", "conditional")


def shares(job: training.Job) -> dict[str, float]:
    """Each kind's share of the operations' time, and how many cores they kept busy."""
    training.train(job, progress=False)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            wall = training.train(job, progress=False).seconds
        (file,) = Path(folder).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(file))
    seconds: collections.Counter[str] = collections.Counter()
    for event in (e for plane in profile.planes for line in plane.lines for e in line.events):
        if "hlo_op" in dict(event.stats) and not event.name.startswith((*CONTROL, "end:")):
            named = (kind for kind, words in KINDS.items() if any(w in event.name for w in words))
            seconds[next(named, "other")] += event.duration_ns / 1e9
    total = seconds.total()
    return {kind: seconds[kind] / total for kind in (*KINDS, "other")} | {"busy": total / wall}


if __name__ == "__main__":
    jobs = {"Part III's model": llr.Recipe(steps=40).job(jax.random.key(0), llr.ShiftedMean())}
    for size in train_regressor.SIZES:
        jobs[f"Part IV, {size}"] = train_regressor.job_and_prompts(size)[0]
    rows = [{"step": name, **shares(job)} for name, job in jobs.items()]
    print(tabulate(rows, "keys", floatfmt=".2f"))
