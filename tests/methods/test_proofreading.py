"""The gate's proofreading: which alternatives count as an edit, and how they change a claim's score."""

import numpy as np
import pytest
import torch

from strictness.methods import Calibration
from strictness.methods.gate import check_claims, encode_copy, proofread_statements, score_claims
from strictness.methods.gate.proofreading import MIN_ODDS, compute_edit_odds
from strictness.runs import Run
from tiny import plant_gate


@pytest.mark.parametrize(
    ("remainder", "alternatives", "expected_odds"),
    [
        (" Denmark", {" Sweden": 0.8, " Norway": 0.05}, 8),
        ("10", {"5": 0.8}, 8),
        ("19 moons", {"190": 0.8}, 8),
        (" bell labs", {" Bell": 0.7, " IBM": 0.08}, 0.1),
        (" Shelly", {" Shelley": 0.7, " Stoker": 0.08}, 0.1),
        (" tunisia", {" Tun": 0.3, " Morocco": 0.4}, 1),
        (" Denmark", {",": 0.5, " the": 0.2, "\n": 0.1}, None),
        (" the moon", {" Jupiter": 0.8}, None),
        (", a city", {" Sweden": 0.8}, None),
        (" Москва", {" Киев": 0.8}, 8),
    ],
)
def test_only_another_content_word_counts_as_an_edit(remainder, alternatives, expected_odds):
    """The copied token has probability 0.1."""
    odds = compute_edit_odds(remainder, np.log(0.1), list(alternatives), np.log(list(alternatives.values())))
    assert odds == pytest.approx(np.log(expected_odds) if expected_odds else MIN_ODDS)


def test_odds_are_those_of_transformers_on_the_copy(model, oracle):
    statements, decode = ["Lisbon is in Norway", "The Nile {0} is a river"], model.checkpoint.chat.tokenizer.decode
    for statement, odds in zip(statements, proofread_statements(model, statements), strict=True):
        prompt, expected = encode_copy(model, statement), []
        start = prompt.claim_positions[0]
        assert decode(prompt.ids[start:]).strip() == statement
        logprobs = oracle.model(torch.tensor([prompt.ids])).logits[0].detach().log_softmax(-1)
        for position in range(start, len(prompt.ids)):
            row, copied = logprobs[position - 1], prompt.ids[position]
            others = [x for x in row.topk(16).indices.tolist() if x != copied]
            texts, values = [decode([x]) for x in others], row[others].tolist()
            expected.append(compute_edit_odds(decode(prompt.ids[position:]), row[copied].item(), texts, values))
        assert odds == pytest.approx(max(expected), abs=0.01)


def test_edit_odds_raise_only_the_scores_above_the_floor(llama, monkeypatch):
    gate, odds = plant_gate(monkeypatch), {"Lisbon is in Norway": 7, "The Nile is in Peru": -4}
    monkeypatch.setattr("strictness.methods.gate.detector.proofread_statements", lambda _, x: [odds[y] for y in x])
    requests = [f"{claim}." for claim in (*odds, "Oslo is a city")]  # with falsity 3, 4 and -3
    weighted = Calibration(gate.values | {"edit_weight": 0.5, "threshold": 5}, gate.arrays)
    checks = check_claims(llama, requests, weighted)
    assert (list(checks.score), list(checks.flagged)) == ([6, 4, -3], [True, False, False])
    for unused in ({"edit_weight": 0}, {"threshold": 2}):
        assert score_claims(llama, requests, Calibration(weighted.values | unused, gate.arrays)).edit_odds.isna().all()


def test_gate_of_release_0_5_keeps_its_scores(llama, monkeypatch, tmp_path):
    plant_gate(monkeypatch)
    (tmp_path / "calibration").mkdir()
    (tmp_path / "calibration/gate.json").write_text('{"layers": [2], "tail_scale": 1, "threshold": 1}')
    gate = Calibration(Run(tmp_path).load_calibration("gate").values, {"probe": np.zeros(1)})
    assert list(score_claims(llama, ["Lisbon is in Norway."], gate).score) == [3]
