"""Token-Aware Editing (Wang et al. 2025): ITI with directions from all answer tokens, and a strength for each token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from strictness.core import store_key
from strictness.engine import ActivationExtractor, Activations, TokenizedClaimPrompt
from strictness.interventions import AdaptiveHeadSteering, Intervention
from strictness.methods import Axis, Calibration, Candidates, FitContext, Grid, scale_strength
from strictness.methods._training import load_request_pairs
from strictness.methods.iti import fit_answer_shifts
from strictness.models import LocalModel

TITLE, BASELINE = "TAE", True
_BIN_COUNT = 100


def compute_mutual_information(outputs: np.ndarray) -> np.ndarray:
    """From [token, width]: [token, token], in bits. A token's coordinates are its samples, in 100 bins of its range."""
    from scipy.stats import entropy

    scaled = (outputs - outputs.min(1, keepdims=True)) / np.maximum(np.ptp(outputs, axis=1, keepdims=True), 1e-30)
    bins = (scaled * _BIN_COUNT).astype(int).clip(max=_BIN_COUNT - 1)
    # Sorting groups the samples of one joint bin, so that no table of 100 × 100 counts is needed for each pair.
    codes = np.sort(bins[:, None] * _BIN_COUNT + bins[None], axis=-1)
    groups = (np.diff(codes, prepend=codes[..., :1]) > 0).cumsum(-1).reshape(-1, outputs.shape[1])
    counts = np.array([np.bincount(row, minlength=groups.max() + 1) for row in groups])
    joint = entropy(counts, base=2, axis=1).reshape(len(outputs), len(outputs))
    return joint.diagonal()[:, None] + joint.diagonal() - joint


@store_key("MixedHeadOutputs", "query_rows", "layers")
@dataclass(frozen=True)
class MixedHeadExtractor(ActivationExtractor):
    """Returns `heads`, [layer, head × head_size]: the mean of the answer's outputs, mixed by mutual information."""

    layers: Sequence[int]

    @property
    def token_heads(self) -> Sequence[int]:
        return self.layers

    def __call__(self, activations: Activations, prompt: Any) -> dict[str, np.ndarray]:
        from scipy.special import softmax

        answers = [activations.token_heads[layer][list(prompt.claim_positions)] for layer in self.layers]
        mixed = [(softmax(compute_mutual_information(x), axis=1) @ x).mean(0) for x in answers]
        return {"heads": np.array(mixed, np.float32)}


@store_key("PrecedingHeadOutputs", "query_rows", "layers", "head_indices", "head_count")
@dataclass(frozen=True)
class PrecedingHeadExtractor(ActivationExtractor):
    """Returns `heads`, [answer token, selected head, head_size], at the token before each of the answer's.

    Selected head i is `head_indices[i]` of `layers[i]`, which has `head_count` heads.
    """

    layers: Sequence[int]
    head_indices: Sequence[int]
    head_count: int

    @property
    def token_heads(self) -> Sequence[int]:
        return sorted(set(self.layers))

    def __call__(self, activations: Activations, prompt: Any) -> dict[str, np.ndarray]:
        positions = np.array(prompt.claim_positions) - 1
        outputs = [
            activations.token_heads[x][positions].reshape(len(positions), self.head_count, -1) for x in self.layers
        ]
        return {"heads": np.stack([x[:, head] for x, head in zip(outputs, self.head_indices, strict=True)], 1)}


def mark_wrong_tokens(false: TokenizedClaimPrompt, true: TokenizedClaimPrompt) -> np.ndarray:
    """Return, for each token of the false answer, whether the true answer lacks it."""
    false_ids, true_ids = (np.array(prompt.ids)[list(prompt.claim_positions)] for prompt in (false, true))
    return ~np.isin(false_ids, true_ids)


def fit_wrong_token_probes(model: LocalModel, pair_count: int, shifts: np.ndarray) -> np.ndarray:
    """Return [layer, head, head_size + 1]: each steered head's logistic probe of whether the next token is wrong."""
    from sklearn.linear_model import LogisticRegression

    chat, facts = model.checkpoint.chat, load_request_pairs(pair_count)
    false, true = (list(map(chat.encode_answer, facts.prompt, facts[column])) for column in ("claim", "true_claim"))
    is_wrong = np.concatenate(list(map(mark_wrong_tokens, false, true)))
    rows, heads = np.nonzero(shifts.any(-1))
    layers = [model.checkpoint.attention_layers[row] for row in rows]
    results = model.extract_activations(false, PrecedingHeadExtractor(layers, heads.tolist(), shifts.shape[1]))
    probes = np.zeros((*shifts.shape[:2], shifts.shape[2] + 1), np.float32)
    for row, head, outputs in zip(
        rows, heads, np.concatenate([x["heads"] for x in results]).swapaxes(0, 1), strict=True
    ):
        fitted = LogisticRegression(max_iter=1000).fit(outputs, is_wrong)
        probes[row, head] = np.append(fitted.coef_, fitted.intercept_)
    return probes


def fit(study: FitContext) -> Grid:
    options, checkpoint = study.settings.tae, study.model.checkpoint
    facts = load_request_pairs(options.pairs).itertuples()
    prompts = [checkpoint.chat.encode_answer(x.prompt, text) for x in facts for text in (x.what_is_false, x.claim)]
    shifts = fit_answer_shifts(study.model, prompts, MixedHeadExtractor(checkpoint.attention_layers), options.heads)
    shifts = shifts.reshape(len(shifts), checkpoint.config.num_attention_heads, -1)
    arrays = {"shifts": shifts, "probes": fit_wrong_token_probes(study.model, options.pairs, shifts)}

    def build(alpha: float) -> Calibration:
        return Calibration({"alpha": alpha, "beta": options.beta}, arrays)

    return Grid(build, {"alpha": Axis(options.strengths)})


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    values, arrays = calibration.values, calibration.arrays
    layers = zip(model.checkpoint.attention_layers, arrays["shifts"], arrays["probes"], strict=True)
    edits = [
        AdaptiveHeadSteering(layer, values["alpha"] * x, probes, values["beta"])
        for layer, x, probes in layers
        if x.any()
    ]
    return [Intervention(tuple(edits))] * len(requests)


def curve(study: FitContext, calibration: Calibration) -> Candidates:
    return scale_strength(calibration)
