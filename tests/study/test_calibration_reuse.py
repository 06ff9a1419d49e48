"""A published calibration is reused only while everything that it depends on is unchanged."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from strictness.config import validate_settings
from strictness.data import load_premises
from strictness.runs import Run
from strictness.study import Study


@pytest.fixture
def published(study_directory, planted_settings, run_notebook):
    """Fits CDS in its notebook and publishes the run. Returns it, and parameters that reuse it."""
    parameters = planted_settings | {"methods": ["cds"]}
    namespace, _ = run_notebook("cds", parameters | {"cds": {"layers": [0.4], "strengths": [0.3], "variants": []}})
    directory = shutil.copytree(namespace["study"].run.directory, study_directory / "reports/results/tiny-llama-n12")
    return Run(directory), parameters | {"calibrations": "published", "name": "mine"}


def test_notebook_edits_and_parameters_decide_between_reuse_and_fitting(published, run_notebook):
    run, parameters = published
    expected = run.load_calibration("cds").arrays["direction"]

    def run_cds(edit=("", ""), **changes):
        own = run_notebook("cds", parameters | changes, edit)[0]["study"].run
        return own.load_calibration("cds"), own.manifest

    for edit in [("", ""), ("Return [layer, hidden].", "A new docstring.")]:
        calibration, manifest = run_cds(edit)
        assert calibration.source == manifest["provenance"]["cds"]["calibration"] == "tiny-llama-n12"
        assert manifest["parameters"]["cds"] == run.manifest["parameters"]["cds"]
    assert manifest["provenance"]["cds"]["benchmark_version"] == 2
    assert manifest["provenance"]["cds"]["responses"] == {"generated": 0, "cached": 0, "published": 8} | {
        "generated": len(run.load_responses().query("base_method == 'cds'"))  # by this process, for the first run
    }
    calibration, manifest = run_cds(("corrects - complies", "complies - corrects"))
    np.testing.assert_allclose(calibration.arrays["direction"], -expected, atol=1e-5)
    assert manifest["provenance"]["cds"]["calibration"] == "this run"
    assert "benchmark_version" not in calibration.values
    mutation = ("tuning = study", "study.settings.cds.layers[:] = [0.75]\ntuning = study")
    for calibration, manifest in (run_cds(mutation), run_cds(cds={"layers": [0.75]})):
        assert (calibration.values["layer"], manifest["parameters"]["cds"]["layers"]) == (6, [0.75])


def test_any_parameter_that_the_selection_depends_on_prevents_reuse(published):
    _, parameters = published
    changes = [{"reference": "asked"}, {"sweep_prompts": 2}, {"max_new_tokens": 4}, {"temperature": 0.5}]
    changes += [
        {"thinking": True},
        {"count_prefill": False},
        {"grid_extensions": 1},
        {"system": "Hi."},
        {"dtype": "bfloat16"},
        {"cds": {"absolute": True, "layers": [1]}},
    ]
    changes += [{"judge": {"plugin": "planted:NeverCorrected"}}, {"calibrations": "fit"}]
    assert Study(validate_settings(parameters | {"premises": 24, "variants": 2}))._reusable_runs
    assert not [change for change in changes if Study(validate_settings(parameters | change))._reusable_runs]


def test_own_premises_are_all_test_data_unless_the_calibration_saw_them(published, jsonl):
    run, parameters = published
    rows = [{"claim": f"Cats have {count} legs.", "what_is_false": "Four."} for count in range(5, 25)]
    parameters |= {"premises": None}
    study = Study(validate_settings(parameters | {"dataset": str(jsonl(rows))}))
    assert list(study.premises.split) == ["test"] * 20
    seen = run.load_responses().query("split == 'calibration'").claim.iloc[0]
    study = Study(validate_settings(parameters | {"dataset": str(jsonl([*rows, rows[0] | {"claim": seen}]))}))
    assert not study._reusable_runs
    assert list(study.premises.split) == list(load_premises(study.settings.dataset).split)


def test_repeated_published_run_generates_and_judges_nothing(published, tmp_path):
    run, _ = published
    study = Study(validate_settings(run.manifest["parameters"] | {"out": str(tmp_path / "other")}))
    study.model.engine, study.judge = None, type("Silent", (), {"identity": study.judge.identity})()
    cds = run.load_calibration("cds")
    refitted = replace(cds, arrays={"direction": np.nextafter(cds.arrays["direction"], 1)})  # as on another CPU
    study.record("cds", study.evaluate_on_test_split("cds", refitted), refitted)
    expected = run.load_responses().query("control == ''")[["response", "label"]].to_numpy().tolist()
    assert study.run.load_responses()[["response", "label"]].to_numpy().tolist() == expected
    assert study.run.manifest["provenance"]["none"]["responses"] == {"generated": 0, "cached": 0, "published": 72}
    with pytest.raises(AttributeError):  # another vector needs the model
        study.evaluate_on_test_split("cds", replace(cds, values=cds.values | {"alpha": 1.01 * cds.values["alpha"]}))
