"""Run directories: reading, writing and invalidation, executed notebooks, and the reuse of published runs."""

from strictness.runs.notebooks import (
    SourceNotebook,
    find_notebook,
    list_source_notebooks,
    retire_unfinished_notebook,
    save_executed_notebook,
)
from strictness.runs.published import (
    find_published_run,
    find_repeated_run,
    list_published_runs,
    load_published_calibration,
    resolve_calibration,
    seed_store,
)
from strictness.runs.run import Run, read_json_lines
from strictness.runs.writer import SHARED_METHOD_KEYS, RunWriter

__all__ = [
    "SHARED_METHOD_KEYS", "Run", "RunWriter", "SourceNotebook", "find_notebook", "find_published_run",
    "find_repeated_run", "list_published_runs", "list_source_notebooks", "load_published_calibration",
    "read_json_lines", "resolve_calibration", "retire_unfinished_notebook", "save_executed_notebook", "seed_store",
]  # fmt: skip
