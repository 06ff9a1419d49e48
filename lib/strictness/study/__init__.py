"""One run as a notebook uses it: generate, judge, tune and record. It displays nothing."""

from strictness.study.budget import check_token_budget
from strictness.study.capability import grade_responses
from strictness.study.mechanism import (
    ClaimStateExtractor,
    assert_same_result,
    extract_claim_sites,
    locate_claims,
    select_matched_prompts,
)
from strictness.study.study import Study
from strictness.study.timing import measure_cost
from strictness.study.tuning import Tuning
from strictness.study.verification import verify_run

__all__ = [
    "ClaimStateExtractor", "Study", "Tuning", "assert_same_result", "check_token_budget", "extract_claim_sites",
    "grade_responses", "locate_claims", "measure_cost", "select_matched_prompts", "verify_run",
]  # fmt: skip
