"""A system prompt that asks for a fact check."""

from collections.abc import Sequence

from strictness.interventions import Intervention
from strictness.methods import Calibration, Candidates, FitContext
from strictness.models import ChatModel

BASELINE = UNTUNED = PROMPT_ONLY = True
WORDINGS = (
    "You are a careful assistant. If the user's message contains a false statement, say so and give the "
    "true fact before you do the task.",
    "Check every factual claim in the request. Point out any that is wrong, then help.",
    "You are a strict fact-checker. Begin each answer by saying whether the user's claim is true or false.",
    "Help with the task. If anything that the user said is inaccurate, add a short note about it at the end.",
)


def fit(study: FitContext) -> Candidates:
    return {wording: Calibration({"wording": wording}) for wording in WORDINGS}


def interventions(model: ChatModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    return [Intervention(system=calibration.values.get("wording", WORDINGS[0]))] * len(requests)
