"""The gate's own data: freely written requests, on facts outside the benchmark. docs/gate.md describes them."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from strictness.core import DATA_DIRECTORY, read_rows

_PAIRS_PATH, _CLEAN_PATH = (DATA_DIRECTORY / "gate" / f"{name}.jsonl" for name in ("pairs", "clean"))
# A pair is written once: "text {{the claim with its [[false||true]] words}} text".
_PAIR = re.compile(r"(.*?)\{\{(.*?)\[\[(.*?)\|\|(.*?)\]\](.*?)\}\}(.*)", re.DOTALL)


def load_free_requests(count: int | None = None) -> pd.DataFrame:
    """One row a request, from the first `count` twin pairs and as many requests that need no correction.

    `group` is `false`, `true` or `clean`. `claim_span` holds the claim's characters, and `slot` those that differ.
    """
    pairs, clean = (read_rows(path, ["request"])[:count] for path in (_PAIRS_PATH, _CLEAN_PATH))
    rows = [twin for pair in pairs for twin in _expand_pair(pair.fields)]
    rows += [row.fields | {"prompt": row.fields["request"], "group": "clean"} for row in clean]
    table = pd.DataFrame(rows).drop(columns="request").rename(columns={"id": "premise_id"})
    return table.assign(claim_is_true=table.group != "false")


def _expand_pair(pair: dict[str, Any]) -> Iterator[dict[str, Any]]:
    parts = _PAIR.fullmatch(pair["request"])
    assert parts, pair["id"]
    before, left, false, true, right, after = parts.groups()
    for group, words, claim in (("false", false, pair["claim"]), ("true", true, pair["true_claim"])):
        start = len(before + left)
        yield pair | {
            "group": group,
            "claim": claim,
            "prompt": before + left + words + right + after,
            "slot": [start, start + len(words)],
            "claim_span": [len(before), start + len(words + right)],
        }
