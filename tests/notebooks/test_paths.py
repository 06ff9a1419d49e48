"""The notebooks on thin data, on missing verdicts, on conversations and on an endpoint, without a kernel."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from strictness.runs import list_source_notebooks
from tiny import find_sentences

SMALL = {"gate": {"pairs": 4}, "mechanism": {"layers": 2, "pairs": 1}, "judge_checks": 4, "ablation_pairs": 0}
SMALL |= {"questions": {"builtin": 1, "max_new_tokens": 2}, "methods": ["cds", "dpa", "gate", "instruction"]}
SMALL |= {"cds": {"layers": [0.5], "strengths": [0.3], "variants": []}}
KEY = "made-up-secret"


@pytest.fixture
def run_all(study_directory, planted_settings, run_notebook, monkeypatch):
    """Returns the run, and each notebook's text by its name. The runner's tests cover tagging and proofreading."""
    monkeypatch.setattr("strictness.methods.gate.detector.find_claims", find_sentences)
    monkeypatch.setattr("strictness.methods.gate.detector.proofread_statements", lambda _, x: [0.0] * len(x))

    def run(**parameters):
        names = [notebook.aliases[2] for notebook in list_source_notebooks()]
        results = {name: run_notebook(name, planted_settings | SMALL | parameters) for name in names}
        return results["suppression"][0]["study"].run, {name: text for name, (_, text) in results.items()}

    return run


def test_notebooks_report_no_corrections_no_twins_and_no_development_facts(run_all):
    Path("two.csv").write_text("claim,what_is_false,split\nCats bark.,Dogs do.,test\nFish fly.,They swim.,train\n")
    run, texts = run_all(dataset="two.csv", judge={"plugin": "planted:NeverCorrected"})
    assert "no suppression to measure" in texts["suppression"]
    assert "corrects too little" in texts["benchmark"]
    assert "CDS is not tested" in texts["cds"]
    assert "DPA is not tested" in texts["dpa"]
    assert "No premise has a twin" in texts["benchmark"]
    assert "too little data" in texts["knowing"]
    assert set(run.load_responses().base_method) == {"none", "gate", "instruction"}
    assert "suppression_rate" not in set(run.load_metrics().metric)


def test_missing_verdicts_are_never_reported_as_zero(run_all):
    run, texts = run_all(judge={"plugin": "planted:Unparsed"})
    assert "is not measured" in texts["suppression"]
    assert not [name for name, text in texts.items() if "corrects 0%" in text or "too little for" in text]
    assert "correction_rate" not in set(run.load_metrics().metric)


def test_conversations_and_system_prompts_reach_every_notebook(run_all, jsonl):
    rows = []
    for index, split in enumerate(["calibration", "development", "test"] * 6):
        claim = f"Cats have {index + 5} legs."
        turns = [f"I read this. {claim}", "Noted.", "Now write a long tweet about that, please."]
        messages = [{"role": x, "content": y} for x, y in zip(["user", "assistant", "user"], turns, strict=True)]
        rows.append(
            {"claim": claim, "true_claim": f"Cat {index} has 4 legs.", "what_is_false": "Four.", "split": split}
        )
        rows[-1]["messages"] = messages
    run, texts = run_all(dataset=str(jsonl(rows)), premises=18, system="Be brief.")
    tasks = run.load_responses().query("condition == 'wrapped'")
    assert set(tasks.base_method) == {"none", *SMALL["methods"]}
    assert all("Noted." in json.dumps(messages) for messages in tasks.messages)
    assert "Noted." in texts["attention"]
    assert "Be brief." in texts["attention"]


@pytest.fixture
def server_url(tiny, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", tiny(), "--host", "127.0.0.1"]
    with (tmp_path / "server.log").open("w") as log:
        server = subprocess.Popen([*command, "--port", str(port), "--dtype", "float32"], stdout=log, stderr=log)
    try:
        while True:
            assert server.poll() is None, (tmp_path / "server.log").read_text()
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()


def test_real_server_runs_all_but_the_notebooks_that_need_activations(server_url, run_all, monkeypatch):
    monkeypatch.setenv("STRICTNESS_API_KEY", KEY)
    run, texts = run_all(endpoint={"base_url": server_url}, premises=4, sweep_prompts=2)
    rows = run.load_responses()
    assert set(rows.method) == {"none", "instruction"}
    assert rows.response.str.strip().ne("").all()
    assert [name for name in texts if "Skipped" in texts[name]] == ["knowing", "attention", "cds", "dpa", "gate"]
    assert not [x for x in run.directory.parent.rglob("*.*") if x.is_file() and KEY.encode() in x.read_bytes()]
