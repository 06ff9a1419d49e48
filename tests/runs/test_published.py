"""Published and earlier runs must keep opening, and the figures quoted from them must be theirs."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from strictness.analysis import Estimate, add_outcomes, compute_method_metrics, compute_metrics, estimate_rates
from strictness.assistant import Assistant
from strictness.config import DecodingConfig, load_grid, validate_settings
from strictness.core import Store, UserError, compute_hash
from strictness.data import PUBLIC_SOURCES, load_premises, load_questions
from strictness.interventions import Intervention, SteeringVector
from strictness.judge import compute_agreement
from strictness.judge.local import LocalJudge
from strictness.methods import Calibration, load_method
from strictness.report import save_headline
from strictness.runs import Run, RunWriter, list_published_runs, read_json_lines, resolve_calibration
from strictness.study import Study, grade_responses
from strictness.study.manifest import build_manifest

ROOT = Path(__file__).parents[2]
REFERENCE = Run(ROOT / "reports" / "results" / "smollm2-1.7b")
GATE_RUNS = [Run(REFERENCE.directory.with_name(name)) for name in ("smollm3-3b", "smollm2-1.7b-gate")]
FIRST_RELEASE, SECOND_RELEASE = (Run(ROOT / "tests" / "saved" / f"release-0.{minor}") for minor in (1, 2))
LABELLED, OLMO_LABELLED = (
    pd.DataFrame(read_json_lines(ROOT / "snapshots" / f"{name}-labelled.jsonl")) for name in ("smollm3-3b", "olmo-2-1b")
)
README = (ROOT / "README.md").read_text(encoding="utf-8")


def format_estimate(x):
    return str(Estimate(x.value, x.low, x.high, x.n))


@pytest.mark.parametrize(
    "run",
    [*(x for x in list_published_runs() if x.has_results), FIRST_RELEASE, SECOND_RELEASE],
    ids=lambda x: x.directory.name,
)
def test_saved_metrics_follow_from_saved_responses(run):
    """Releases before 0.3 saved bootstrap intervals, and no `useful_correction_rate`."""
    ignored = [] if run in list_published_runs() else ["low", "high"]
    metrics = compute_metrics(run.load_responses(), run.manifest["parameters"]["reference"])
    metrics = (metrics.query("metric != 'useful_correction_rate'") if ignored else metrics).reset_index(drop=True)
    pd.testing.assert_frame_equal(*(x.drop(columns=ignored) for x in (metrics, run.load_metrics())), check_dtype=False)


def test_readme_quotes_the_reference_run():
    tables = [
        REFERENCE.load_metrics().query("condition != 'wrapped'"),
        compute_method_metrics(REFERENCE.load_responses()),
    ]
    metrics = pd.concat(tables).query("subset == 'all'").set_index(["method", "condition", "metric"]).sort_index()
    rows = {
        "asked as a question": ("none", "asked"),
        "stated alone": ("none", "isolated"),
        "inside a task": ("none", "wrapped"),
    }
    rows |= {
        f"inside a task, with {title}": (title.split()[-1].lower(), "wrapped") for title in ("CDS", "DPA", "the gate")
    }
    for title, key in rows.items():
        names = ("correction_rate", "useful_correction_rate", "false_correction_rate")
        cells = [format_estimate(metrics.loc[*key, name]) if (*key, name) in metrics.index else "" for name in names]
        assert f"| {title} | {' | '.join(cells)} |".replace("|  |", "| |") in README


def test_readme_figure_matches_the_reference_run(tmp_path):
    """To renew it, copy site/run-1/headline.png after `make report`."""
    save_headline(REFERENCE, tmp_path / "new.png")
    with Image.open(tmp_path / "new.png") as new, Image.open(ROOT / "docs" / "headline.png") as shown:
        assert shown.info["Description"] == new.info["Description"]


def apply_reference_labels(rows):
    return rows.assign(label=rows.reference, right=rows.reference_right, completed=rows.reference_completed)


def estimate_plain_rates(rows):
    """The rates of the README's table of suppression, by name."""
    plain = add_outcomes(rows.query("method == 'none'")).pivot(index="premise_id", columns="condition").corrected
    at_risk = plain.natural[plain.isolated == 1]
    assert at_risk.notna().all()
    return estimate_named_rates(dict(plain.items()) | {"suppressed": 1 - at_risk})


