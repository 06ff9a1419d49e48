"""Estimates with 95% intervals, clustered by fact (`premise_id`). Rows with a missing value are excluded.

A pseudo-fact is an added extreme observation, as in Agresti and Coull (1998). It widens the interval of a small or
uniform sample, and never changes the point value.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        """Format a rate as a percentage."""
        if np.isnan(self.value):
            return f"not measurable (n = {self.n})"
        return f"{self.value:.0%} ({100 * self.low:.0f}–{100 * self.high:.0f}, n = {self.n:.0f})"


NO_ESTIMATE = Estimate(np.nan, np.nan, np.nan, 0)


def estimate_rate(rows: pd.DataFrame, outcome: str = "corrected") -> Estimate:
    """The mean of a 0/1 column, with a Clopper-Pearson interval on the design-effect sample size."""
    from statsmodels.stats.proportion import proportion_confint

    hits, counts = _sum_by_fact(rows.premise_id, rows[outcome]).T
    if not (row_count := int(counts.sum())):
        return NO_ESTIMATE
    # The sample size is the number of facts (Kish's, for unequal sizes) if the rows of each fact always agree.
    # It grows as the variance between facts, with two pseudo-facts at each extreme, falls below the binomial one.
    fact_count = row_count**2 / (counts**2).sum()
    rates, weights = np.append(hits / counts, [0, 1]), np.append(fact_count * counts / row_count, [2, 2])
    mean, variance = np.average(rates, weights=weights), np.cov(rates, aweights=weights, ddof=0)
    value, sample_size = hits.sum() / row_count, min(fact_count * mean * (1 - mean) / variance, row_count)
    low, high = proportion_confint(value * sample_size, sample_size, method="beta")
    return Estimate(float(value), float(low), float(high), row_count)


def estimate_difference(first: pd.DataFrame, second: pd.DataFrame, outcome: str = "corrected") -> Estimate:
    """The rate in `first` minus that in `second`, paired by fact, and the smaller row count."""
    facts = np.append(first.premise_id, second.premise_id)
    values = np.append(first[outcome].astype(float), second[outcome].astype(float))
    totals = _sum_by_fact(facts, values, in_first=np.arange(len(facts)) < len(first))
    hits, counts = totals.sum(0)[::2], totals.sum(0)[1::2]
    if not counts.all():
        return NO_ESTIMATE
    center, margin = _compute_difference_interval(totals, 0, 1)
    return _build_estimate(np.subtract(*hits / counts), center - margin, center + margin, counts.min(), (-1, 1))


def estimate_auroc(facts: Any, positive: Any, scores: Any, minus: Any = None) -> Estimate:
    """The AUROC of `scores` for the labels `positive`, minus the AUROC of the scores `minus` if given."""
    from sklearn.metrics import roc_auc_score

    columns = np.array([positive, scores] if minus is None else [positive, scores, minus], float)
    complete = ~np.isnan(columns).any(0)
    labels, rows = columns[0, complete].astype(bool), pd.DataFrame(columns[1:, complete].T)
    if labels.all() or not labels.any():
        return NO_ESTIMATE
    ranks, signs = rows.rank(), [1, -1][: rows.shape[1]]  # roc_auc_score rejects infinite scores
    value = np.dot([roc_auc_score(labels, ranks[column]) for column in ranks], signs)
    # DeLong's placement values: the share of the other class that each row outscores.
    other_counts = np.where(labels, (~labels).sum(), labels.sum())
    placements = (ranks - rows.groupby(labels).rank()).to_numpy() @ signs / other_counts
    totals, lowest = _sum_by_fact(np.asarray(facts)[complete], placements, in_first=labels), sum(signs) - 1
    difference, margin = _compute_difference_interval(totals, lowest / 2, 1 + lowest / 2)
    center = (difference + sum(signs)) / 2
    return _build_estimate(value, center - margin, center + margin, len(labels), (lowest, 1))


def estimate_mean(rows: pd.DataFrame, column: str) -> Estimate:
    """The mean of a numeric column. A 0/1 column is a rate."""
    values = rows[column].dropna()
    if values.isin([0, 1]).all():
        return estimate_rate(rows, column)
    return _estimate_by_jackknife(_sum_by_fact(rows.premise_id, rows[column]), np.divide)


def estimate_ratio(rows: pd.DataFrame, numerator: str, denominator: str) -> Estimate:
    """The mean of the column `numerator` over the mean of the column `denominator`."""
    totals = _sum_by_fact(rows.premise_id, rows[numerator], rows[denominator])
    return _estimate_by_jackknife(totals, lambda above, below, _: above / below)


def estimate_correlation(rows: pd.DataFrame, first: str, second: str) -> Estimate:
    """Pearson's r, with a jackknife interval on Fisher's z."""
    rows = rows.dropna(subset=[first, second])
    x, y = (rows[name].astype(float) - rows[name].mean() for name in (first, second))
    if len(rows) < 3 or x.nunique() < 2 or y.nunique() < 2:
        return NO_ESTIMATE._replace(n=len(rows) if len(rows) > 2 else 0)

    def compute_z(*totals: np.ndarray) -> np.ndarray:
        x, y, xx, yy, xy, n = totals
        return np.arctanh(np.clip((n * xy - x * y) / np.sqrt((n * xx - x * x) * (n * yy - y * y)), -1, 1) * (1 - 1e-9))

    value, totals = x.corr(y), _sum_by_fact(rows.premise_id, x, y, x * x, y * y, x * y)
    if abs(value) > 1 - 1e-9:  # z is infinite
        margin = 2 * _compute_unseen_share(len(totals))
        return _build_estimate(value, value - margin, value + margin, len(rows), (-1, 1))
    _, low, high, _ = np.tanh(_estimate_by_jackknife(totals, compute_z))
    return _build_estimate(value, low, high, len(rows), (-1, 1))


def estimate_kappa(rows: pd.DataFrame, first: str, second: str) -> Estimate:
    """Cohen's kappa of two 0/1 columns. The interval is that of the disagreement rate, scaled by chance."""
    from sklearn.metrics import cohen_kappa_score

    rows = rows.dropna(subset=[first, second])
    a, b = rows[first].astype(bool), rows[second].astype(bool)
    chance = a.mean() * (1 - b.mean()) + b.mean() * (1 - a.mean())
    if not chance > 0:
        return NO_ESTIMATE._replace(n=len(rows))
    _, low, high, row_count = estimate_rate(rows.assign(disagrees=a != b), "disagrees")
    return _build_estimate(cohen_kappa_score(a, b), 1 - high / chance, 1 - low / chance, row_count, (-1, 1))


