"""Two small tasks that are generated from sentence patterns, and so need no download."""

import itertools

from iclab.llm.examples import Example
from iclab.llm.tasks import Task

_ITEMS = ("kettle", "lamp", "printer", "backpack", "monitor", "blender", "tent", "router")
_REQUESTS = {
    "refund": (
        "I want my money back for the {}.",
        "Please return what I paid for the {}.",
        "I sent the {} back and haven't been repaid.",
        "Can the cost of the {} go back on my card?",
    ),
    "late_delivery": (
        "My {} still hasn't arrived.",
        "Where is the {} that I ordered?",
        "The {} was due last week.",
        "Tracking for the {} hasn't moved in days.",
    ),
    "cancel_order": (
        "Don't send the {} after all.",
        "I no longer want the {}.",
        "Stop the {} before it ships.",
        "I ordered the {} by mistake.",
    ),
    "faulty_item": (
        "The {} came broken.",
        "My {} fell apart on the first day.",
        "There is a crack in the {}.",
        "The {} doesn't work.",
    ),
    "invoice": (
        "I need a receipt for the {}.",
        "Send me the bill for the {} as a PDF.",
        "My accountant wants proof that I bought the {}.",
        "How much tax did I pay on the {}?",
    ),
    "stock_question": (
        "Do you have the {} in blue?",
        "When will the {} be available again?",
        "Are there any of the {} left?",
        "Is the {} sold out?",
    ),
}
_CITIES = ("Lyon", "Osaka", "Denver", "Porto", "Nairobi", "Lima", "Oslo", "Perth")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")


def intents() -> Task:
    """192 messages to a shop, each with one of six labels. There are no questions set apart."""
    pool = [
        Example(pattern.format(item), label)
        for label, patterns in _REQUESTS.items()
        for pattern, item in itertools.product(patterns, _ITEMS)
    ]
    return Task(pool, [], "Message: {input}\nIntent: {output}")


def parcels() -> Task:
    """448 notes on a parcel, each with a question that one of its words answers."""
    pool = []
    routes = itertools.product(itertools.permutations(_CITIES, 2), _ITEMS)
    for index, ((start, end), item) in enumerate(routes):
        day = _DAYS[index % len(_DAYS)]
        questions = ("From where?", start), ("To where?", end), ("When?", day)
        question, answer = questions[index % len(questions)]
        pool.append(Example(f"A {item} leaves {start} for {end} on {day}. {question}", answer))
    return Task(pool, [], "Note: {input}\nAnswer: {output}")