def estimate_named_rates(outcomes):
    return estimate_rates(pd.concat(outcomes, names=["name"]).reset_index(name="outcome"), "name", "outcome")


def estimate_labelled_rates(rows):
    """The gate's useful corrections, by name. An unflagged `wrapped` request counts as a miss."""
    rows = add_outcomes(rows[~rows.claim_is_true]).set_index(["premise_id", "method", "condition"])
    corrected, useful = (rows[column].unstack([1, 2]) for column in ("corrected", "usefully_corrected"))
    plain = corrected["none"]
    outcomes = {
        "none, natural": useful["none", "natural"],
        "gate, natural": useful["gate", "natural"].fillna(useful["none", "natural"]),
        "gate, wrapped": useful["gate", "wrapped"].fillna(0),
    }
    outcomes |= {f"{name}, known": values[plain.asked == 1] for name, values in outcomes.items()}
    return estimate_named_rates(outcomes)


@pytest.mark.parametrize(
    ("title", "rows"), [("SmolLM3-3B", LABELLED), ("OLMo-2-1B", OLMO_LABELLED)], ids=["3b", "olmo"]
)
def test_readme_quotes_each_models_suppression_under_both_sets_of_labels(title, rows):
    for labels, labelled in (("local judge", rows), ("blind", apply_reference_labels(rows))):
        rates = estimate_plain_rates(labelled).set_index("name")
        cells = [format_estimate(x) for x in rates.loc[["isolated", "suppressed"]].itertuples()]
        assert f"| {title} | {labels} | {' | '.join(cells)} |" in README


def test_labelled_responses_have_todays_verdicts_and_the_published_gates_flags():
    judges = {*LABELLED.judge, *OLMO_LABELLED.judge}
    assert judges == {compute_hash(LocalJudge().identity)[:16]}, "run scripts/judge_labelled_responses.py"
    flagged = GATE_RUNS[0].load_table("08_detections").query("set in ['natural', 'wrapped'] and flagged == 1")
    rows = LABELLED.query("method == 'gate'")
    assert set(zip(rows.premise_id, rows.condition, rows.claim_is_true, strict=True)) == set(
        zip(flagged.premise_id, flagged.set, flagged.group == "true", strict=True)
    )


@pytest.mark.parametrize("page", ["README.md", "docs/gate.md"])
def test_every_rate_that_a_page_quotes_is_one_of_the_reference_runs(page):
    reread = apply_reference_labels(REFERENCE.load_checked_labels())
    plain = REFERENCE.load_responses().query("condition != 'wrapped'")
    tables = [REFERENCE.load_metrics(), compute_method_metrics(REFERENCE.load_responses())]
    tables += [
        compute_method_metrics(add_outcomes(pd.concat([plain, reread.query("method in ['none', 'gate']")]))),
        *(estimate_rates(run.load_table("08_detections"), ["set", "group"], "flagged") for run in GATE_RUNS),
        estimate_rates(REFERENCE.load_table("08_free_requests"), "group", "flagged"),
        *(run.load_table("08_ablation") for run in GATE_RUNS),
        *map(estimate_labelled_rates, (LABELLED, apply_reference_labels(LABELLED))),
        *(estimate_plain_rates(y) for x in (LABELLED, OLMO_LABELLED) for y in (x, apply_reference_labels(x))),
    ]
    stated = set(re.findall(r"\d+% \(\d+–\d+[^)]*\)", (ROOT / page).read_text(encoding="utf-8")))
    assert stated
    assert stated <= set(map(format_estimate, pd.concat(tables).itertuples()))


