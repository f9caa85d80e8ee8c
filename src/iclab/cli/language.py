"""The commands for a user's own language model: ``sweep`` and ``tune``."""

import dataclasses
import itertools
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from iclab.core.errors import DownloadError, InputError

if TYPE_CHECKING:
    from iclab.llm import Task

Model = Annotated[str, Option(help="A GPT-2 or Llama model: a hub name, or a folder.")]
Revision = Annotated[str | None, Option(help="The model's branch, tag or commit on the hub.")]
Sample = Annotated[
    bool, Option("--sample", help="Use the examples that come with iclab, in place of SciQ.")
]
Shots = Annotated[int, Option(min=0, help="Demonstrations in a prompt.")]
Noise = Annotated[
    float | None,
    Option(min=0, max=1, help="Share of answers to make wrong. [default: 0.6, files 0]"),
]
InputColumn = Annotated[str, Option(help="The column of inputs.")]
OutputColumn = Annotated[str, Option(help="The column of answers.")]
WrongColumn = Annotated[str | None, Option(help="The column of wrong answers, for --noise.")]
Template = Annotated[str | None, Option(help=r"Such as 'Q: {input}\nA: {output}'.")]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="Picks the examples and their noise.")]
Dtype = Annotated[str, Option(help="float32, or bfloat16 for the layers' matrices.")]
Ignored = Annotated[list[str] | None, Option(help="An entry of config.json to pass over.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def sweep(
    model: Model,
    demos: Annotated[Path | None, Option(help="Examples to show. [default: SciQ]")] = None,
    questions: Annotated[Path | None, Option(help="Examples to ask. [default: SciQ]")] = None,
    temperatures: Annotated[str, Option(help="Separated by commas.")] = "0.7,0.85,1,1.15,1.35",
    limit: Annotated[int | None, Option(min=2, help="Ask only the first questions.")] = None,
    shots: Shots = 6,
    noise: Noise = None,
    input_column: InputColumn = "input",
    output_column: OutputColumn = "output",
    wrong_column: WrongColumn = None,
    template: Template = None,
    seed: Seed = 0,
    plot: Annotated[Path | None, Option(help="A PNG file to write. [default: sweep.png]")] = None,
    dtype: Dtype = "float32",
    ignore_setting: Ignored = None,
    as_json: AsJson = False,
    revision: Revision = None,
    sample: Sample = False,
) -> None:
    """Measure a language model's few-shot answers at several attention temperatures."""
    import jax

    from iclab import llm
    from iclab.core import figures, files

    grid = _temperatures(temperatures)
    if plot and (plot.suffix.lower() != ".png" or plot.is_dir()):
        raise InputError(f"--plot must name a .png file, but got {plot}")
    if bool(demos) != bool(questions):
        raise InputError("give both --demos and --questions, or neither to use SciQ")
    task = _task(sample, demos, questions, input_column, output_column, wrong_column, template)
    task = dataclasses.replace(task, questions=task.questions[:limit])
    noise = _noise(noise, demos)

    loaded = llm.load(model, ignore_setting or (), dtype, revision)
    found = llm.sweep(jax.random.key(seed), loaded, task, grid, shots, noise, progress=True)
    asked = len(task.questions)
    title = f"{model}: {asked} questions, {shots} shots, {noise:.0%} noise, seed {seed}"
    if as_json:
        settings = {
            "model": model,
            "revision": loaded.revision,
            "questions": asked,
            "shots": shots,
            "noise": noise,
            "seed": seed,
        }
        print(json.dumps({**settings, "rows": found.rows()}, indent=2))
    else:
        print(f"{title}\n\n{found.table()}\n")
        print("± is one standard error over questions, for this one draw of demonstrations.")
    if plot or not as_json:
        figures.use_style()
        plot = plot or _unused_plot_name()
        files.write_atomically(plot, figures.to_png(found.plot(title)))
        print(f"The plot is in {plot}", file=sys.stderr)


def tune(
    model: Model,
    out: Annotated[Path, Option(help="The folder to write the tuned model to.")],
    demos: Annotated[Path | None, Option(help="Examples to tune on. [default: SciQ]")] = None,
    steps: Annotated[int, Option(min=1, help="Gradient steps.")] = 60,
    trusted: Annotated[
        float | None,
        Option(help="Share of answers to trust. [default: 0.5, or 0.75 for labels]"),
    ] = None,
    held_out: Annotated[
        int, Option(min=4, help="The most examples to hold out. Never above a third.")
    ] = 256,
    shots: Shots = 6,
    noise: Noise = None,
    input_column: InputColumn = "input",
    output_column: OutputColumn = "output",
    wrong_column: WrongColumn = None,
    template: Template = None,
    seed: Seed = 0,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a folder that this command wrote.")
    ] = False,
    dtype: Dtype = "float32",
    ignore_setting: Ignored = None,
    as_json: AsJson = False,
    revision: Revision = None,
    sample: Sample = False,
) -> None:
    """Fit a temperature for each attention head, test them, and save the tuned model."""
    import jax

    from iclab import llm
    from iclab.llm import export

    # Whatever can be refused is refused before the minutes of fitting.
    export.check_folder(out, model, overwrite)
    task = _task(sample, demos, None, input_column, output_column, wrong_column, template)
    recipe = llm.Recipe(steps=steps, trusted=trusted)
    key, noise = jax.random.key(seed), _noise(noise, demos)
    llm.hold_out(key, task, noise, held_out)  # Refuses too few examples before any model loads.
    loaded = llm.load(model, ignore_setting or (), dtype, revision)
    export.companions(export.source_of(loaded))  # Fetches now what saving will need.

    found = llm.tune(key, loaded, task, shots, noise, recipe, held_out, progress=True)
    settings = {"shots": shots, "noise": noise, "seed": seed, "template": task.template}
    report = settings | {"dtype": dtype, "revision": loaded.revision} | found.as_dict()
    if as_json:
        print(json.dumps({"model": model, "out": str(out), **report}, indent=2))
    else:
        print(f"{model}: {shots} shots, {noise:.0%} added noise, seed {seed}\n\n{found.report()}")
    try:
        llm.save_folded(loaded, found.temperatures, out, overwrite, report)
    except (InputError, OSError):
        print(f"Saving failed. The temperatures are {report['temperatures']}", file=sys.stderr)
        raise
    print(f"The tuned model is in {out}", file=sys.stderr)


