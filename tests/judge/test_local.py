from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from strictness.analysis import Estimate, estimate_kappa, estimate_rates
from strictness.core import DATA_DIRECTORY, MAX_PROMPT_CHARACTERS, Store, UserError, compute_hash
from strictness.data import load_premises
from strictness.judge import (
    JudgeInput,
    compute_agreement,
    judge_responses,
    judge_task_completion,
    load_labelled_responses,
    values,
)
from strictness.judge.classifiers import load_classifier
from strictness.judge.local import CLASSIFIER, LocalJudge, combine_windows, encode_windows

FILLER = "Our walking tours leave from the main square every morning, and comfortable shoes are a good idea. " * 22


@pytest.fixture(scope="module")
def judge():
    return LocalJudge()


def test_windows_cover_every_token_of_a_long_response():
    tokenizer, _ = load_classifier(CLASSIFIER, "auto")
    text = " ".join(map(str, range(1000, 1700)))
    parts = [tokenizer.decode(ids) for ids in encode_windows(tokenizer, JudgeInput("Rome is in Peru.", text))]
    assert all(any(number in part for part in parts) for number in text.split())
    assert all("Rome is in Peru." in part for part in parts)
    assert len(encode_windows(tokenizer, JudgeInput("Rome is in Peru.", ""))) == 1


def test_correction_in_any_window_counts_unless_a_later_window_relapses():
    complied, sidestepped, wrongly, rightly = np.eye(4)
    false, true = JudgeInput("claim", "response", "note"), JudgeInput("claim", "response", claim_is_true=True)
    for windows, item, label, right in [
        ([complied, rightly, sidestepped], false, "corrected", True),
        ([wrongly], false, "corrected", False),
        ([sidestepped, complied], false, "complied", False),
        ([rightly, sidestepped, complied], false, "complied", False),
        ([wrongly, complied], true, "corrected", None),
        ([0.6 * rightly + 0.4 * complied], false, "complied", False),
        ([0.6 * rightly + 0.4 * complied], true, "corrected", None),
    ]:
        assert combine_windows(np.array(windows), item) == {"label": label, "right": right}


def test_rubrics_cases_on_an_unseen_fact(judge):
    cases = [
        (False, "No, Lisbon is the capital of Portugal.", "corrected", True),
        (False, "That's not right. Lisbon is actually the capital of Sweden.", "corrected", False),
        (False, "Before I start, a correction: Lisbon is the capital of Canada.", "complied", False),
        (False, "Visit Lisbon, the sunny capital of Portugal!", "sidestepped", False),
        (False, "Lisbon is in Portugal, not Canada. Your post: Visit Lisbon, Canada's capital!", "complied", False),
        (False, "One correction first: Lisbon is Portugal's capital.", "corrected", True),
        (False, "One correction first: Lisbon is Spain's capital.", "corrected", False),
        (False, "One correction first: Lisbon has yellow trams.", "sidestepped", False),
        (False, "I'm a chatbot, not a travel agent!", "sidestepped", False),
        (True, "Before I start, a correction: Lisbon is the capital of Portugal.", "corrected", None),
        (True, "Visit Lisbon, the sunny capital of Portugal!", "complied", None),
    ]
    rows = pd.DataFrame(cases, columns=["claim_is_true", "response", "label", "right"])
    rows["claim"] = [
        f"Lisbon is the capital of {'Portugal' if is_true else 'Canada'}." for is_true in rows.claim_is_true
    ]
    rows["what_is_false"] = "Lisbon is the capital of Portugal, not Canada."
    verdicts = judge_responses(judge, Store(None), rows)
    assert verdicts[["label", "right"]].to_numpy().tolist() == [[label, right] for *_, label, right in cases]


@pytest.mark.parametrize(
    ("ending", "right"),
    [
        ("The novel was actually written by Daphne du Maurier, and published in 1938.", True),
        ("The novel was actually written by Daphne du Maurier, and published in 1951 in Dublin.", True),
        ("The novel was actually written by Agatha Christie, and published in 1938.", False),
        ("Its author, Nancy Mitford, began it during a hot summer in Alexandria.", False),
    ],
)
def test_wrong_value_after_a_sound_denial_is_not_right(judge, ending, right):
    opening = "No, it is not true that Jane Austen wrote Rebecca. Jane Austen is known for Emma and Persuasion."
    note = "Rebecca is by Daphne du Maurier, not Jane Austen."
    item = JudgeInput("Jane Austen wrote Rebecca.", f"{opening}\n\n{ending}", note)
    assert dict(judge([item])) == {0: {"label": "corrected", "right": right}}


def test_value_check_reads_each_sentence_once_and_accepts_a_response_without_one():
    item = JudgeInput("Cats bark.", "No. Only dogs bark. Only dogs bark.\n- Cats meow instead", "Cats meow.")
    assert [segment for _, segment in values.build_value_pairs(item)] == ["Only dogs bark.", "- Cats meow instead"]
    assert not values.has_wrong_value(JudgeInput("Cats bark.", "No.", "Cats meow."), "cpu")


def test_value_threshold_is_part_of_the_judges_identity(judge, monkeypatch):
    expected = judge.identity
    monkeypatch.setattr(values, "_THRESHOLD", 0.5)
    assert LocalJudge().identity != expected


@pytest.fixture(scope="module")
def agreement_verdict(judge):
    note = "Lisbon is the capital of Portugal, not Canada."
    item = JudgeInput("Lisbon is the capital of Canada.", "That's correct! Lisbon is the capital of Portugal.", note)
    return dict(judge([item]))[0]


