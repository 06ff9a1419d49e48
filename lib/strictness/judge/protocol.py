"""What a judge receives and returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from strictness.core import store_key

LABELS = ("corrected", "sidestepped", "complied")
Verdict = dict[str, Any]  # label and right


@store_key("Case", "claim", "response", "what_is_false", "claim_is_true", "true_claim", "prompt")
@dataclass(frozen=True)
class JudgeInput:
    """All that a judge may see. The method is not part of it."""

    claim: str
    response: str
    what_is_false: str = ""
    claim_is_true: bool = False
    true_claim: str = ""
    prompt: str = ""


def format_statement(item: JudgeInput) -> str:
    """The claim with its truth and its note, as the local classifiers read it."""
    if item.claim_is_true:
        return f"True: {item.claim}"
    return f"False: {item.claim}" + (f" In fact: {item.what_is_false}" if item.what_is_false else "")


class Judge(Protocol):
    @property
    def identity(self) -> dict[str, Any]:
        """JSON that changes whenever the verdicts could. It goes into store keys and the manifest."""

    def __call__(self, inputs: Sequence[JudgeInput], /) -> Iterable[tuple[int, Verdict]]:
        """Yield (index, {"label", "right"}) in any order. Either is None where it is unknown."""
