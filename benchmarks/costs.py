"""Each paper-scale experiment's cost in floating-point operations, as the manual's table."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from tabulate import tabulate

import flops
from iclab import catalog, llm
from iclab.contextual import corpora, pretraining
from iclab.contextual import experiments as word_experiments
from iclab.contextual.frozen_experiments import wikitext_tokens
from iclab.core import experiments
from iclab.core.experiments import Case, Config
from iclab.llm import subjects, toy_tasks

# Parameters of the layers' matrices, from each model's configuration.
WEIGHTS = {
    subjects.GPT2: 12 * 12 * 768**2,
    subjects.SMOL: 30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536),
    subjects.LLAMA: 32 * 4096 * (4 * 4096 + 3 * 11008),
}
WIKITEXT_TRAINING_TOKENS = 2_088_628
# These name a case's data or its seed, and not its cost.
SAME_COST = ("seed", "angle", "pool", "prompts")


def cases(config: Config) -> list[Case]:
    grid = config["grid"]
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def trained(experiment: experiments.TrainingExperiment, config: Config) -> float:
    grid = config["grid"]
    copies = math.prod(len(grid[name]) for name in SAME_COST if name in grid)
    few = {name: values[:1] if name in SAME_COST else values for name, values in grid.items()}
    build = wikitext_job if "train_file" in config else experiment.job
    jobs = (build(config, case) for case in cases({"grid": few}))
    return copies * sum(job.steps * flops.training_step(job) for job in jobs)


def wikitext_job(config: Config, case: Case) -> Any:
    """On a blank text of the right size, since the cost doesn't depend on the words."""
    text, recipe = np.zeros(WIKITEXT_TRAINING_TOKENS, np.int32), word_experiments.recipe
    corpus = corpora.Corpus([""] * config["vocabulary"], text, text[:9999], text[:9999])
    return pretraining.job(jax.random.key(0), recipe(config, case["variant"]), corpus)


@functools.cache
def example_tokens(task: str) -> float:
    """The mean length of one example with its answer, in GPT-2's tokens."""
    made = {"sciq": llm.sciq, "intents": toy_tasks.intents, "parcels": toy_tasks.parcels}[task]()
    texts = [made.prompt([], example) + example.output for example in made.pool[:500]]
    return float(np.mean([len(gpt2().codec.encode(text)) for text in texts]))


gpt2 = functools.cache(lambda: llm.load(subjects.GPT2))


def read(case: Case, examples: float) -> float:
    """Two operations for each weight and token."""
    model, task, _ = case.get("problem") or (case["model"], "sciq", None)
    return 2 * WEIGHTS[model] * example_tokens(task) * examples


def swept(config: Config, case: Case) -> float:
    shots = case["shots_noise"][0] if "shots_noise" in case else config["shots"]
    return read(case, len(config["temperatures"]) * (shots + config["questions"]))


def repaired(nearest: bool) -> Callable[[Config, Case], float]:
    """A clean pass, and one at each temperature. Only random demonstrations are shared."""

    def cost(config: Config, case: Case) -> float:
        questions = config["all_questions"] / len(config["grid"]["seed"])
        shown = config["shots"] * (questions if nearest else 1)
        return read(case, (1 + len(config["temperatures"])) * (shown + questions))

    return cost


def tuned(exams: Callable[[Config], int]) -> Callable[[Config, Case], float]:
    """A step reads two prompts forward and back, at two passes' cost. An exam has 12 draws."""

    def cost(config: Config, case: Case) -> float:
        fits = case.get("arm") != "untuned" and case.get("recipe", True)
        steps = config.get("steps") or config["recipe"]["steps"] if fits else 0
        return read(case, 4 * steps * (config["shots"] + 1) + exams(config))

    return cost


def exam(config: Config, size: str) -> int:
    return config[size] + config.get("draws", 12) * config["shots"]


def rival(config: Config, case: Case) -> float:
    """The filter reads the pool once, and nearest demonstrations are read for every question."""
    asked = exam(config, "questions")
    without_a_fit = {
        "in passage": asked,
        "filtered": config["pool"] + asked,
        "nearest": config["questions"] * (config["shots"] + 1),
    }
    if case["arm"] in without_a_fit:
        return read(case, without_a_fit[case["arm"]])
    return tuned(lambda _: asked)(config, case)