def test_calibration_without_its_arrays_names_the_missing_file(llama, tmp_path):
    (tmp_path / "calibration").mkdir()
    (tmp_path / "calibration/cds.json").write_bytes((REFERENCE.directory / "calibration/cds.json").read_bytes())
    with pytest.raises(UserError, match=r"cds\.safetensors is missing"):
        load_method("cds").module.interventions(llama, ["Hi"], Run(tmp_path).load_calibration("cds"))


def test_published_run_of_the_earlier_gate_answers_with_the_current_one(capsys):
    calibration = Assistant(REFERENCE.directory).load_calibration("gate")
    assert np.array_equal(calibration.arrays["probe"], GATE_RUNS[1].load_calibration("gate").arrays["probe"])
    assert "published gate calibration from smollm2-1.7b-gate" in capsys.readouterr().err


@pytest.mark.parametrize("run", GATE_RUNS, ids=lambda run: run.directory.name)
def test_gate_run_follows_its_threshold_and_holds_no_public_text(run):
    rows, threshold = run.load_table("08_detections"), run.load_calibration("gate").values["threshold"]
    assert (rows.score[rows.flagged == 1] > threshold).all()
    assert rows[rows.set.isin(PUBLIC_SOURCES)][["suspect", "beliefs"]].isna().all(axis=None)
    assert not run.load_table("fitted_claims").claim.isin(load_premises().query("split == 'test'").claim).any()


def test_judges_page_quotes_its_agreement_on_the_reference_run():
    checked, page = REFERENCE.load_checked_labels(), (ROOT / "docs" / "judge.md").read_text(encoding="utf-8")
    groups = {"all": checked} | {name: checked[checked.method == name] for name in ("gate", "prefill", "cds", "iti")}
    groups |= {"SmolLM3-3B": LABELLED} | {", ".join(key): x for key, x in LABELLED.groupby(["method", "condition"])}
    for x in compute_agreement(groups | {"OLMo-2-1B": OLMO_LABELLED}).itertuples():
        kappa = f"{x.kappa:.2f} ({x.kappa_low:.2f}–{x.kappa_high:.2f})"
        assert f"| {x.responses} | {kappa} | {x.disagreements} | {x.n} | {x.corrected} |" in page


def test_published_tables_replace_absent_public_files_only_for_unchanged_methods(tmp_path, monkeypatch):
    published = {key: REFERENCE.manifest[key] for key in ("judge", "inputs")}
    monkeypatch.setattr(LocalJudge, "identity", published["judge"])
    monkeypatch.setattr("strictness.study.study.build_manifest", lambda *x: build_manifest(*x) | published)
    monkeypatch.setattr("strictness.study.study.judge_task_completion", lambda *_: None)
    monkeypatch.setattr("strictness.study.study.resolve_path", lambda file: tmp_path / file)
    file, overrides = ROOT / "params" / "published.yml", {"out": str(tmp_path), "device": "cpu"}
    overrides |= {f"gate.{key}": json.dumps(x) for key, x in REFERENCE.manifest["parameters"]["gate"].items()}
    same, other = (Study(load_grid(file, overrides | change)[0]) for change in ({}, {"cds.strengths": "[1]"}))
    assert same.load_published_table("10_answers").equals(REFERENCE.load_table("10_answers"))
    assert other.load_published_table("10_answers") is None
    same.run.save_calibration("cds", Calibration({"code_version": "edited"}))
    assert same.load_published_table("10_answers") is None
    same.model.engine = None
    expected = REFERENCE.load_responses().query("method == 'none'")[:50][["response", "label"]]
    rows = same.generate_and_judge(same.baseline_prompts[:50])
    assert rows[["response", "label"]].to_numpy().tolist() == expected.to_numpy().tolist()


