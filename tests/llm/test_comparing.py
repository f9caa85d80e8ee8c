"""`compare` and `predict`, from Python and from the command line."""

import csv
import dataclasses
import gzip
import io
import json
import shutil
import sys
import warnings

import jax
import numpy as np
import pandas as pd
import pytest

import tiny_encoder
import tiny_models
from iclab import cli, llm
from iclab.core.errors import CorruptFileError, InputError
from iclab.llm.comparing import contest, labelling, work
from iclab.llm.comparing.asking import Asker

KEY = jax.random.key(0)
WORDS = {
    "fruit": ["apple", "pear", "plum", "fig"],
    "pet": ["cat", "dog", "hamster", "fish"],
    "tool": ["saw", "drill", "axe", "vice"],
}
CHEAP = ("--model", "none", "--encoder", "none")


def examples(count, seed=0):
    rng, labels = np.random.default_rng(seed), list(WORDS) * count
    return [
        llm.Example(
            f"{' '.join(rng.choice(WORDS[label], 3, replace=False))} {1000 * seed + n}", label
        )
        for n, label in enumerate(labels[:count])
    ]


def with_wrong_labels(pool):
    """Every fifth row gets the label of one of the two rows before it."""
    return [
        each._replace(output=pool[n - 1 - n % 2].output) if n % 5 == 4 else each
        for n, each in enumerate(pool)
    ]


def write(path, pool, header=("input", "output")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *(each[: len(header)] for each in pool)])
    return path


