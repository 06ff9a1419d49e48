"""Interruptions, shared stores, grids with a failing run, dry runs, and the installed package."""

import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from strictness.cli.cost import estimate_response_count
from strictness.config import validate_settings
from strictness.data import PromptPlan
from strictness.runs import list_source_notebooks

ROOT = Path(__file__).parents[2]
VARIABLES = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
STRICTNESS = Path(sys.executable).with_name("strictness")


def build_arguments(model, out, **more):
    values = {"model": model, "judge": "{plugin: 'planted:Slow'}", "max_new_tokens": 8} | more
    options = [str(part) for pair in values.items() for part in ("-p", *pair)]
    return ["run", "params/smoke.yml", "--only", "03", "--out", str(out), *options]


def load_stored_keys(out, kind):
    with (
        suppress(sqlite3.OperationalError),
        closing(sqlite3.connect(f"file:{out}/.store.sqlite?mode=ro", uri=True)) as db,
    ):
        return dict(db.execute("SELECT key, rowid FROM results WHERE kind = ?", [kind]))
    return {}


def read_results(out):
    return [next(out.glob(f"tiny*/{name}")).read_bytes() for name in ("responses.jsonl", "metrics.csv")]


@pytest.fixture(scope="module")
def grid(strictness, tiny, tmp_path_factory):
    """Two local workers on one store, with a run that cannot start and a second seed that repeats the first's work."""
    out = tmp_path_factory.mktemp("grid")
    models = json.dumps([tiny(), str(out / "absent"), {"model": tiny(), "name": "again"}])
    command = [part.replace("model", "models") if part == "model" else part for part in build_arguments(models, out)]
    return out, strictness(*command, "--workers", 2, fails=True)


def test_failed_run_spares_the_others_and_two_runs_share_a_store(grid):
    out, result = grid
    assert sorted(Path(line).name for line in result.stdout.split()) == ["again", "tiny-llama-n12"]
    assert "absent-n12 failed: Cannot open the model" in result.stderr
    assert result.stderr.endswith("1 of 3 runs failed: absent-n12.\n")
    assert (out / "again" / "responses.jsonl").read_bytes() == read_results(out)[0]
    with closing(sqlite3.connect(out / ".store.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_run_resumes_after_full_disk_sigint_and_sigkill(grid, strictness, tiny, tmp_path):
    command, verdicts = [STRICTNESS, *build_arguments(tiny(), tmp_path)], {}

    def fill_disk():  # no file may pass 24 kB, which the store does halfway through the responses
        resource.setrlimit(resource.RLIMIT_FSIZE, (24_000, 24_000))

    full = subprocess.run(command, cwd=ROOT, env=VARIABLES, preexec_fn=fill_disk, capture_output=True, text=True)
    assert full.returncode
    assert full.stderr.splitlines()[-1].startswith(("strictness: ", "The work so far is kept"))
    assert 0 < len(load_stored_keys(tmp_path, "responses")) < 54
    for stop_signal in (signal.SIGINT, signal.SIGKILL):
        process = subprocess.Popen(command, cwd=ROOT, env=VARIABLES, stderr=subprocess.DEVNULL)
        while len(load_stored_keys(tmp_path, "verdicts")) <= len(verdicts):
            assert process.poll() is None
            time.sleep(0.05)
        kernels = psutil.Process(process.pid).children(recursive=True)
        for target in [process, *kernels * (stop_signal == signal.SIGKILL)]:
            target.send_signal(stop_signal)
        assert process.wait(15)
        psutil.wait_procs(kernels, 30)
        assert verdicts.items() < load_stored_keys(tmp_path, "verdicts").items()
        verdicts = load_stored_keys(tmp_path, "verdicts")
    assert not list(tmp_path.glob("*/notebooks/03_suppression.ipynb"))
    strictness(*command[1:])
    assert verdicts.items() <= load_stored_keys(tmp_path, "verdicts").items()
    assert read_results(tmp_path) == read_results(grid[0])


def test_dry_run_lists_runs_and_missing_resources(strictness, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-secret")
    monkeypatch.delenv("XAI_API_KEY", raising=False)
    plan = strictness("run", "params/paper.yml", "--dry-run", "--out", tmp_path / "runs").stdout
    assert plan.count("generations") == 8
    assert "a key in XAI_API_KEY" in plan
    assert "OPENAI_API_KEY" not in plan
    assert not (tmp_path / "runs").exists()


def test_count_of_responses_grows_with_the_variants():
    plans = [PromptPlan(validate_settings({"methods": [], "variants": count})) for count in (1, 10)]
    low, high = (estimate_response_count(plan, list_source_notebooks()) for plan in plans)
    assert high - low == 9 * (300 + 150)


def test_installed_wheel_runs_outside_the_checkout_and_without_quarto(tiny, tmp_path):
    """The wheel's dependencies are this environment's, seen from a new one."""

    def run(*command, cwd=tmp_path):
        variables = VARIABLES | {"PATH": "/usr/bin:/bin"}
        return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=True)

    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "env")
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/strictness"
    run(python, "-m", "pip", "install", "--no-deps", "--no-index", "--ignore-installed", *tmp_path.glob("*.whl"))
    assert str(tmp_path) in run(python, "-c", "import strictness.core as x; print(x.PACKAGED_STUDY)").stdout
    run(command, "init", "study")
    result = run(command, *build_arguments(tiny(), "runs", judge="{plugin: 'planted:Planted'}"), cwd=tmp_path / "study")
    assert (Path(result.stdout.strip()) / "metrics.csv").exists()
    assert "The report needs Quarto" in result.stderr
    (tmp_path / "study/params/quick.yml").write_text("mine")
    with pytest.raises(subprocess.CalledProcessError):
        run(command, "init", "study")
    assert (tmp_path / "study/params/quick.yml").read_text() == "mine"
