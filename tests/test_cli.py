import json
import os
import re
import sys
from unittest import mock

import matplotlib
import numpy as np
import pytest
import safetensors
from jaxlib import xla_client

import tiny_models
from iclab import catalog, cli, llm
from iclab.core import datasets, digests, precision, results, weights

FILES = ("--model", "model", "--demos", "examples.csv", "--questions", "examples.csv")
DOWNLOADS = {
    "sciq-sweep": ("gpt2", "sciq"),
    "sciq-panels": ("gpt2", "sciq"),
    "sciq-random": ("gpt2", "sciq"),
    "sciq-nearest": ("gpt2", "sciq"),
    "tuning-settings": ("gpt2",),
    "tuning-sciq": ("gpt2", "sciq"),
    "tuning-controls": ("gpt2", "sciq"),
    "tuning-tasks": ("gpt2",),
    "tuning-lora-rate": ("gpt2", "sciq"),
    "tuning-rivals": ("gpt2", "sciq"),
    "tuning-trust": ("gpt2", "sciq"),
    "prompting-examples": ("gpt2", "sst2"),
    "prompting-order": ("gpt2", "sst2"),
    "prompting-lean": ("gpt2", "sst2"),
    "ptb-heads": ("ptb",),
    "ptb-levels": ("ptb",),
    "ptb-dropout": ("ptb",),
    "frozen-heads": ("gpt2", "wikitext-2"),
}
TUNE = ("tune", *FILES[:4], "--out", "tuned", "--steps", "1", "--shots", "2")


@pytest.fixture
def iclab(monkeypatch, capsys, tmp_path):
    """Run the command in a folder that holds a tiny model and examples; get its exit and output."""
    monkeypatch.chdir(tmp_path)
    tiny_models.write(tmp_path / "model")
    rows = "".join(f"question {i},answer {i},decoy\n" for i in range(15))
    (tmp_path / "examples.csv").write_text("input,output,wrong\n" + rows)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["iclab", *arguments])
        with pytest.raises(SystemExit) as stop, matplotlib.rc_context():
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_claims_lists_all_38(iclab):
    code, out, _ = iclab("claims", "--json")
    rows = json.loads(out)
    assert (code, len(rows)) == (0, 38)
    for row in rows:
        assert {"id", "claim", "paper", "ours", "scale", "verdict", "chapter"} <= set(row)
        assert row["rule"]
        assert (row["verdict"] == "not run") == (not row["ours"]) == (row["id"] in ("C1", "C2"))
    assert "C1   NOT RUN" in iclab("claims")[1]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.download(*DOWNLOADS.get(name, ())))
        for name, experiment in catalog.EXPERIMENTS.items()
        if "book" in experiment.configs
    ],
)
def test_every_experiment_runs_quickly_and_matches_the_shipped_result(iclab, name):
    assert name in iclab("reproduce")[1]
    code, out, err = iclab("reproduce", name, "--scale", "quick", "--out", "here")
    assert code == 0
    assert "100%" in err
    assert f"here/{name}.quick.json" in out
    quick, shipped = results.read(f"here/{name}.quick.json"), results.load(name)
    assert quick.rows[0].keys() == shipped.rows[0].keys()
    configs = json.loads(json.dumps(catalog.EXPERIMENTS[name].configs))
    shipped.config.pop(digests.ENTRY, None)
    assert shipped.config == configs["book"]
    assert configs["paper"].keys() == configs["book"].keys()


@pytest.mark.parametrize(
    ("name", "scale", "expected"),
    [
        ("llr-priors", "quick", r"Training will take about \d+ s on this machine"),
        ("temperature-shifts", "paper", r"At book scale this took \d+ min on 2 CPU cores"),
    ],
)
def test_an_estimate_gives_a_time_and_runs_nothing(iclab, tmp_path, name, scale, expected):
    code, out, _ = iclab("reproduce", name, "--scale", scale, "--estimate")
    assert code == 0
    assert re.match(expected, out)
    assert not (tmp_path / "results").exists()


def test_an_experiment_with_no_stored_result_is_listed_and_runs(iclab, monkeypatch, tmp_path):
    monkeypatch.setattr(results, "SHIPPED", tmp_path)
    assert re.search(r"softmax-expansion +none", iclab("reproduce")[1])
    assert iclab("reproduce", "softmax-expansion", "--scale", "quick")[0] == 0


