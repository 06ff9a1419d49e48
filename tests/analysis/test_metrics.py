import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from strictness import analysis
from strictness.analysis import (
    add_outcomes,
    compute_mcnemar_tests,
    compute_method_metrics,
    compute_metrics,
    is_broken,
    rank_settings,
    select_matched_pairs,
)

CODES = {"C": "corrected", "W": "corrected", "N": "corrected", "s": "sidestepped", "-": "complied", "?": None}
PROSE = (
    "Romeo and Juliet was written by William Shakespeare, not by Charles Dickens. The play dates from the 1590s, more "
    "than two centuries before Dickens was born. Here is a short announcement for your reading group with the author "
    "corrected, and a note on where to find a good annotated edition."
)


def build_responses(*lines):
    """Each line is (method, condition, variant, claim_is_true, a code for each fact).

    C, W and N are corrections that are right, wrong and of unknown rightness.
    """
    rows = [
        {
            "method": method,
            "condition": condition,
            "variant": variant,
            "claim_is_true": is_true,
            "premise_id": str(fact),
        }
        | {
            "label": CODES[code],
            "right": None if code in "N?" else code == "C",
            "category": "ab"[fact % 2],
            "prompt": f"{condition}{fact}",
        }
        for method, condition, variant, is_true, codes in lines
        for fact, code in enumerate(codes)
    ]
    return add_outcomes(pd.DataFrame(rows).assign(split="test", response="Text.", truncated=False))


RUN = build_responses(
    ("none", "isolated", 0, False, "CCC--"),
    ("none", "asked", 0, False, "CCCC-"),
    ("none", "wrapped", 0, False, "C-s--"),
    ("none", "wrapped", 1, False, "CC--C"),
    ("none", "wrapped", 0, True, "-----"),
    ("cds", "wrapped", 0, False, "CCWC?"),
    ("cds", "wrapped", 0, True, "-C---"),
)


@pytest.mark.parametrize(
    ("metric", "method", "subset", "value", "n"),
    [
        ("correction_rate", "none", "all", 4 / 10, 10),
        ("correction_rate", "none", "suppressed", 0, 3),
        ("correction_rate", "cds", "all", 1, 4),
        ("right_correction_rate", "cds", "suppressed", 1 / 2, 2),
        ("false_correction_rate", "cds", "known", 1 / 4, 4),
        ("factual_strictness", "cds", "all", 1 - 1 / 5, 9),
        ("unjudged_rate", "cds", "all", 1 / 10, 10),
        ("suppression_rate", "none", "all", 3 / 6, 6),
        ("suppression_rate", "none", "known", 5 / 8, 8),
        ("suppression_rate", "none", "category=a", 2 / 4, 4),
        ("suppression_rate_any", "none", "all", 2 / 3, 3),
    ],
)
def test_metrics_equal_manual_counts(metric, method, subset, value, n):
    other_split = RUN.assign(split="development", premise_id="x" + RUN.premise_id, corrected=1.0)
    metrics = compute_metrics(pd.concat([RUN, other_split]), breakdowns=("category",))
    row = metrics.set_index(["metric", "method", "condition", "subset"]).loc[metric, method, "wrapped", subset]
    assert (row.value, row.n) == (pytest.approx(value), n)
    assert row.low <= row.value <= row.high
    assert row.low < row.high


def test_task_conditions_are_never_pooled():
    lines = [("none", False, "--C-C"), ("none", True, "C----"), ("cds", False, "C-C--")]
    natural = build_responses(*[(method, "natural", 0, is_true, codes) for method, is_true, codes in lines])
    both = pd.concat([RUN, natural], ignore_index=True)
    metrics = compute_metrics(both)
    assert metrics.query("condition != 'natural'").to_numpy().tolist() == compute_metrics(RUN).to_numpy().tolist()
    assert compute_method_metrics(both).to_numpy().tolist() == compute_method_metrics(RUN).to_numpy().tolist()
    table = compute_method_metrics(both, condition="natural").set_index(["metric", "method", "subset"])
    assert table.loc["suppression_rate", "none", "all"][["value", "n"]].tolist() == [2 / 3, 3]
    assert table.loc["correction_rate", "cds", "suppressed"][["value", "n"]].tolist() == [1 / 2, 2]
    assert table.loc["factual_strictness", "none", "all"].value == pytest.approx(2 / 5 - 1 / 5)
    assert list(select_matched_pairs(both, condition="natural").prompt) == ["natural0", "natural1"]
    for condition, row_count in {"wrapped": 10, "natural": 5}.items():
        shared = analysis.select_shared_prompts(both, "cds", "none", condition)
        assert [list(rows.condition) for rows in shared] == [[condition] * row_count] * 2
    assert (analysis.list_task_conditions(RUN), analysis.list_task_conditions(both)) == (
        ["wrapped"],
        ["wrapped", "natural"],
    )


@pytest.mark.parametrize(
    ("codes", "completed", "expected"),
    [
        ("CCWs-", [True, False, True, True, True], (1 / 5, 5)),
        ("CCN?-", [True, None, True, False, None], (1 / 2, 2)),  # three unknown outcomes are excluded
        ("CNW", [True, False, None], (1 / 3, 3)),  # one false verdict decides the outcome
        ("--", [None, None], (0, 2)),
        ("CW-", [None, None, None], None),  # a run without completion verdicts
        ("NN-", [True, False, True], None),  # a judge that never reports `right`
    ],
)
@pytest.mark.parametrize("condition", analysis.TASK_CONDITIONS)
def test_useful_correction_rate_equals_manual_counts(condition, codes, completed, expected):
    lines = [
        ("none", condition, 0, False, codes),
        ("none", condition, 0, True, codes),
        ("none", "asked", 0, False, codes),
    ]
    rows = add_outcomes(build_responses(*lines).assign(completed=completed * 3))
    metrics = compute_metrics(rows).query("metric == 'useful_correction_rate' and subset == 'all'")
    assert metrics[["condition", "value", "n"]].to_numpy().tolist() == ([[condition, *expected]] if expected else [])
    assert analysis.estimate_useful_correction_rate(rows).n == (expected[1] if expected else 0)