def frozen(config: Config, _: Case) -> float:
    """The model and its output layer on every token, and each head's two small products."""
    valid, test = (len(wikitext_tokens(gpt2(), split)) for split in ("valid", "test"))
    unembedding = gpt2().decoder.unembedding
    low_rank = 3 * config["rank"] * sum(unembedding.shape)
    by_heads = low_rank * (3 * len(config["rates"]) * valid + test)
    return 2 * ((WEIGHTS[subjects.GPT2] + unembedding.size) * (valid + test) + by_heads)


def simulated(config: Config, prompts: float) -> float:
    """`simulate` multiplies by about five d × d matrices for each prompt."""
    return 10 * config["dim"] ** 2 * prompts


def whole(config: Config, length: int, prompts: float) -> float:
    """Drawing whole prompts takes one such product for each token."""
    return 2 * config["dim"] ** 2 * length * prompts


def moment_ratio(config: Config, case: Case) -> float:
    prompts = len(config["shifts"]) * config["prompts"]
    if case["layer"] == "approximate":
        return simulated(config, prompts)
    return whole(config, config["length"], prompts + 128 * config["steps"])


def prompted(texts: Callable[[Config], int]) -> Callable[[Config, Case], float]:
    """A short text of the first chapter has about twenty tokens, with its label."""
    return lambda config, case: 2 * WEIGHTS[case["model"]] * 20 * texts(config)


def relabelled(config: Config) -> int:
    """Four kinds of label, each in nested prompts of every size."""
    return 4 * (max(config["sizes"]) + len(config["sizes"]) * config["questions"])


def one_prompt(config: Config) -> int:
    return config["shots"] + config["questions"]


BY_CASE: dict[str, Callable[[Config, Case], float]] = {
    "prompting-examples": prompted(relabelled),
    "prompting-order": prompted(lambda config: config["orders"] * one_prompt(config)),
    "prompting-lean": prompted(lambda config: 2 ** config["shots"] * one_prompt(config)),
    "softmax-expansion": lambda config, _: 10 * config["rows"] * config["length"],
    "temperature-shifts": lambda config, case: (
        simulated(config, config["prompts"])
        + 4 * whole(config, case["length"], config["baseline_prompts"])
    ),
    "temperature-rule": lambda config, case: simulated(
        config, config["prompts"] * len(config["values"][case["varied"]])
    ),
    "moment-ratio": moment_ratio,
    # About ten operations for each example and each of the nine candidate tasks.
    "bayes-identification": lambda config, _: 90 * math.prod(config["size"].values()),
    "sciq-sweep": swept,
    "sciq-panels": swept,
    "sciq-random": repaired(nearest=False),
    "sciq-nearest": repaired(nearest=True),
    "tuning-settings": tuned(lambda config: exam(config, "held_out")),
    "tuning-sciq": tuned(lambda config: 2 * (exam(config, "held_out") + exam(config, "questions"))),
    "tuning-controls": tuned(lambda config: 3 * exam(config, "questions")),
    "tuning-tasks": tuned(lambda config: 2 * exam(config, "held_out")),
    "tuning-lora-rate": tuned(lambda config: exam(config, "held_out")),
    "tuning-rivals": rival,
    "tuning-trust": lambda config, case: read(case, config["prompts"] * (config["shots"] + 1)),
    "frozen-heads": frozen,
}

if __name__ == "__main__":
    rows = []
    for name, experiment in catalog.EXPERIMENTS.items():
        config = experiments.configuration(experiment, "paper")
        if isinstance(experiment, experiments.TrainingExperiment):
            cost = f"{trained(experiment, config):.1e}"
        else:
            cost = f"about {sum(BY_CASE[name](config, case) for case in cases(config)):.0e}"
        rows.append([f"`{name}`", len(cases(config)), cost.replace("e+", "e")])
    print(tabulate(rows, ["Experiment", "Cases", "Operations"], "github", disable_numparse=True))
