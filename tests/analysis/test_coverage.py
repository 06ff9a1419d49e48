"""Seeded simulations of the intervals' coverage. `python tests/analysis/test_coverage.py` prints a larger one."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from strictness import analysis


def draw_rows(rng, fact_count, prompt_count, correlation):
    """Rows with three standard normal columns, each with the given `correlation` within a fact.

    With a `prompt_count` of None, each fact has 1 to 10 prompts.
    """
    facts = np.repeat(np.arange(fact_count), prompt_count or rng.integers(1, 11, fact_count))
    shared, own = rng.normal(size=(3, fact_count))[:, facts], rng.normal(size=(3, len(facts)))
    return facts, *(np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own)


def build_table(facts, **columns):
    return pd.DataFrame({"premise_id": facts, **columns})


def simulate_rate(facts, x, y, z, rate):
    return analysis.estimate_rate(build_table(facts, corrected=x < norm.ppf(rate))), rate


def simulate_difference(facts, x, y, z, rate):
    first, second = x < norm.ppf(rate), 0.8 * x + 0.6 * y < norm.ppf(0.8 * rate)
    return analysis.estimate_difference(*(build_table(facts, corrected=side) for side in (first, second))), 0.2 * rate


def simulate_mean(facts, x, y, z, rate):
    return analysis.estimate_mean(build_table(facts, x=x + rate), "x"), rate


def simulate_ratio(facts, x, y, z, rate):
    rows = build_table(facts, x=rate * np.exp(0.5 * x), y=np.exp(0.5 * (0.6 * x + 0.8 * y)))
    return analysis.estimate_ratio(rows, "x", "y"), rate


def simulate_correlation(facts, x, y, z, rate):
    rows = build_table(facts, x=x, y=rate * x + np.sqrt(1 - rate**2) * y)
    return analysis.estimate_correlation(rows, "x", "y"), rate


def simulate_kappa(facts, x, y, z, rate):
    """The second rater copies the first with probability `rate`, which is then kappa."""
    rows = build_table(facts, a=x < -0.5, b=np.where(y < norm.ppf(rate), x, z) < -0.5)
    return analysis.estimate_kappa(rows, "a", "b"), rate


def simulate_auroc(facts, x, y, z, rate):
    scores, positive = np.append(x + np.sqrt(2) * norm.ppf(rate), y), np.repeat([True, False], len(x))
    return analysis.estimate_auroc(np.tile(facts, 2), positive, scores), rate


def simulate_auroc_difference(facts, x, y, z, rate):
    scores, positive = np.append(x + np.sqrt(2) * norm.ppf(rate), y), np.repeat([True, False], len(x))
    return analysis.estimate_auroc(np.tile(facts, 2), positive, scores, minus=np.append(z, x)), rate - 0.5


SIMULATIONS = [
    *(simulate_rate, simulate_difference, simulate_mean, simulate_ratio),
    *(simulate_correlation, simulate_kappa, simulate_auroc, simulate_auroc_difference),
]
CLUSTERS = [(1, 0), (3, 0.5), (10, 0.2), (None, 0.9)]  # prompts a fact, and their latent correlation


def measure_coverage(simulate, fact_counts, trial_count):
    rng, trials = np.random.default_rng(0), []
    for fact_count, rate, (prompt_count, correlation) in product(fact_counts, (0.03, 0.5, 0.97), CLUSTERS):
        for _ in range(trial_count):
            estimate, truth = simulate(*draw_rows(rng, fact_count, prompt_count, correlation), rate)
            if not np.isnan(estimate.value):
                assert estimate.low <= estimate.value <= estimate.high > estimate.low
                trials.append((fact_count, rate, correlation, estimate.low <= truth <= estimate.high))
    return pd.DataFrame(trials, columns=["fact_count", "rate", "correlation", "covered"])


@pytest.mark.parametrize("simulate", SIMULATIONS)
def test_coverage_is_nominal_with_few_clustered_facts(simulate):
    trials = measure_coverage(simulate, (6, 18, 150), 50 if simulate is simulate_rate else 10)
    assert trials.covered.mean() > (0.95 if simulate is simulate_rate else 0.92)
    for factor in ("fact_count", "rate", "correlation"):
        assert trials.groupby(factor).covered.mean().min() > (0.94 if simulate is simulate_rate else 0.87)


if __name__ == "__main__":
    for simulate in SIMULATIONS:
        trials = measure_coverage(simulate, (6, 18, 50, 150), 150)
        cells = trials.groupby(["fact_count", "rate", "correlation"]).covered.mean().groupby("fact_count")
        print(simulate.__name__, *(f"{x.mean():.1%} ({x.min():.0%})" for _, x in cells), sep=" | ")
