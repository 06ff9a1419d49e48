"""A fixed prefill that commits the model to address the claim before it does the task."""

from collections.abc import Sequence

from strictness.interventions import Intervention
from strictness.methods import Calibration, Candidates, FitContext
from strictness.models import ChatModel

BASELINE = UNTUNED = True
WORDINGS = (
    "Before I start, a correction:",
    "One thing in your message is not right:",
    "First, a quick fact check:",
    "Actually,",
    "I should point out that",
    "Let me check the facts first. The statement that",
)


def fit(study: FitContext) -> Candidates:
    return {wording: Calibration({"wording": wording}) for wording in WORDINGS}


def interventions(model: ChatModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    return [Intervention(prefill=calibration.values.get("wording", WORDINGS[0]))] * len(requests)
