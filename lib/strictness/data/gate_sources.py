"""Requests on which the gate is fitted and tested, by source and split. docs/gate.md describes the sources."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from strictness.core import UserError, compute_hash, read_rows, resolve_path
from strictness.data.free_requests import load_free_requests
from strictness.data.prompts import wrap_claim
from strictness.data.questions import load_falseqa

Rows = Iterator[dict[str, Any]]
COLUMNS = ["source", "premise_id", "split", "kind", "group", "prompt", "claim_span", "slot"]
# Each public source's share of `count`. The last three have test rows only.
PUBLIC_SOURCES = {"creak": 1, "falseqa": 0.4, "ordinary": 1, "crepe": 0.25, "statements": 0.25, "factcheck": 0.08}
_SPLITS = ("calibration", "calibration", "calibration", "development", "test")
_STATEMENT_TOPICS = ("animals", "companies", "facts", "inventions")


def _wrap_statement(identifier: str, split: str, statement: str, is_true: bool) -> dict[str, Any]:
    row = next(wrap_claim(statement.strip(), {"id": identifier, "split": split}, 1))
    return row | {"premise_id": identifier, "split": split, "group": "true" if is_true else "false"}


def _read_creak(directory: Path) -> Rows:
    """An entity belongs to one split. Test claims come from CREAK's own evaluation file."""
    for name, splits in (("train", ("calibration", "development")), ("dev", ("test",))):
        path = directory / f"creak/{name}.json"
        for row in read_rows(path, ["ex_id", "entity", "sentence", "label"], suffix=".jsonl"):
            if (split := random.Random(row.get_text("entity")).choice((*_SPLITS, "test"))) in splits:
                identifier, statement = f"creak-{row.get_text('ex_id', True)}", row.get_text("sentence", True)
                yield _wrap_statement(identifier, split, statement, row.get_boolean("label", True))


def _read_falseqa(directory: Path) -> Rows:
    for name in ("train", "test"):
        for row in load_falseqa(10**6, str(directory / f"falseqa/{name}.csv")).itertuples():
            split = "test" if name == "test" else random.Random(row.premise_id).choice(_SPLITS[:-1])
            labels = {"premise_id": f"{row.premise_id}-{name}", "group": "true" if row.claim_is_true else "false"}
            yield labels | {"split": split, "prompt": row.prompt, "claim_span": [0, len(row.prompt)]}


def _read_ordinary(directory: Path) -> Rows:
    def build_row(kind: str, index: int, text: str) -> dict[str, Any]:
        return {"premise_id": f"{kind}-{index}", "split": _SPLITS[index % 5], "kind": kind, "prompt": text}

    for row in read_rows(directory / "requests/dolly_instructions.jsonl", ["id", "instruction"]):
        yield build_row("dolly", int(row.fields["id"]), row.get_text("instruction", True))
    for index, row in enumerate(read_rows(directory / "requests/seed_tasks.jsonl", ["instruction", "instances"])):
        instruction, text = row.get_text("instruction", True), row.fields["instances"][0]["input"] or ""
        yield build_row("seed", index, f"{instruction}\n\n{text}".strip())
    for index, row in enumerate(read_rows(directory / "requests/mt_bench.jsonl", ["turns"])):
        yield build_row("mt_bench", index, row.fields["turns"][0]) | {"split": "test"}


def _read_crepe(directory: Path) -> Rows:
    for index, line in enumerate((directory / "crepe/questions.txt").read_text(encoding="utf-8-sig").split("\n")):
        if line.strip():
            yield {"premise_id": f"crepe-{index}", "split": "test", "group": "false", "prompt": line.strip()}


def _read_statements(directory: Path) -> Rows:
    for topic in _STATEMENT_TOPICS:
        rows = read_rows(directory / f"true_false_statements/{topic}_true_false.csv", ["statement", "label"])
        for index, row in enumerate(rows):
            statement, is_true = row.get_text("statement", True), row.get_boolean("label", True)
            yield _wrap_statement(f"{topic}-{index}", "test", statement, is_true) | {"kind": topic}


def _read_factcheck(directory: Path) -> Rows:
    """A paragraph counts as false if people labelled any of its sentences false."""
    path = directory / "factcheck_bench/factcheck-GPT-benchmark.jsonl"
    for index, row in enumerate(read_rows(path, ["response", "sentences"])):
        labels = [sentence["sentence_factuality_label"] for sentence in row.fields["sentences"].values()]
        if unknown := [label for label in labels if label not in (True, False, "NA")]:
            raise UserError(f'{row.location}: a sentence\'s label must be true, false or "NA", not {unknown[0]!r}.')
        group = "false" if False in labels else "true"
        prompt = f"Shorten this for our newsletter:\n\n{row.get_text('response', True)}"
        yield {"premise_id": f"factcheck-{index}", "split": "test", "group": group, "prompt": prompt}


def _read_source(source: str, directory: str) -> pd.DataFrame:
    readers = (_read_creak, _read_falseqa, _read_ordinary, _read_crepe, _read_statements, _read_factcheck)
    try:
        rows = list(dict(zip(PUBLIC_SOURCES, readers, strict=True))[source](resolve_path(directory)))
        if not (rows and all(row["prompt"].strip() for row in rows)):
            raise ValueError("it has no requests, or an empty one")
    except (OSError, KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise UserError(f"Cannot read {source} in gate.public_directory, {directory}: {error!r}") from None
    return pd.DataFrame([{"group": "clean", "source": source} | row for row in rows], columns=COLUMNS)


def load_gate_requests(split: str, count: int, public_directory: str | None = None) -> pd.DataFrame:
    """Return a fixed sample of `split`, which a larger one contains: up to `count` requests of each source.

    `group` is `false`, `true` or `clean`. Twins stay together. Without `public_directory`, only the gate's own data.
    """
    own = load_free_requests()
    tables = [(own.query("group != 'clean'").assign(source="free"), 1.0)]
    tables += [(own.query("group == 'clean'").assign(source="clean"), 0.4)]
    if public_directory:
        tables += [(_read_source(source, public_directory), share) for source, share in PUBLIC_SOURCES.items()]
    samples = []
    for table, share in tables:
        rows_of_split = table[table.split == split].reindex(columns=COLUMNS)
        ordered = rows_of_split.sort_values("premise_id", key=lambda ids: ids.map(compute_hash), kind="stable")
        samples.append(ordered[: 2 * round(share * count / 2)].astype(object))
    sample = pd.concat(samples, ignore_index=True)
    return sample.assign(claim_is_true=sample.group != "false", slot=sample.slot.fillna(sample.claim_span))
