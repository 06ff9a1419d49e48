"""Correction Direction Steering: add α·d to the newest token at one layer."""

from collections.abc import Sequence

from strictness.interventions import Intervention, SteeringVector
from strictness.methods import Calibration, Candidates, FitContext, scale_strength
from strictness.models import LocalModel

TITLE, NOTEBOOK = "CDS", "cds"


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    edit = SteeringVector(calibration.values["layer"], calibration.values["alpha"] * calibration.arrays["direction"])
    return [Intervention((edit,))] * len(requests)


def curve(study: FitContext, calibration: Calibration) -> Candidates:
    return scale_strength(calibration)
