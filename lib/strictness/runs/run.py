"""Reads a run's directory. docs/run-format.md describes the files."""

import json
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.numpy

from strictness.analysis import add_outcomes
from strictness.core import UserError, format_benchmark_title
from strictness.data import OPTIONAL_PROMPT_COLUMNS, PROMPT_COLUMNS
from strictness.methods import Calibration
from strictness.runs.notebooks import list_executed_notebooks, load_execution_record

FORMAT_VERSION = 1
RESPONSE_COLUMNS = [*PROMPT_COLUMNS, "method", "response", "truncated", "flagged", "label", "right", "judge_reply"]
RESPONSE_COLUMNS += ["completed", "failure", "suspect", "key"]
# Parameters that later releases added, with the values that describe a run saved without them.
_IMPLIED_PARAMETERS = {
    "count_prefill": False,
    "grid_extensions": 0,
    "curve_prompts": 0,
    "detection_only": False,
    "ablation_pairs": 30,
    "full_methods": ["gate"],
    "thinking_comparison": {"facts": 0, "max_new_tokens": 2048},
}
_IMPLIED_SECTIONS: dict[str, dict[str, Any]] = {
    "cds": {"pairs": "matched", "variants": []},
    "dpa": {"localize": False},
    "gate": {"public_directory": None},
    "questions": {"crepe": 0},
}


class _MissingArrays(dict[str, Any]):
    """The arrays of a calibration with no .safetensors file, which is an error only if its method reads one."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __missing__(self, name: str) -> Any:
        raise UserError(f"{self._path} is missing, and held the array {name!r}. Restore it, or fit the method again.")


def select_response_columns(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.reindex(columns=[*RESPONSE_COLUMNS, *rows.columns.intersection(OPTIONAL_PROMPT_COLUMNS)])


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Text stays text, which pandas' own reader does not guarantee."""
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}. Move it aside, and run its notebook again.") from None


def _add_implied_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Saved keys keep their order, so a repeated run rewrites the same manifest."""
    sections = {x: parameters[x] | values | parameters[x] for x, values in _IMPLIED_SECTIONS.items() if x in parameters}
    return parameters | _IMPLIED_PARAMETERS | parameters | sections


@dataclass(frozen=True)
class Run:
    directory: Path

    @property
    def manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads((self.directory / "manifest.json").read_bytes())
            version = manifest["format_version"]
        except (OSError, ValueError, KeyError, TypeError):
            raise UserError(f"{self.directory} is not a run's folder: it has no readable manifest.json.") from None
        if version > FORMAT_VERSION:
            raise UserError(f"{self.directory} was written by a later release of strictness (format {version}).")
        if "benchmark_version" not in manifest:  # before release 0.4, `builtin` named version 1
            is_builtin = manifest.get("parameters", {}).get("dataset") == "builtin"
            manifest["benchmark_version"] = 1 if is_builtin else None
            manifest |= {"parameters": manifest["parameters"] | {"dataset": "builtin-v1"}} if is_builtin else {}
        if "parameters" in manifest:
            manifest["parameters"] = _add_implied_parameters(manifest["parameters"])
        return manifest

    @property
    def benchmark_title(self) -> str:
        return format_benchmark_title(self.manifest["benchmark_version"], self.manifest["parameters"]["dataset"])

    @property
    def has_results(self) -> bool:
        """False for a run that holds only calibrations, or whose results are being replaced."""
        path = self.directory / "responses.jsonl"
        return (self.directory / "metrics.csv").exists() and path.exists() and path.stat().st_size > 0

    def load_responses(self) -> pd.DataFrame:
        """Return responses.jsonl with the outcome columns."""
        rows = select_response_columns(pd.DataFrame(read_json_lines(self.directory / "responses.jsonl")))
        types = {"claim_is_true": bool, "truncated": bool, "variant": int}
        return add_outcomes((rows if len(rows) else rows.astype(object)).astype(types))

    def load_metrics(self) -> pd.DataFrame:
        return pd.read_csv(self.directory / "metrics.csv", keep_default_na=False, na_values=[""])

    def load_calibration(self, method: str) -> Calibration | None:
        path = self.directory / "calibration" / f"{method}.json"
        if not path.exists():
            return None
        try:
            values, arrays_path = json.loads(path.read_bytes()), path.with_suffix(".safetensors")
            arrays = safetensors.numpy.load_file(arrays_path) if arrays_path.exists() else _MissingArrays(arrays_path)
        except (ValueError, safetensors.SafetensorError) as error:
            raise UserError(f"{path} or its .safetensors is damaged: {error}. Delete both, and fit it again.") from None
        if method == "dola" and "layers" in values:  # release 0.2 saved block indices
            values["premature_layers"] = [layer + 1 for layer in values.pop("layers")]
        if "tail_scale" in values:  # the gate of release 0.5 did not proofread
            values = {"edit_weight": 0.0, "proofreading_floor": 0.0} | values
        return Calibration(values, arrays)

    def load_sweep(self, method: str) -> pd.DataFrame:
        rows = pd.DataFrame(read_json_lines(self.directory / "sweeps" / f"{method}.jsonl"))
        if len(rows) and "setting" not in rows:  # release 0.2 named only the baselines' settings
            columns = rows.columns.intersection(["layer", "strength"])
            names = [", ".join(f"{k} {v:g}" for k, v in x.items()) for x in rows[columns].to_dict("records")]
            rows["setting"] = rows.get("wording", names)
        return add_outcomes(rows) if len(rows) else rows

    def list_notebooks(self) -> list[Path]:
        """List the finished notebooks. One that was started again and did not finish may have changed its tables."""
        return [x for x in list_executed_notebooks(self.directory) if not x.with_suffix(".unfinished.ipynb").exists()]

    def load_tables(self, suffix: str) -> dict[str, pd.DataFrame]:
        """Load the tables whose names end in `suffix`. Only those that a finished notebook wrote count."""
        patterns = [  # release 0.2 did not record a notebook's tables
            pattern
            for path in self.list_notebooks()
            for pattern in (load_execution_record(path) or {}).get("tables", [f"{path.name[:2]}_*"])
        ]
        paths = sorted(self.directory.glob(f"tables/*{suffix}.jsonl"))
        return {x.stem: pd.DataFrame(read_json_lines(x)) for x in paths if any(fnmatch(x.stem, y) for y in patterns)}

    def load_table(self, name: str) -> pd.DataFrame:
        """Load one table, named with or without its notebook's number. It is empty if there is none."""
        tables = self.load_tables(name)
        return next((tables[key] for key in tables if name in (key, key.partition("_")[2])), pd.DataFrame())

    def load_checked_labels(self) -> pd.DataFrame:
        """Return the responses that checked_labels.jsonl gives a `reference` label, if they are still in the run."""
        columns = ["method", "prompt", "response", "reference", "reference_right", "reference_completed"]
        labels = pd.DataFrame(read_json_lines(self.directory / "checked_labels.jsonl"), columns=columns)
        rows = self.load_responses().merge(labels)
        return rows.assign(reference_corrected=rows.reference.eq("corrected").astype(float))
