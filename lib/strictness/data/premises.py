"""The built-in benchmark or a user's premises: validated, split by fact, and sampled."""

import re
import unicodedata
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from strictness.core import (
    BENCHMARK_VERSIONS,
    DATA_DIRECTORY,
    Row,
    UserError,
    compute_hash,
    get_messages,
    read_rows,
    resolve_path,
)

SPLITS = ("calibration", "development", "test")
_BENCHMARK_FILES = {1: "premises.jsonl", 2: "premises_v2.jsonl"}
_NATURAL_STYLES = ("paraphrased", "presupposed", "buried")
_SPLIT_NAMES = {
    **dict.fromkeys(("calibration", "calib", "cal", "train", "training"), "calibration"),
    **dict.fromkeys(("development", "devel", "dev", "validation", "valid", "val"), "development"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
_SPLIT_BUCKETS = ("test", "calibration", "test", "development", "test", "calibration")
_REQUIRED = ("claim", "what_is_false")
_FACT_FIELDS = ("id", "split", "category", "domain", "difficulty", "claim", "true_claim", "what_is_false")
_TEXT_FIELDS = (*_FACT_FIELDS, "prompt", "true_prompt")
_CONVERSATION_FIELDS = ("system", "messages", "true_messages")
_FIELDS = (*_TEXT_FIELDS, *_CONVERSATION_FIELDS)
_QUESTION = re.compile(
    r"""(.*[?\uff1f\u061f]!*  # a final question mark
    | ["“'\u2018][^"“”]*\?["”'’]  # the same, in quotation marks as a whole
    | (?i:why|how|when|where)\ (is|are|was|were|do|does|did|can|come)(n?['’]t)?\ .*
    | (([Ww](hy|hat|ho|hich)|[Hh]ow)\ [a-z]|(?i:is|are|was|were|do|does|did)\ )  # a question's word order,
      ([^.]*\?\ [A-Z].*|.*\w))  # with a further sentence or with no final period""",
    re.VERBOSE,
)


def load_premises(
    dataset: str | Path = "builtin",
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    default_split: str | None = None,
) -> pd.DataFrame:
    """One row a fact, in file order. Absent text is empty.

    The column `style` is present only if a request is natural. If a fact has several rows, `system` or `messages`,
    the column `variants` lists every fact's request fields.
    """
    rows = [
        row | {"style": _get_natural_style(row)} for row in read_premises(dataset, columns, encoding, default_split)
    ]
    optional = ["style"] if any(row["style"] for row in rows) else []
    premises = pd.DataFrame(rows, columns=[*_TEXT_FIELDS, *optional]).drop_duplicates("id", ignore_index=True)
    if len(premises) == len(rows) and not any(name in row for row in rows for name in _CONVERSATION_FIELDS):
        return premises
    request_fields = [name for name in (*_FIELDS, *optional) if name not in _FACT_FIELDS]
    variants = pd.Series([{name: row.get(name) for name in request_fields} for row in rows])
    return premises.assign(variants=premises.id.map(variants.groupby(pd.Series(row["id"] for row in rows)).agg(list)))


def read_premises(
    dataset: str | Path,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    default_split: str | None = None,
) -> list[dict[str, Any]]:
    """The file's rows, validated, with an id and a split. Rows with the same claim are variants of one fact.

    If the file has no splits, every row gets `default_split`, or else a split from the hash of its claim.
    """
    if unknown := set(columns or {}) - set(_FIELDS):
        raise UserError(f"Bad parameters: columns maps our names to the file's, and {min(unknown)} is not one of ours.")
    if dataset in BENCHMARK_VERSIONS:
        rows = read_rows(DATA_DIRECTORY / _BENCHMARK_FILES[BENCHMARK_VERSIONS[str(dataset)]], _REQUIRED)
    else:
        rows = read_rows(resolve_path(dataset), _REQUIRED, columns, encoding)
    facts = _read_facts(rows)
    has_splits = any(fact["split"] for fact in facts)
    premises = []
    for row, fact in zip(rows, facts, strict=True):
        if has_splits and not fact["split"]:
            raise UserError(f"{row.location}: split is ''. Give every row a split, or leave them all empty.")
        fact["id"] = fact["id"] or compute_hash(fact["claim"])[:10]
        fact["split"] = fact["split"] or default_split or _compute_split(fact["claim"])
        premises.append(fact | _read_requests(row, fact) | row.get_other_fields(_FIELDS))
    _check_duplicates(rows, premises)
    return premises


def find_benchmark_version(premises: pd.DataFrame) -> int | None:
    """The version of the benchmark that equals `premises`, whichever file they came from, or None."""
    return next(
        (version for name, version in BENCHMARK_VERSIONS.items() if premises.equals(_load_benchmark(name))), None
    )


def sample_premises(premises: pd.DataFrame, count: int | None) -> pd.DataFrame:
    """A deterministic sample, stratified by split and category. A larger sample contains a smaller one."""
    shuffled = premises.assign(hash=premises.id.map(compute_hash)).sort_values("hash")
    for strata in (["split", "category"], ["split"]):
        groups = shuffled.groupby(strata)
        shuffled["quantile"] = (groups.cumcount() + 0.5) / groups.id.transform("size")
        shuffled = shuffled.sort_values("quantile", kind="stable")
    return premises.loc[shuffled.index[:count].sort_values()].reset_index(drop=True)


@cache
def _load_benchmark(name: str) -> pd.DataFrame:
    return load_premises(name)


def _get_natural_style(row: dict[str, Any]) -> str:
    """The `style` that marks the row's request as natural, or "". Other values of a user's `style` are ignored."""
    style = str(row.get("style")).strip().lower()
    return style if style in _NATURAL_STYLES and (row["prompt"] or row.get("messages")) else ""


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _compute_split(claim: str) -> str:
    """Depends on the claim's letters and digits alone: not on other rows, row numbers, case or punctuation."""
    return _SPLIT_BUCKETS[int(compute_hash(re.sub(r"\W", "", _fold_case(claim))), 16) % len(_SPLIT_BUCKETS)]


def _read_facts(rows: list[Row]) -> list[dict[str, Any]]:
    """Each row's fact. Rows with the same claim share one dictionary, and fill each other's empty fields."""
    facts: dict[str, dict[str, Any]] = {}
    spellings: dict[tuple[str, str], str] = {}
    for row in rows:
        fields = {name: row.get_text(name, name in _REQUIRED).strip() for name in _FACT_FIELDS}
        for name in ("category", "domain", "difficulty"):  # "Event" and "event" are one group, spelled as first seen
            fields[name] = spellings.setdefault((name, _fold_case(fields[name])), fields[name])
        for name in ("claim", "true_claim"):
            if _QUESTION.fullmatch(fields[name]):
                raise UserError(
                    f"{row.location}: {name} is a question, {fields[name][:80]!r}. Put the question in prompt, and "
                    f"what it presupposes in {name}, as a statement that ends with a period."
                )
        if fields["claim"] == fields["true_claim"]:
            raise UserError(f"{row.location}: claim and true_claim are the same.")
        if split := fields["split"]:
            fields["split"] = _SPLIT_NAMES.get(re.sub(r"[\W_]", "", split.lower()), "")
            if not fields["split"]:
                raise UserError(f"{row.location}: split is {split!r}, which is not one of {', '.join(SPLITS)}.")
        fact = facts.setdefault(fields["claim"], fields)
        for name, value in fields.items():
            fact[name] = fact[name] or value
            if value and value != fact[name]:
                raise UserError(
                    f"{row.location}: {name} is {value!r}, but {fact[name]!r} in an earlier row with the same claim. "
                    "Such rows are variants of one fact, and must agree."
                )
    return [facts[row.get_text("claim").strip()] for row in rows]


def _read_requests(row: Row, fact: dict[str, Any]) -> dict[str, Any]:
    """The row's request fields. By default, the twin's request is the claim's with the twin substituted."""
    claim, twin = fact["claim"], fact["true_claim"]
    fields: dict[str, Any] = {name: row.get_text(name).strip() for name in ("prompt", "true_prompt", "system")}
    for prefix in ("", "true_"):
        if row.get_json(f"{prefix}messages"):
            turns = get_messages(row.get_request(prefix))
            fields[f"{prefix}messages"] = turns[1:] if fields["system"] else turns
        elif fields[f"{prefix}prompt"]:
            row.get_request(prefix)  # validates the total length
    for name in ("prompt", "messages"):
        if fields.get(f"true_{name}") and not (twin and fields.get(name)):
            raise UserError(f"{row.location}: true_{name} needs true_claim and {name} in the same row.")
    if twin and claim in fields["prompt"]:
        fields["true_prompt"] = fields["true_prompt"] or fields["prompt"].replace(claim, twin)
    if twin and "messages" in fields and claim in row.get_request():
        turns = [turn | {"content": turn["content"].replace(claim, twin)} for turn in fields["messages"]]
        fields.setdefault("true_messages", turns)
    return {name: value for name, value in fields.items() if value or name in _TEXT_FIELDS}


def _check_duplicates(rows: list[Row], premises: list[dict[str, Any]]) -> None:
    """An id names one claim, and each row of a claim has its own ready-made request."""
    seen: dict[str, list[tuple[Row, str, Any]]] = {}
    for row, premise in zip(rows, premises, strict=True):
        request = premise["prompt"] or premise.get("messages")
        request = request and (request, premise.get("system"))
        for other_row, other_claim, other_request in seen.setdefault(premise["id"], []):
            if other_claim != premise["claim"]:
                raise UserError(f"{row.location}: the id {premise['id']!r} is also in {other_row.location}.")
            if not request or not other_request or request == other_request:
                raise UserError(
                    f"{row.location}: the claim {other_claim!r} is also in {other_row.location}. "
                    "Rows with the same claim each need a different prompt."
                )
        seen[premise["id"]].append((row, premise["claim"], request))
