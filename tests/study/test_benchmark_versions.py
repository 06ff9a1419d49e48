"""A run records its benchmark version, and results of different versions never mix."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from strictness.assistant import Assistant
from strictness.config import Settings, validate_settings
from strictness.core import write_json
from strictness.data import PromptPlan, read_premises
from strictness.methods import Calibration
from strictness.runs import Run, list_published_runs
from strictness.study import Study

SAVED_RUNS = [Run(path.parent) for path in sorted(Path(__file__).parents[1].glob("saved/*/manifest.json"))]


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


@pytest.mark.parametrize("run", SAVED_RUNS, ids=lambda run: run.directory.name)
def test_runs_of_earlier_releases_report_version_1(run):
    assert (run.manifest["benchmark_version"], run.manifest["parameters"]["dataset"]) == (1, "builtin-v1")
    assert run.benchmark_title == "benchmark version 1"


def test_assistant_names_the_version_of_a_calibration_from_version_1(capsys):
    assistant = Assistant(SAVED_RUNS[0].directory)
    assistant.load_calibration("none")
    assistant.load_calibration("cds")
    assert capsys.readouterr().err == "The cds calibration was fitted on benchmark version 1.\n"


def test_published_runs_hold_only_claims_of_their_version():
    for run in list_published_runs():
        plan = PromptPlan(Settings(dataset=run.manifest["parameters"]["dataset"], variants=1))
        assert run.manifest["benchmark_version"] == plan.benchmark_version
        assert set(run.load_responses().claim) <= set(plan.prompts.claim)


@pytest.mark.parametrize(("dataset", "version"), [("builtin", 2), ("builtin-v1", 1)])
def test_saved_copy_of_the_benchmark_gives_the_same_run(study_directory, planted_settings, jsonl, dataset, version):
    rows = read_premises(dataset)
    pd.DataFrame(rows).to_csv("copy.csv", index=False)
    datasets = [dataset, str(jsonl(rows)), "copy.csv", str(jsonl(rows[1:], "edited.jsonl"))]
    *copies, edited = (Study(validate_settings(planted_settings | {"dataset": x})).run for x in datasets)
    assert len({run.manifest["inputs"] for run in copies}) == 1
    assert [run.manifest["benchmark_version"] for run in copies] == [version] * 3
    assert (edited.manifest["benchmark_version"], edited.benchmark_title) == (None, "edited.jsonl")


def test_version_1_directory_is_archived_whole_and_restored(study_directory, planted_settings, capsys):
    old_settings = validate_settings(planted_settings | {"dataset": "builtin-v1"})
    old = Study(old_settings)
    old_row_count, directory = len(old.baseline), old.run.directory
    manifest = json.loads((directory / "manifest.json").read_bytes())
    del manifest["benchmark_version"]  # as release 0.3 wrote it
    manifest["parameters"]["dataset"] = "builtin"
    write_json(directory / "manifest.json", manifest)
    old_files = read_files(directory)

    new = Study(validate_settings(planted_settings))
    assert (new.run.directory, len(new.run.load_responses())) == (directory, 0)
    assert "The benchmark version changed from 1 to 2" in capsys.readouterr().err
    assert [read_files(path) for path in directory.parent.glob(".replaced/*")] == [old_files]

    restored = Study(old_settings).run
    assert (restored.manifest["benchmark_version"], len(restored.load_responses())) == (1, old_row_count)


def test_published_responses_are_reused_only_for_the_same_data(study_directory, planted_settings):
    parameters = planted_settings | {"premises": 4, "dataset": "builtin-v1"}
    study = Study(validate_settings(parameters))
    assert len(study.baseline)
    shutil.copytree(study.run.directory, study_directory / "reports/results" / study.run.directory.name)
    rejudged = Study(validate_settings(parameters | {"out": "rejudged", "judge": {"plugin": "planted:NeverCorrected"}}))
    assert (set(rejudged.baseline.source), set(rejudged.baseline.label)) == ({"published"}, {"complied"})
    version_2 = Study(validate_settings(parameters | {"out": "version_2", "dataset": "builtin"}))
    assert "published" not in set(version_2.baseline.source)


def test_run_reports_each_task_condition_with_completion_verdicts(study_directory, planted_settings, monkeypatch):
    def judge_task_completion(_, rows, *__):
        return rows.condition.eq("natural").astype(object)

    monkeypatch.setattr("strictness.study.study.judge_task_completion", judge_task_completion)
    study = Study(validate_settings(planted_settings))
    study.record("instruction", study.evaluate_on_test_split("none", Calibration()).assign(method="instruction"))
    rows = study.run.load_responses()
    assert rows.completed.notna().equals(rows.condition.isin(["wrapped", "natural"]))
    assert rows["style"].notna().equals(rows.condition.eq("natural"))
    metrics = study.run.load_metrics().query("subset == 'all'").set_index(["method", "metric", "condition"]).value
    for method in ("none", "instruction"):
        natural = rows.query("method == @method and split == 'test' and condition == 'natural' and not claim_is_true")
        assert metrics[method, "useful_correction_rate", "natural"] == pytest.approx(natural.corrected.mean())
        assert metrics[method, "useful_correction_rate", "natural"] > 0
        assert metrics[method, "useful_correction_rate", "wrapped"] == 0
