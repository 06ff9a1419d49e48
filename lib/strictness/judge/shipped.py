"""The local judges' verdicts on the fresh sample, so that checking an unchanged judge needs no model."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from strictness.core import DATA_DIRECTORY, compute_hash
from strictness.judge.protocol import Verdict

SHIPPED_VERDICTS = DATA_DIRECTORY / "judge" / "fresh_verdicts.json"  # written by scripts/save_judge_verdicts.py
Item = TypeVar("Item")


def compute_shipped_key(identity: Any, item: Any) -> str:
    """The key includes the judge's `identity`, so an edited or refitted judge finds no shipped verdict."""
    return compute_hash(identity, item)[:16]


def find_or_classify(
    identity: Any, items: Sequence[Item], classify: Callable[[list[Item]], Iterable[tuple[int, Verdict]]]
) -> Iterator[tuple[int, Verdict]]:
    """Yield (index, verdict) for each item. `classify` gets only the items without a shipped verdict."""
    shipped, keys = json.loads(SHIPPED_VERDICTS.read_bytes()), [compute_shipped_key(identity, x) for x in items]
    yield from ((index, shipped[key]) for index, key in enumerate(keys) if key in shipped)
    if missing := [index for index, key in enumerate(keys) if key not in shipped]:
        yield from ((missing[index], verdict) for index, verdict in classify([items[index] for index in missing]))