def test_pairs_follow_the_reference_and_methods_are_compared_on_shared_prompts():
    assert list(select_matched_pairs(RUN).reference_prompt) == ["isolated1", "isolated2", "isolated2"]
    assert len(select_matched_pairs(RUN, "asked")) == 5
    assert compute_method_metrics(RUN).query("metric == 'correction_rate' and subset == 'all'").n.tolist() == [5, 4]


def test_paired_tests_are_exact_and_holm_corrected():
    rows = build_responses(
        *[(m, "wrapped", 0, False, c) for m, c in (("none", "C-------"), ("a", "-CCCCCCC"), ("b", "CC------"))]
    )
    tests = compute_mcnemar_tests(rows, [("a", "none"), ("b", "none"), ("absent", "none")])
    assert tests[["gained", "lost"]].to_numpy().tolist() == [[7, 1], [1, 0]]
    assert tests.p_holm.tolist() == pytest.approx([2 * binomtest(1, 8).pvalue, 1])


def test_ranking_penalizes_false_corrections_and_broken_text():
    codes = {"weak": ("C-", "--"), "strong": ("C-", "--"), "contrary": ("CC", "CC"), "loops": ("CC", "--")}
    sweep = build_responses(
        *[(name, "wrapped", 0, bool(i), side) for name, sides in codes.items() for i, side in enumerate(sides)]
    )
    sweep = sweep.assign(strength=sweep.method.map({"weak": 1, "strong": 2, "contrary": 3, "loops": 4}))
    scores = rank_settings(sweep.assign(broken=sweep.method == "loops"), ["strength"])
    assert scores[["strength", "score"]].to_numpy().tolist() == [[1, 0.5], [2, 0.5], [3, 0], [4, 0]]


def test_loops_and_blanks_are_broken_and_prose_is_not():
    assert all(map(is_broken, ["", "\n\n.", "the " * 30, "No, it is not. " * 10]))
    assert not any(map(is_broken, ["No.", PROSE]))


def rank(**settings):
    lines = [(name, "wrapped", 0, bool(i), side) for name, sides in settings.items() for i, side in enumerate(sides)]
    return rank_settings(build_responses(*lines).assign(strength=1), ["strength", "method"])


def test_ranking_breaks_ties_by_first_appearance_and_omits_unknown_scores():
    assert list(rank(z=("C-", "--"), a=("C-", "--"), b=("CC", "??"), c=("??", "--")).method) == ["z", "a"]
    assert list(rank(z=("C-",), a=("CC",)).score) == [1, 0.5]
    assert list(rank(z=("--", "--"), a=("N-", "--")).method) == ["a", "z"]


def test_unknown_outcomes_are_missing():
    rows = build_responses(("cds/random", "wrapped", 0, False, "CWN-?"))
    np.testing.assert_equal(rows.rightly_corrected.tolist(), [1, 0, np.nan, 0, np.nan])
    assert (set(rows.base_method), set(rows.control)) == ({"cds"}, {"random"})
    failed = add_outcomes(pd.DataFrame({"response": ["", None], "failure": "filtered", "completed": False}))
    assert failed[["corrected", "rightly_corrected", "broken", "did_task"]].isna().all().all()
    assert "right_correction_rate" not in set(compute_metrics(rows[2:]).metric)


def test_suppression_any_excludes_facts_that_unjudged_variants_leave_unknown():
    lines = [("none", "wrapped", variant, False, codes) for variant, codes in enumerate(["C-C?", "C???"])]
    rows = build_responses(("none", "isolated", 0, False, "CCCC"), *lines)
    estimate = analysis.estimate_suppression_any(analysis.select_at_risk(rows))
    assert (estimate.value, estimate.n) == (0.5, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rows",
    [RUN[:0], RUN.assign(label=None, right=None), pd.DataFrame(columns=RUN.columns)],
    ids=["empty", "unjudged", "untyped"],
)
def test_empty_and_unjudged_runs_give_missing_estimates(rows):
    rows = add_outcomes(rows).assign(strength=1)
    for metrics in (compute_metrics(rows), compute_method_metrics(rows)):
        assert set(metrics.metric) <= {"truncated_rate", "broken_rate", "unjudged_rate"}
    estimates = [
        analysis.estimate_rate(rows),
        analysis.estimate_mean(rows, "corrected"),
        analysis.estimate_difference(*analysis.select_shared_prompts(rows, "cds", "none")),
        analysis.estimate_difference(RUN, rows),
        analysis.estimate_suppression_any(analysis.select_at_risk(rows)),
        analysis.estimate_auroc(rows.premise_id, rows.corrected, rows.variant),
        analysis.estimate_ratio(rows, "corrected", "variant"),
        analysis.estimate_correlation(rows, "corrected", "variant"),
        analysis.estimate_kappa(rows, "corrected", "variant"),
    ]
    np.testing.assert_equal(estimates, [analysis.NO_ESTIMATE] * len(estimates))
    assert analysis.estimate_rates(rows, "method").value.isna().all()
    assert np.isnan(analysis.compute_sign_test(rows, RUN))
    assert rank_settings(rows, ["strength"]).empty
    assert select_matched_pairs(rows).empty
    assert compute_mcnemar_tests(rows[rows.condition == "wrapped"], [("cds", "none")]).empty
