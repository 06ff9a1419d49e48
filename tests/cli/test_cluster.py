"""Dispatch to local workers and to a fake Slurm with no sacct. In the jobs, a stub replaces the notebook runner."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from strictness.cli import cluster
from strictness.config import validate_settings
from strictness.core import UserError

# A run's name selects its behaviour. `kernel` stands for the notebook's process, which receives the job's signals too.
STUB_RUNNER = """
import json, os, pathlib, subprocess, sys, types

def execute_runs(grid, only):
    (settings,) = grid
    path = pathlib.Path(settings.out) / f"{settings.name}.json"
    kernel = subprocess.Popen(["sleep", "60" if settings.name.startswith("slow") and not path.exists() else "0"])
    record = dict(environment=dict(os.environ), set=sorted(settings.model_fields_set), only=only, pid=os.getpid())
    path.with_suffix(".tmp").write_text(json.dumps(record))
    path.with_suffix(".tmp").replace(path)
    if settings.name == "crash":
        os._exit(9)
    try:
        yield settings, "the kernel died" if kernel.wait() else "no such model" if settings.name == "bad" else None
    finally:
        kernel.kill()

sys.modules["strictness.cli.runner"] = types.ModuleType("runner")
sys.modules["strictness.cli.runner"].execute_runs = execute_runs
"""
# A task is in the queue while its file in queue/ exists. The file holds its process group.
SLURM_COMMANDS = {
    "sbatch": """
        grep -q partition=absent "$1" && { echo "invalid partition" >&2; exit 1; }
        id=$(( $(ls $STATE/scripts | wc -l) + 100 )); cp "$1" $STATE/scripts/$id
        last=$(sed -n 's/^#SBATCH --array=0-\\([0-9]*\\).*/\\1/p' "$1")
        for task in $(seq 0 ${last:-0}); do
            export SLURM_JOB_ID=$id JOB=$id
            [ -n "$last" ] && export SLURM_ARRAY_JOB_ID=$id SLURM_ARRAY_TASK_ID=$task JOB=${id}_$task
            touch $STATE/queue/$JOB
            (while bash $STATE/scripts/$id; rm $STATE/requeue.$JOB; do :; done; rm $STATE/queue/$JOB) &>/dev/null &
        done
        echo "Submitted batch job $id"
    """,
    "srun": """
        echo $$ > $STATE/queue/$JOB; log=$(dirname "$3")/${JOB}_0_log.err; shift 5
        exec setsid "$@" &>> "$log"
    """,
    "squeue": '[[ "$*" == *--all* && "$*" == *--array* && -z "$SQUEUE_PARTITION" ]] && ls $STATE/queue; true',
    "scontrol": "touch $STATE/$1.$2",
    "scancel": "echo $1 >> $STATE/cancelled; kill -KILL -- -$(cat $STATE/queue/$1)",
}


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    """The fake cluster's state directory, which is also the runs directory."""
    for name in ("bin", "queue", "scripts"):
        (tmp_path / name).mkdir()
    for name, script in SLURM_COMMANDS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{script}")
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "bin" / "sitecustomize.py").write_text(STUB_RUNNER)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "bin"))
    monkeypatch.setenv("STATE", str(tmp_path))
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    monkeypatch.setattr(cluster, "_QUEUE_POLL_SECONDS", 1)
    return tmp_path


def create_grid(directory, *names, **values):
    return [validate_settings({"name": name, "out": str(directory)} | values) for name in names]


def collect_errors(grid, workers=None, sbatch=None):
    return {settings.name: error for settings, error in cluster.dispatch_runs(grid, ["03"], workers, sbatch)}


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def load_record(directory, name):
    wait_until((directory / f"{name}.json").exists)
    return json.loads((directory / f"{name}.json").read_text())


def load_options(script):
    lines = [line.removeprefix("#SBATCH --") for line in script.read_text().splitlines() if line.startswith("#SBATCH")]
    return dict(line.partition("=")[::2] for line in lines)


def test_slurm_arrays_have_their_runs_resources_and_a_failure_spares_the_other_runs(state):
    grid = [*create_grid(state, "good", "bad", "crash"), *create_grid(state, "cpu", device="cpu")]
    errors = collect_errors(grid, 2, {"partition": "hidden"})
    assert errors.pop("crash").startswith("its job 101_2 ended early")
    assert errors == {"good": None, "bad": "no such model", "cpu": None}
    cpu, gpu = (load_options(state / "scripts" / name) for name in ("100", "101"))
    expected = {"time": "1440", "cpus-per-task": "8", "mem": "64G", "partition": "hidden", "requeue": ""}
    assert cpu.items() >= expected.items()
    assert "gpus-per-node" not in cpu
    assert gpu.items() >= (expected | {"gpus-per-node": "1", "array": "0-2%2"}).items()
    record = load_record(state, "good")
    assert (record["set"], record["only"]) == (sorted(grid[0].model_fields_set), ["03"])
    assert record["environment"]["STRICTNESS_STORE"] == str(state / ".good.sqlite")


