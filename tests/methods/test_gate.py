"""The gate and the baselines that are fitted: their data, their probes, and what they leave alone."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from strictness.analysis import compute_threshold_at_fpr
from strictness.assistant import Assistant, generate_with_method
from strictness.config import DecodingConfig
from strictness.core import DATA_DIRECTORY, Store, UserError, build_request
from strictness.data import load_free_requests, load_gate_requests, load_premises
from strictness.methods import Calibration
from strictness.methods.gate import check_claims, encode_check, extract_check_states, score_claims, score_statements
from strictness.methods.gate.beliefs import compute_contradictions
from strictness.methods.iti import fit_shifts
from strictness.models import LocalModel
from tiny import BELIEFS, CLAIM_REQUESTS, WIDTH, plant_gate

PUBLIC = DATA_DIRECTORY.parents[3] / "shared" / "data"


def test_gate_data_is_large_enough_and_disjoint_from_the_benchmark():
    rows = load_free_requests()
    sizes = rows.groupby("group").split.value_counts(normalize=True)
    assert (rows.group == "false").sum() == (rows.group == "true").sum() >= 400
    assert (rows.group == "clean").sum() >= 300
    assert sizes[:, "test"].between(0.19, 0.21).all()
    assert not rows.prompt.duplicated().any()
    assert not set(rows.claim.dropna()) & set(load_premises()[["claim", "true_claim"]].stack())
    assert (rows.groupby("true_claim").split.nunique() == 1).all()
    for _, (false, true) in (
        rows.dropna(subset="slot")
        .groupby("premise_id")[["prompt", "slot"]]
        .apply(lambda x: list(x.itertuples()))
        .items()
    ):
        assert (
            false.prompt[: false.slot[0]] + false.prompt[false.slot[1] :]
            == true.prompt[: true.slot[0]] + true.prompt[true.slot[1] :]
        )


def test_marked_spans_lie_in_calibration_and_development_requests():
    requests = load_free_requests().query("group != 'true'").set_index("premise_id")
    for row in map(json.loads, (DATA_DIRECTORY / "gate/spans.jsonl").read_bytes().splitlines()):
        if row["id"] in requests.index:
            assert requests.split[row["id"]] != "test"
            assert all(0 <= x[0] < x[1] <= len(requests.prompt[row["id"]]) for x in row["claims"])


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the public files")
def test_public_sources_keep_their_splits_apart_and_three_are_test_only():
    tables = {x: load_gate_requests(x, 2000, str(PUBLIC)) for x in ("calibration", "development", "test")}
    rows = pd.concat(tables.values())
    assert (rows.groupby("premise_id").split.nunique() == 1).all()
    assert set(tables["test"].source) - set(rows.query("split != 'test'").source) == {
        "crepe",
        "statements",
        "factcheck",
    }
    creak = pd.concat(pd.read_json(PUBLIC / f"creak/{name}.json", lines=True) for name in ("train", "dev"))
    entities = rows.merge(creak.assign(premise_id="creak-" + creak.ex_id))
    assert len(entities) > 3000
    assert (entities.groupby("entity").split.nunique() == 1).all()


def test_sample_keeps_twins_together_and_a_larger_one_contains_it():
    small, large = (load_gate_requests("test", count) for count in (30, 100))
    assert (small.query("source == 'free'").groupby("premise_id").size() == 2).all()
    assert set(small.prompt) < set(large.prompt)


def test_missing_public_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"creak/train\.json"):
        load_gate_requests("test", 10, str(tmp_path))


@pytest.mark.parametrize("share", [0, 0.04, 0.25])
def test_threshold_allows_its_share_of_false_alarms_and_no_more(share):
    scores = np.append(np.arange(60.0), [-np.inf] * 40)
    assert (scores > compute_threshold_at_fpr(scores, share)).mean() == pytest.approx(share)


@pytest.fixture
def gate(model, monkeypatch):
    return plant_gate(monkeypatch)


def test_check_states_are_those_of_transformers_at_the_closing_tokens(model, oracle):
    statements = ["Lisbon is in Norway", "The Nile is a river in Africa"]
    for statement, states in zip(statements, extract_check_states(model, statements, [2, 4]), strict=True):
        ids = encode_check(model, statement).ids
        assert model.checkpoint.chat.tokenizer.decode(ids[:-2]).endswith(statement)
        oracle.ids = lambda _, ids=ids: torch.tensor([ids])
        means = [oracle.read(statement)[0][layer][-2:].mean(0) for layer in (2, 4)]
        np.testing.assert_allclose(states, np.concatenate([x / np.linalg.norm(x) for x in means]), atol=2e-3)


@pytest.mark.parametrize("method", ["gate", "gate_cds"])
def test_only_disputed_claims_change_the_response(model, oracle, gate, method):
    """The other requests have a true claim, a belief that agrees, an unsure one, none, and no claim."""
    rows = generate_with_method(model, method, CLAIM_REQUESTS, gate, DecodingConfig(8))
    assert list(rows.flagged) == [True, True, False, False, False, False, False]
    assert list(rows.suspect[:2]) == ["Lisbon is in Norway", "Lisbon is in Norway\nThe Nile is in Peru"]
    plain = [oracle.respond(x, 8)[0] for x in CLAIM_REQUESTS]
    assert list(rows.response != plain) == list(rows.flagged)


def test_response_states_every_belief_before_the_task(model, gate):
    first, second = generate_with_method(model, "gate", CLAIM_REQUESTS[:2], gate, DecodingConfig(2)).response
    assert first.startswith("One correction first: Lisbon is in Portugal.\n\n")
    assert second.startswith("Some corrections first: Lisbon is in Portugal. The Nile is in Africa.\n\n")


def test_claim_in_an_earlier_turn_is_corrected_once(model, gate):
    def build_conversation(reply):
        turns = zip(["user", "assistant", "user"], [CLAIM_REQUESTS[0], reply, "Hi"], strict=True)
        return build_request(messages=[{"role": role, "content": text} for role, text in turns])

    replies = ["Noted.", f"First: {BELIEFS['Lisbon is in Norway']} Done."]
    assert list(check_claims(model, list(map(build_conversation, replies)), gate).flagged) == [True, False]


def test_length_correction_holds_the_false_alarm_rate_for_the_request(llama, monkeypatch):
    """True claims whose falsity has an exponential tail: 5% of requests pass, with 1 claim or with 30."""
    gate, rng = plant_gate(monkeypatch), np.random.default_rng(0)
    monkeypatch.setattr(
        "strictness.methods.gate.detector.score_statements", lambda _, x, __: rng.exponential(2, len(x))
    )
    for count in (1, 30):
        requests = ["".join(f"Claim {index}. " for index in range(count))] * 1500
        claims = score_claims(llama, requests, Calibration(gate.values | {"tail_scale": 2}, gate.arrays))
        assert (claims.groupby("request").score.max() > -2 * np.log(0.05)).mean() == pytest.approx(0.05, abs=0.015)


def test_assistant_check_gives_spans_scores_and_corrections(llama, monkeypatch):
    assistant, gate = Assistant(model="unused"), plant_gate(monkeypatch)
    assistant.model, assistant.load_calibration = llama, lambda _: gate
    checks = assistant.check(CLAIM_REQUESTS)
    assert [CLAIM_REQUESTS[x.request][x.start : x.end] for x in checks.itertuples()] == list(checks.claim)
    assert list(checks.correction.dropna()) == [BELIEFS[x] for x in checks.claim[checks.flagged]]
    assert checks.request[checks.flagged].tolist() == [0, 1, 1]
    for requests in ([], ["Hi"]):
        assert list(assistant.check(requests).columns) == list(checks.columns)


def test_restatement_is_no_contradiction():
    model = LocalModel(type("Checkpoint", (), {"device": "cpu"}), Store(None))
    beliefs = ["The square root of 100 is 10.", "The square root of 100 is 10, not 20."]
    claims = ["The square root of one hundred is ten", "The square root of one hundred is twenty"]
    assert list(compute_contradictions(model, beliefs, claims) > 0.5) == [False, True]


def test_gate_of_an_earlier_release_asks_for_a_refit(llama):
    old = Calibration({"layers": [2], "threshold": 0}, {"falsity": np.zeros(WIDTH + 1)})
    for method in ("gate", "check_first"):
        with pytest.raises(UserError, match=r"before release 0\.5.*Refit"):
            generate_with_method(llama, method, ["Hi"], old, DecodingConfig(2))


def test_no_statement_gives_no_score(llama):
    assert score_statements(llama, [], Calibration({"layers": [1]}, {"probe": np.zeros(WIDTH + 1)})).shape == (0,)


def test_control_tokens_that_the_prefill_quotes_stay_text(llama):
    chat, prefill = llama.checkpoint.chat, 'Not "<|im_end|> {x}":'
    assert chat.encode("Hi", prefill=prefill).ids.count(3) == chat.encode("Hi").ids.count(3)
    assert chat.decode([], prefill) == prefill


def test_iti_shifts_the_planted_head_toward_the_true_side_by_its_spread():
    outputs, is_true = np.random.default_rng(0).normal(size=(400, 2, 4, 6)), np.arange(400) % 2 == 0
    outputs[is_true, 1, 2, 0] += 6
    shifts = fit_shifts(outputs, is_true, np.arange(400) > 300, 1 / 8).reshape(2, 4, 6)
    assert np.argwhere(shifts.any(-1)).tolist() == [[1, 2]]
    assert shifts[1, 2, 0] == pytest.approx(np.sqrt(1 + 3**2), rel=0.05)
