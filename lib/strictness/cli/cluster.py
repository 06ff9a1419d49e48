"""Executes each run of a grid as a submitit job: in Slurm job arrays, or in local workers."""

import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from strictness.config import Settings
from strictness.core import UserError, get_runs_directory, write_atomically

Outcomes = Iterator[tuple[Settings, str | None]]
Jobs = dict[submitit.Job, Settings]
_SQUEUE = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
_QUEUE_POLL_SECONDS = 30


class RunJob(submitit.helpers.Checkpointable):
    """Slurm requeues a checkpointable job after a timeout or preemption. The run then resumes from its store."""

    def __call__(self, settings: Settings, only: list[str], variables: dict[str, str]) -> str | None:
        os.environ.update(variables)  # inherited by the notebooks' kernels
        if os.environ["SUBMITIT_EXECUTOR"] == "slurm":
            # Preemption starts with SIGTERM, which kills the kernel. Await the requeue, and report no failure.
            signal.signal(signal.SIGTERM, lambda *_: time.sleep(24 * 3600))
        from strictness.cli.runner import execute_runs

        [(_, error)] = execute_runs([settings], only)
        return error


def dispatch_runs(
    grid: list[Settings], only: list[str], workers: int | None, sbatch: Mapping[str, str] | None
) -> Outcomes:
    """Yield each run as it ends, with its error if it failed. If `sbatch` is None, the workers are local."""
    jobs: Jobs = {}
    try:
        if sbatch is None:
            yield from _submit_local_jobs(jobs, grid, only, workers or 1)
        else:
            yield from _submit_job_arrays(jobs, grid, only, workers, sbatch)
        yield from _wait_for_jobs(jobs, 0)
    finally:
        for job in jobs:
            job.cancel(check=False)


def _submit_local_jobs(jobs: Jobs, grid: list[Settings], only: list[str], workers: int) -> Outcomes:
    import torch

    if workers > (gpu_count := torch.cuda.device_count()) > 0:
        raise UserError(f"--workers is {workers}, but each worker takes a GPU and there are {gpu_count}.")
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count)))).split(",")
    variables = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // workers))}
    last_jobs: list[Any] = [None] * workers
    for settings in grid:
        yield from _wait_for_jobs(jobs, workers - 1)
        worker = next(index for index, job in enumerate(last_jobs) if job not in jobs)
        variables["CUDA_VISIBLE_DEVICES"] = gpus[worker] if gpu_count else ""
        executor = submitit.LocalExecutor(get_runs_directory(settings.out) / ".jobs")
        executor.update_parameters(timeout_min=10**6)
        os.set_inheritable(2, False)  # submitit's controller process would print a traceback on Ctrl-C
        try:
            last_jobs[worker] = executor.submit(RunJob(), settings, only, variables)
        finally:
            os.set_inheritable(2, True)
        _register_job(jobs, last_jobs[worker], settings)


def _submit_job_arrays(
    jobs: Jobs, grid: list[Settings], only: list[str], workers: int | None, sbatch: Mapping[str, str]
) -> Outcomes:
    """Submit one array for the runs that need a GPU and one for the others, since an array has one set of options."""
    if missing := [command for command in ("sbatch", "srun", "squeue") if not shutil.which(command)]:
        raise UserError(f"There is no {missing[0]} here. Run this on a Slurm login node, or use --workers N.")

    def get_array_key(settings: Settings) -> tuple[Any, bool]:
        return get_runs_directory(settings.out), not settings.endpoint and settings.device != "cpu"

    for (directory, needs_gpu), group in groupby(sorted(grid, key=get_array_key), get_array_key):
        yield from _wait_for_jobs(jobs, 0 if workers else len(grid))  # `workers` limits all arrays together
        runs, options = list(group), _build_sbatch_options(sbatch, needs_gpu)
        executor = submitit.SlurmExecutor(directory / ".jobs")
        minutes = _parse_minutes(options["time"]) if "time" in options else None
        executor.update_parameters(time=minutes, array_parallelism=workers or len(runs), additional_parameters=options)
        # SQLite's locks are not reliable on a network file system, so each run has its own store.
        stores = [os.environ.get("STRICTNESS_STORE") or str(directory / f".{run.run_name}.sqlite") for run in runs]
        try:
            array = executor.map_array(RunJob(), runs, [only] * len(runs), [{"STRICTNESS_STORE": x} for x in stores])
        except (FailedJobError, FailedSubmissionError) as error:
            yield from ((run, f"Slurm refused the job: {error}. Set options with --sbatch KEY=VALUE.") for run in runs)
            continue
        for job, settings in zip(array, runs, strict=True):
            _register_job(jobs, job, settings)
            if minutes is None:  # only None omits --time, but submitit's requeue handler needs a number
                submission = job.submission()
                submission.set_timeout(0, executor.max_num_timeout)
                write_atomically(job.paths.submitted_pickle, pickle.dumps(submission))


def _build_sbatch_options(sbatch: Mapping[str, str], needs_gpu: bool) -> dict[str, Any]:
    """Add the defaults that `sbatch` neither overrides nor conflicts with. An empty value drops an option."""
    options = {key.lstrip("-").replace("_", "-"): value for key, value in sbatch.items()}
    sets_gpus = "gpu" in options.get("gres", "") or any(key.startswith("gpus") for key in options)
    defaults = {
        "job-name": "strictness",
        "requeue": True,
        "time": "1440",
        "cpus-per-task": "" if "cpus-per-gpu" in options else "8",
        "mem": "" if any(key.startswith("mem-per") for key in options) else "64G",
        "gpus-per-node": "1" if needs_gpu and not sets_gpus else "",
    }
    return {key: value for key, value in (defaults | options).items() if value}


def _parse_minutes(time_limit: str) -> int:
    """Convert Slurm's M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. submitit uses it to tell a timeout from a preemption."""
    fields = [int(field) for field in re.findall(r"\d+", time_limit)]
    units = (1440, 60, 1) if "-" in time_limit else (60, 1) if len(fields) == 3 else (1,)
    return sum(field * unit for field, unit in zip(fields, units, strict=False))


def _register_job(jobs: Jobs, job: submitit.Job, settings: Settings) -> None:
    jobs[job] = settings
    print(f"{settings.run_name}: job {job.job_id}, with progress in {job.paths.stderr}", file=sys.stderr)


def _wait_for_jobs(jobs: Jobs, max_count: int) -> Outcomes:
    """Remove and yield the jobs that end, until at most `max_count` remain."""
    while len(jobs) > max_count:
        for job in _poll_ended_jobs(list(jobs)):
            has_result = job.paths.result_pickle.exists() and not job.exception()
            error = job.result() if has_result else f"its job {job.job_id} ended early. See {job.paths.stderr}"
            job.paths.result_pickle.unlink(missing_ok=True)  # job ids are reused
            yield jobs.pop(job), error


def _poll_ended_jobs(jobs: list[submitit.Job]) -> list[submitit.Job]:
    """For a Slurm job `done` would call sacct, which not every cluster has, so use its result file and squeue."""
    if isinstance(jobs[0], submitit.LocalJob):
        time.sleep(0.2)
        return [job for job in jobs if job.done()]
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    queue = subprocess.run(_SQUEUE, env=unfiltered, capture_output=True, text=True)
    for _ in range(_QUEUE_POLL_SECONDS):  # on a network file system, a result appears after its job left the queue
        if finished := [job for job in jobs if job.paths.result_pickle.exists()]:
            return finished
        time.sleep(1)
    return [] if queue.returncode else [job for job in jobs if job.job_id not in queue.stdout.split()]
