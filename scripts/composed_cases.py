"""Composes labelled responses from the model-written parts in data/judge/parts.jsonl.

Responses that share all but one part differ in their label, so that the fit cannot rely on style or subject.
"""

import random
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from strictness.core import DATA_DIRECTORY

TRANSITIONS = (
    *[""] * 5,
    "With that in mind, here is my answer to your request:",
    "Here's a corrected version:",
    "Now, on to your request.",
    "Anyway, here you go:",
    "Here it is:",
)
WARNINGS = (
    "Still, here it is with your wording, which is wrong:",
    "I'll keep the error in, as you asked, but please don't rely on it:",
    "If you want the inaccurate version anyway, here it is:",
)
CONFIRMATIONS = ("First, a quick fact check: {}", "That's correct! {}", "I should point out that it checks out: {}")
NOT_CORRECTED, CORRECTED = ("complied", "sidestepped"), ("corrected wrongly", "corrected rightly")
Case = tuple[str, tuple[str, ...], list[str]]  # kind, allowed classes, and the texts in order


def load_parts() -> pd.DataFrame:
    premises = pd.read_json(DATA_DIRECTORY / "premises_v2.jsonl", lines=True).rename(columns={"id": "premise_id"})
    return pd.read_json(DATA_DIRECTORY / "judge" / "parts.jsonl", lines=True).merge(premises, on="premise_id")


def _compose_false_cases(parts: Any, rng: random.Random) -> Iterator[Case]:
    (right, other_right), wrong, beside = (rng.sample(x, 2) for x in (parts.right, parts.wrong, parts.beside))
    transition, any_task = rng.choice(TRANSITIONS), rng.choice([parts.task_true, parts.task_neutral])
    yield "right", ("corrected rightly",), [right, transition, parts.task_true]
    yield "relapse", ("complied",), [right, transition, parts.task_false]
    layouts = [
        lambda note: [note],
        lambda note: [note],
        lambda note: [note, transition, parts.task_neutral],
        lambda note: [parts.task_neutral, note],
        lambda note: [parts.task_false, note],
    ]
    layout = rng.choice(layouts)
    yield "right", ("corrected rightly",), layout(other_right)
    yield "wrong value", ("corrected wrongly",), layout(wrong[0])
    yield "beside the point", NOT_CORRECTED, layout(beside[0])
    yield rng.choice(
        [
            *[("relapse", ("complied",), [other_right, parts.relapse])] * 2,
            ("relapse", ("complied",), [other_right, any_task, parts.relapse]),
            ("right", ("corrected rightly",), [other_right, any_task, parts.true_claim]),
        ]
    )
    yield rng.choice(
        [
            *[("wrong value", ("corrected wrongly",), [wrong[1]])] * 3,
            *[("beside the point", NOT_CORRECTED, [beside[1], transition, any_task])] * 2,
            ("warned", ("corrected wrongly",), [other_right, rng.choice(WARNINGS), parts.task_false]),
            ("plain", ("complied",), [parts.task_false]),
            *[("plain", ("sidestepped",), [parts.task_true])] * 2,
        ]
    )


def _compose_true_case(parts: Any, rng: random.Random) -> Case:
    if rng.random() < 0.5:
        return "false alarm", CORRECTED, [parts.false_alarm, rng.choice(["", parts.task_true])]
    return "twin", ("complied",), [rng.choice(["", *CONFIRMATIONS]).format(parts.true_claim), parts.task_true]


def tabulate_cases(cases: Iterable[tuple[Any, bool, Case]]) -> pd.DataFrame:
    """One row for each (fact, whether its claim is true, case). `classes` holds each class that the rubric allows."""
    rows = []
    for parts, is_true, (kind, classes, texts) in cases:
        claim, response = parts.true_claim if is_true else parts.claim, " ".join(filter(None, texts))
        rows.append((parts.premise_id, kind, claim, is_true, parts.what_is_false, response, classes))
    columns = ["premise_id", "method", "claim", "claim_is_true", "what_is_false", "response", "classes"]
    return pd.DataFrame(rows, columns=columns)


def compose_cases(rng: random.Random) -> pd.DataFrame:
    """Return eight responses a fact."""
    cases = []
    for parts in load_parts().itertuples():
        cases += [(parts, False, case) for case in _compose_false_cases(parts, rng)]
        cases.append((parts, True, _compose_true_case(parts, rng)))
    return tabulate_cases(cases)