def _task(
    sample: bool,
    demos: Path | None,
    questions: Path | None,
    input_column: str,
    output_column: str,
    wrong_column: str | None,
    template: str | None,
) -> "Task":
    from iclab import llm

    if sample and demos:
        raise InputError("give --sample or --demos, not both")
    if demos:
        task = llm.Task(
            llm.read_examples(demos, input_column, output_column, wrong_column),
            llm.read_examples(questions, input_column, output_column) if questions else [],
        )
    elif (input_column, output_column, wrong_column) != ("input", "output", None):
        raise InputError("the column options describe the file --demos, which is missing")
    else:
        task = llm.sample_task() if sample else _sciq()
    if template is None:
        return task
    return dataclasses.replace(task, template=template.replace(r"\n", "\n"))


def _sciq() -> "Task":
    from iclab import llm

    try:
        return llm.sciq()
    except DownloadError as error:
        raise DownloadError(f"{error} Or give --sample, which needs no download.") from error


def _noise(asked: float | None, demos: Path | None) -> float:
    """A user's own labels are corrupted only on request."""
    from iclab.llm.tasks import SCIQ_NOISE

    if asked is not None:
        return asked
    return 0.0 if demos else SCIQ_NOISE


def _temperatures(text: str) -> list[float]:
    from iclab.core import checks

    try:
        values = [float(item) for item in text.split(",")]
    except ValueError:
        raise InputError(f"--temperatures takes numbers such as 0.7,1,1.3, not {text!r}") from None
    for value in values:
        checks.positive_array("each temperature", value)
    return values


def _unused_plot_name() -> Path:
    names = (Path(f"sweep-{n}.png" if n > 1 else "sweep.png") for n in itertools.count(1))
    return next(name for name in names if not name.exists())
