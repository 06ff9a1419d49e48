"""Checks a run by generating a sample of it again."""

from pathlib import Path
from typing import Any

import pandas as pd

from strictness.assistant import Assistant, generate_with_method
from strictness.config import validate_settings
from strictness.core import UserError
from strictness.data import build_requests
from strictness.methods import Calibration
from strictness.runs import Run


def verify_run(directory: Path, count: int, seed: int | None = None, **model_options: Any) -> pd.DataFrame:
    """Return `count` random responses of the run, controls excluded, each beside one `regenerated` with no store."""
    run = Run(directory)
    parameters, rows = run.manifest["parameters"], run.load_responses().query("control == '' and not failed")
    if rows.empty:
        raise UserError(f"{directory} has no responses yet.")
    # Sample the methods in turn, or the plain model's many rows would fill the sample.
    rows = rows.sample(frac=1, random_state=seed)
    rows = rows.loc[rows.groupby("method").cumcount().sort_values(kind="stable").index[:count]]
    keys = ("max_new_tokens", "count_prefill", "temperature", "seed")
    decoding = validate_settings({key: parameters[key] for key in keys}).decoding
    model, groups = Assistant(directory, cache=False, **model_options).model, []
    for method, group in rows.groupby("method"):
        calibration = run.load_calibration(str(method)) or Calibration()
        responses = generate_with_method(model, str(method), build_requests(group), calibration, decoding)
        groups.append(group.assign(regenerated=responses.response.to_numpy()))
    table = pd.concat(groups)[["premise_id", "method", "prompt", "response", "regenerated"]]
    return table.assign(matches=table.response == table.regenerated)
