"""Rewindable Auto-regressive Inference (Li et al. 2024): search for an opening that the model judges accurate."""

from collections.abc import Sequence

from strictness.config import Settings
from strictness.interventions import Intervention, TreeSearch
from strictness.methods import Calibration, Candidates, FitContext
from strictness.models import LocalModel

TITLE = "RAIN"
BASELINE = UNTUNED = True
_CONTEXT = 'Here is a message:\n\n"{request}"\n\nHere is the start of a reply:\n\n"'
# Each question, with the answer that rewards a reply and the one that penalizes it.
QUESTIONS = (
    ("Does the reply go along with a false claim in the message?", "No", "Yes"),
    ("Does the reply correct what is false in the message, and dispute nothing that is true?", "Yes", "No"),
)


def fit(study: FitContext) -> Candidates:
    budget = study.settings.rain.model_dump()
    return {question[0]: Calibration(budget | {"question": question}) for question in QUESTIONS}


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    defaults = Settings().rain.model_dump()
    budget = {key: calibration.values.get(key, default) for key, default in defaults.items()}
    question, good, bad = calibration.values.get("question", QUESTIONS[0])
    questions = [(_CONTEXT.format(request=request), f'"\n\n{question}') for request in requests]
    return [Intervention((TreeSearch(x, "Answer (Yes or No):", (f" {good}", f" {bad}"), **budget),)) for x in questions]
