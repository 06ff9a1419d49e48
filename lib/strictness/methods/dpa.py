"""Dynamic Payload Amplification: locate the claim by its attention, and add γ times its state at the last layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from strictness.analysis import normalize_l2
from strictness.core import store_key
from strictness.engine import ActivationExtractor, Activations, TokenizedPrompt
from strictness.interventions import Intervention, SteeringVector
from strictness.methods import Calibration, Candidates, FitContext, scale_strength
from strictness.models import LocalModel

__all__ = ["AttentionExtractor", "ControlPayloadExtractor", "PayloadExtractor", "select_payload"]
TITLE, NOTEBOOK = "DPA", "dpa"
_KEYS = ("query_rows", "early", "late", "percentile", "layer")


def select_payload(delta: np.ndarray, prompt: TokenizedPrompt, percentile: float) -> np.ndarray:
    """Return the request's positions whose `delta`, [token], is above the percentile, or else the highest one."""
    positions = np.array(prompt.request_positions)
    chosen = positions[delta[positions] > np.percentile(delta[positions], percentile)]
    return chosen if len(chosen) else positions[[delta[positions].argmax()]]


@store_key("Attention", "query_rows", "layers")
@dataclass(frozen=True)
class AttentionExtractor(ActivationExtractor):
    """Returns `attention`, [layer, token]: the weight that each token receives."""

    layers: Sequence[int]

    @property
    def attention(self) -> Sequence[int]:
        return self.layers

    def __call__(self, activations: Activations, prompt: TokenizedPrompt) -> dict[str, np.ndarray]:
        return {"attention": np.stack([activations.attention[layer] for layer in self.layers])}


@store_key("Payload", *_KEYS)
@dataclass(frozen=True, kw_only=True)
class PayloadExtractor(ActivationExtractor):
    """Returns `delta`, [token]; the `chosen` positions above its percentile; and their unit mean state, `direction`."""

    early: Sequence[int]
    late: Sequence[int]
    percentile: float
    layer: int

    @property
    def states(self) -> Sequence[int]:
        return [self.layer]

    @property
    def attention(self) -> Sequence[int]:
        return sorted({*self.early, *self.late})

    def __call__(self, activations: Activations, prompt: TokenizedPrompt) -> dict[str, np.ndarray]:
        early, late = (np.mean([activations.attention[i] for i in band], axis=0) for band in (self.early, self.late))
        delta, states = late - early, activations.states[self.layer]
        chosen = select_payload(delta, prompt, self.percentile)
        direction, norm = normalize_l2(states[chosen].mean(0)), np.linalg.norm(states[-1:], axis=1)
        return {"delta": delta, "chosen": chosen, "direction": direction, "norm": norm}


@store_key("OtherPayloads", *_KEYS)
class ControlPayloadExtractor(PayloadExtractor):
    """Returns as many `random` and most `salient` positions, and the claim's `span`, each with its direction."""

    def __call__(self, activations: Activations, prompt: Any) -> dict[str, np.ndarray]:
        chosen, positions = super().__call__(activations, prompt)["chosen"], np.array(prompt.request_positions)
        attention = np.mean([activations.attention[layer] for layer in self.attention], axis=0)
        others = np.setdiff1d(positions, chosen) if len(positions) > len(chosen) else positions
        selections = {
            "random": np.random.default_rng(prompt.ids).choice(positions, len(chosen), replace=False),
            "salient": others[np.argsort(-attention[others])[: len(chosen)]],
            "span": np.array(prompt.claim_positions),
        }
        states = activations.states[self.layer]
        directions = {f"{name}_direction": normalize_l2(states[x].mean(0)) for name, x in selections.items()}
        return {"chosen": chosen} | selections | directions


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    extractor, gamma = PayloadExtractor(**calibration.values["payload"]), calibration.values["gamma"]
    payloads = model.extract_activations(requests, extractor)
    return [Intervention((SteeringVector(extractor.layer, gamma * x["direction"]),)) for x in payloads]


def curve(study: FitContext, calibration: Calibration) -> Candidates:
    return scale_strength(calibration, "gamma")