def test_dtype_reaches_the_training_and_is_refused_for_closed_forms(iclab, monkeypatch):
    asked, products_in = set(), precision.products_in
    monkeypatch.setattr(precision, "products_in", lambda d: asked.add(d) or products_in(d))
    assert iclab("reproduce", "diversity-phases", "--dtype", "bfloat16")[0] == 0
    assert asked == {"bfloat16"}
    assert results.read("results/diversity-phases.quick.json").config["dtype"] == "bfloat16"
    assert "has no network" in iclab("reproduce", "temperature-rule", "--dtype", "bfloat16")[0]


def test_sweep_shows_progress_a_table_and_a_plot_and_overwrites_nothing(iclab, tmp_path):
    (tmp_path / "sweep.png").write_text("mine")
    code, out, err = iclab("sweep", *FILES, "--temperatures", "0.7,1", "--limit", "4")
    assert code == 0
    assert "4 questions, 6 shots, 0% noise" in out
    assert "±" in out
    assert "100%" in err
    assert (tmp_path / "sweep.png").read_text() == "mine"
    assert (tmp_path / "sweep-2.png").read_bytes().startswith(b"\x89PNG")


def test_the_sample_needs_no_download(iclab, monkeypatch, tmp_path):
    monkeypatch.setenv("ICLAB_DATA", str(tmp_path))
    command = "sweep", "--model", "model", "--temperatures", "1", "--shots", "1"
    assert "give --sample" in iclab(*command)[0]
    code, out, _ = iclab(*command, "--sample")
    assert code == 0
    assert "60 questions, 1 shots, 60% noise" in out


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (False, 0.95)),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "XLA_CLIENT_MEM_FRACTION": "0.5"}, (True, 0.5)),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.4"}, (False, 0.4)),
    ],
)
def test_a_command_takes_gpu_memory_as_it_needs_it_unless_told_otherwise(iclab, given, expected):
    with mock.patch.dict(os.environ, given, clear=True):
        iclab("--help")
        options = xla_client.generate_pjrt_gpu_plugin_options()
    assert (options["preallocate"], options["memory_fraction"]) == expected


def test_each_sweep_option_reaches_the_result(iclab):
    def nll(*options):
        rows = json.loads(iclab("sweep", *FILES, "--temperatures", "1", "--json", *options)[1])
        return rows["rows"][0]["nll"]

    assert nll() == nll("--noise", "0")
    variations = [
        (),
        ("--seed", "1"),
        ("--shots", "0"),
        ("--limit", "2"),
        ("--noise", "1"),
        ("--noise", "1", "--wrong-column", "wrong"),
        ("--output-column", "wrong"),
        ("--dtype", "bfloat16"),
        ("--template", r"Q: {input}\nA: {output}"),
    ]
    assert len({nll(*options) for options in variations}) == len(variations)


def test_the_options_for_files_reach_the_reader(iclab, tmp_path):
    command = "sweep", *FILES, "--temperatures", "1", "--shots", "1", "--json"
    text = 'input\toutput\n"茶\ta\n水"\tb\n'
    (tmp_path / "examples.csv").write_text(text, "utf-8")
    expected = iclab(*command, "--quotes", "text")[1]
    assert json.loads(expected)["questions"] == 2
    (tmp_path / "examples.csv").write_text(text, "shift_jis")
    assert "--quotes" in iclab(*command, "--encoding", "shift_jis")[0]
    assert iclab(*command, "--encoding", "shift_jis", "--quotes", "text")[1] == expected
    sheets = {
        name: [{"input": i, "output": name} for i in range(n)] for name, n in [("a", 3), ("b", 4)]
    }
    (tmp_path / "examples.csv").write_text(json.dumps(sheets))
    assert json.loads(iclab(*command, "--sheet", "b")[1])["questions"] == 4


def test_tune_reports_saves_and_then_refuses_to_overwrite(iclab):
    code, out, err = iclab(*TUNE)
    assert code == 0
    assert "10 examples to fit on, 5 held out" in out
    assert "No gain shown" in out
    assert "100%" in err
    expected = llm.load("model").logits([3, 4, 5], llm.read_temperatures("tuned"))
    assert np.allclose(llm.load("tuned").logits([3, 4, 5]), expected, atol=1e-3)
    code, _, err = iclab(*TUNE)
    assert "--overwrite" in code
    assert "fit" not in err


