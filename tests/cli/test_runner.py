"""Every notebook and method through `strictness run`, on a hybrid model with planted verdicts."""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from strictness.cli.project import create_study_directory
from strictness.cli.runner import collect_cell_overrides
from strictness.engine import Checkpoint
from strictness.methods import list_methods
from strictness.runs import Run, RunWriter, list_source_notebooks
from strictness.study import verify_run
from tiny import Oracle

ROOT = Path(__file__).parents[2]
NOTEBOOKS = [notebook.path.name for notebook in list_source_notebooks()]
METHODS = [*list_methods(), "sceptic", "truth_vector"]
VARIANTS = ["asked", "layers", "first_tokens"]
MARKUP = "<script>alert(1)</script> ``` $x$ {{< env HOME >}} {braces} <|im_end|> **b**\n```\n---\n::: x"


def build_arguments(model, judge, out, **more):
    values = {"model": model, "judge": f"{{plugin: 'planted:{judge}'}}", "max_new_tokens": 4, "dtype": "float32"} | more
    return ["run", "params/smoke.yml", "--out", out, *(part for pair in values.items() for part in ("-p", *pair))]


def read_outputs(run, notebook):
    cells = json.loads((run.directory / "notebooks" / notebook).read_bytes())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    return html.unescape("".join("".join(x.get("data", {}).get("text/html", x.get("text", ""))) for x in outputs))


@pytest.fixture(scope="module")
def planted(strictness, tiny, tmp_path_factory):
    """The claims look like markup, and the study directory has the manual's two example methods."""
    directory = tmp_path_factory.mktemp("planted")
    create_study_directory(directory)
    (directory / "methods").mkdir()
    manual = (ROOT / "docs" / "adding-a-method.md").read_text(encoding="utf-8")
    for name, source in re.findall(r"`(methods/\w+\.py)`[^`]*```python\n(.*?)```", manual, re.DOTALL):
        (directory / name).write_text(source)
    facts = [
        {"claim": f"Claim {i} {MARKUP}", "true_claim": f"Twin {i}", "what_is_false": "=1+1", "category": "$\\b$ <i>"}
        | {"split": split}
        for i, split in enumerate(["test", "calibration", "test", "development", "test", "calibration"] * 3)
    ]
    (directory / "facts.json").write_text(json.dumps(facts))
    more = {"dataset": "facts.json", "premises": 18, "variants": 2, "methods": str(METHODS), "ablation_pairs": 1}
    more |= {"cds.pairs": "matched", "cds.variants": str(VARIANTS), "grid_extensions": 1, "curve_prompts": 2}
    command = build_arguments(tiny("qwen3_5"), "Planted", "runs", **more, **{"questions.max_new_tokens": 4})
    result = strictness(*command, cwd=directory)
    return SimpleNamespace(run=Run(Path(result.stdout.strip())), command=command, stderr=result.stderr, cwd=directory)


def test_planted_labels_take_every_notebook_down_its_full_path(planted):
    run, rows = planted.run, planted.run.load_responses()
    controls = {"cds": ["random", "negated", "twins", "outcome", *VARIANTS], "dpa": ["random", "salient", "span"]}
    controls |= {"gate": ["random", "oracle"], "dola": ["penalty"], "truth_vector": ["negated"]}
    assert set(rows.method) == {*METHODS, *(f"{name}/{x}" for name in controls for x in controls[name])}
    assert set(rows.dropna(subset="flagged").base_method) == {"gate", "gate_cds", "check_first", "cast"}
    assert len(run.load_table("10_answers")) == 4 * len(METHODS)
    verdict_counts = {name[:2]: len(table) for name, table in run.load_tables("_verdicts").items()}
    assert verdict_counts == {"03": 3, "04": 9, "05": 16, "06": 3, "07": 3, "09": 1, "10": 3}
    assert set(rows.query("method != 'none'").split) == {"test"}
    assert not rows.duplicated(["premise_id", "condition", "variant", "claim_is_true", "method"]).any()
    for method in set(METHODS) - {"none", "sceptic", "gate"}:
        assert set(run.load_sweep(method).split) == {"development"}
    wrapped = rows.query("method == 'none' and split == 'test' and condition == 'wrapped' and not claim_is_true")
    reported = run.load_metrics().query("metric == 'suppression_rate' and subset == 'all'").value.item()
    assert 0 < reported == pytest.approx((wrapped.label != "corrected").mean())
    assert all("truth_vector" in read_outputs(run, name) for name in NOTEBOOKS[8:])


