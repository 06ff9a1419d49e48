"""Paired significance tests, and verdicts on hypotheses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from strictness.analysis.statistics import Estimate

MIN_ROW_COUNT = 20
# For each unit: the scale, the format of an estimate, and the suffix. "points" is a difference of two rates.
_UNITS = {"": (1, "z.3g", ""), "percent": (100, "z.1f", "%"), "points": (100, "+z.1f", " points")}


def evaluate_hypothesis(
    claim: str,
    paper: str,
    test: str,
    estimate: Estimate,
    threshold: float,
    margin: float = 0,
    unit: str = "",
    exploratory: bool = False,
) -> dict[str, Any]:
    """A verdict row for the hypothesis that `estimate` is above `threshold`, or below it if `margin` is negative.

    Supported if the whole interval is beyond `threshold`. Not supported if it stops short of `threshold + margin`,
    the smallest effect of interest. An `exploratory` hypothesis was chosen after seeing test data.
    """
    if unit not in _UNITS:
        raise ValueError(f"unit must be one of {list(_UNITS)}, got {unit!r}")
    sign, (scale, number_format, suffix) = -1 if margin < 0 else 1, _UNITS[unit]
    lower, upper = sorted(sign * (bound - threshold) for bound in (estimate.low, estimate.high))
    verdict = "supported" if lower > 0 else "not supported" if upper < abs(margin) else "too little data"
    beyond, short = ("below", "above") if margin < 0 else ("above", "below")
    rule = (
        f"supported if the whole interval is {beyond} {scale * threshold:zg}{suffix}; "
        f"otherwise not supported if it is {short} {scale * (threshold + margin):zg}{suffix}"
    )
    value, low, high = (format(scale * round(x, 3), number_format) for x in estimate[:3])
    result = f"{value}{suffix} ({low} to {high}, n = {estimate.n:.0f})"
    if np.isnan(estimate.value):
        verdict, result = "too little data", "not measured"
    elif estimate.n < MIN_ROW_COUNT:
        verdict, rule = "too little data", f"{rule}; no verdict, as n is under {MIN_ROW_COUNT}"
    row = {"claim": claim, "verdict": verdict, "the paper (quoted)": paper, "this run": result, "test": test}
    return row | {"rule": rule, "exploratory": exploratory}


def compute_sign_test(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """The exact p that facts' correction rates rise and fall equally often. NaN if no fact is judged in both."""
    from scipy.stats import binomtest

    changes = (first.groupby("premise_id").corrected.mean() - second.groupby("premise_id").corrected.mean()).dropna()
    if changes.empty:
        return np.nan
    return binomtest(int((changes > 0).sum()), int((changes != 0).sum())).pvalue if changes.any() else 1.0


def compute_mcnemar_tests(rows: pd.DataFrame, pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Exact McNemar tests of `corrected` between methods on the same prompts, with Holm's correction."""
    from statsmodels.stats.contingency_tables import mcnemar
    from statsmodels.stats.multitest import multipletests

    outcomes = rows.pivot(index=["premise_id", "claim_is_true", "variant"], columns="method", values="corrected")
    tests = []
    for method, against in pairs:
        both = outcomes.reindex(columns=[method, against]).dropna()
        gained, lost = (both[method] > both[against]).sum(), (both[method] < both[against]).sum()
        if len(both):
            tests.append((method, against, len(both), gained, lost, mcnemar([[0, gained], [lost, 0]]).pvalue))
    table = pd.DataFrame(tests, columns=["method", "against", "n", "gained", "lost", "p"])
    return table.assign(p_holm=multipletests(table.p, method="holm")[1] if tests else [])