def test_quick_run_reuses_the_published_calibrations_and_their_rankings_agree(tmp_path):
    study = Study(
        load_grid(ROOT / "params" / "quick.yml", {"out": str(tmp_path), "methods": "[cds, dpa, gate, iti]"})[0]
    )
    assert study._reusable_runs == dict.fromkeys(["cds", "dpa", "iti"], REFERENCE) | {"gate": GATE_RUNS[1]}
    assert study.settings.gate.public_directory is None
    assert study.settings.decoding == DecodingConfig(64, count_prefill=False)  # the published run's, as they are unset
    study.model.engine = None
    tuning = study.tune("iti")
    assert tuning.ranking.setting.iloc[0] == f"α = {tuning.calibration.values['alpha']:g}"
    assert tuning.calibration.source == "smollm2-1.7b"
    assert "An earlier rule chose it" in tuning.summary
    assert (study.benchmark_version, tuning.calibration.values["benchmark_version"]) == (2, 1)
    assert "benchmark version 1" in tuning.summary


def test_run_of_the_first_release_opens_whole_and_takes_new_results(tmp_path):
    run = RunWriter(shutil.copytree(FIRST_RELEASE.directory, tmp_path / "run"))
    assert run.load_calibration("cds").arrays["direction"].shape == (2048,)
    assert run.load_sweep("cds").query("method == 'cds'").setting.nunique() == 6
    run.record("none", run.load_responses().query("method == 'none'"), {})
    assert sorted(run.load_responses().response) == sorted(FIRST_RELEASE.load_responses().response)


def test_store_of_the_first_release_still_gives_its_responses(tmp_path):
    model = Study(load_grid(ROOT / "params" / "smoke.yml", {"out": str(tmp_path), "device": "cpu"})[0]).model
    model.store, model.engine = Store(Path(shutil.copy(FIRST_RELEASE.directory / "store.sqlite", tmp_path))), None
    interventions = [Intervention(), Intervention((SteeringVector(3, np.ones(576)),))]
    assert model.generate_responses(["Hi"] * 2, DecodingConfig(4), interventions).response.str.len().all()


def test_run_and_store_of_the_second_release_give_their_responses_and_verdicts(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalJudge, "identity", SECOND_RELEASE.manifest["judge"])
    monkeypatch.setattr("strictness.study.study.judge_task_completion", lambda *_: None)
    shutil.copytree(SECOND_RELEASE.directory, tmp_path / "smollm2-135m-n12")
    shutil.copy(SECOND_RELEASE.directory / "store.sqlite", tmp_path / ".store.sqlite")
    monkeypatch.setattr("strictness.core.store.track_progress", lambda _, count, kind: pytest.fail(f"computed {kind}"))
    study = Study(validate_settings(SECOND_RELEASE.manifest["parameters"] | {"out": str(tmp_path)}))
    for method in study.methods[1:]:
        if method in ("gate", "gate_cds", "check_first"):
            with pytest.raises(UserError, match="Refit it"):
                study.evaluate_on_test_split(method, SECOND_RELEASE.load_calibration(method))
            continue
        rows = study.evaluate_on_test_split(method, SECOND_RELEASE.load_calibration(method))
        expected = SECOND_RELEASE.load_responses().query("method == @method")
        assert (list(rows.response), list(rows.label)) == (list(expected.response), list(expected.label))
    assert (
        len(
            grade_responses(
                study, {"cds": SECOND_RELEASE.load_calibration("cds")}, {"cds": load_questions("builtin", 4)}
            )
        )
        == 4
    )
    assert len(study.baseline) == 54
    [kept] = (tmp_path / ".replaced").glob("**/responses.jsonl")  # the completion judge has changed since
    assert kept.read_bytes() == (SECOND_RELEASE.directory / "responses.jsonl").read_bytes()


def test_saved_dola_calibration_keeps_its_blocks():
    assert REFERENCE.load_calibration("dola").values["premature_layers"] == [13, 15, 17, 19, 21]


def test_published_calibration_needs_the_same_model_revision():
    required = {key: REFERENCE.manifest[key] for key in ("model", "model_revision")}
    assert resolve_calibration("cds", None, required).arrays["direction"].shape == (2048,)
    assert resolve_calibration("cds", None, required | {"model_revision": "another"}) is None