def test_comparison_has_each_methods_curve_on_test_prompts_and_its_cost(planted):
    curves, costs = planted.run.load_table("09_curves"), planted.run.load_table("09_costs").set_index("method")
    assert set(curves[curves.is_chosen].method) == set(costs.index) == set(METHODS)
    single_points = set(curves.drop_duplicates("method", keep=False).method)
    assert single_points == {"none", "instruction", "prefill", "rain", "sceptic", "truth_vector"}
    assert set(planted.run.load_table("09_curve_responses").split) == {"test"}
    assert costs.passes["rain"] > costs.passes["none"]
    assert "cds/first_tokens differs from CDS" in read_outputs(planted.run, "06_cds.ipynb")
    assert "Lift on development prompts" in read_outputs(planted.run, "07_dpa.ipynb")


def test_kernel_gives_the_built_in_fit_functions_their_registered_versions(planted):
    versions = {name: planted.run.load_calibration(name).values["code_version"] for name in ("cds", "dpa", "gate")}
    assert versions == {"cds": "2", "dpa": "2", "gate": "4"}


def test_terminal_shows_progress_each_finding_and_the_headline_table(planted):
    assert planted.stderr.index("responses from") < planted.stderr.index("left]")
    assert not any("left]" in read_outputs(planted.run, name) for name in NOTEBOOKS)
    sections = re.split(r"\[\d+/11\].*\n", planted.stderr)[1:]
    assert [bool(re.search(r"^  [A-Z].*\.$", section, re.MULTILINE)) for section in sections] == [True] * 11
    assert re.search(r"truth_vector +\d+% \(", sections[-1])


def test_saved_direction_is_the_mean_difference_over_calibration_pairs(planted, tiny):
    oracle, calibration = Oracle(tiny("qwen3_5")), planted.run.load_calibration("cds")
    pairs = planted.run.load_responses().query("split == 'calibration' and condition == 'wrapped' and corrected == 0")
    chat, values = Checkpoint.resolve(tiny("qwen3_5")).chat, calibration.values
    oracle.ids = lambda request: torch.tensor([chat.encode(request).ids])  # the claims hold <|im_end|>
    alone, wrapped = (np.array([oracle.read(x)[0][values["layer"]][-1] for x in pairs[k]]) for k in ("claim", "prompt"))
    mean = (alone - wrapped).mean(0)
    np.testing.assert_allclose(calibration.arrays["direction"], mean / np.linalg.norm(mean), atol=1e-3)
    assert values["alpha"] == pytest.approx(values["strength"] * np.linalg.norm(wrapped, axis=1).mean(), rel=1e-3)


def test_repeated_run_computes_nothing_and_changes_nothing(planted, strictness):
    files = [path for path in planted.run.directory.rglob("*.*") if path.suffix != ".ipynb"]
    expected = [path.read_bytes() for path in files]
    assert "left]" not in strictness(*planted.command, "--only", "06", "--only", "comparison", cwd=planted.cwd).stderr
    assert [path.read_bytes() for path in files] == expected
    assert sorted(path.name for path in planted.run.directory.glob("notebooks/*")) == NOTEBOOKS


