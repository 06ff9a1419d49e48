"""All reuse of the published runs in reports/results/: their calibrations, responses and verdicts."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

from strictness.core import Store, compute_hash, find_study_resource
from strictness.judge import JudgeInput
from strictness.methods import Calibration, load_method
from strictness.runs.run import Run, read_json_lines


def list_published_runs() -> list[Run]:
    return [Run(path.parent) for path in sorted(find_study_resource("reports/results").glob("*/manifest.json"))]


def _contains(values: Any, required: Any) -> bool:
    if isinstance(required, Mapping) and isinstance(values, Mapping):
        return all(_contains(values.get(key), value) for key, value in required.items())
    return values == required


def find_published_run(method: str, required: Mapping[str, Any]) -> Run | None:
    """Return the first published run with a calibration for `method` whose manifest contains `required`."""
    runs = (run for run in list_published_runs() if _contains(run.manifest, required))
    return next((run for run in runs if run.load_calibration(method)), None)


def load_published_calibration(method: str, run: Run) -> Calibration:
    calibration = run.load_calibration(method) or Calibration()
    version = calibration.values.get(
        "benchmark_version", run.manifest["benchmark_version"]
    )  # `run` may have borrowed it
    origin = {"borrowed_from": run.directory.name} | ({"benchmark_version": version} if version else {})
    return replace(calibration, values=calibration.values | origin)


def resolve_calibration(method: str, run: Run | None, required: Mapping[str, Any]) -> Calibration | None:
    """Return the run's calibration, or else a published one, or else the defaults of a method that has them."""
    if calibration := run and run.load_calibration(method):
        return calibration
    if run and method in run.manifest.get("provenance", {}) and load_method(method).needs_calibration:
        return None  # this run tried to fit the method and could not, so it is not tested
    if published := find_published_run(method, required):
        return load_published_calibration(method, published)
    return None if load_method(method).needs_calibration else Calibration()


def find_repeated_run(name: str, manifest: Mapping[str, Any], *keys: str) -> Run | None:
    """Return the published run with this `name` and the same values as `manifest` for `keys`."""
    required = {key: manifest[key] for key in keys}
    return next(
        (x for x in list_published_runs() if x.directory.name == name and _contains(x.manifest, required)), None
    )


def seed_store(store: Store, run: Run) -> None:
    """Put a run's responses and verdicts in the store, once, so that the same requests find them."""

    def insert_rows(_: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        judge, names = run.manifest["judge"], [field.name for field in fields(JudgeInput)]
        rows = (row for path in run.directory.glob("**/*.jsonl") for row in read_json_lines(path))
        with store.transaction():
            for row in filter(lambda row: row.get("key") and not row.get("failure"), rows):
                store.insert("responses", row["key"], {"text": row["response"], "truncated": row["truncated"]})
                if row.get("label"):
                    verdict = {"label": row["label"], "right": row["right"]}
                    store.put("verdicts", judge, JudgeInput(*(row[name] for name in names)), verdict)
        yield 0, {"seeded": True}

    version = compute_hash(run.load_metrics().to_json())
    store.get_or_compute("published runs", run.manifest["inputs"], [version], insert_rows)
