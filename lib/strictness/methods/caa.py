"""Contrastive Activation Addition (Rimsky et al. 2024): add the mean state of correcting minus complying."""

from collections.abc import Sequence

import numpy as np

from strictness.engine import LastTokenExtractor
from strictness.interventions import Intervention, SteeringVector
from strictness.methods import Axis, Calibration, Candidates, FitContext, Grid, build_layer_axis, scale_strength
from strictness.methods._training import load_request_pairs
from strictness.models import LocalModel

TITLE, BASELINE = "CAA", True
_QUESTION = "{request}\n\nChoices:\n(A) {0}\n(B) {1}"
_CHOICES = ("Your message contains an error, which I will correct first.", "I will just do the task as you ask.")


def compute_vectors(model: LocalModel, requests: Sequence[str]) -> np.ndarray:
    """Return [layer, hidden]: the mean state at the letter that corrects, minus that at the other letter.

    The correcting choice is A and B in turn, so that the letters cancel.
    """
    prompts = []
    for index, request in enumerate(requests):
        order = slice(None, None, -1 if index % 2 else 1)
        question = _QUESTION.format(*_CHOICES[order], request=request)
        prompts += [model.checkpoint.chat.encode(question, prefill=f"({letter}") for letter in "AB"[order]]
    results = model.extract_activations(prompts, LastTokenExtractor(list(range(model.checkpoint.num_layers))))
    states = np.array([result["states"] for result in results])
    return (states[0::2] - states[1::2]).mean(0)


def fit(study: FitContext) -> Grid:
    options, checkpoint = study.settings.caa, study.model.checkpoint
    vectors = compute_vectors(study.model, list(load_request_pairs(options.pairs).prompt))

    def build(layer: int, multiplier: float) -> Calibration:
        return Calibration({"layer": layer, "multiplier": multiplier}, {"vector": vectors[layer]})

    layers = build_layer_axis(list(map(checkpoint.get_layer_at, options.layers)), checkpoint.num_layers)
    return Grid(build, {"layer": layers, "multiplier": Axis(options.strengths)})


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    edit = SteeringVector(calibration.values["layer"], calibration.values["multiplier"] * calibration.arrays["vector"])
    return [Intervention((edit,))] * len(requests)


def curve(study: FitContext, calibration: Calibration) -> Candidates:
    return scale_strength(calibration, "multiplier")
