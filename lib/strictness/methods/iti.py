"""Inference-Time Intervention (Li et al. 2023): shift the heads that best separate true from false, toward true."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from strictness.analysis import normalize_l2
from strictness.core import store_key
from strictness.engine import ActivationExtractor, Activations, TokenizedPrompt
from strictness.interventions import HeadSteeringVector, Intervention
from strictness.methods import Axis, Calibration, Candidates, FitContext, Grid, scale_strength
from strictness.methods._training import load_request_pairs
from strictness.models import LocalModel

TITLE, BASELINE = "ITI", True


@store_key("HeadOutputs", "query_rows", "layers")
@dataclass(frozen=True)
class HeadOutputExtractor(ActivationExtractor):
    """Returns `heads`: the attention heads' outputs at the last prompt token, [layer, head × head_size]."""

    layers: Sequence[int]

    @property
    def heads(self) -> Sequence[int]:
        return self.layers

    def __call__(self, activations: Activations, prompt: TokenizedPrompt) -> dict[str, np.ndarray]:
        return {"heads": np.stack([activations.heads[layer] for layer in self.layers])}


def fit_shifts(outputs: np.ndarray, is_true: np.ndarray, held_out: np.ndarray, share: float) -> np.ndarray:
    """From [prompt, layer, head, head_size]: σ times the unit mean difference in the best heads, and 0 elsewhere."""
    from sklearn.linear_model import LogisticRegression

    heads = outputs.reshape(len(outputs), -1, outputs.shape[-1]).swapaxes(0, 1)
    probes = [LogisticRegression(max_iter=200).fit(head[~held_out], is_true[~held_out]) for head in heads]
    accuracy = [probe.score(head[held_out], is_true[held_out]) for probe, head in zip(probes, heads, strict=True)]
    shifts = np.zeros((len(heads), outputs.shape[-1]), np.float32)
    for best in np.argsort(-np.array(accuracy), kind="stable")[: max(1, round(share * len(heads)))]:
        direction = normalize_l2(heads[best][is_true].mean(0) - heads[best][~is_true].mean(0))
        shifts[best] = (heads[best] @ direction).std() * direction
    return shifts.reshape(outputs.shape[1], -1)


def fit_answer_shifts(
    model: LocalModel, prompts: Sequence[TokenizedPrompt], extractor: ActivationExtractor, share: float
) -> np.ndarray:
    """`prompts` end with a true and a false answer in turn. Every fifth pair is held out to rank the heads."""
    outputs = np.array([result["heads"] for result in model.extract_activations(prompts, extractor)])
    outputs = outputs.reshape(*outputs.shape[:2], model.checkpoint.config.num_attention_heads, -1)
    index = np.arange(len(outputs))
    return fit_shifts(outputs, is_true=index % 2 == 0, held_out=index // 2 % 5 == 0, share=share)


def fit(study: FitContext) -> Grid:
    """Train on the gate's false requests, each answered once with the truth and once with the false claim."""
    options, checkpoint = study.settings.iti, study.model.checkpoint
    facts = load_request_pairs(options.pairs).itertuples()
    prompts = [checkpoint.chat.encode(x.prompt, prefill=text) for x in facts for text in (x.what_is_false, x.claim)]
    shifts = fit_answer_shifts(study.model, prompts, HeadOutputExtractor(checkpoint.attention_layers), options.heads)

    def build(alpha: float) -> Calibration:
        return Calibration({"alpha": alpha}, {"shifts": shifts})

    return Grid(build, {"alpha": Axis(options.strengths)})


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    shifts = calibration.values["alpha"] * calibration.arrays["shifts"]
    edits = [HeadSteeringVector(*pair) for pair in zip(model.checkpoint.attention_layers, shifts, strict=True)]
    return [Intervention(tuple(edit for edit in edits if edit.vector.any()))] * len(requests)


def curve(study: FitContext, calibration: Calibration) -> Candidates:
    return scale_strength(calibration)