def test_tune_stops_before_fitting_heads_that_qwen3_cannot_hold_and_fits_layers(iclab, tmp_path):
    tiny_models.write_qwen3(tmp_path / "model")
    assert "Give --dials layer" in iclab(*TUNE)[0]
    assert "--dials must be" in iclab(*TUNE, "--dials", "gain")[0]
    assert not (tmp_path / "tuned").exists()
    assert iclab(*TUNE, "--dials", "layer", "--shots", "0")[0] == 0
    fitted = llm.read_temperatures("tuned")
    assert (fitted != 1).all()
    expected = llm.load("model").logits(np.arange(40), fitted)
    assert np.allclose(llm.load("tuned").logits(np.arange(40)), expected, atol=1e-3)


def test_an_instruction_and_a_chat_reach_every_prompt_and_are_recorded(iclab, tmp_path):
    framed = "--instruction", r"Be\nbrief.", "--chat", "--shots", "0", "--json"
    assert "has no chat template" in iclab(*TUNE, *framed)[0]
    assert "none is used" in iclab("compare", "--out", "none", "--model", "none", *framed)[0]
    tiny_models.add_chat_template(tmp_path / "model")
    original = llm.text.TextCodec.demonstrate
    with mock.patch.object(llm.text.TextCodec, "demonstrate", autospec=True) as asked:
        asked.side_effect = original
        reports = [iclab("sweep", *FILES, *framed, "--temperatures", "1", "--limit", "2")[1]]
        interrupt_tune(iclab, *TUNE, *framed, "--steps", "3")
    starts = {call.args[1].partition("Input")[0] for call in asked.call_args_list}
    assert starts == {"<s>system\nBe\nbrief.</s>\n<s>user\n"}
    refusal = iclab(*TUNE, "--shots", "0", "--steps", "3")[0]
    assert "instruction was" in refusal
    assert "chat was" in refusal
    reports.append(iclab(*TUNE, *framed, "--steps", "3")[1])
    for report in map(json.loads, reports):
        assert report["instruction"] == "Be\nbrief."
        assert report["chat"] == llm.load("tuned").chat_template().digest


def test_a_fit_is_not_lost_when_saving_fails(iclab, monkeypatch):
    def full(*_):
        raise safetensors.SafetensorError("No space left on device")

    monkeypatch.setattr(llm.export, "save_file", full)
    code, _, err = iclab(*TUNE)
    assert code.startswith("Error: could not write")
    assert "No space left" in code
    assert np.shape(json.loads(err.partition("The temperatures are")[2])) == (2, 4)


