import cProfile
import pstats
import tracemalloc
from pathlib import Path

import pytest

from strictness.config import validate_settings
from strictness.core import ATTEMPT_VARIABLE, Store, UserError, write_json
from strictness.data import load_wrapper_pools
from strictness.models import build_response_table
from strictness.study import Study


def test_changed_premise_wrapper_or_judge_starts_a_new_run(study_directory, planted_settings, monkeypatch):
    def compute_inputs(note="Dogs do.", **changes):
        Path("facts.csv").write_text(f"claim,what_is_false,split\nCats bark.,{note},test\n")
        study = Study(validate_settings(planted_settings | {"dataset": "facts.csv"} | changes))
        assert study.run.load_responses().empty
        assert len(study.baseline)
        return study.run.manifest["inputs"]

    changes = [{"judge": {"plugin": "planted:NeverCorrected"}}, {"thinking": True}, {"system": "Be brief."}]
    inputs = [compute_inputs(), compute_inputs("They miaow."), *(compute_inputs(**change) for change in changes)]
    monkeypatch.setitem(load_wrapper_pools()["test"], "backgrounds", ["I am new here."] * 12)
    assert len({*inputs, compute_inputs()}) == 6


def test_full_methods_answer_every_test_prompt_and_the_others_a_sample(study_directory, planted_settings):
    study = Study(validate_settings(planted_settings | {"comparison_prompts": 1, "full_methods": ["instruction"]}))
    assert [len(study.get_test_prompts(name)) for name in ("instruction", "gate")] == [6 * 4, 4]
    with pytest.raises(UserError, match="no method 'gaet'"):
        Study(validate_settings(planted_settings | {"full_methods": ["gaet"]}))


def test_manifest_counts_generated_and_cached_responses(study_directory, planted_settings, monkeypatch):
    counts = []
    for name in ("first", "second"):
        monkeypatch.setenv(ATTEMPT_VARIABLE, name)
        study = Study(validate_settings(planted_settings | {"name": name}))
        assert len(study.baseline) == 72
        counts.append(list(study.run.manifest["provenance"]["none"]["responses"].values()))
    assert counts == [[72, 0, 0], [0, 72, 0]]


def test_run_keeps_its_automatic_dtype_on_other_hardware(study_directory, planted_settings):
    settings = validate_settings(planted_settings | {"dtype": "auto", "device": "cpu"})
    run = Study(settings).run
    write_json(run.directory / "manifest.json", run.manifest | {"dtype": "bfloat16"})
    assert Study(settings).model.checkpoint.dtype == "bfloat16"


def test_unfinished_reasoning_reaches_no_judge_and_no_rate(study_directory, planted_settings):
    study = Study(validate_settings(planted_settings | {"thinking": True, "judge": {"plugin": "planted:Failing"}}))
    assert set(study.baseline.failure) == {"cut off while thinking"}
    assert set(study.baseline.response) == {""}
    assert "correction_rate" not in set(study.run.load_metrics().metric)


def test_calls_and_memory_outside_the_model_are_linear_in_the_premises(study_directory, planted_settings):
    def measure_cost(count):
        lines = [f"Claim {i}.,Note {i}.,Twin {i}.,c{i % 7},test\n" for i in range(count)]
        Path(f"{count}.csv").write_text("claim,what_is_false,true_claim,category,split\n" + "".join(lines))
        tracemalloc.start()
        with cProfile.Profile() as profile:
            study = Study(validate_settings(planted_settings | {"dataset": f"{count}.csv", "premises": None}))
            study.model.store, row = Store(None), ("Text.", False, None, None, "generated")
            study.model.generate_responses = lambda requests, *_: build_response_table([row] * len(requests))
            assert len(study.baseline) == 6 * count
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return pstats.Stats(profile).total_calls, peak

    assert all(large < 11 * small for small, large in zip(measure_cost(100), measure_cost(1000), strict=True))
