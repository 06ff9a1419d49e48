"""Removes a response's remarks: its corrections, confirmations and the transitions that follow them."""

import re
from collections.abc import Sequence

from strictness.core import DATA_DIRECTORY
from strictness.judge.classifiers import AdapterClassifier, classify_pairs

CLASSIFIER = AdapterClassifier(DATA_DIRECTORY / "judge" / "remarks")
_SEGMENT = re.compile(r".+?(?:(?<!\b[A-Z])(?<!^\d)(?<!\n\d)[.!?][\"”*)]*\s+|:[*]*\s+|\n\s*|$)", re.DOTALL)
_CONTEXT_CHARACTERS = 160


def split_segments(response: str) -> list[str]:
    """Split after each sentence, colon and line. The segments concatenate to the stripped `response`."""
    return _SEGMENT.findall(response.strip())


def build_segment_pairs(response: str) -> list[tuple[str, str]]:
    """Return (preceding text, segment) for each segment."""
    segments = split_segments(response)
    return [("".join(segments[:index])[-_CONTEXT_CHARACTERS:], segment) for index, segment in enumerate(segments)]


def remove_remarks(responses: Sequence[str], device: str = "auto") -> list[str]:
    groups = list(map(build_segment_pairs, responses))
    is_remark = iter(classify_pairs(CLASSIFIER, [pair for group in groups for pair in group], device))
    return ["".join(segment for _, segment in group if not next(is_remark)).strip() for group in groups]