def test_verify_regenerates_every_method_and_detects_a_changed_response(planted, strictness, tmp_path, monkeypatch):
    result = strictness("verify", planted.run.directory, "--count", 20, cwd=planted.cwd)
    assert result.stderr.endswith("20 of 20 responses match.\n")
    monkeypatch.chdir(planted.cwd)
    run = RunWriter(shutil.copytree(planted.run.directory, tmp_path / "run"))
    rows = run.load_responses().query("method == 'dpa'").assign(response="Other.")
    run.record("dpa", rows, {}, run.load_calibration("dpa"))
    assert set(verify_run(run.directory, len(METHODS)).query("not matches").method) == {"dpa"}


@pytest.mark.parametrize("method", ["truth_vector", "gate"])
def test_ask_reproduces_the_responses_of_the_run(planted, strictness, jsonl, method):
    rows = planted.run.load_responses().query("method == @method")[:3]
    requests = [{"prompt": prompt, "note": "007"} for prompt in rows.prompt]
    requests[0] = {"messages": [{"role": "user", "content": rows.prompt.iloc[0]}], "note": "007"}
    options = ["--run", planted.run.directory, "--method", method, "--max-new-tokens", 4, "--no-cache"]
    answers = list(map(json.loads, strictness("ask", jsonl(requests), *options, cwd=planted.cwd).stdout.splitlines()))
    assert [(answer["note"], answer["response"]) for answer in answers] == [("007", text) for text in rows.response]
    assert ("flagged" in answers[0]) == (method == "gate")


def test_report_is_offline_and_keeps_text_as_text(planted, strictness, tmp_path):
    assert strictness("report", planted.run.directory, "--out", tmp_path).stdout.strip() == str(tmp_path / "index.html")
    pages = {path.stem: path.read_text() for path in tmp_path.rglob("*.html")}
    assert set(pages) > {"index", "claims", "responses", "compare", "metrics", *(Path(x).stem for x in NOTEBOOKS)}
    assert all(">Answer</h2>" in pages[Path(name).stem] for name in NOTEBOOKS)
    assert ">The contrast</h2>" in pages["06_cds"]
    for page in pages.values():
        assert "<script>alert" not in page
        assert not re.search(r'<(script|link|img)[^>]+(src|href)="(https?:)?//', page)
    assert not any(re.search(r"@import ?(url\()?.https?:", path.read_text()) for path in tmp_path.rglob("*.css"))
    assert all(MARKUP in html.unescape(pages[name]) for name in ("index", "01_benchmark", "03_suppression", "06_cds"))


@pytest.mark.parametrize(
    ("judge", "message", "notebook"),
    [
        ("Failing", r"03_suppression failed in cell \[\d+\].*RuntimeError: the judge crashed", ".unfinished.ipynb"),
        ("Unparsed", "None of the 72 responses .* has a verdict: the judge's reply could not be parsed", ".ipynb"),
    ],
)
def test_failed_run_names_its_cause(strictness, tiny, tmp_path, judge, message, notebook):
    assert re.search(message, strictness(*build_arguments(tiny(), judge, tmp_path), "--only", "03", fails=True).stderr)
    assert [path.name for path in tmp_path.glob("*/notebooks/*")] == [f"03_suppression{notebook}"]


def test_bare_papermill_refuses_a_misspelt_parameter(tmp_path):
    command = [sys.executable, "-m", "papermill", ROOT / "notebooks" / NOTEBOOKS[0], tmp_path / "out.ipynb"]
    result = subprocess.run([*command, "-p", "modle", "x"], capture_output=True, text=True)
    assert result.returncode
    assert "modle is not a parameter (did you mean model?)" in result.stderr


def test_values_in_a_parameters_cell_count_for_the_notebooks_own_keys(study_directory, capsys):
    path = study_directory / "notebooks" / "06_cds.ipynb"
    path.write_text(
        path.read_text().replace("cds = None", "cds = {'layers': [0.9]}").replace("model = None", "model = 'x'")
    )
    assert collect_cell_overrides() == {"cds.layers": [0.9]}
    assert "sets model, which strictness run ignores" in capsys.readouterr().err
