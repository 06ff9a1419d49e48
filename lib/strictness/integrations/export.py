"""Exports a method's steering vector, with its strength tuned again for use at every position."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from strictness.analysis import add_outcomes, rank_settings
from strictness.assistant import Assistant
from strictness.config import DecodingConfig, validate_settings
from strictness.core import UserError, compute_hash, write_atomically
from strictness.data import PROMPT_COLUMNS, build_requests
from strictness.integrations.vector_files import LAYER_CONVENTION, Directions, serialize_directions, validate_suffix
from strictness.interventions import AllPositionsSteeringVector, Intervention, SteeringVector
from strictness.judge import Judge, create_judge, judge_responses
from strictness.methods import load_method
from strictness.models import LocalModel
from strictness.runs import Run

SCALES = (0.125, 0.25, 0.5, 1.0, 2.0)  # multiples of the run's own vector


def export_vector(
    directory: Path, method: str, path: Path, judge: str = "local", force: bool = False, trust_remote_code: bool = False
) -> dict[str, str]:
    """Write the vector to `path` and return its metadata. `judge` may be code or a URL, so the run cannot set it."""
    validate_suffix(path)
    _check_output_path(path, force)
    run, definition = Run(directory), load_method(method)
    parameters = run.manifest["parameters"]
    if parameters.get("endpoint"):
        raise UserError(f"The model of {directory} is behind an endpoint, so it has no steering vector.")
    values = {key: parameters[key] for key in ("max_new_tokens", "temperature", "seed")}
    settings, prompts = validate_settings(values | {"judge": judge}), _load_sweep_prompts(run, method)
    assistant = Assistant(directory, trust_remote_code=trust_remote_code)
    calibration, model = assistant.load_calibration(method), assistant.model
    assert isinstance(model, LocalModel)
    directions = _get_directions(method, definition.build_interventions(model, build_requests(prompts), calibration))
    if path.suffix == ".gguf" and not set(directions) <= set(range(1, block_count := model.checkpoint.num_layers)):
        raise UserError(f"llama.cpp steers blocks 1 to {block_count - 1} only, and {method} steers {list(directions)}.")

    tuning_judge = create_judge(settings.judge, store=model.store)
    ranking = _rank_scales(model, tuning_judge, prompts, directions, settings.decoding)
    if not (scales := [scale for scale in ranking.strength if scale]):
        raise UserError("No strength can be selected: the development responses have no verdicts.")
    scores = dict(zip(ranking.strength, ranking.score, strict=True))
    comparison = "beats" if scores[scales[0]] > scores.get(0, 0) else "does NOT beat"
    metadata = {
        "model": run.manifest["model"],
        "model_revision": str(model.description["model_revision"]),
        "model_type": model.checkpoint.config.model_type,
        "method": method,
        "layer_convention": LAYER_CONVENTION,
        "scale": str(scales[0]),
        "tuning": f"The vector is {scales[0]:g} times the run's, to be applied at scale 1. That is the best "
        f"of {SCALES} at all positions on {len(prompts)} development prompts, by right corrections − false corrections "
        f"− broken responses; ties go to the weakest. Its score, {scores[scales[0]]:.2f}, {comparison} the plain "
        f"model's, {scores.get(0, float('nan')):.2f}. The layer was not tuned again, and no test prompt was used.",
        "ranking": ranking.rename(columns={"strength": "scale"}).to_json(orient="records"),
        "judge": json.dumps(tuning_judge.identity),
    }
    _check_output_path(path, force)  # tuning can take minutes
    scaled = {layer: scales[0] * vector for layer, vector in directions.items()}
    write_atomically(path, serialize_directions(scaled, path.suffix, metadata))
    return metadata


def _check_output_path(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise UserError(f"{path} exists. Name another file, or pass --force to replace it.")


def _load_sweep_prompts(run: Run, method: str) -> pd.DataFrame:
    """All of a run's sweeps use the same prompts, so a method without a sweep takes another's."""
    for name in (method, *run.manifest["parameters"]["methods"]):
        if len(sweep := run.load_sweep(name)):
            prompts = sweep[sweep.columns.intersection([*PROMPT_COLUMNS, "system", "messages"])]
            return prompts.drop_duplicates(["premise_id", "condition", "variant", "claim_is_true"])
    raise UserError(f"{run.directory} has no sweep, whose prompts the export is tuned on. Run it with cds in methods.")


def _get_directions(method: str, interventions: list[Intervention]) -> Directions:
    """Return the sum of the vectors at each layer, if they are all that the method does to every request."""
    edits: Any = interventions[0].edits
    if (
        not edits
        or any(type(edit) not in (SteeringVector, AllPositionsSteeringVector) for edit in edits)
        or any(
            replace(x, edits=()) != Intervention() or compute_hash(x.edits) != compute_hash(edits)
            for x in interventions
        )
    ):
        raise UserError(
            f"{method} cannot be exported: it is not one fixed vector in the residual stream, as cds is. "
            "Use strictness serve for it."
        )
    return {edit.layer: sum(x.vector for x in edits if x.layer == edit.layer) for edit in edits}


def _rank_scales(
    model: LocalModel, judge: Judge, prompts: pd.DataFrame, directions: Directions, decoding: DecodingConfig
) -> pd.DataFrame:
    """Rank SCALES and the plain model, as `strength` 0. The store keeps the responses and verdicts."""
    rows = pd.DataFrame({"strength": [0, *SCALES], "method": "export"}).merge(prompts, how="cross")
    interventions = [
        Intervention(tuple(AllPositionsSteeringVector(layer, scale * x) for layer, x in directions.items() if scale))
        for scale in rows.strength
    ]
    rows = rows.join(model.generate_responses(build_requests(rows), decoding, interventions))
    verdicts = judge_responses(judge, model.store, rows[rows.failure.isna()])
    return rank_settings(add_outcomes(rows.join(verdicts)), ["strength"])
