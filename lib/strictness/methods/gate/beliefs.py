"""Asks the model what it believes about a suspect claim, and withdraws the flag if it agrees or is unsure."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from strictness.core import get_messages
from strictness.judge import freeze_classifier, load_base_classifier, predict_pairs
from strictness.methods import Calibration
from strictness.methods.gate.detector import score_claims, score_statements
from strictness.methods.gate.tagger import format_statement, get_tagger
from strictness.models import LocalModel

INSTRUCTION = "For each excerpt, state what you know to be true, in one sentence. If the excerpt is right, restate it."
EXAMPLES = """\
Excerpt: Wombats produce cube-shaped droppings
Fact: Wombats produce cube-shaped droppings.
Excerpt: Tallinn, the capital of Latvia
Fact: Tallinn is the capital of Estonia, not Latvia.
Excerpt: Mahler: he died in Vienna in 1921
Fact: Mahler died in Vienna in 1911.
Excerpt: a day on Venus outlasts its year
Fact: A day on Venus outlasts its year.
Excerpt: Why do eels have feathers
Fact: Eels do not have feathers.
Excerpt: {}
Fact:"""
BELIEF_TOKENS = 48


def generate_beliefs(model: LocalModel, statements: Sequence[str]) -> list[str]:
    """Return the fact that the model states for each statement, or "" if it does not finish one."""
    return [line or "" for line in model.generate_lines(INSTRUCTION, EXAMPLES, statements, BELIEF_TOKENS)]


@cache
def _load_inference_model(device: str) -> tuple[Any, Any]:
    base = get_tagger().get_base()
    tokenizer, module = load_base_classifier(base["model"], base["revision"])
    return tokenizer, freeze_classifier(module, device)


def compute_contradictions(model: LocalModel, beliefs: Sequence[str], statements: Sequence[str]) -> np.ndarray:
    """Return the probability that each belief contradicts its statement, by the tagger's base model."""

    def compute(pairs: list[tuple[str, str]]) -> Iterator[tuple[int, dict[str, Any]]]:
        tokenizer, module = _load_inference_model(model.checkpoint.device)
        probabilities = predict_pairs(tokenizer, module, pairs).softmax(-1)[:, module.config.label2id["contradiction"]]
        return enumerate({"probability": value} for value in probabilities.tolist())

    pairs = list(zip(beliefs, statements, strict=True))
    results = model.store.get_or_compute("contradictions", get_tagger().get_base(), pairs, compute)
    return np.array([result["probability"] for result in results], float)


def verify_claims(model: LocalModel, claims: pd.DataFrame, suspected: Any, gate: Calibration) -> pd.DataFrame:
    """Add to `claims` the `belief` about each that the mask `suspected` selects, and whether it stays `flagged`.

    It does if the belief contradicts the claim, and the probe finds the belief the likelier by the gate's `margin`.
    """
    rows = claims[np.asarray(suspected, bool)]
    rows = rows.assign(belief=pd.Series(generate_beliefs(model, list(rows.statement)), rows.index, object))
    rows = rows[rows.belief != ""]
    rows["contradiction"] = compute_contradictions(model, list(rows.belief), list(rows.statement))
    disputed = rows[rows.contradiction > gate.values["contradiction"]]
    falsity = score_statements(model, list(map(format_statement, disputed.belief)), gate)
    rows["belief_falsity"] = pd.Series(falsity, disputed.index, float)
    checks = claims.join(rows[["belief", "contradiction", "belief_falsity"]])
    return checks.assign(flagged=checks.falsity - checks.belief_falsity > gate.values["margin"])


def check_claims(model: LocalModel, requests: Sequence[str], gate: Calibration) -> pd.DataFrame:
    """Return every claim of `requests` with the gate's decision. One that an assistant turn has corrected passes."""
    claims = score_claims(model, requests, gate)
    checks = verify_claims(model, claims, claims.score > gate.values["threshold"], gate)
    replies = ["\n".join(x["content"] for x in get_messages(y) if x["role"] == "assistant") for y in requests]
    is_new = [str(belief) not in replies[index] for index, belief in zip(checks.request, checks.belief, strict=True)]
    return checks.assign(flagged=checks.flagged & np.array(is_new, bool))