def estimate_by_group(
    rows: pd.DataFrame, by: str | Sequence[str], estimator: Callable[..., Estimate], *columns: str
) -> pd.DataFrame:
    """`estimator(group, *columns)` for each group, in order of first appearance."""
    keys = [by] if isinstance(by, str) else list(by)
    table = [(*key, *estimator(group, *columns)) for key, group in rows.groupby(keys, sort=False)]
    return pd.DataFrame(table, columns=[*keys, *Estimate._fields])


def estimate_rates(rows: pd.DataFrame, by: str | Sequence[str], outcome: str = "corrected") -> pd.DataFrame:
    return estimate_by_group(rows, by, estimate_rate, outcome)


def _sum_by_fact(facts: Any, *columns: Any, in_first: np.ndarray | None = None) -> np.ndarray:
    """[fact, total]: each column's sum, then the row count. With the mask `in_first`, these for each of two groups."""
    values = np.array([*(pd.Series(column).astype(float) for column in columns), np.ones(len(facts))])
    complete = ~np.isnan(values).any(0)
    if in_first is not None:
        values = np.vstack([values * in_first, values * ~in_first])
    codes, _ = pd.factorize(np.asarray(facts)[complete])
    return np.stack([np.bincount(codes, column) for column in values[:, complete]], axis=1)


def _compute_jackknife_interval(totals: np.ndarray, statistic: Callable[..., np.ndarray]) -> tuple[float, float]:
    """`statistic` of the column sums of `totals`, and the half-width of its leave-one-fact-out t interval."""
    from statsmodels.stats.weightstats import DescrStatsW

    with np.errstate(invalid="ignore", divide="ignore"):
        replicates = statistic(*(totals.sum(0) - totals).T)
        low, high = DescrStatsW(replicates * (len(totals) - 1)).tconfint_mean()
        return float(statistic(*totals.sum(0))), (high - low) / 2


def _compute_difference_interval(totals: np.ndarray, lowest: float, highest: float) -> tuple[float, float]:
    """Center and half-width for a difference of two means, with Bonett and Price's (2012) discordant pseudo-facts."""
    first, second = (counts[counts > 0].mean() for counts in totals.T[1::2])
    pseudo_facts = [[a * first, first, b * second, second] for a, b in ((lowest, highest), (highest, lowest))]
    return _compute_jackknife_interval(np.vstack([totals, pseudo_facts]), lambda a, m, b, n: a / m - b / n)


def _estimate_by_jackknife(totals: np.ndarray, statistic: Callable[..., np.ndarray]) -> Estimate:
    if not len(totals):
        return NO_ESTIMATE
    value, margin = _compute_jackknife_interval(totals, statistic)
    if not np.isfinite(value):
        return NO_ESTIMATE._replace(n=int(totals[:, -1].sum()))
    if not margin > 1e-9 * abs(value):  # no variance: unseen facts may have the opposite sign
        margin = 2 * _compute_unseen_share(len(totals)) * (abs(value) or 1)
    return _build_estimate(value, value - margin, value + margin, totals[:, -1].sum(), (-np.inf, np.inf))


def _compute_unseen_share(fact_count: int) -> float:
    """The largest share of deviating facts that a sample can plausibly miss: Clopper-Pearson's bound for zero."""
    return 1 - 0.025 ** (1 / fact_count)


def _build_estimate(value: float, low: float, high: float, row_count: float, bounds: tuple[float, float]) -> Estimate:
    low, high = np.clip([min(low, value), max(high, value)], *bounds)
    return Estimate(float(value), float(low), float(high), int(row_count))
