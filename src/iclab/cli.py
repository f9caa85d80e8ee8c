"""The ``iclab`` command. Results go to standard output, and progress to standard error.

JAX is imported inside each command, so that ``--help`` answers at once.
"""

import dataclasses
import itertools
import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from iclab.core.errors import IclabError, InputError

app = typer.Typer(
    help="Experiments from The Statistics of In-Context Learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command()
def claims(as_json: AsJson = False) -> None:
    """List the five papers' claims, with the book's verdict on each."""
    from iclab import catalog
    from iclab.core.claims import as_text

    rows = catalog.ledger()
    print(json.dumps([*map(dataclasses.asdict, rows)], indent=2) if as_json else as_text(rows))


@app.command()
def reproduce(
    name: Annotated[str | None, Argument(help="The experiment. Leave out to list them.")] = None,
    scale: Annotated[str, Option(help="quick, book or paper.")] = "quick",
    out: Annotated[Path, Option(help="The folder for the result.")] = Path("results"),
    estimate: Annotated[
        bool, Option("--estimate", help="Only say how long it would take.")
    ] = False,
) -> None:
    """Run an experiment and store its result. After an interruption, run it again to resume."""
    from iclab import catalog
    from iclab.core import claims, experiments, results

    if name is None:
        print(f"{'experiment':<21}{'book scale':>10}  what it does")
        for experiment in catalog.EXPERIMENTS.values():
            took = _duration(results.load(experiment.name).wall_seconds)
            print(f"{experiment.name:<21}{took:>10}  {experiment.summary}")
        return
    if name not in catalog.EXPERIMENTS:
        raise InputError(f"unknown experiment {name!r}; there are {', '.join(catalog.EXPERIMENTS)}")
    if estimate:
        print(_forecast(name, scale, out))
        return
    if scale != "quick":
        print(_forecast(name, scale, out), file=sys.stderr)
    result = experiments.run(catalog.EXPERIMENTS[name], scale, out)
    print(f"{result.provenance()}\nStored in {out / results.file_name(name, scale)}")
    # A quick run only shows that the code works: it is too small to judge a claim.
    if scale != "quick":
        rules = [rule for rule in catalog.RULES if rule.experiment == name]
        print(claims.verdicts(rules, lambda _: result))


@app.command()
def sweep(
    model: Annotated[str, Option(help="A GPT-2 or Llama model: a hub name, or a folder.")],
    demos: Annotated[Path | None, Option(help="Examples to show. [default: SciQ]")] = None,
    questions: Annotated[Path | None, Option(help="Examples to ask. [default: SciQ]")] = None,
    temperatures: Annotated[str, Option(help="Separated by commas.")] = "0.7,0.85,1,1.15,1.35",
    limit: Annotated[int | None, Option(min=2, help="Ask only the first questions.")] = None,
    shots: Annotated[int, Option(min=0, help="Demonstrations in a prompt.")] = 6,
    noise: Annotated[
        float | None,
        Option(min=0, max=1, help="Share of wrong demonstrations. [default: SciQ 0.6, files 0]"),
    ] = None,
    input_column: Annotated[str, Option(help="The files' column of inputs.")] = "input",
    output_column: Annotated[str, Option(help="The files' column of answers.")] = "output",
    wrong_column: Annotated[str | None, Option(help="Wrong answers in --demos.")] = None,
    template: Annotated[str | None, Option(help=r"Such as 'Q: {input}\nA: {output}'.")] = None,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Picks the demonstrations.")] = 0,
    plot: Annotated[Path | None, Option(help="A PNG file to write. [default: sweep.png]")] = None,
    ignore_setting: Annotated[
        list[str] | None, Option(help="An entry of config.json to pass over.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a language model's few-shot answers at several attention temperatures."""
    import jax

    from iclab import llm
    from iclab.core import figures, files

    grid = _temperatures(temperatures)
    if plot and (plot.suffix.lower() != ".png" or plot.is_dir()):
        raise InputError(f"--plot must name a .png file, but got {plot}")
    if demos and questions:
        task = llm.Task(
            llm.read_examples(demos, input_column, output_column, wrong_column),
            llm.read_examples(questions, input_column, output_column),
        )
    elif demos or questions:
        raise InputError("give both --demos and --questions, or neither to use SciQ")
    elif (input_column, output_column, wrong_column) != ("input", "output", None):
        raise InputError("the column options describe --demos and --questions, which are missing")
    else:
        task = llm.sciq()
    if noise is None:
        noise = 0.0 if demos else llm.tasks.SCIQ_NOISE
    written = task.template if template is None else template.replace(r"\n", "\n")
    task = llm.Task(task.pool, task.questions[:limit], written)

    loaded = llm.load(model, ignore_setting or ())
    found = llm.sweep(jax.random.key(seed), loaded, task, grid, shots, noise, progress=True)
    asked = len(task.questions)
    title = f"{model}: {asked} questions, {shots} shots, {noise:.0%} noise, seed {seed}"
    if as_json:
        settings = {
            "model": model,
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


def _forecast(name: str, scale: str, out: Path) -> str:
    from iclab import catalog
    from iclab.core import experiments, results

    experiment = catalog.EXPERIMENTS[name]
    experiments.configuration(experiment, scale)
    if isinstance(experiment, experiments.TrainingExperiment):
        print("Timing a few steps of training.", file=sys.stderr)
        left = _duration(experiments.training_seconds(experiment, scale, out))
        return f"Training will take about {left} on this machine. Evaluation follows it."
    book = results.load(name)
    took = f"At book scale this took {_duration(book.wall_seconds)} on {book.device}."
    remarks = {
        "quick": " A quick run takes seconds.",
        "paper": " Paper scale is meant for a GPU: the progress bar will time its first case.",
    }
    return took + remarks.get(scale, "")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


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


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def main() -> None:
    """Run the command line, and report an expected failure in one line."""
    warnings.showwarning = _show_warning
    # The output has ± and τ, which a pipe's encoding may lack.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except (IclabError, OSError) as error:
        sys.exit(f"Error: {error}")