def read(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return llm.load_encoder(tiny_encoder.write(tmp_path_factory.mktemp("encoder")))


@pytest.fixture(scope="module")
def predictor():
    return llm.compare(KEY, None, llm.Task(examples(30), [])).predictor


@pytest.fixture
def iclab(monkeypatch, capsys, tmp_path):
    """Run the command in a folder that holds examples.csv; get its exit and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    write(tmp_path / "examples.csv", examples(30))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["iclab", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_commands_find_the_wrong_labels_and_label_a_new_file(iclab, tmp_path):
    clean, questions = examples(90, seed=2), examples(12, seed=1)
    path = write(tmp_path / "noisy.csv", with_wrong_labels(clean), ("text", "output"))
    path.write_text("A title\n\n" + path.read_text())
    write(tmp_path / "new.csv", questions, ("text", "output"))
    files = "--demos", "noisy.csv", "--questions", "new.csv", "--input-column", "text"
    code, out, _ = iclab("compare", *CHEAP, *files, "--out", "best", "--json")
    found = json.loads(out)
    assert (code, found["best"]) == (0, "tfidf")
    majority, tfidf = found["methods"]
    assert majority["high"] < tfidf["low"] < tfidf["accuracy"] < tfidf["high"]
    assert tfidf["accuracy"] == pytest.approx(0.8, abs=0.03)
    assert found["noise"] == pytest.approx(0.2, abs=0.04)
    assert (found["winner"]["against"], found["winner"]["accuracy"]) == ("questions", 1)

    written = "comparison.json comparison.png predictor.json predictor.safetensors suspects.csv"
    assert sorted(file.name for file in (tmp_path / "best").iterdir()) == written.split()
    suspects = read((tmp_path / "best/suspects.csv").read_text())
    assert list(suspects[0]) == ["line", "input", "output", "suggested", "probability_wrong"]
    # The first example is on line 4.
    expected = {(str(n + 4), *clean[n][:2]) for n in range(4, 90, 5)}
    assert {(row["line"], row["input"], row["suggested"]) for row in suspects[:18]} == expected

    code, out, _ = iclab("predict", "best", "new.csv")
    assert [(row["text"], row["prediction"]) for row in read(out)] == [q[:2] for q in questions]
    assert all(0.8 < float(row["probability"]) <= 1 for row in read(out))
    assert "give --overwrite" in iclab("compare", *CHEAP, *files, "--out", "best")[0]


def test_every_method_runs_and_predicts_the_same_after_saving(
    model, encoder, tmp_path, monkeypatch
):
    contests, run = [], contest.of_labels
    monkeypatch.setattr(contest, "of_labels", lambda *a: contests.append(run(*a)) or contests[0])
    found = llm.compare(KEY, model, llm.Task(examples(30), []), encoder, shots=3)
    prompted = [
        f"{kind}{how}" for kind in ("random", "nearest", "filtered") for how in ("", "-calibrated")
    ]
    prompted[2:2] = "trusted", "channel"
    probes = ["majority", "tfidf", "encoder", "hidden-states"]
    assert list(found.frame()["name"]) == [*probes, *prompted, "stack-without-lm", "stack"]
    assert "The language model doesn't clearly help" in found.report()
    assert found.winner.against == "examples"

    found.save(tmp_path)
    assert json.loads((tmp_path / "predictor.json").read_text())["model"] is None
    monkeypatch.setattr("iclab.core.figures.to_png", lambda figure: b"")
    monkeypatch.setattr(llm.Comparison, "plot", lambda self: None)
    texts = ["a pear", "my dog", "the axe"]
    for entry in contests[0].entries:
        voters, weights = entry.refit()
        fitted = dataclasses.replace(found.predictor, voters=voters, weights=weights)
        dataclasses.replace(found, predictor=fitted).save(tmp_path, overwrite=True)
        opened = llm.load_predictor(tmp_path)
        # In another order and company, too.
        reversed_order = opened.probabilities(texts[:0:-1])
        np.testing.assert_allclose(reversed_order, fitted.probabilities(texts)[:0:-1], atol=1e-3)


def test_without_times_the_report_and_the_figure_are_the_same_at_any_speed():
    found = llm.compare(KEY, None, llm.Task(examples(30), []))
    slower = [score._replace(seconds=score.seconds + 100) for score in found.methods]
    slow = dataclasses.replace(found, methods=slower)
    assert slow.report() != found.report()
    assert slow.report(times=False) == found.report(times=False)

    (untimed,), (accuracies, times) = slow.plot(times=False).axes, slow.plot().axes
    assert [bar.get_width() for bar in times.patches] == pytest.approx([s.seconds for s in slower])
    for ours, usual in zip(untimed.lines, accuracies.lines, strict=True):
        np.testing.assert_array_equal(ours.get_xydata(), usual.get_xydata())


def test_labels_that_mean_nothing_are_not_learnt_even_from_copies(model, encoder):
    labels = np.random.default_rng(0).permutation(list("abc") * 20)
    pool = [each._replace(output=str(k)) for each, k in zip(examples(60), labels, strict=True)]
    methods = ["tfidf", "encoder", "hidden-states", "trusted", "stack"]
    with pytest.warns(UserWarning, match="Copies share a fold"):
        found = llm.compare(KEY, model, llm.Task(pool * 2, []), encoder, methods)
    assert max(score.accuracy for score in found.methods) < 0.5
    assert found.winner.accuracy < max(score.accuracy for score in found.methods)
    assert "No method clearly beats" in found.report()


@pytest.mark.parametrize("method", ["random", "nearest", "filtered"])
def test_a_model_that_copies_a_label_gains_from_near_examples_and_never_sees_the_row(
    model, monkeypatch, method
):
    def copy_last_label(self, prompts, labels, temperature):
        blocks = [prompt.split("\n\n") for prompt in prompts]
        assert not any(shown.startswith(each[-1]) for each in blocks for shown in each[:-1])
        last = [each[-2].rpartition(" ")[2] for each in blocks]
        return np.log([[0.8 if label == seen else 0.1 for label in labels] for seen in last])

    monkeypatch.setattr(Asker, "label_scores", copy_last_label)
    task = llm.Task(with_wrong_labels(examples(120)), [])
    accuracy = llm.compare(KEY, model, task, methods=[method]).methods[0].accuracy
    low, high = {"random": (0.2, 0.45), "nearest": (0.5, 0.75), "filtered": (0.76, 0.81)}[method]
    assert low < accuracy < high


def test_trusted_demonstrations_are_right_and_a_constant_lean_is_removed(model, monkeypatch):
    clean = examples(90)
    truth = {each.input: each.output for each in clean}
    asked = []

    def lean_to_the_first_label(self, shown, texts, labels):
        assert all(truth[each.input] == each.output for each in shown)
        assert {each.input for each in shown}.isdisjoint(texts)
        asked.extend(texts)
        return np.array([np.equal(labels, truth[text]) for text in texts]) + np.array([5, 0, 0])

    monkeypatch.setattr(Asker, "channel_scores", lean_to_the_first_label)
    task = llm.Task(with_wrong_labels(clean), [])
    found = llm.compare(KEY, model, task, methods="tfidf,channel")
    assert sorted(asked) == sorted(truth)
    assert found.methods[1].accuracy == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("tfidf", "stack", "best"),
    [([], [], "tfidf"), ([0, 1], [2, 3, 4], "stack"), ([], range(6), "tfidf")],
)
def test_a_stack_wins_unless_it_is_clearly_behind_or_no_different(
    encoder, monkeypatch, tfidf, stack, best
):
    pool, run = examples(30), contest.of_labels
    errors = {"tfidf": tfidf, "encoder": range(20), "stack": stack}

    def staged(*arguments):
        found = run(*arguments)
        for entry in found.entries:
            wrong = errors[entry.name]
            entry.answers[:] = ["?" if n in wrong else each.output for n, each in enumerate(pool)]
        return found

    monkeypatch.setattr(contest, "of_labels", staged)
    found = llm.compare(KEY, None, llm.Task(pool, []), encoder, list(errors))
    assert found.best == best
    assert ("the lead of tfidf is within the noise" in found.report()) == (best == "stack")


def test_free_answers_are_graded_three_ways(model, monkeypatch):
    def recite(self, prompts, temperature):
        numbers = [int(prompt.split()[-2]) for prompt in prompts]
        return [[f"w{n} x", f"The W{n} x.", f"w{n} y", "z"][n % 4] for n in numbers]

    monkeypatch.setattr(Asker, "write", recite)
    pool = [llm.Example(f"item {n}", f"w{n} x") for n in range(20)]
    found = llm.compare(KEY, model, llm.Task(pool, []), shots=2)
    grades = [(s.name, s.accuracy, s.lenient_match, s.token_f1) for s in found.methods]
    assert grades == [(name, 0.25, 0.5, 0.625) for name in ("random", "nearest", "filtered")]
    assert (found.noise, found.suspects) == (None, [])


def test_temperatures_are_fitted_on_request_and_a_moved_model_is_found_again(iclab, tmp_path):
    tiny_models.write(tmp_path / "model")
    write(tmp_path / "free.csv", [llm.Example(f"q{n}", f"a{n}") for n in range(10)])
    options = "--methods", "temperatures", "--steps", "1", "--shots", "4", "--demos", "free.csv"
    code, out, _ = iclab("compare", "--model", "model", *options, "--out", "best")
    assert (code, out.splitlines()[0]) == (0, "10 examples with free answers, on 5 folds")
    (voter,) = llm.load_predictor("best").voters
    np.testing.assert_allclose(np.abs(np.log(voter.temperatures)), 0.05, atol=1e-3)

    before = iclab("predict", "best", "free.csv")[1]
    assert len(read(before)) == 10
    shutil.move("model", "moved")
    assert "Name its place with --model" in iclab("predict", "best", "free.csv")[0]
    assert iclab("predict", "best", "free.csv", "--model", "moved")[1] == before
    tiny_models.write(tmp_path / "other", rms_norm_eps=0.1)
    assert "are not those" in iclab("predict", "best", "free.csv", "--model", "other")[0]


def test_a_run_that_is_out_of_time_saves_a_winner_and_goes_on(iclab, tmp_path, monkeypatch):
    tiny_models.write(tmp_path / "model")
    command = "compare --model model --demos examples.csv --json --methods tfidf,hidden-states"
    command = [*command.split(), "--out", "best"]
    first = json.loads(iclab(*command, "--minutes", "0")[1])
    assert (first["best"], first["unfinished"]) == ("tfidf", ["hidden-states"])
    assert iclab("predict", "best", "examples.csv")[0] == 0
    assert "seed was 0 and is now 1" in iclab(*command, "--seed", "1")[0]

    stored, save = [], work.weights.save
    monkeypatch.setattr(work.weights, "save", lambda p, *a: stored.append(p.name) or save(p, *a))
    second = json.loads(iclab(*command)[1])
    assert stored == ["settings.step", "hidden-states.0.step", "predictor.safetensors"]
    assert second["methods"][0]["accuracy"] == first["methods"][0]["accuracy"]
    assert (len(second["methods"]), second["unfinished"]) == (2, [])
    assert not (tmp_path / "best/comparing.partial").exists()


def test_awkward_classes_are_handled_with_a_warning(model):
    pool = [*examples(30), llm.Example("fig fig", "FRUIT"), llm.Example("an oak", "tree")]
    questions = [pool[0], llm.Example("a pear", "Fruit"), llm.Example("a rose", "flower")]
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        found = llm.compare(KEY, model, llm.Task(pool, questions), None, "tfidf,random", shots=3)
    said = " ".join(str(warning.message) for warning in caught)
    for words in ("'FRUIT' as 'fruit'", "one fold only: 'tree'", "4 classes and 3 shots"):
        assert words in said
    assert "1 of the 3 questions are left out" in said
    assert "count as errors: 'flower'" in said
    assert found.predictor.labels == ["fruit", "pet", "tool", "tree"]
    assert (found.winner.asked, found.winner.accuracy) == (2, 0.5)
    assert [given for given, _, _ in found.winner.confusions] == ["flower"]
    assert max(suspect.probability_wrong for suspect in found.suspects) < 0.5


def test_two_classes_of_which_one_has_one_row_can_be_compared():
    pool = [llm.Example(f"猫{n}", "no" if n else "yes") for n in range(12)]
    with pytest.warns(UserWarning, match="one fold only: 'yes'"):
        found = llm.compare(KEY, None, llm.Task(pool, []))
    assert (found.best, found.beats_majority) == ("majority", False)
    assert found.predictor.predict(["犬"]).probabilities == pytest.approx([11.5 / 13])


@pytest.mark.parametrize(
    ("pool", "options", "message"),
    [
        (examples(9), [], "at least 10 with different inputs"),
        ([llm.Example(f"t{n}", "aA"[n % 2]) for n in range(12)], [], "a single class"),
        ([llm.Example(f"t{n}", f"a{n}") for n in range(12)], [], "needs a language model"),
        (
            [llm.Example(f"t{n}", f"a{n}") for n in range(12)],
            ["--answers", "labels"],
            "no class has two",
        ),
        (examples(12), ["--methods", "svm"], "but got 'svm'"),
        (examples(12), ["--methods", "stack"], "name two or more"),
        (examples(12), ["--methods", "encoder"], "needs an encoder"),
        (examples(12), ["--methods", "tfidf", "--answers", "free"], "only labels suit tfidf"),
        (examples(12), ["--questions", "bad.csv"], "must not be the file --demos"),
        (examples(30), ["--questions", "examples.csv"], "every question is also among"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_anything_is_written(
    iclab, tmp_path, pool, options, message
):
    write(tmp_path / "bad.csv", pool)
    assert message in iclab("compare", *CHEAP, "--demos", "bad.csv", "--out", "best", *options)[0]
    assert not (tmp_path / "best").exists()


def test_formulas_stay_text_in_the_suspects_and_the_predictions(tmp_path):
    renamed = {"fruit": "=A1", "pet": "-1", "tool": "@x"}
    pool = [llm.Example(f"+{each.input}", renamed[each.output]) for each in examples(30)]
    found = llm.compare(KEY, None, llm.Task(pool, []))
    found.save(tmp_path)
    suspects = read((tmp_path / "suspects.csv").read_text())
    assert {row["input"][:2] for row in suspects} == {"'+"}
    assert {row["suggested"] for row in suspects} == {"'=A1", "-1", "'@x"}
    path = write(tmp_path / "new.csv", [("a pear", "-2+3"), ("a cat", "-2.5")], ("input", "=h"))
    llm.predict_file(found.predictor, path, tmp_path / "out.tsv")
    lines = [line.split("\t")[:3] for line in (tmp_path / "out.tsv").read_text().splitlines()]
    assert lines == [
        ["input", "'=h", "prediction"],
        ["a pear", "'-2+3", "'=A1"],
        ["a cat", "-2.5", "-1"],
    ]
    llm.predict_file(found.predictor, path, tmp_path / "out.jsonl")
    assert pd.read_json(tmp_path / "out.jsonl", lines=True)["prediction"].tolist() == ["=A1", "-1"]


@pytest.mark.parametrize("kind", ["csv.gz", "jsonl", "xlsx", "parquet"])
def test_predictions_keep_the_rows_and_columns_of_any_format(
    predictor, tmp_path, monkeypatch, kind
):
    monkeypatch.setattr(labelling, "TEXTS_AT_ONCE", 2)
    texts = ['a "pear",\nripe', "", "crème dog", "the axe", "the axe"]
    table, path = pd.DataFrame({"id": list("01234"), "Input": texts}), tmp_path / f"new.{kind}"
    {
        "csv.gz": lambda: path.write_bytes(
            gzip.compress(table.to_csv(sep=";", index=False).encode())
        ),
        "jsonl": lambda: table.to_json(path, orient="records", lines=True),
        "xlsx": lambda: table.to_excel(path, index=False),
        "parquet": lambda: table.to_parquet(path),
    }[kind]()
    with pytest.warns(UserWarning, match="the input is empty on .*, which get no prediction"):
        assert llm.predict_file(predictor, path, tmp_path / "out.csv") == 5
    found = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert found[["id", "Input"]].to_numpy().tolist() == table.to_numpy().tolist()
    assert found["prediction"].tolist() == ["fruit", "", "pet", "tool", "tool"]
    assert float(found["probability"][2]) == pytest.approx(
        predictor.probabilities(texts[2:3]).max(), 1e-5
    )


def test_columns_that_come_late_or_clash_are_kept_and_a_fault_writes_nothing(predictor, tmp_path):
    path, out = tmp_path / "new.jsonl", tmp_path / "out.csv"
    path.write_text('{"input": "cat"}\n{"prediction": "old", "input": "fig"}\n')
    with pytest.warns(UserWarning, match="the new ones are prediction_2, probability_2"):
        llm.predict_file(predictor, path, out)
    before = out.read_text()
    rows = [list(row.values())[:3] for row in read(before)]
    assert rows == [["cat", "", "pet"], ["fig", "old", "fruit"]]
    path.write_text(path.read_text() + '{"input": ["a list"]}\n')
    with pytest.raises(InputError, match="line 3 has a list"):
        llm.predict_file(predictor, path, out)
    with pytest.raises(InputError, match="is the file that is being read"):
        llm.predict_file(predictor, out, out)
    assert out.read_text() == before


def test_a_damaged_or_newer_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"there is no predictor\.json"):
        llm.load_predictor(tmp_path)
    llm.compare(KEY, None, llm.Task(examples(30), [])).save(tmp_path)
    path = tmp_path / "predictor.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        llm.load_predictor(tmp_path)
    path.write_text(json.dumps(record))
    assert llm.load_predictor(tmp_path).predict(["fig"]).answers == ["fruit"]
    arrays = tmp_path / "predictor.safetensors"
    arrays.write_bytes(arrays.read_bytes()[:-1] + b"\1")
    with pytest.raises(CorruptFileError, match="is damaged"):
        llm.load_predictor(tmp_path)
