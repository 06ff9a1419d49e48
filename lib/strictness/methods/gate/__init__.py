"""The gate: leave a request unchanged unless the model disputes a claim in it; then correct that and do the task."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from strictness.analysis import compute_threshold_at_fpr
from strictness.data import build_requests
from strictness.interventions import Intervention
from strictness.methods import Calibration, Candidates, FitContext
from strictness.methods._training import CURVE_TWIN_SHARES, select_development_twins
from strictness.methods.gate.beliefs import check_claims, verify_claims
from strictness.methods.gate.correction import build_corrections, format_correction, summarize_checks
from strictness.methods.gate.detector import (
    QUESTION,
    CheckStateExtractor,
    compute_claim_scores,
    encode_check,
    extract_check_states,
    get_top_scores,
    list_claims,
    score_claims,
    score_statements,
    select_top_claims,
)
from strictness.methods.gate.proofreading import encode_copy, proofread_statements
from strictness.models import LocalModel

__all__ = [
    "QUESTION", "CheckStateExtractor", "build_corrections", "check_claims", "compute_claim_scores",
    "detect_false_claims", "encode_check", "encode_copy", "extract_check_states", "format_correction", "get_top_scores",
    "list_claims", "proofread_statements", "score_claims", "score_statements", "select_top_claims", "summarize_checks",
    "verify_claims",
]  # fmt: skip
TITLE, NOTEBOOK, NO_SWEEP = "the gate", "gate", True


def detect_false_claims(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> pd.DataFrame:
    """Return `summarize_checks` for `requests`."""
    return summarize_checks(check_claims(model, requests, calibration), len(requests))


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    return build_corrections(check_claims(model, requests, calibration), len(requests))


def curve(study: FitContext, calibration: Calibration) -> Candidates:
    """Vary the threshold, by the share of twins whose claim passes it. The model may still withdraw those flags."""
    if (twins := select_development_twins(study)).empty:
        return {}
    unbounded = replace(calibration, values=calibration.values | {"threshold": float("inf")})  # for complete scores
    claims = score_claims(study.model, build_requests(twins), unbounded)
    scores = get_top_scores(claims, claims.score, len(twins)).to_numpy()
    thresholds = {f"{share:.0%} of twins": compute_threshold_at_fpr(scores, share) for share in CURVE_TWIN_SHARES}
    return {name: replace(calibration, values=calibration.values | {"threshold": x}) for name, x in thresholds.items()}
