"""What a change to a run removes, and what it must keep."""

import json
import shutil
from pathlib import Path

import pytest

from strictness.core import UserError
from strictness.runs import (
    Run,
    RunWriter,
    find_notebook,
    resolve_calibration,
    retire_unfinished_notebook,
    save_executed_notebook,
)

PUBLISHED = Run(Path(__file__).parents[2] / "reports" / "results" / "smollm2-1.7b")
RESPONSES = PUBLISHED.load_responses().query("premise_id < 'p012'")


@pytest.fixture
def run(tmp_path):
    """A small run with every method, and a notebook for each source."""
    run = RunWriter(tmp_path / "run")
    run.start(PUBLISHED.manifest)
    shutil.copytree(PUBLISHED.directory / "calibration", run.directory / "calibration")
    RESPONSES.to_json(run.directory / "responses.jsonl", orient="records", lines=True)
    for path in PUBLISHED.list_notebooks():
        source = find_notebook(path.name)
        parameters = source.select_parameters(run.manifest["parameters"])
        save_executed_notebook(
            run.directory / "notebooks" / path.name, json.loads(source.path.read_bytes()), parameters=parameters
        )
    return run


def list_numbers(run):
    return [int(path.name[:2]) for path in run.list_notebooks()]


def select_rows(method):
    return RESPONSES[RESPONSES.base_method == method]


def change_parameters(run, **changes):
    run.start(run.manifest | {"parameters": run.manifest["parameters"] | changes})


@pytest.mark.parametrize("change", [{"inputs": "other"}, {"model_revision": "other"}])
def test_other_inputs_archive_the_run(run, tmp_path, change):
    run.start(run.manifest | change)
    assert run.load_responses().empty
    (archive,) = tmp_path.glob(".replaced/*")
    assert len(Run(archive).load_responses()) == len(RESPONSES)


def test_archived_run_returns_with_its_inputs_and_may_be_copied_back(run, tmp_path):
    original, other = run.manifest, run.manifest | {"inputs": "other"}
    run.start(other)
    run.start(original)
    assert len(run.load_responses()) == len(RESPONSES)
    run.start(other)
    shutil.rmtree(run.directory)
    shutil.copytree(next(tmp_path.glob(".replaced/*")), run.directory)
    run.start(other)
    assert [len(Run(path).load_responses()) for path in tmp_path.glob(".replaced/*")] == [len(RESPONSES)] * 2


def test_unchanged_results_remove_nothing(run):
    run.record("dpa", select_rows("dpa"), {}, run.load_calibration("dpa"))
    assert list_numbers(run) == list(range(1, 12))


def test_new_results_remove_their_dependents(run):
    run.save_table("10_answers", RESPONSES[:1])
    run.record("cds", select_rows("cds")[:2], {})
    assert (run.load_responses().base_method == "cds").sum() == 2
    assert list_numbers(run) == [1, 2, 3, 4, 5, 7, 8]
    assert "gate_cds" not in set(run.load_responses().method)
    assert run.load_table("10_answers").empty


def test_new_parameters_and_a_new_baseline_leave_nothing_outdated(run):
    change_parameters(run, mechanism={"pairs": 1})
    assert set(range(1, 12)) - set(list_numbers(run)) == {4, 5}
    run.record("none", select_rows("none").assign(response="Other."), {})
    assert (set(run.load_responses().method), list_numbers(run)) == ({"none"}, [1])


@pytest.mark.parametrize("change", [{"control_prompts": 1}, {"comparison_prompts": 1}, {"calibrations": "published"}])
def test_manifest_never_states_a_parameter_above_results_of_another_value(run, change):
    expected = run.manifest["parameters"]
    change_parameters(run, **change, cds={"layers": [0.1]})
    assert run.manifest["parameters"] == expected
    run.record("dpa", select_rows("dpa"), change, run.load_calibration("dpa"))
    assert run.manifest["parameters"] == expected | change
    assert set(run.load_responses().base_method) == {"none", "dpa"}
    assert bool(run.load_calibration("cds")) == ("calibrations" not in change)


def test_tables_of_an_earlier_execution_do_not_count(run):
    for name in ("06_verdicts", "06_other"):
        run.save_table(name, RESPONSES[:1])
    save_executed_notebook(run.directory / "notebooks/06_cds.ipynb", {"cells": [], "metadata": {}}, tables=["06_other"])
    assert list(run.load_tables("")) == ["06_other"]


def test_own_files_among_the_calibrations_are_kept(run):
    backup = Path(shutil.copy(run.directory / "calibration/cds.json", run.directory / "calibration/backup.json"))
    run.record("dpa", select_rows("dpa"), {"calibrations": "published"})
    assert list(backup.parent.iterdir()) == [backup]


def test_method_that_could_not_be_fitted_gets_no_published_calibration(run):
    run.record("cds", select_rows("cds")[:0], {})
    assert resolve_calibration("cds", run, {}) is None


@pytest.mark.parametrize("suffix", ["json", "safetensors"])
def test_damaged_calibration_names_its_file(run, suffix):
    (run.directory / "calibration" / f"cds.{suffix}").write_text("{")
    with pytest.raises(UserError, match=r"cds\.json or its .* is damaged"):
        run.load_calibration("cds")


def test_own_and_edited_notebooks_are_kept_and_not_reported(run):
    directory = run.directory / "notebooks"
    own = Path(shutil.copy(directory / "09_comparison.ipynb", directory / "09_my_analysis.ipynb"))
    for name in ("10_side_effects", "03_suppression"):
        path = directory / f"{name}.ipynb"
        path.write_text(path.read_text().replace("Cost:", f"My note on {name}."))
    run.record("cds", select_rows("cds")[:2], {})
    save_executed_notebook(directory / "03_suppression.ipynb", {"cells": [], "metadata": {}})
    assert own.exists()
    assert sum("My note on" in path.read_text() for path in directory.iterdir()) == 2
    assert list_numbers(run) == [1, 2, 3, 4, 5, 7, 8]


@pytest.mark.parametrize(("text", "is_kept"), [("Cost:", False), ("My note.", True)])
def test_unfinished_notebook_is_kept_only_if_edited(run, text, is_kept):
    source, path = find_notebook("cds"), run.directory / "notebooks" / "06_cds.unfinished.ipynb"
    path.write_text(source.path.read_text().replace("Cost:", text))
    retire_unfinished_notebook(path, source)
    assert bool(list(path.parent.glob("*.edited-*"))) == is_kept


def test_notebooks_of_an_earlier_release_are_renamed_and_never_deleted(run):
    shutil.copytree(PUBLISHED.directory / "notebooks", run.directory / "notebooks", dirs_exist_ok=True)
    change_parameters(run, judge_checks=1)
    (backup,) = run.directory.glob("notebooks/02*")
    assert backup.read_bytes() == (PUBLISHED.directory / "notebooks" / "02_judge.ipynb").read_bytes()
    assert 2 not in list_numbers(run)


def test_directory_that_is_not_a_run_of_this_release_is_unchanged(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(UserError, match="not a run's folder"):
        RunWriter(tmp_path).start({})
    (tmp_path / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="later release"):
        RunWriter(tmp_path).start({})
