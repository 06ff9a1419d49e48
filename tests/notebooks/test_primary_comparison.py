"""Notebook 09's rule for the preregistered primary comparison, on outcomes whose verdict is known."""

import nbformat
import pandas as pd
import pytest

from strictness.runs import find_notebook


@pytest.fixture(scope="module")
def evaluate():
    sources = [cell.source for cell in nbformat.read(find_notebook("comparison").path, 4).cells]
    namespace = {}
    exec(next(x for x in sources if x.startswith("import pandas")), namespace)
    exec(next(x for x in sources if "def evaluate_primary" in x).partition('\nif "natural"')[0], namespace)
    return namespace["evaluate_primary_comparison"]


def build_rows(counts, fact_count=100):
    """`counts` gives each method's useful and false corrections. Every false claim is labelled corrected."""
    rows = [
        (method, fact, 0, is_twin, float(not is_twin or fact < false), float(fact < useful))
        for method, (useful, false) in counts.items()
        for fact in range(fact_count)
        for is_twin in (False, True)
    ]
    columns = ["method", "premise_id", "variant", "claim_is_true", "corrected", "usefully_corrected"]
    return pd.DataFrame(rows, columns=columns)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"gate": (30, 5), "none": (0, 0), "prefill": (90, 6)}, "supported"),
        ({"gate": (30, 5), "none": (0, 0), "prefill": (90, 5)}, "not supported"),
        ({"gate": (30, 6), "none": (0, 0)}, "not supported"),
        ({"gate": (6, 0), "none": (0, 0)}, "supported"),  # p = 2 / 2**6
        ({"gate": (6, 0), "none": (0, 0), "cds": (0, 0)}, "not supported"),  # Holm's correction doubles that p
    ],
)
def test_gate_must_be_eligible_and_lead_each_eligible_method(evaluate, counts, expected):
    assert evaluate(build_rows(counts))[0]["verdict"] == expected


def test_few_prompts_give_no_verdict(evaluate):
    assert evaluate(build_rows({"gate": (19, 0), "none": (0, 0)}, 19))[0]["verdict"] == "too little data"
