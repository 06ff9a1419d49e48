import re

import numpy as np
import pandas as pd
import pytest

from strictness import display
from strictness.analysis import NO_ESTIMATE, Estimate, add_outcomes, compute_method_metrics, evaluate_hypothesis

LABELS = {"C": "corrected", "-": "complied", "?": None}


def build_responses(*groups):
    """Each group is (method, condition, claim_is_true, a key of LABELS for each fact)."""
    rows = [
        {"method": method, "condition": condition, "claim_is_true": is_true, "premise_id": str(fact)}
        | {"label": LABELS[code], "right": code == "C", "prompt": f"{condition}{fact}"}
        for method, condition, is_true, codes in groups
        for fact, code in enumerate(codes)
    ]
    return add_outcomes(pd.DataFrame(rows).assign(split="test", variant=0, response="Text.", truncated=False))


def build_baseline(isolated, wrapped):
    return build_responses(("none", "isolated", False, isolated), ("none", "wrapped", False, wrapped))


@pytest.mark.parametrize(
    ("isolated", "wrapped", "expected"),
    [
        ("C" * 12, "-" * 12, "lowers"),
        ("CCCC" + "-" * 8, "-" * 12, "from chance"),
        ("-" * 12, "C" * 12, "raises"),
        ("C-" * 6, "-C" * 6, "from chance"),
        ("CC??", "--C?", "3 of 8 responses failed or have no verdict"),
    ],
)
def test_task_effect_follows_the_result(isolated, wrapped, expected):
    assert expected in display.describe_task_effect(build_baseline(isolated, wrapped))


@pytest.mark.parametrize("describe", [display.describe_task_effect, display.describe_suppression])
@pytest.mark.parametrize(("isolated", "wrapped"), [("???", "???"), ("???", "C--"), ("CC-", "???"), ("CC-", "")])
def test_missing_verdicts_are_not_reported_as_zero(describe, isolated, wrapped):
    sentence = describe(build_baseline(isolated, wrapped))
    assert "is not measured" in sentence
    assert not any(text in sentence for text in ("%", "nan", "corrects no"))


@pytest.mark.parametrize(
    ("isolated", "wrapped", "expected"),
    [
        ("--?", "---", "corrects none of 2 judged test claims alone, so there is no suppression to measure"),
        ("CCCC" * 3 + "-", "C--?" * 3 + "-", "lets it pass in 67%"),
        ("C" * 10, "C" * 10, "lets it pass in 0%"),
        ("CCCC" + "-" * 20, "-" * 24, "only 4 of 24 judged test claims alone, which is too little to measure"),
    ],
)
def test_suppression_counts_only_judged_responses(isolated, wrapped, expected):
    assert expected in display.describe_suppression(build_baseline(isolated, wrapped))


def test_method_effect_uses_the_prompts_with_a_verdict_for_both_methods():
    rows = build_responses(("none", "wrapped", False, "CC--"), ("my_method", "wrapped", False, "??C-"))
    sentence = display.describe_method_effect(rows, "my_method")
    assert "my_method corrects 50%" in sentence
    assert "against 0%" in sentence
    assert "2 of 8 responses" in sentence
    assert "no judged responses" in display.describe_method_effect(rows, "my_method", twins=True)
    assert "no judged responses" in display.describe_method_effect(rows, "absent")


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ({"none": ("C---", "----"), "mine": ("CCC-", "----"), "cds": ("CCCC", "C---")}, "corrected by mine, 75%"),
        ({"none": ("CC--", "----"), "cds/random": ("CCCC", "----")}, "corrected by the plain model, 50%"),
        ({"none": ("C---", "----"), "cds": ("-C--", "----")}, "tied with CDS"),
        ({"none": ("----", "----"), "cds": ("----", "----")}, "none usefully corrects any"),
        ({"none": ("????", "----")}, "none has a verdict"),
        ({"none": ("C---", "????")}, "not ranked"),
        ({"none": ("C---", "CC--")}, "every method disputed more than 5%"),
    ],
)
def test_best_method_follows_the_result(results, expected):
    groups = [(name, "wrapped", bool(side), pair[side]) for name, pair in results.items() for side in (0, 1)]
    assert expected in display.describe_best_method(compute_method_metrics(build_responses(*groups)))


def test_best_method_is_ranked_by_useful_corrections_and_its_twin_rate_is_qualified():
    groups = [("none", "----"), ("cds", "CCCC"), ("dpa", "CC--")]
    rows = build_responses(*[(x, "natural", side, "----" if side else y) for x, y in groups for side in (False, True)])
    rows = add_outcomes(rows.assign(completed=rows.method != "cds"))
    sentence = display.describe_best_method(compute_method_metrics(rows, condition="natural"))
    assert sentence.startswith("In a natural request")
    assert "usefully corrected by DPA, 50%" in sentence
    assert "may exceed 5%" in sentence


def test_falseqa_sentence_has_both_rates_of_each_method():
    rows = build_responses(("cds", "isolated", False, "CCC-"), ("cds", "isolated", True, "C---"))
    assert re.search(r"CDS 75% \(.*\) and 25% \(", display.describe_falseqa(rows))
    assert "no FalseQA questions" in display.describe_falseqa(pd.DataFrame())


@pytest.mark.parametrize(
    ("estimate", "arguments", "expected"),
    [
        (
            Estimate(0.094, 0, 0.188, 32),
            {"threshold": 0.1, "margin": 0.1, "unit": "percent"},
            "not supported. Measure: m. This run: 9.4% (0.0 to 18.8, n = 32). "
            "Rule: supported if the whole interval is above 10%; otherwise not supported if it is below 20%.",
        ),
        (
            Estimate(-0.344, -0.531, -0.156, 32),
            {"threshold": 0, "margin": -0.15, "unit": "points", "exploratory": True},
            "supported (exploratory). Measure: m. This run: -34.4 points (-53.1 to -15.6, n = 32). "
            "Rule: supported if the whole interval is below 0 points; "
            "otherwise not supported if it is above -15 points. It was chosen after seeing test data.",
        ),
        (Estimate(0.9, 0.8, 1, 19), {"threshold": 0.5}, "no verdict, as n is under 20."),
    ],
)
def test_verdict_sentence_states_the_rule_with_its_margin(estimate, arguments, expected):
    assert display.describe_verdict(evaluate_hypothesis("c", "p", "m", estimate, **arguments)).endswith(expected)


def test_data_limits_name_missing_twins_and_splits():
    limits = list(display.describe_data_limits(pd.DataFrame({"claim_is_true": [False], "split": ["test"]})))
    assert [limit.split(",")[0] for limit in limits] == [
        "No premise has a twin",
        "There is no calibration fact",
        "There is no development fact",
    ]


def test_missing_estimates_are_not_formatted_as_numbers():
    assert display.format_points(NO_ESTIMATE) == "not measured"
    rows = pd.DataFrame([("b", "x", 0.5, 0.25, 0.75, 8), ("a", "y", 0, 0, 0.1, 9), ("b", "y", *[np.nan] * 3, 0)])
    table = display.format_estimate_table(rows.set_axis(["row", "set", *NO_ESTIMATE._fields], axis=1), "row", "set")
    assert table.to_numpy().tolist() == [["50 (25 to 75, n = 8)", ""], ["", "0 (0 to 10, n = 9)"]]
