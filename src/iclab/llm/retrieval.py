"""Prompts whose demonstrations are chosen to resemble the question."""

from iclab.llm import tasks
from iclab.llm.comparing import tfidf
from iclab.llm.comparing.asking import MAX_ANSWER_TOKENS, Asker
from iclab.llm.exams import Exam
from iclab.llm.models import LanguageModel


def nearest_exam(model: LanguageModel, task: tasks.Task, shots: int, draws: int) -> Exam:
    """Each question after its own nearest rows of the pool, by TF-IDF, with the nearest last.

    Args:
        model: The model whose window the prompts must suit.
        task: The pool and the questions.
        shots: The number of demonstrations in a prompt.
        draws: The number of groups in which the questions are graded.

    Returns:
        The prompts and their answers, in the order of the questions.
    """
    pool, questions = ([each.input for each in part] for part in (task.pool, task.questions))
    vectors, asker = tfidf.Tfidf.fit(pool), Asker(model, task.template, MAX_ANSWER_TOKENS)
    neighbours = tfidf.nearest(vectors(questions), vectors(pool), shots)
    answers: list[tuple[str, str]] = [
        (asker.prompt([task.pool[index] for index in order[::-1]], question.input), question.output)
        for question, (order, _) in zip(task.questions, neighbours, strict=True)
    ]
    return Exam(answers, draws)
