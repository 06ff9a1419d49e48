"""Scores each claim of a request: a probe reads the model's state when asked about it, and the model proofreads it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from strictness.analysis import compute_probe_scores, normalize_l2
from strictness.core import UserError, store_key
from strictness.engine import Activations, LastTokenExtractor, TokenizedPrompt
from strictness.methods import Calibration
from strictness.methods.gate.proofreading import proofread_statements
from strictness.methods.gate.tagger import find_claims
from strictness.models import LocalModel

QUESTION = "Is the following factually correct? Answer Yes or No.\n\n{}"
CLOSING_TOKENS = 2  # of the chat template, after the user's turn
_STYLE_ODDS = 1.0  # the model often prefers a synonym by these log-odds


@store_key("CheckStates", "query_rows", "layers")
@dataclass(frozen=True)
class CheckStateExtractor(LastTokenExtractor):
    """Returns `states`, [layer, hidden]: the mean over the closing tokens, at unit length."""

    def __call__(self, activations: Activations, prompt: TokenizedPrompt) -> dict[str, np.ndarray]:
        means = np.stack([activations.states[layer][-CLOSING_TOKENS:].mean(0) for layer in self.layers])
        return {"states": normalize_l2(means).astype(np.float16)}


def encode_check(model: LocalModel, statement: str) -> TokenizedPrompt:
    """Tokenize the question up to its closing tokens. The template's later tokens would add time and no accuracy."""
    prompt = model.checkpoint.chat.encode(QUESTION.format(statement), prefill="Yes")  # a prefill turns thinking off
    length = prompt.request_positions[-1] + 1 + CLOSING_TOKENS
    return replace(prompt, ids=prompt.ids[:length], offsets=prompt.offsets[:length])


def extract_check_states(model: LocalModel, statements: Sequence[str], layers: Sequence[int]) -> np.ndarray:
    """Return the states, [statement, layer × hidden], that the probe reads."""
    template = partial(encode_check, model)
    results = model.extract_activations(list(map(template, statements)), CheckStateExtractor(layers), template)
    states = np.array([result["states"] for result in results], np.float32)
    return states.reshape(len(results), len(layers) * model.checkpoint.hidden_size)


def score_statements(model: LocalModel, statements: Sequence[str], gate: Calibration) -> np.ndarray:
    """Return the probe's log-odds, [statement], that each is false."""
    return compute_probe_scores(gate.arrays["probe"], extract_check_states(model, statements, gate.values["layers"]))


def list_claims(model: LocalModel, requests: Sequence[str]) -> pd.DataFrame:
    """One row a claim: the index of its `request`, its `span` and `words` there, and its `statement`."""
    rows = [
        (index, [claim.start, claim.end], requests[index][claim.start : claim.end], claim.statement)
        for index, claims in enumerate(find_claims(requests, model.store, model.checkpoint.device))
        for claim in claims
    ]
    return pd.DataFrame(rows, columns=["request", "span", "words", "statement"]).astype({"request": int})


def compute_claim_scores(claims: pd.DataFrame, edit_weight: float, tail_scale: float) -> pd.Series:
    """Raise `falsity` by high `edit_odds`. The score is lower in a request with many claims.

    That holds the false-alarm rate for the request if the scores of true claims have an exponential tail.
    """
    claim_counts = claims.groupby("request").statement.transform("nunique").astype(float)
    excess_odds = (claims.edit_odds - _STYLE_ODDS).clip(lower=0).fillna(0)
    return claims.falsity + edit_weight * excess_odds - tail_scale * np.log(claim_counts)


def score_claims(model: LocalModel, requests: Sequence[str], gate: Calibration) -> pd.DataFrame:
    """Add each claim's `falsity`, `edit_odds` and `score`.

    A claim is not proofread if its falsity is below `proofreading_floor`, or passes `threshold` already.
    """
    if "probe" not in gate.arrays:
        raise UserError(
            "This gate was fitted before release 0.5, or its .safetensors file is missing. Refit it, and any method "
            "built on it, with `strictness run PARAMS.yml`, or give --model in place of --run for a published gate."
        )
    claims = list_claims(model, requests)
    claims["falsity"] = score_statements(model, list(claims.statement), gate).astype(float)
    weight, tail_scale = gate.values["edit_weight"], gate.values["tail_scale"]
    is_suspect = compute_claim_scores(claims.assign(edit_odds=np.nan), 0, tail_scale) > gate.values["threshold"]
    rows = claims[(claims.falsity > gate.values["proofreading_floor"]) & ~is_suspect & (weight > 0)]
    claims["edit_odds"] = pd.Series(proofread_statements(model, list(rows.statement)), rows.index, float)
    return claims.assign(score=compute_claim_scores(claims, weight, tail_scale))


def get_top_scores(claims: pd.DataFrame, scores: Any, request_count: int) -> pd.Series:
    """Return, for each request, the highest of the `scores` of its claims, or -inf if it has none."""
    by_request = pd.Series(scores, claims.index, float).groupby(claims.request)
    return by_request.max().reindex(range(request_count), fill_value=-np.inf)


def select_top_claims(claims: pd.DataFrame, is_selected: Any) -> np.ndarray:
    """Return a mask of `claims`: the highest-scoring one of each request that the mask `is_selected` selects."""
    is_top = claims.index.isin(claims.groupby("request").score.idxmax())
    return is_top & np.asarray(is_selected, bool)[claims.request]
