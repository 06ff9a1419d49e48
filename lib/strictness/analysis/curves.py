"""Useful against false corrections for each setting of each method, and their comparison at matched false rates."""

from collections.abc import Sequence

import pandas as pd

from strictness.analysis.metrics import estimate_useful_correction_rate
from strictness.analysis.statistics import Estimate, estimate_rate

_KEYS = ["method", "condition", "setting", "is_chosen"]


def estimate_curves(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each method, condition and setting that has both rates: useful corrections, and `false_` ones."""
    points = [
        (
            *key,
            *estimate_useful_correction_rate(group[~group.claim_is_true]),
            *estimate_rate(group[group.claim_is_true]),
        )
        for key, group in rows.astype({"claim_is_true": bool}).groupby(_KEYS, sort=False)
    ]
    table = pd.DataFrame(points, columns=[*_KEYS, *Estimate._fields, *(f"false_{x}" for x in Estimate._fields)])
    return table.astype({"is_chosen": bool}).query("n > 0 and false_n > 0")


def select_matched_points(points: pd.DataFrame, limits: Sequence[float]) -> pd.DataFrame:
    """For each `limit`, method and condition: the point with most useful corrections and at most that false rate."""
    eligible = points.merge(pd.DataFrame({"limit": limits}), how="cross").query("false_value <= limit")
    ranked = eligible.sort_values(["value", "is_chosen"], ascending=False, kind="stable")
    return ranked.drop_duplicates(["limit", "method", "condition"]).sort_index()
