from iclab import llm
from iclab.llm import retrieval


def test_the_nearest_row_is_shown_last(model):
    rows = [llm.Example(f"word{i} is {i % 5}x", f"{i % 5}x") for i in range(40)]
    task = llm.Task(rows, [llm.Example("word17 is", "2x")])
    ((prompt, _),) = retrieval.nearest_exam(model, task, shots=3, draws=1).answers
    assert prompt.count("Input:") == 4
    assert prompt.endswith(task.prompt([rows[17]], task.questions[0]))