@pytest.mark.parametrize(
    ("time_limit", "signals", "logged"),
    [
        ("1-00:00:00", [signal.SIGTERM, signal.SIGUSR2], "this job is preempted"),
        ("5", [signal.SIGUSR2], "this job is timed-out"),
        ("", [signal.SIGUSR2], "this job is timed-out"),
    ],
)
def test_preempted_or_timed_out_job_is_requeued_and_finishes(state, time_limit, signals, logged):
    with ThreadPoolExecutor() as pool:
        errors = pool.submit(collect_errors, create_grid(state, "slow", "good"), None, {"time": time_limit})
        process_group = load_record(state, "slow")["pid"]
        for number in signals:
            os.killpg(process_group, number)
            time.sleep(0.3)
        assert errors.result() == {"slow": None, "good": None}
    assert load_record(state, "slow")["pid"] != process_group
    assert logged in (state / ".jobs" / "100_0_0_log.err").read_text()
    assert load_options(state / "scripts" / "100").get("time", "") == time_limit


@pytest.mark.parametrize(
    ("time_limit", "minutes"),
    [
        ("600", 600),
        ("90:30", 90),
        ("2:30:00", 150),
        ("2-3", 3060),
        ("1-2:30", 1590),
        ("1-0:0:5", 1440),
        ("UNLIMITED", 0),
    ],
)
def test_slurm_time_formats(time_limit, minutes):
    assert cluster._parse_minutes(time_limit) == minutes


@pytest.mark.parametrize(
    ("sbatch", "dropped"),
    [
        ({"gres": "gpu:a100:1"}, {"gpus-per-node"}),
        ({"gres": "scratch:10G"}, set()),
        ({"gpus": "2", "mem_per_cpu": "4G"}, {"gpus-per-node", "mem"}),
        ({"cpus-per-gpu": "4", "mem": ""}, {"cpus-per-task", "mem"}),
    ],
)
def test_defaults_that_conflict_with_sbatch_options_are_dropped(sbatch, dropped):
    assert set(cluster._build_sbatch_options({}, True)) - set(cluster._build_sbatch_options(sbatch, True)) == dropped


def test_refused_submission_fails_its_runs_with_slurms_message(state):
    errors = collect_errors(create_grid(state, "a", "b"), sbatch={"partition": "absent"})
    assert [error.split(".")[0] for error in errors.values()] == ["Slurm refused the job: invalid partition"] * 2


def test_missing_slurm_is_a_user_error(state, monkeypatch):
    monkeypatch.setenv("PATH", str(state))
    with pytest.raises(UserError, match="no sbatch here"):
        collect_errors(create_grid(state, "a"), sbatch={})


def test_interrupt_cancels_unfinished_slurm_jobs(state):
    outcomes = cluster.dispatch_runs(create_grid(state, "good", "slow"), [], None, {})
    assert next(outcomes)[0].name == "good"
    with pytest.raises(KeyboardInterrupt):
        outcomes.throw(KeyboardInterrupt)
    assert (state / "cancelled").read_text().split() == ["100_1"]


def test_each_local_worker_has_its_own_gpu_and_a_failure_spares_the_other_runs(state, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-7")
    with pytest.raises(UserError, match="there are 2"):
        collect_errors(create_grid(state, "a"), 3)
    outcomes = cluster.dispatch_runs(create_grid(state, "slow", "crash", "good"), [], 2, None)
    assert "ended early" in next(outcomes)[1]
    assert next(outcomes)[1] is None
    records = [load_record(state, name) for name in ("slow", "crash", "good")]
    assert [record["environment"]["CUDA_VISIBLE_DEVICES"] for record in records] == ["5", "GPU-7", "GPU-7"]
    outcomes.close()
    wait_until(lambda: not psutil.pid_exists(records[0]["pid"]), timeout=10)


def test_ctrl_c_ends_local_workers_without_a_traceback(state):
    program = f"""
import contextlib, sys, unittest.mock
sys.modules["torch"] = unittest.mock.Mock(**{{"cuda.device_count.return_value": 0, "get_num_threads.return_value": 1}})
from strictness.cli.cluster import dispatch_runs
from strictness.config import validate_settings
with contextlib.suppress(KeyboardInterrupt):
    list(dispatch_runs([validate_settings({{"name": "slow", "out": {str(state)!r}}})], [], 1, None))
"""
    process = subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True, process_group=0)
    load_record(state, "slow")
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=10)[1]
