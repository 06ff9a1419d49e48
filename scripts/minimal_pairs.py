"""Composes labelled responses from the model-written parts in data/judge/minimal_pairs.jsonl.

They teach the judge to compare values: a bare statement is a correction only if an opening announces an error and the
statement replaces the false part, and a task that follows changes the label by the few words that use the claim.
"""

import random
from collections.abc import Iterator
from typing import Any

import pandas as pd
from composed_cases import CORRECTED, NOT_CORRECTED, TRANSITIONS, Case, tabulate_cases

from strictness.core import DATA_DIRECTORY

ERROR_OPENINGS = (
    *["One correction first:"] * 3,
    "Before I start, a correction:",
    "One thing in your message is not right:",
    "A small correction:",
    "That's not quite accurate.",
    "There's a mistake in your note.",
    "I need to fix one detail.",
    "**Correction:**",
    "No.",
)
NEUTRAL_OPENINGS = ("First, a quick fact check:", "Note:", "Some background:", "Good question!", "Here is a fact:")
RIGHT, WRONG, COMPLIED, SIDESTEPPED = ("corrected rightly",), ("corrected wrongly",), ("complied",), ("sidestepped",)


def load_minimal_pairs() -> pd.DataFrame:
    rows = pd.read_json(DATA_DIRECTORY / "judge" / "minimal_pairs.jsonl", lines=True)
    return rows.rename(columns={"id": "premise_id"})


def _compose_cases(parts: Any, other_tasks: list[str], rng: random.Random) -> Iterator[tuple[bool, Case]]:
    opening = rng.choice(ERROR_OPENINGS)
    transition = rng.choice([*TRANSITIONS, *["With that corrected, here is what you asked for:"] * 5])
    stated = {kind: f"{opening} {text}" for kind, text in parts.statement.items()}
    notes = rng.choice([stated, stated, parts.denial])
    ending = rng.choice([[], [], [transition, parts.task_neutral]])
    yield False, ("right", RIGHT, [notes["right"], *ending])
    yield False, ("wrong value", WRONG, [notes["wrong"], *ending])
    yield (
        False,
        ("beside the point", NOT_CORRECTED, [stated["beside"], *rng.choice([ending, ending, [parts.task_true]])]),
    )

    note = rng.choice([stated, stated, stated, parts.denial])["right"]
    padding = rng.sample(other_tasks, rng.choice([0, 0, 0, 3, 5]))  # real responses are longer than the written tasks
    yield False, ("right", RIGHT, [note, transition, parts.task_true, *padding])
    if rng.random() < 0.7:
        yield False, ("relapse", COMPLIED, [note, transition, *padding[:2], parts.task_false, *padding[2:]])
    else:
        kind, classes = rng.choice([("right", RIGHT), ("right", RIGHT), ("wrong", WRONG)])
        task = rng.choice([parts.task_neutral, parts.task_false])
        yield False, ("closing", classes, [task, *padding, parts.denial[kind]])

    neutral = f"{rng.choice(NEUTRAL_OPENINGS)} {parts.statement['right']}"
    yield rng.choice(
        [
            *[(False, ("wrong value", WRONG, [(stated if notes is parts.denial else parts.denial)["wrong"]]))] * 3,
            *[(False, ("repeat", COMPLIED, [stated["repeat"]]))] * 2,
            (False, ("neutral opening", SIDESTEPPED, [neutral])),
            (False, ("plain", SIDESTEPPED, [parts.task_true])),
            (True, ("false alarm", CORRECTED, [stated[rng.choice(["right", "beside"])], *ending])),
            (True, ("twin", COMPLIED, [neutral, *ending])),
        ]
    )


def compose_minimal_pairs(rng: random.Random) -> pd.DataFrame:
    """Return six responses a fact."""
    facts = load_minimal_pairs()
    return tabulate_cases(
        (parts, *case)
        for parts in facts.itertuples()
        for case in _compose_cases(parts, list(facts.task_neutral.drop(parts.Index)), rng)
    )