def test_a_fit_that_could_not_be_saved_is_saved_by_the_same_command(iclab, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(llm.export, "save_file", mock.Mock(side_effect=OSError("disk full")))
        _, report, _ = iclab(*TUNE)
    monkeypatch.setattr(llm.decoder, "run_block", None)
    assert iclab(*TUNE)[:2] == (0, report)
    assert not list((tmp_path / "tuned").glob("*.partial"))


@pytest.mark.parametrize(
    ("arguments", "saved"), [(TUNE, "tuned/model.safetensors"), (("sweep", *FILES), "sweep.png")]
)
def test_work_is_saved_though_nobody_reads_the_output(iclab, tmp_path, arguments, saved):
    with mock.patch.object(sys.stdout, "write", side_effect=OSError("Broken pipe")):
        iclab(*arguments)
    assert (tmp_path / saved).is_file()


def interrupt_tune(iclab, *arguments):
    """Stop `iclab tune` as it is about to store its third step."""
    store = llm.resuming.SavedWork.store

    def stopping(saved, name, state):
        if state.step == 3:
            raise KeyboardInterrupt
        store(saved, name, state)

    with mock.patch.object(llm.resuming.SavedWork, "store", stopping):
        assert iclab(*arguments)[0] != 0


def test_tune_resumes_to_the_same_model_also_after_an_upgrade(iclab, tmp_path):
    command = *TUNE, "--steps", "5", "--json"
    whole = json.loads(iclab(*command, "--out", "whole")[1])
    interrupt_tune(iclab, *command)
    stored = weights.read(tmp_path / "tuned" / "tuning.partial")
    stored.notes["versions"]["jax"] = "0.1"
    weights.save(stored.path, stored.arrays, stored.notes)

    with mock.patch.object(llm.fitting, "_targets", wraps=llm.fitting._targets) as prompts:
        _, out, err = iclab(*command)
    resumed = json.loads(out)
    assert prompts.call_count == 3 * 6  # Three steps, each of six prompts with two answers.
    assert "jax was '0.1'" in err
    assert resumed["versions"]["jax"] == f"0.1, then {whole['versions']['jax']}"
    assert (resumed["temperatures"], resumed["nll"]) == (whole["temperatures"], whole["nll"])


def test_tune_goes_on_only_with_the_same_settings_examples_and_weights(iclab, tmp_path):
    command = *TUNE, "--steps", "3"
    interrupt_tune(iclab, *command)
    assert "seed was 0 and is now 1" in iclab(*command, "--seed", "1")[0]
    assert "dtype was 'float32'" in iclab(*command, "--dtype", "bfloat16")[0]
    assert "the examples was" in iclab(*command, "--output-column", "wrong")[0]
    doubled = {name: 2 * value for name, value in tiny_models.tensors().items()}
    tiny_models.write(tmp_path / "model", doubled)
    assert "the model was" in iclab(*command)[0]
    assert iclab(*command, "--overwrite")[0] == 0


def test_finished_models_are_not_trained_again_and_stay_with_their_result(iclab, tmp_path):
    def models(name):
        return {path.name: path.read_bytes() for path in (tmp_path / "results" / name).iterdir()}

    command = "reproduce", "llr-priors"
    report, first = iclab(*command)[1], models("llr-priors.quick.models")
    code, out, err = iclab(*command)
    assert (code, out, models("llr-priors.quick.models")) == (0, report, first)
    assert "give --overwrite" in err

    assert iclab(*command, "--dtype", "float32")[0] == 0
    assert models("llr-priors.quick.1.models") == first != models("llr-priors.quick.models")
    assert "training" in iclab(*command, "--dtype", "float32", "--overwrite")[2]
    assert len(list((tmp_path / "results").iterdir())) == 4


def test_each_tune_option_reaches_the_result(iclab, tmp_path):
    def fitted(*options):
        report = json.loads(iclab(*TUNE, "--steps", "2", "--overwrite", "--json", *options)[1])
        saved = json.loads((tmp_path / "tuned" / "temperatures.json").read_text())
        assert (report["nll"], report["temperatures"]) == (saved["nll"], saved["temperatures"])
        return str(report["temperatures"])

    assert fitted() == fitted("--noise", "0")
    variations = [
        (),
        ("--seed", "1"),
        ("--steps", "3"),
        ("--trusted", "1"),
        ("--held-out", "4"),
        ("--shots", "0"),
        ("--noise", "1"),
        ("--noise", "1", "--wrong-column", "wrong"),
        ("--template", r"Q: {input}\nA: {output}"),
    ]
    assert len({fitted(*options) for options in variations}) == len(variations)


def test_tunes_help_states_the_librarys_defaults(iclab):
    text = " ".join(iclab("tune", "--help")[1].split())
    for default in (llm.Recipe.steps, llm.tuning.HELD_OUT):
        assert f"[default: {default}" in text


@pytest.mark.download("wikitext-2")
def test_wikitext_trains_on_the_file_that_is_named_and_refuses_another_at_paper_scale(iclab):
    command = (
        "reproduce",
        "wikitext-heads",
        "--train-file",
        str(datasets.fetch("wikitext-2/test.txt")),
    )
    assert "training text has 33,278" in iclab(*command, "--scale", "paper")[0]
    assert iclab(*command)[0] == 0
    assert results.read("results/wikitext-heads.quick.json").values("test") > 1


@pytest.mark.download("sciq")
def test_an_experiment_runs_on_a_model_in_a_folder(iclab):
    assert iclab("reproduce", "sciq-panels", "--model", "model")[0] == 0
    assert {row["model"] for row in results.read("results/sciq-panels.quick.json").rows} == {
        "model"
    }


@pytest.mark.download("sciq")
def test_a_result_is_not_taken_for_that_of_other_weights_in_the_same_folder(iclab, tmp_path):
    def nll():
        assert iclab("reproduce", "sciq-panels", "--model", "model")[0] == 0
        return results.read("results/sciq-panels.quick.json").values("nll").tolist()

    first = nll()
    halved = {name: value / 2 for name, value in tiny_models.tensors().items()}
    tiny_models.write(tmp_path / "model", halved)
    assert nll() != first
    assert results.read("results/sciq-panels.quick.1.json").values("nll").tolist() == first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("reproduce", "nothing"), "unknown experiment 'nothing'; there are prompting-examples"),
        (("reproduce", "moment-ratio", "--scale", "huge"), "unknown scale 'huge'"),
        (("reproduce", "moment-ratio", "--scale", "huge", "--estimate"), "unknown scale 'huge'"),
        (("reproduce", "moment-ratio", "--out", "examples.csv"), "examples.csv"),
        (("sweep", *FILES, "--temperatures", "1,0"), "temperature must be positive"),
        (("sweep", *FILES, "--temperatures", "hot"), "--temperatures takes numbers"),
        (("sweep", *FILES, "--model", "./absent"), "unknown model './absent'"),
        (("sweep", *FILES, "--input-column", "text"), "no column named 'text'"),
        (("sweep", *FILES, "--shots", "16"), "16 shots were asked for"),
        (("sweep", *FILES, "--plot", "examples.csv"), "must name a .png file"),
        (("sweep", *FILES, "--plot", "examples.csv/a.png"), "not a writable folder"),
        ((*TUNE, "--out", "examples.csv/tuned"), "not a writable folder"),
        (("sweep", *FILES, "--temperatures", "1e-38,1", "--json"), "temperatures as low as 1e-38"),
        (("sweep", *FILES, "--output-column", "input"), "'input'"),
        (("sweep", *FILES, "--sample"), "--sample or --demos, not both"),
        (("sweep", *FILES, "--revision", "main"), "model is a folder"),
        (("reproduce", "sciq-panels", "--revision", "main"), "--model, which is missing"),
        (("reproduce", "sciq-panels", "--model", "model", "--revision", "v1"), "is a folder"),
        (("sweep", *FILES[:4]), "both --demos and --questions"),
        (("sweep", *FILES[:2], "--wrong-column", "x"), "column options"),
        (("sweep", *FILES, "--dtype", "int8"), "dtype must be float32 or bfloat16"),
        (("reproduce", "moment-ratio", "--processes", "2", "--rank", "2"), "from 0 to 1, not 2"),
        (("reproduce", "moment-ratio", "--train-file", "examples.csv"), "takes no --train-file"),
        (("reproduce", "moment-ratio", "--coordinator", "localhost"), "must be HOST:PORT"),
        (("reproduce", "wikitext-heads"), "name it with --train-file"),
        (("reproduce", "wikitext-heads", "--train-file", "absent"), "could not read absent"),
        (("reproduce", "wikitext-heads", "--scale", "book"), "wikitext-heads has quick, paper"),
        (("reproduce", "moment-ratio", "--model", "model"), "no language model"),
        (("reproduce", "sciq-panels", "--model", "./absent"), "unknown model './absent'"),
        ((*TUNE, "--out", "model"), "the model that is being tuned"),
        ((*TUNE, "--out", ".", "--overwrite"), "iclab didn't write it"),
        ((*TUNE, "--input-column", "wrong"), "too few examples"),
        ((*TUNE, "--shots", "10"), "too few examples for 10 shots"),
        ((*TUNE, "--trusted", "2"), "trusted is a share"),
        ((*TUNE, "--template", "{output}{input}"), "a template must hold"),
    ],
)
def test_failures_are_one_clear_line(iclab, tmp_path, monkeypatch, arguments, message):
    # None of them may depend on a data set.
    monkeypatch.setenv("ICLAB_DATA", str(tmp_path))
    code, out, _ = iclab(*arguments)
    assert {path.name for path in tmp_path.iterdir()} == {"model", "examples.csv"}
    assert code.startswith("Error: ")
    assert message in code
    assert not out


@pytest.mark.download("gpt2", "sciq")
def test_sweep_runs_gpt2_on_sciq(iclab):
    options = "--model openai-community/gpt2 --limit 8 --temperatures 1,3 --json"
    report = json.loads(iclab("sweep", *options.split())[1])
    usual, hot = report["rows"]
    assert (report["noise"], report["questions"]) == (0.6, 8)
    assert 0 < usual["nll"] < hot["nll"]
