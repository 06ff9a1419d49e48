"""The gate's detector, with CDS as its action. True claims are mostly spared, so it can steer more strongly."""

from collections.abc import Sequence
from dataclasses import replace

from strictness.interventions import Intervention
from strictness.methods import Axis, Calibration, Candidates, FitContext, Grid, cds, gate
from strictness.models import LocalModel

BASELINE, USES = True, ("cds", "gate")
curve = cds.curve
_FACTORS = (1, 1.5, 2.25)  # of CDS's own α


def fit(study: FitContext) -> Candidates | Grid:
    detector, steering = study.find_calibration("gate"), study.find_calibration("cds")
    if not (detector and steering):
        return {}
    values = detector.values | {"layer": steering.values["layer"]}
    arrays = detector.arrays | {"direction": steering.arrays["direction"]}

    def build(factor: float) -> Calibration:
        return Calibration(values | {"alpha": factor * steering.values["alpha"]}, arrays)

    return Grid(build, {"factor": Axis(_FACTORS)})


def interventions(model: LocalModel, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
    detections = gate.detect_false_claims(model, requests, calibration).itertuples()
    return [
        replace(steered, flagged=True, suspect=row.suspect) if row.flagged else Intervention(flagged=False)
        for steered, row in zip(cds.interventions(model, requests, calibration), detections, strict=True)
    ]
