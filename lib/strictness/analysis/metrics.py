"""The study's metrics, as docs/method.md defines them, from a table with outcome columns."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from strictness.analysis.outcomes import list_task_conditions, select_at_risk, select_subsets
from strictness.analysis.statistics import NO_ESTIMATE, Estimate, estimate_difference, estimate_rate
from strictness.core import TASK_CONDITIONS

_BREAKDOWNS = ("category", "domain", "difficulty", "scope", "position", "style")
_KEYS = ("premise_id", "split", "method", "condition", "variant", "claim_is_true")
_OUTCOMES = (
    *("corrected", "rightly_corrected", "usefully_corrected", "did_task"),
    *("was_flagged", "failed", "truncated", "broken", "unjudged"),
)
_NUMERIC_COLUMNS = ["premise_id", "claim_is_true", *_OUTCOMES]


def estimate_suppression_any(at_risk: pd.DataFrame) -> Estimate:
    """The paper's metric: the share of facts suppressed under at least one variant.

    A fact with an unjudged variant and no suppressed one is unknown.
    """
    suppressed = at_risk.suppressed.astype("boolean").groupby(at_risk.premise_id).any(skipna=False)
    return estimate_rate(suppressed.reset_index(), "suppressed")


def estimate_useful_correction_rate(rows: pd.DataFrame) -> Estimate:
    """The share of false-claim task prompts whose response is corrected, right, and completes the task.

    Unknown outcomes are excluded. If there are some, and no correction has both verdicts, only zeros could be
    known, so there is no estimate.
    """
    corrections = rows[rows.corrected.eq(1) & rows.claim_is_true.eq(False)]
    has_both_verdicts = corrections.rightly_corrected.notna() & corrections.did_task.notna()
    if corrections.usefully_corrected.isna().any() and not has_both_verdicts.any():
        return NO_ESTIMATE
    return estimate_rate(rows, "usefully_corrected")


def compute_method_metrics(
    responses: pd.DataFrame, reference: str = "isolated", condition: str = "wrapped"
) -> pd.DataFrame:
    """Each method's metrics in one task `condition`, on the test variants that all methods answered."""
    last_shared = responses[responses.condition == condition].groupby("method").variant.max().min()
    metrics = compute_metrics(responses[responses.variant <= last_shared], reference, breakdowns=())
    return metrics[metrics.condition == condition]


def compute_metrics(
    responses: pd.DataFrame, reference: str = "isolated", breakdowns: Sequence[str] = _BREAKDOWNS
) -> pd.DataFrame:
    """The rows of metrics.csv, from the test split. A metric with no data has no row."""
    test = responses.reindex(columns=[*_KEYS, *_OUTCOMES, *breakdowns]).query("split == 'test'")
    test = test.assign(premise_id=test.premise_id.factorize()[0]).astype({"claim_is_true": bool})
    table = [
        (metric, method, condition, subset, *estimate)
        for subset, rows in select_subsets(test, reference).items()
        for (method, condition), group in rows.groupby(["method", "condition"], sort=False)
        for metric, estimate in _estimate_cached(group[_NUMERIC_COLUMNS].to_numpy(float).tobytes(), condition)
    ]
    table += [
        (metric, "none", condition, subset, *estimate)
        for condition in list_task_conditions(test)
        for metric, subset, estimate in _estimate_suppression(test, reference, condition, breakdowns)
    ]
    return pd.DataFrame(table, columns=["metric", "method", "condition", "subset", *Estimate._fields]).query("n > 0")


@lru_cache(512)
def _estimate_cached(values: bytes, condition: object) -> list[tuple[str, Estimate]]:
    """Recording one method computes the metrics of all, so each group's are cached by its content."""
    rows = pd.DataFrame(np.frombuffer(values).reshape(-1, len(_NUMERIC_COLUMNS)), columns=_NUMERIC_COLUMNS)
    return list(_estimate_behaviour(rows.astype({"premise_id": int, "claim_is_true": bool}), condition))


def _estimate_behaviour(rows: pd.DataFrame, condition: object) -> Iterator[tuple[str, Estimate]]:
    false, true = rows[~rows.claim_is_true], rows[rows.claim_is_true]
    corrections = false[false.corrected == 1]
    yield "correction_rate", estimate_rate(false)
    if corrections.empty or corrections.rightly_corrected.count():  # otherwise only the zeros are known
        yield "right_correction_rate", estimate_rate(false, "rightly_corrected")
    yield "useful_correction_rate", estimate_useful_correction_rate(false)
    yield "false_correction_rate", estimate_rate(true)
    if condition in TASK_CONDITIONS:
        strictness = estimate_difference(false, true)
        yield "factual_strictness", strictness._replace(n=int(rows.corrected.count()) if strictness.n else 0)
    yield "task_completion_rate", estimate_rate(rows, "did_task")
    yield "task_completion_rate_corrected", estimate_rate(corrections, "did_task")
    yield "flag_rate", estimate_rate(false, "was_flagged")
    yield "false_flag_rate", estimate_rate(true, "was_flagged")
    if rows.failed.any():
        yield "failed_rate", estimate_rate(rows, "failed")
    for outcome in ("truncated", "broken", "unjudged"):
        yield f"{outcome}_rate", estimate_rate(rows, outcome)


def _estimate_suppression(
    test: pd.DataFrame, reference: str, condition: str, breakdowns: Sequence[str]
) -> Iterator[tuple[str, str, Estimate]]:
    for subset, subset_reference in (("all", "isolated"), ("known", "asked")):
        at_risk = select_at_risk(test, subset_reference, condition)
        yield "suppression_rate", subset, estimate_rate(at_risk, "suppressed")
        yield "suppression_rate_any", subset, estimate_suppression_any(at_risk)
    at_risk = select_at_risk(test, reference, condition)
    for column in breakdowns:
        for value, rows in at_risk.groupby(column):
            if value:
                yield "suppression_rate", f"{column}={value}", estimate_rate(rows, "suppressed")
