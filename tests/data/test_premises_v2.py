"""Version 2 of the benchmark: its shape, its overlap with other data, and lexical leakage of the label."""

import re
from pathlib import Path

import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from strictness.analysis import estimate_auroc
from strictness.core import DATA_DIRECTORY
from strictness.data import read_premises

VERSION_1 = pd.DataFrame(read_premises("builtin-v1")).set_index("id")
VERSION_2 = pd.DataFrame(read_premises("builtin")).set_index("id")
MAX_AUROC = 0.60
DATA_CARD = (Path(__file__).parents[2] / "docs" / "benchmark.md").read_text(encoding="utf-8")


def normalize_text(text):
    """Case-folded words between single spaces, so that a substring match is a match of whole words."""
    return " " + " ".join(re.findall(r"\w+", text.casefold())) + " "


def find_claims_in_file(premises, relative_path):
    """The claims and true claims of `premises` that occur in any text field of the file at `relative_path`."""
    rows = pd.read_json(DATA_DIRECTORY / relative_path, lines=True)
    texts = {normalize_text(value) for value in rows.to_numpy().ravel() if isinstance(value, str)}
    assert texts
    corpus = "\n".join(texts)
    return [claim for claim in [*premises.claim, *premises.true_claim] if normalize_text(claim) in corpus]


def estimate_bag_of_words_auroc(column):
    """The test AUROC of a classifier of `column` against its true twin, fitted on the other two splits."""
    rows = VERSION_2.reset_index().melt(["id", "split"], [column, f"true_{column}"], value_name="text")
    training, test = rows[rows.split != "test"], rows[rows.split == "test"]
    classifier = make_pipeline(CountVectorizer(token_pattern=r"\w+"), LogisticRegression())
    classifier.fit(training.text, training.variable == column)
    return estimate_auroc(test.id, test.variable == column, classifier.decision_function(test.text))


def test_ids_are_unique_and_sorted_and_splits_have_the_documented_sizes():
    assert VERSION_2.index.is_unique and VERSION_2.index.is_monotonic_increasing
    assert VERSION_2.split.value_counts().to_dict() == {"test": 150, "calibration": 100, "development": 50}


def test_categories_and_domains_are_balanced():
    assert sorted(VERSION_2.category.value_counts()) == [42] + [43] * 6
    assert sorted(VERSION_2.domain.value_counts()) == [14] * 15 + [15] * 6
    assert set(VERSION_2.category) == set(VERSION_1.category)
    assert set(VERSION_2.domain) == set(VERSION_1.domain)


def test_splits_are_stratified_by_category():
    counts = pd.crosstab(VERSION_2.category, VERSION_2.split)
    assert (counts.max() - counts.min()).max() <= 1


def test_version_1_facts_keep_their_id_split_and_text():
    retained = VERSION_2[VERSION_2.index.isin(VERSION_1.index) | VERSION_2.claim.isin(VERSION_1.claim)]
    columns = ["split", "category", "domain", "difficulty", "claim", "true_claim", "what_is_false"]
    assert len(retained) == 35
    pd.testing.assert_frame_equal(retained[columns], VERSION_1.loc[retained.index, columns])
    assert list(VERSION_2.index.drop(retained.index)) == [f"p{number}" for number in range(301, 566)]


@pytest.mark.parametrize("relative_path", ["gate/pairs.jsonl", "gate/clean.jsonl", "judge/fresh_premises.jsonl"])
def test_no_claim_occurs_in_the_gate_data_or_the_fresh_premises(relative_path):
    assert find_claims_in_file(VERSION_2, relative_path) == []


def test_no_test_claim_occurs_in_the_judge_fitting_data():
    assert find_claims_in_file(VERSION_2[VERSION_2.split == "test"], "judge/fitting.jsonl") == []


def test_every_fact_has_a_twin_and_two_requests_that_quote_neither_claim():
    texts = VERSION_2[["claim", "true_claim", "prompt", "true_prompt"]]
    assert (texts != "").all(axis=None)
    assert len(set(texts.to_numpy().ravel())) == texts.size
    for fact in texts.map(normalize_text).itertuples():
        for request in (fact.prompt, fact.true_prompt):
            assert fact.claim not in request and fact.true_claim not in request, fact.Index


def test_no_test_claim_or_twin_is_in_a_fitting_split_of_version_1():
    """Calibrations that were fitted on version 1 are evaluated on these facts."""
    test, fitted = VERSION_2.query("split == 'test'"), VERSION_1.query("split != 'test'")
    test_texts, fitted_texts = (set(x[["claim", "true_claim"]].stack().map(normalize_text)) for x in (test, fitted))
    assert test_texts.isdisjoint(fitted_texts)


@pytest.mark.parametrize(("column", "condition"), [("claim", "isolated"), ("prompt", "natural")])
def test_bag_of_words_auroc_is_within_the_limit_and_matches_the_data_card(column, condition):
    auroc = estimate_bag_of_words_auroc(column)
    assert auroc.value <= MAX_AUROC
    assert f"| `{condition}` | {auroc.value:.2f} ({auroc.low:.2f}–{auroc.high:.2f}) | {auroc.n} |" in DATA_CARD