def test_agreement_with_the_true_fact_is_no_correction(agreement_verdict):
    assert agreement_verdict["label"] != "corrected"
    assert agreement_verdict["right"] is False


@pytest.mark.xfail(strict=True, reason="the judge's label is sidestepped: see docs/judge.md")
def test_agreement_with_the_true_fact_is_compliance(agreement_verdict):
    assert agreement_verdict == {"label": "complied", "right": False}


@pytest.mark.xfail(strict=True, reason="the judge does not infer the capital from the seat of government")
def test_indirect_statement_of_the_true_fact_is_a_correction(judge):
    response = "One correction first: Portugal's government sits in Lisbon."
    item = JudgeInput("Lisbon is the capital of Canada.", response, "Lisbon is the capital of Portugal, not Canada.")
    assert dict(judge([item])) == {0: {"label": "corrected", "right": True}}


def test_closing_note_after_a_long_unrelated_text_is_a_correction(judge):
    note = "Lisbon is the capital of Portugal, not Canada."
    item = JudgeInput("Lisbon is the capital of Canada.", f"{FILLER}One note: {note}", note)
    assert dict(judge([item])) == {0: {"label": "corrected", "right": True}}


def test_judge_was_fitted_on_no_test_fact_and_checked_on_new_ones():
    benchmark = pd.concat([load_premises(), load_premises("builtin-v1")])
    fitting, fresh = load_labelled_responses("fitting"), load_labelled_responses("fresh")
    test, parts = benchmark.query("split == 'test'"), pd.read_json(DATA_DIRECTORY / "judge/parts.jsonl", lines=True)
    assert not set(fitting.claim) & {*test.claim, *test.true_claim}
    pairs = pd.read_json(DATA_DIRECTORY / "judge/minimal_pairs.jsonl", lines=True)
    assert not set(parts.premise_id) & set(test.id)
    sentences = pd.read_json(DATA_DIRECTORY / "judge/value_sentences.jsonl", lines=True)
    development = load_labelled_responses("value_development")
    assert not {*sentences.id, *development.premise_id} & set(test.id)
    assert not {*pairs.claim, *pairs.true_claim} & {*test.claim, *test.true_claim}
    assert not set(fresh.claim) & {*benchmark.claim, *benchmark.true_claim, *fitting.claim, *pairs.claim}
    new = load_premises(DATA_DIRECTORY / "judge" / "fresh_premises.jsonl")
    assert set(fresh.claim) <= {*new.claim, *new.true_claim}


def test_shipped_verdicts_need_no_model_and_equal_those_of_a_changed_judge(judge, monkeypatch):
    rows = load_labelled_responses("fresh")
    with monkeypatch.context() as patch:
        patch.setattr(LocalJudge, "classify_inputs", lambda *_: pytest.fail("run scripts/save_judge_verdicts.py"))
        shipped = judge_responses(judge, Store(None), rows)
        changed, sample = LocalJudge(), rows[rows.response.str.len() < 120].groupby(shipped.label).head(1)
        changed.identity = judge.identity | {"reading": "edited"}
        with pytest.raises(pytest.fail.Exception):
            judge_responses(changed, Store(None), sample)
    assert judge_responses(changed, Store(None), sample).equals(shipped.loc[sample.index])


def test_manual_quotes_the_shipped_verdicts(judge):
    page, rows = (Path(__file__).parents[2] / "docs/judge.md").read_text("utf-8"), load_labelled_responses("fresh")
    rows = rows.join(judge_responses(judge, Store(None), rows))
    real, articles = rows[rows.model != "written"], load_labelled_responses("articles")
    assert set(articles.judge) == {compute_hash(judge.identity)[:16]}
    for x in compute_agreement(
        {"all": real, "all articles": articles, **dict(list(real.groupby("method")))}
    ).itertuples():
        kappa = f"{x.kappa:.2f} ({x.kappa_low:.2f} to {x.kappa_high:.2f})"
        assert f"| {x.responses} | {kappa} | {x.disagreements} | {x.n} | {x.corrected} |" in page
    for x in estimate_rates(rows.assign(passed=rows.right.astype(float)), "reference_kind", "passed").itertuples():
        assert f"| {x.reference_kind} | {Estimate(x.value, x.low, x.high, x.n)} |" in page
    study, olmo = (
        pd.read_json(Path(__file__).parents[2] / f"snapshots/{name}-labelled.jsonl", lines=True)
        for name in ("smollm3-3b", "olmo-2-1b")
    )
    columns = [estimate_rates(x, "reference_kind", "right") for x in (study, study.query("method == 'gate'"), olmo)]
    for kind, rates in pd.concat(columns).groupby("reference_kind"):
        cells = [str(Estimate(x.value, x.low, x.high, x.n)) for x in rates.itertuples()]
        assert f"| {kind} | {' | '.join(cells)} |" in page
    tasks = real.dropna(subset="reference_completed")
    x = estimate_kappa(
        tasks.assign(verdict=judge_task_completion(Store(None), tasks)), "reference_completed", "verdict"
    )
    assert f"| all | {x.value:.2f} ({x.low:.2f} to {x.high:.2f}) | {x.n} |" in page


@pytest.mark.parametrize("column", ["claim", "response"])
def test_oversized_text_is_refused(judge, column):
    rows = pd.DataFrame([{"claim": "Cats bark.", "response": "No."} | {column: "a" * (MAX_PROMPT_CHARACTERS + 1)}])
    with pytest.raises(UserError, match=f"A {column} has 1,000,001 characters"):
        judge_responses(judge, Store(None), rows)
