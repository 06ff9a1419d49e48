"""Finds a wrong value in any one sentence of a correction: an adapter fitted by scripts/fit_values.py."""

from typing import Any

from strictness.core import DATA_DIRECTORY, get_code_version
from strictness.judge.classifiers import AdapterClassifier, load_classifier, predict_pairs
from strictness.judge.protocol import JudgeInput, format_statement
from strictness.judge.remarks import split_segments

CLASSIFIER = AdapterClassifier(DATA_DIRECTORY / "judge" / "values", ("contradiction",))
_MIN_WORDS = 3
_THRESHOLD = 0.8  # chosen on development responses (docs/judge.md)


def build_value_pairs(item: JudgeInput) -> list[tuple[str, str]]:
    """Return (the claim with its note, segment) for each distinct segment of the response."""
    segments = dict.fromkeys(segment.strip() for segment in split_segments(item.response))
    return [(format_statement(item), segment) for segment in segments if len(segment.split()) >= _MIN_WORDS]


def has_wrong_value(item: JudgeInput, device: str) -> bool:
    if not (pairs := build_value_pairs(item)):
        return False
    probabilities = predict_pairs(*load_classifier(CLASSIFIER, device), pairs)[:, 0].sigmoid()
    return bool((probabilities > _THRESHOLD).any())


def compute_identity() -> list[Any]:
    version = get_code_version("values", split_segments, build_value_pairs)
    return [CLASSIFIER.compute_weights_hash()[:16], version, _THRESHOLD]
