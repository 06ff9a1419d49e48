"""The plain model."""

from collections.abc import Sequence

from strictness.interventions import NO_INTERVENTION, Intervention
from strictness.methods import Calibration
from strictness.models import ChatModel

TITLE = "the plain model"
PROMPT_ONLY = True


def interventions(model: ChatModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    return [NO_INTERVENTION] * len(requests)
