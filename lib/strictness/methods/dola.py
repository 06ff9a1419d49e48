"""DoLa (Chuang et al. 2024): prefer the tokens that the last layer favours more than an early layer does."""

from collections.abc import Sequence

from strictness.config import Settings
from strictness.interventions import DolaContrast, Intervention, RepetitionPenalty
from strictness.methods import Calibration, Candidates, FitContext
from strictness.models import LocalModel

TITLE = "DoLa"
BASELINE = UNTUNED = True
_CURVE_PLAUSIBILITIES = (0.5, 0.25, 0.03, 0.01)  # a lower threshold lets the contrast choose among more tokens


def _build_calibration(model: LocalModel, band: Sequence[float], penalty: float) -> Calibration:
    """Take every second layer of a band of the depth, as the authors do. Layer 0 is the embeddings."""
    first, last = map(model.checkpoint.get_layer_at, band)
    return Calibration({"premature_layers": list(range(first, max(last, first + 1), 2)), "penalty": penalty})


def fit(study: FitContext) -> Candidates:
    options = study.settings.dola
    calibrations = [_build_calibration(study.model, band, options.penalty) for band in options.bands]
    return {f"layers {each.values['premature_layers']}": each for each in calibrations}


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    defaults = Settings().dola
    values = _build_calibration(model, defaults.bands[0], defaults.penalty).values | calibration.values
    contrast = DolaContrast(tuple(values["premature_layers"]), values.get("plausibility", DolaContrast.plausibility))
    return [Intervention((contrast, RepetitionPenalty(values["penalty"])))] * len(requests)


def controls(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> dict[str, list[Intervention]]:
    return {"penalty": [Intervention(each.edits[1:]) for each in interventions(model, requests, calibration)]}


def curve(study: FitContext, calibration: Calibration) -> Candidates:
    return {f"plausibility {x}": Calibration(calibration.values | {"plausibility": x}) for x in _CURVE_PLAUSIBILITIES}
