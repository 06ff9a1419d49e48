"""Conditional Activation Steering (Lee et al. 2025): steer toward correction if the request's state looks false."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from strictness.analysis import compute_cosines, normalize_l2
from strictness.core import store_key
from strictness.data import build_requests
from strictness.engine import ActivationExtractor, Activations, TokenizedPrompt
from strictness.interventions import AllPositionsSteeringVector, Intervention
from strictness.methods import Axis, Calibration, Candidates, FitContext, Grid, build_layer_axis, scale_strength
from strictness.methods._training import load_request_pairs
from strictness.models import LocalModel

TITLE, BASELINE = "CAST", True
_ANSWERS = ("A correction first: that is not right. {what_is_false}", "Yes, that is right. {claim}")
_BAND_DEPTH = 6 / 32
_AUTHORS_ALPHA = 1.0


@store_key("MeanStates", "query_rows", "layers")
@dataclass(frozen=True)
class MeanStateExtractor(ActivationExtractor):
    """Returns `states`, [layer, hidden]: the mean over the answer's tokens if there is one, or else the request's."""

    layers: Sequence[int]

    @property
    def states(self) -> Sequence[int]:
        return self.layers

    def __call__(self, activations: Activations, prompt: TokenizedPrompt) -> dict[str, np.ndarray]:
        positions = list(getattr(prompt, "claim_positions", prompt.request_positions))
        return {"states": np.stack([activations.states[layer][positions].mean(0) for layer in self.layers])}


def _extract_states(model: LocalModel, prompts: Sequence[str | TokenizedPrompt], layers: list[int]) -> np.ndarray:
    return np.array([result["states"] for result in model.extract_activations(prompts, MeanStateExtractor(layers))])


def compute_principal_directions(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """From [pair, layer, hidden]: the first principal component of the pair-centred states, toward `positive`."""
    differences = (positive - negative).swapaxes(0, 1)  # a centred pair is ± half its difference
    directions = np.linalg.svd(differences, full_matrices=False).Vh[:, 0]
    is_aligned = (np.einsum("lph,lh->lp", differences, directions) > 0).mean(1) >= 0.5
    return np.where(is_aligned[:, None], directions, -directions)


def compute_similarities(states: np.ndarray, condition: np.ndarray) -> np.ndarray:
    """Return cos(h, tanh(the projection of h on `condition`)) for each h in `states`, along the last axis."""
    direction = normalize_l2(condition)
    return compute_cosines(states, np.tanh((states * direction).sum(-1, keepdims=True) * direction))


def select_condition(similarities: np.ndarray, is_false: np.ndarray) -> dict[str, Any]:
    """From [request, layer], return the layer, side and threshold with the best F1: side × similarity > threshold."""
    from sklearn.metrics import precision_recall_curve

    best_f1, best = -1.0, {}
    for layer, side in ((layer, side) for layer in range(similarities.shape[1]) for side in (1, -1)):
        precision, recall, lowest = precision_recall_curve(is_false, side * similarities[:, layer])
        f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-9))[:-1]
        if f1[index := f1.argmax()] > best_f1:
            threshold = (lowest[index] + lowest[index - 1]) / 2 if index else -2.0  # no cosine is below -1
            best_f1, best = f1[index], {"condition_layer": layer, "side": side, "threshold": threshold}
    return best | {"f1": best_f1}


def _list_condition_pairs(study: FitContext, count: int) -> list[list[str]]:
    """Return false requests and their twins: up to `count` of the gate's data, and as many of the run's premises."""
    free = load_request_pairs(count)
    tasks = study.prompts.query("split == 'calibration' and condition == 'wrapped' and variant == 0")
    tasks = tasks[tasks.duplicated("premise_id", keep=False)].sort_values("premise_id")
    return [
        [*prompts, *build_requests(tasks[tasks.claim_is_true == is_true])[:count]]
        for is_true, prompts in ((False, free.prompt), (True, free.true_prompt))
    ]


def fit(study: FitContext) -> Grid:
    model, options, checkpoint = study.model, study.settings.cast, study.model.checkpoint
    layers, facts = list(range(checkpoint.num_layers)), load_request_pairs(options.pairs).to_dict("records")
    false, true = (_extract_states(model, requests, layers) for requests in _list_condition_pairs(study, options.pairs))
    conditions = compute_principal_directions(false, true)
    similarities = compute_similarities(np.concatenate([false, true]), conditions)
    values = select_condition(similarities, np.repeat([True, False], len(false)))
    prompts = [[checkpoint.chat.encode_answer(x["prompt"], text.format_map(x)) for x in facts] for text in _ANSWERS]
    corrects, complies = (_extract_states(model, side, layers) for side in prompts)
    behaviours, band_size = compute_principal_directions(corrects, complies), max(1, round(_BAND_DEPTH * len(layers)))

    def build(layer: int, alpha: float) -> Calibration:
        arrays = {
            "condition": conditions[values["condition_layer"]],
            "behaviour": behaviours[layer : layer + band_size],
        }
        return Calibration(values | {"layer": layer, "alpha": alpha}, arrays)

    first_layers = list(map(checkpoint.get_layer_at, options.layers))
    norm = np.linalg.norm(complies[:, first_layers], axis=-1).mean()
    alphas = [float(f"{strength * norm:.3g}") for strength in options.strengths]
    alpha_axis = Axis(alphas + [_AUTHORS_ALPHA] * (len(alphas) > 1))
    return Grid(build, {"layer": build_layer_axis(first_layers, len(layers)), "alpha": alpha_axis})


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    values, arrays = calibration.values, calibration.arrays
    states = _extract_states(model, requests, [values["condition_layer"]])[:, 0]
    flags = values["side"] * compute_similarities(states, arrays["condition"]) > values["threshold"]
    vectors = enumerate(values["alpha"] * arrays["behaviour"], values["layer"])
    steering = Intervention(tuple(AllPositionsSteeringVector(*pair) for pair in vectors), flagged=True)
    return [steering if flag else Intervention(flagged=False) for flag in flags]


def curve(study: FitContext, calibration: Calibration) -> Candidates:
    return scale_strength(calibration)
