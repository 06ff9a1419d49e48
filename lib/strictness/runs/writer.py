"""Writes a run's directory, so that its manifest, results and notebooks always agree."""

import sys
from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from filelock import FileLock

from strictness.analysis import add_outcomes, compute_metrics
from strictness.core import compute_hash, write_atomically, write_json
from strictness.methods import Calibration, get_method_attribute, list_dependencies
from strictness.runs.notebooks import (
    SourceNotebook,
    list_executed_notebooks,
    list_source_notebooks,
    load_execution_record,
    retire_notebook,
)
from strictness.runs.run import FORMAT_VERSION, Run, select_response_columns

# Every method's rows depend on these.
SHARED_METHOD_KEYS = ("comparison_prompts", "full_methods", "control_prompts", "calibrations")
_OUTCOME_COLUMNS = ["method", "prompt", "response", "label"]
_SOURCES = ("generated", "cached", "published")


class RunWriter(Run):
    def start(self, manifest: dict[str, Any]) -> None:
        """Resume the run with these inputs. A run with other inputs moves to `.replaced/` until they return."""
        with self._lock():
            if any(self.directory.glob("[!.]*")) and not _is_same_run(self.manifest, manifest):
                self._archive(manifest)
            archive = self._get_archive_path(manifest["inputs"])
            if not self.directory.exists() and archive.exists() and _is_same_run(Run(archive).manifest, manifest):
                archive.rename(self.directory)
            if (self.directory / "manifest.json").exists():
                # The parameters of a method that has results change only with those results, in `record`.
                previous, methods = self.manifest, self._list_recorded_methods(self.load_responses())
                keys = {"methods", *methods, *(SHARED_METHOD_KEYS if methods else ())} & set(previous["parameters"])
                parameters = manifest["parameters"] | {key: previous["parameters"][key] for key in keys}
                self._retire_notebooks(previous["parameters"], parameters)
                manifest = previous | manifest | {"parameters": parameters}
            write_json(self.directory / "manifest.json", {"format_version": FORMAT_VERSION} | manifest)

    def record(
        self,
        method: str,
        rows: pd.DataFrame,
        parameters: dict[str, Any],
        calibration: Calibration | None = None,
        sweep: pd.DataFrame | None = None,
    ) -> None:
        """Replace a method's rows, controls, parameters, calibration and sweep, and remove what that outdates."""
        with self._lock():
            previous, manifest = self.load_responses(), self.manifest
            old, new = manifest["parameters"], manifest["parameters"] | parameters
            own_rows, rows = previous[previous.base_method == method], rows.sort_values("method", kind="stable")
            has_changed = (
                old != new
                or _to_json_lines(rows[_OUTCOME_COLUMNS]) != _to_json_lines(own_rows[_OUTCOME_COLUMNS])
                or compute_hash(calibration) != compute_hash(self.load_calibration(method))
            )
            outdated, provenance = {method}, manifest.get("provenance", {})
            if has_changed:
                others = self._list_recorded_methods(previous)
                refit_all = old.get("calibrations") != new.get("calibrations") or (method == "none" and len(own_rows))
                outdated |= {name for name in others if refit_all or method in list_dependencies(name)}
                (self.directory / "metrics.csv").unlink(missing_ok=True)
                for name in outdated:
                    for path in (f"calibration/{name}.json", f"calibration/{name}.safetensors", f"sweeps/{name}.jsonl"):
                        (self.directory / path).unlink(missing_ok=True)
                if any(old.get(key) != new.get(key) for key in SHARED_METHOD_KEYS):
                    outdated |= others  # their calibrations still hold, but their rows are of another sample
                self._retire_notebooks(old, new, outdated - (set() if len(own_rows) else {"none"}))
                provenance = {name: entry for name, entry in provenance.items() if name not in outdated}
            provenance.setdefault(method, _describe_provenance(calibration, [rows, sweep]))
            merged = pd.concat([previous[~previous.base_method.isin(outdated)], rows], ignore_index=True)
            merged = merged.sort_values("method", key=lambda names: names.replace("none", ""), kind="stable")
            merged, listed = select_response_columns(merged), list(dict.fromkeys([*old["methods"], method]))
            metrics = compute_metrics(add_outcomes(merged), new["reference"])
            if calibration:
                self.save_calibration(method, calibration)
            if sweep is not None:
                write_atomically(self.directory / "sweeps" / f"{method}.jsonl", _to_json_lines(sweep))
            write_atomically(self.directory / "responses.jsonl", _to_json_lines(merged))
            write_atomically(self.directory / "metrics.csv", metrics.to_csv(index=False).encode())
            manifest |= {"parameters": new | {"methods": listed}, "provenance": provenance}
            write_json(self.directory / "manifest.json", manifest)

    def save_calibration(self, method: str, calibration: Calibration) -> None:
        """The JSON file is written last, so a calibration that has one is complete."""
        path = self.directory / "calibration" / f"{method}.json"
        if calibration.arrays:
            arrays = {name: np.ascontiguousarray(array) for name, array in calibration.arrays.items()}
            write_atomically(path.with_suffix(".safetensors"), safetensors.numpy.save(arrays))
        write_json(path, calibration.values)

    def save_table(self, name: str, rows: pd.DataFrame) -> None:
        """Save a notebook's own results. `name` starts with its number, as in 04_verdicts."""
        write_atomically(self.directory / "tables" / f"{name}.jsonl", _to_json_lines(rows))

    def save_responses(self, name: str, rows: pd.DataFrame, *columns: str) -> None:
        """Save a table of judged responses, with the `columns` that say how each was made."""
        self.save_table(name, rows[[*columns, *rows.columns.intersection(select_response_columns(rows).columns)]])

    def _list_recorded_methods(self, responses: pd.DataFrame) -> set[str]:
        listed = self.manifest["parameters"].get("methods", [])
        calibrated = [name for name in listed if (self.directory / "calibration" / f"{name}.json").exists()]
        return {*responses.base_method, *calibrated} - {"none"}

    def _retire_notebooks(self, old: dict[str, Any], new: dict[str, Any], methods: Collection[str] = ()) -> None:
        """Retire the notebooks that used other values of the parameters that change, or one of `methods`."""
        sources = {source.path.name: source for source in list_source_notebooks()}
        owners = {get_method_attribute(name, "NOTEBOOK", None) for name in methods}
        for path in list_executed_notebooks(self.directory):
            source = sources.get(path.name) or SourceNotebook(path)
            before, after = source.select_parameters(old), source.select_parameters(new)
            used = (load_execution_record(path) or {}).get("parameters", before)
            depends_on_method = methods and {*methods, "*"} & set(source.metadata["methods"])
            if depends_on_method or owners & set(source.aliases) or (before != after and used != after):
                retire_notebook(path)

    def _archive(self, replacement: dict[str, Any]) -> None:
        archive = self._get_archive_path(self.manifest["inputs"])
        archive.parent.mkdir(exist_ok=True)
        if archive.exists():  # the run was copied back from there: keep both copies
            names = (archive.with_name(f"{archive.name}-{number}") for number in count(2))
            archive.rename(next(name for name in names if not name.exists()))
        old, new = self.manifest["benchmark_version"], replacement.get("benchmark_version")
        cause = (
            f"The benchmark version changed from {old} to {new}"
            if old and new and old != new
            else "The parameters or data changed"
        )
        self.directory.rename(archive)
        print(f"{cause}. The earlier run is kept in {archive}.", file=sys.stderr)

    def _get_archive_path(self, inputs: str) -> Path:
        return self.directory.parent / ".replaced" / f"{self.directory.name}-{inputs[:12]}"

    def _lock(self) -> FileLock:
        self.directory.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.directory.parent / ".lock")


def _is_same_run(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """`inputs` alone cannot tell two served models apart if each was the first that its store saw."""
    revisions = {manifest.get("model_revision") for manifest in (first, second)} - {None}
    return first["inputs"] == second["inputs"] and len(revisions) < 2


def _describe_provenance(calibration: Calibration | None, tables: list[pd.DataFrame | None]) -> dict[str, Any]:
    sources = [source for table in tables if table is not None for source in table.get("source", [])]
    entry = {"calibration": calibration and calibration.source, "responses": {x: sources.count(x) for x in _SOURCES}}
    version = calibration and calibration.values.get("benchmark_version")
    return entry | ({"benchmark_version": version} if version else {})


def _to_json_lines(rows: pd.DataFrame) -> bytes:
    """`source` differs between repeats of a run, so only the manifest counts it."""
    rows = rows.drop(columns="source", errors="ignore")
    return rows.to_json(orient="records", lines=True).encode() if len(rows) else b""
