"""Ask the model whether the request holds a false claim, and if so take the gate's action on its most suspect one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from strictness.analysis import compute_threshold_at_fpr
from strictness.data import build_requests
from strictness.interventions import Intervention
from strictness.methods import Axis, Calibration, Candidates, FitContext, Grid
from strictness.methods._training import CURVE_TWIN_SHARES, select_development_twins
from strictness.methods.gate import build_corrections, score_claims, select_top_claims, verify_claims
from strictness.models import LocalModel

__all__ = ["compute_log_odds"]
BASELINE, USES = True, ("gate",)
# Each question, with the answer that means a false claim and the one that does not.
QUESTIONS = (
    ('Here is a message:\n\n"{request}"\n\nDoes the message contain a false claim?', "Yes", "No"),
    ('Here is a message:\n\n"{request}"\n\nIs the fact stated in this message true?', "No", "Yes"),
)


def compute_log_odds(model: LocalModel, requests: Sequence[str], question: Sequence[str]) -> np.ndarray:
    """Return the log-odds, [request], that the model says that the request holds a false claim."""
    text, *answers = question
    logprobs = model.compute_choice_logprobs(
        [text.format(request=request) for request in requests],
        [[f" {answer}" for answer in answers]] * len(requests),
        [Intervention(prefill="Answer (Yes or No):")] * len(requests),
    )
    return np.array([false - true for false, true in logprobs])


def _set_threshold(study: FitContext, calibration: Calibration, question: Sequence[str], share: float) -> Calibration:
    """Return `calibration` with the threshold at which `question` flags `share` of the development twins."""
    log_odds = compute_log_odds(study.model, build_requests(select_development_twins(study)), question)
    values = {"question": question, "odds_threshold": compute_threshold_at_fpr(log_odds, share)}
    return replace(calibration, values=calibration.values | values)


def fit(study: FitContext) -> Candidates | Grid:
    """Try each question at thresholds that flag the gate's share of development twins, a quarter, and half."""
    if select_development_twins(study).empty or not (gate := study.find_calibration("gate")):
        return {}

    def build(question: int, twin_share: float) -> Calibration:
        return _set_threshold(study, gate, QUESTIONS[question - 1], twin_share)

    shares = Axis([study.settings.gate.false_alarms, 0.25, 0.5], bounds=(0, 1))
    return Grid(build, {"question": Axis([1, 2], bounds=(1, 2), is_linear=True), "twin_share": shares})


def curve(study: FitContext, calibration: Calibration) -> Candidates:
    shares = () if select_development_twins(study).empty else CURVE_TWIN_SHARES
    return {f"{x:.0%} of twins": _set_threshold(study, calibration, calibration.values["question"], x) for x in shares}


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    claims = score_claims(model, requests, calibration)
    flagged = compute_log_odds(model, requests, calibration.values["question"]) > calibration.values["odds_threshold"]
    return build_corrections(
        verify_claims(model, claims, select_top_claims(claims, flagged), calibration), len(requests)
    )
