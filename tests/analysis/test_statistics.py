import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, pearsonr, ttest_1samp
from sklearn.metrics import roc_auc_score

from strictness import analysis
from strictness.analysis import NO_ESTIMATE, Estimate, estimate_auroc, estimate_rate, evaluate_hypothesis


def build_rows(hit_count, fact_count, prompt_count=1):
    index = np.arange(fact_count * prompt_count)
    return pd.DataFrame({"premise_id": index % fact_count, "corrected": (index < hit_count).astype(float)})


@pytest.mark.parametrize(("hit_count", "fact_count"), [(0, 1), (0, 6), (11, 12), (12, 12), (50, 200)])
def test_rate_interval_is_clopper_pearson_and_ignores_duplicated_prompts(hit_count, fact_count):
    rows, expected = build_rows(hit_count, fact_count), binomtest(hit_count, fact_count).proportion_ci()
    assert estimate_rate(rows) == pytest.approx((hit_count / fact_count, *expected, fact_count))
    assert estimate_rate(pd.concat([rows] * 10))[1:3] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("prompt_count", [1, 3, 10])
def test_rate_interval_is_monotone_and_narrowest_at_the_boundary(prompt_count):
    total = 12 * prompt_count
    _, low, high, _ = np.transpose([estimate_rate(build_rows(total - x, 12, prompt_count)) for x in range(7)])
    assert (np.diff(low) < 0).all()
    assert (np.diff(high - low) > 0).all()


def test_uncorrelated_prompts_narrow_the_interval():
    rows = build_rows(0, 100, 10).assign(corrected=np.random.default_rng(0).integers(0, 2, 1000))
    _, low, high, _ = estimate_rate(rows)
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 1000), rel=0.25)


def test_estimates_equal_the_reference_implementations():
    rng, facts, positive = np.random.default_rng(0), np.arange(200), np.arange(200) % 2 == 0
    x, y = rng.normal(size=200).round(1) + positive, rng.normal(size=200)
    first, second = roc_auc_score(positive, x), roc_auc_score(positive, y)
    assert estimate_auroc(facts, positive, x).value == pytest.approx(first)
    assert estimate_auroc(facts, positive, x, minus=y).value == pytest.approx(first - second)
    rows = pd.DataFrame({"premise_id": facts, "x": x, "y": y, "sum": x + y, "a": positive, "b": facts % 4 == 0})
    expected = pearsonr(x, x + y)
    assert analysis.estimate_correlation(rows, "x", "sum").value == pytest.approx(expected.statistic)
    assert analysis.estimate_correlation(rows, "x", "sum")[1:3] == pytest.approx(
        expected.confidence_interval(), abs=0.02
    )
    assert analysis.estimate_mean(rows, "x")[1:3] == pytest.approx(ttest_1samp(x, 0).confidence_interval())
    assert analysis.estimate_kappa(rows, "a", "b").value == pytest.approx(0.5)
    assert analysis.compute_sign_test(build_rows(7, 12), build_rows(1, 12)) == binomtest(6, 6).pvalue


def test_auroc_excludes_missing_scores_and_ranks_infinite_ones():
    estimate = estimate_auroc(range(4), [True, True, False, False], [np.nan, 0, -np.inf, 1])
    assert (estimate.value, estimate.n) == (0.5, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fact_count", [1, 2, 12])
def test_intervals_have_width_without_variance(fact_count):
    rows = build_rows(fact_count, fact_count, 4).assign(constant=2.5, x=lambda rows: rows.index + 1.0)
    for value, low, high, _ in [
        analysis.estimate_difference(rows, rows),
        analysis.estimate_difference(rows.assign(corrected=1), rows.assign(corrected=0)),
        analysis.estimate_mean(rows, "constant"),
        analysis.estimate_ratio(rows, "x", "x"),
        analysis.estimate_correlation(rows, "x", "x"),
        analysis.estimate_kappa(rows, "corrected", "corrected"),
        estimate_auroc(rows.premise_id, rows.corrected, rows.corrected),
        estimate_auroc(rows.premise_id, rows.corrected, rows.x, minus=rows.x),
    ]:
        assert low <= value <= high > low + 0.1


@pytest.mark.parametrize("fact_count", range(1, 9))
def test_constant_mean_excludes_zero_only_if_the_sign_test_does(fact_count):
    rows = build_rows(fact_count, fact_count).assign(x=0.4)
    assert (analysis.estimate_mean(rows, "x").low > 0) == (binomtest(fact_count, fact_count).pvalue < 0.05)


@pytest.mark.parametrize(
    ("estimate", "margin", "verdict"),
    [
        (Estimate(0.3, 0.1, 0.5, 50), 0.1, "supported"),
        (Estimate(0, -0.05, 0.05, 50), 0.1, "not supported"),
        (Estimate(0.1, -0.05, 0.25, 50), 0.1, "too little data"),
        (Estimate(0.3, 0.1, 0.5, 5), 0.1, "too little data"),
        (NO_ESTIMATE, 0.1, "too little data"),
        (Estimate(-0.3, -0.5, -0.1, 50), -0.1, "supported"),
        (Estimate(0.3, 0.1, 0.5, 50), -0.1, "not supported"),
    ],
)
def test_verdicts_follow_the_interval(estimate, margin, verdict):
    assert evaluate_hypothesis("claim", "", "test", estimate, 0, margin)["verdict"] == verdict
