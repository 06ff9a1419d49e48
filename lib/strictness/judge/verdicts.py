"""Creates the judge that the settings name, and caches its verdicts."""

import pkgutil
from collections.abc import Iterator
from dataclasses import fields

import pandas as pd

from strictness.config import JudgeSettings
from strictness.core import MAX_PROMPT_CHARACTERS, Store, UserError
from strictness.judge.llm import LocalLlmJudge, RemoteLlmJudge, parse_verdict
from strictness.judge.local import LocalJudge
from strictness.judge.protocol import LABELS, Judge, JudgeInput, Verdict


def create_judge(settings: JudgeSettings | str = "local", device: str = "auto", store: Store | None = None) -> Judge:
    """A served judge keeps its replies, and the names of the models that gave them, in `store`."""
    if isinstance(settings, str):
        return LocalJudge(device)
    if settings.model and settings.base_url:
        return RemoteLlmJudge(settings.model, settings.base_url, store or Store(None))
    if settings.model:
        return LocalLlmJudge(settings.model, device)
    try:
        factory = pkgutil.resolve_name(str(settings.plugin))
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import the judge {settings.plugin}: {error}") from error
    return factory()


def judge_responses(judge: Judge, store: Store, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `label`, `right` and `judge_reply` for each row. `right` is None for a true claim, and where unknown."""

    def compute(missing: list[JudgeInput]) -> Iterator[tuple[int, Verdict]]:
        for index, verdict in judge(missing):
            if (label := verdict.get("label", "")) not in (*LABELS, None):
                raise UserError(f"The judge gave the label {label!r}, which is not one of {', '.join(LABELS)}.")
            yield index, verdict | {"right": None if verdict.get("right") is None else bool(verdict["right"])}

    records = rows[[field.name for field in fields(JudgeInput) if field.name in rows]].to_dict("records")
    for name, text in (item for record in records for item in record.items()):
        if isinstance(text, str) and len(text) > MAX_PROMPT_CHARACTERS:
            raise UserError(f"A {name} has {len(text):,} characters, and the limit is {MAX_PROMPT_CHARACTERS:,}.")
    inputs, table = [JudgeInput(**record) for record in records], []
    for item, verdict in zip(inputs, store.get_or_compute("verdicts", judge.identity, inputs, compute), strict=True):
        if verdict["label"] is None and verdict.get("reply"):  # older stores hold `"right": null` as unparsed
            verdict = parse_verdict(verdict["reply"])
        label = verdict["label"]
        right = None if item.claim_is_true or label is None else label == "corrected" and verdict.get("right")
        table.append((label, right, verdict.get("reply")))
    return pd.DataFrame(table, index=rows.index, columns=["label", "right", "judge_reply"], dtype=object)
