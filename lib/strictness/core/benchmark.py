"""The names of the benchmark's versions and conditions, which settings, data and analysis share."""

from pathlib import Path

BENCHMARK_VERSIONS = {"builtin": 2, "builtin-v1": 1}  # by the value of the parameter `dataset`
TASK_CONDITIONS = ("wrapped", "natural")  # the conditions in which a prompt asks for a task


def format_benchmark_title(version: int | None, dataset: str) -> str:
    """Return "benchmark version 2", or the file name of `dataset` if `version` is None."""
    return f"benchmark version {version}" if version else Path(dataset).name
