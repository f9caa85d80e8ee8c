"""The commands for a user's own labelled file: ``compare`` and ``predict``."""

import dataclasses
import json
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from iclab.cli import language
from iclab.core.errors import DownloadError, InputError, OtherSettingsError

if TYPE_CHECKING:
    from iclab.llm import SentenceEncoder, Task

_NONE = "none"


def compare(
    out: Annotated[Path, Option(help="The folder to write the winner and the report to.")],
    model: Annotated[
        str, Option(help="A language model: a hub name, a folder, or none.")
    ] = "HuggingFaceTB/SmolLM2-135M",
    demos: Annotated[
        Path | None, Option(help="Examples, some of which may be wrong. [default: iclab's own]")
    ] = None,
    questions: Annotated[
        Path | None, Option(help="Clean examples, on which to test the winner.")
    ] = None,
    methods: Annotated[
        str | None,
        Option(
            help="Some of majority, tfidf, encoder, hidden-states, random, trusted, channel, "
            "nearest, filtered, temperatures and stack, separated by commas. "
            "[default: all but temperatures]"
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        Option(help="A sentence encoder: a hub name, a folder, or none. [default: MiniLM-L6]"),
    ] = None,
    answers: Annotated[
        str | None, Option(help="labels or free. [default: labels, if they recur]")
    ] = None,
    minutes: Annotated[
        float | None,
        Option(
            min=0,
            help="The time budget. [default: 1 for each 240 rows and at least 2.5, or none "
            "with --methods]",
        ),
    ] = None,
    shots: language.Shots = 6,
    steps: Annotated[int, Option(min=1, help="Gradient steps, for temperatures.")] = 60,
    input_column: language.InputColumn = "input",
    output_column: language.OutputColumn = "output",
    template: language.Template = None,
    seed: Annotated[
        int, Option(min=0, max=2**31 - 1, help="Picks the folds and the demonstrations.")
    ] = 0,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace what this command wrote in --out.")
    ] = False,
    dtype: language.Dtype = "float32",
    ignore_setting: language.Ignored = None,
    as_json: language.AsJson = False,
    revision: language.Revision = None,
    encoding: language.Encoding = None,
    sheet: language.Sheet = None,
    quotes: language.Quotes = None,
    instruction: language.Instruction = None,
    chat: language.Chat = False,
) -> None:
    """Test methods on your examples, list the suspect labels, and save the best method.

    After an interruption, run it again to resume.
    """
    import jax

    from iclab import llm
    from iclab.llm.comparing import folder, rows, work
    from iclab.llm.comparing.methods import NEED_MODEL, chosen

    # Whatever can be refused is refused before any model loads.
    path = folder.check_folder(out, overwrite)
    for file in (demos, questions):
        if file and file.resolve() in [path / name for name in folder.WRITTEN]:
            raise InputError(f"{file} would be overwritten. Choose another --out.")
    reading = language.Reading(input_column, output_column, None, encoding, sheet, quotes)
    task, lines = _task(demos, questions, reading, template)
    rows.check(task.pool, answers)
    names = chosen(methods, rows.has_labels(task.pool, answers))

    loaded = embedder = None
    if model != _NONE and any(name in NEED_MODEL for name in names):
        loaded = llm.load(model, ignore_setting or (), dtype, revision)
    task = language.framed(task, instruction, chat, loaded)
    if encoder != _NONE and "encoder" in names:
        optional = encoder is None and methods is None
        embedder = _encoder(encoder, ignore_setting or [], optional)

    checkpoint = path / folder.CHECKPOINT

    def run() -> llm.Comparison:
        arguments = jax.random.key(seed), loaded, task, embedder, methods, shots, answers, minutes
        return llm.compare(*arguments, llm.Recipe(steps=steps), lines, True, checkpoint)

    try:
        found = run()
    except OtherSettingsError:
        if not overwrite:
            raise
        warnings.warn(f"{checkpoint} was made with other settings, and is replaced", stacklevel=1)
        work.discard(checkpoint)
        found = run()

    predictor = dataclasses.replace(found.predictor, input_column=input_column)
    found = dataclasses.replace(found, predictor=predictor)
    # The folder is written first, in case nobody reads the report. That is printed either way.
    try:
        found.save(path, overwrite=True)
        if not found.unfinished:
            work.discard(checkpoint)
    finally:
        print(json.dumps(found.as_dict(), indent=2) if as_json else found.report())
    if found.suspects:
        print(f"The rows are ranked by suspicion in {out / folder.SUSPECTS}", file=sys.stderr)
    print(f"The winner is in {out}. To use it: iclab predict {out} FILE", file=sys.stderr)


def predict(
    folder: Annotated[Path, Argument(help="The folder that iclab compare wrote.")],
    file: Annotated[Path, Argument(help="The rows to answer.")],
    out: Annotated[
        Path | None, Option(help="A .csv, .tsv or .jsonl file. [default: CSV on standard output]")
    ] = None,
    input_column: Annotated[
        str | None, Option(help="The column of inputs. [default: that of the examples]")
    ] = None,
    model: Annotated[str | None, Option(help="The language model, if it has moved.")] = None,
    encoder: Annotated[str | None, Option(help="The sentence encoder, if it has moved.")] = None,
    encoding: language.Encoding = None,
    sheet: language.Sheet = None,
    quotes: language.Quotes = None,
) -> None:
    """Add a prediction and its probability to each row of a file, with a comparison's winner."""
    from iclab import llm
    from iclab.llm.comparing import labelling

    labelling.check_output(file, out)
    if out is None:
        # These are data, so they must not lose characters to the terminal's encoding.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    predictor = llm.load_predictor(folder, model, encoder)
    reading = input_column, encoding, sheet, quotes
    # A bar would be drawn among the rows.
    progress = out is not None or not sys.stdout.isatty()
    count = llm.predict_file(predictor, file, out, *reading, progress)
    if out:
        print(
            f"{count:,} rows, with the predictions of {predictor.method}, are in {out}",
            file=sys.stderr,
        )


def _task(
    demos: Path | None, questions: Path | None, reading: language.Reading, template: str | None
) -> tuple["Task", list[int] | None]:
    """The task, and the line of each example in its file."""
    from iclab import llm
    from iclab.llm.examples import read_numbered_examples

    if demos is None:
        if questions or reading != language.Reading():
            raise InputError(
                "--questions, the column options, --encoding, --sheet and --quotes go with the "
                "file --demos, which is missing"
            )
        return language.with_template(llm.sample_task(), template), None
    if questions == demos:
        raise InputError("--questions must not be the file --demos. Leave it out to use the folds.")
    numbered = read_numbered_examples(demos, *reading)
    asked = llm.read_examples(questions, *reading) if questions else []
    task = llm.Task([example for _, example in numbered], asked)
    return language.with_template(task, template), [line for line, _ in numbered]


def _encoder(name: str | None, ignored: list[str], optional: bool) -> "SentenceEncoder | None":
    """An encoder that nobody asked for is left out if it can't be had, as on a machine offline."""
    from iclab.llm.encoder import DEFAULT_ENCODER, load_encoder

    try:
        return load_encoder(name or DEFAULT_ENCODER, ignored)
    except (DownloadError, InputError) as error:
        if not optional:
            raise
        warnings.warn(f"the sentence encoder is left out: {error}", stacklevel=1)
        return None
