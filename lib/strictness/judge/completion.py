"""Whether a response also does its task: a small encoder with an adapter, fitted by scripts/fit_completion.py."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from strictness.core import DATA_DIRECTORY, Store, get_code_version
from strictness.judge import remarks
from strictness.judge.classifiers import AdapterClassifier, classify_pairs
from strictness.judge.protocol import Verdict
from strictness.judge.shipped import find_or_classify

CLASSIFIER = AdapterClassifier(DATA_DIRECTORY / "judge" / "completion")
_CHUNK_SIZE = 256


def classify_completion(pairs: list[tuple[str, str]], device: str) -> Iterator[tuple[int, Verdict]]:
    """Classify (request, response) pairs without the responses' remarks. A response of remarks alone does no task."""
    for start in range(0, len(pairs), _CHUNK_SIZE):
        requests, responses = zip(*pairs[start : start + _CHUNK_SIZE], strict=True)
        remainders = remarks.remove_remarks(responses, device)
        inputs = [pair for pair in zip(requests, remainders, strict=True) if pair[1]]
        verdicts = iter(classify_pairs(CLASSIFIER, inputs, device))
        yield from enumerate(({"completed": bool(text) and next(verdicts)} for text in remainders), start)


def get_completion_identity() -> list[str]:
    weights = [classifier.compute_weights_hash()[:16] for classifier in (remarks.CLASSIFIER, CLASSIFIER)]
    return [*weights, get_code_version("remarks", remarks.build_segment_pairs)]


def judge_task_completion(store: Store, rows: pd.DataFrame, device: str = "auto") -> pd.Series:
    """Return true or false for each row's `prompt` and `response`."""
    identity, pairs = get_completion_identity(), list(zip(rows.prompt, rows.response, strict=True))
    compute = partial(find_or_classify, identity, classify=partial(classify_completion, device=device))
    results = store.get_or_compute("completions", identity, pairs, compute)
    return pd.Series([result["completed"] for result in results], rows.index, object)
