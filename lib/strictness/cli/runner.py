"""Executes the notebooks of each run with papermill."""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

import nbformat
import papermill
from filelock import FileLock
from nbclient.exceptions import DeadKernelError

from strictness.cli.cost import describe_cost
from strictness.cli.kernel import KERNEL_ARGUMENTS, open_kernel, reset_kernel
from strictness.config import Settings, flatten_overrides
from strictness.core import ATTEMPT_VARIABLE, USER_ERRORS, UserError, get_runs_directory
from strictness.methods import get_method_attribute, list_methods, resolve_methods
from strictness.runs import (
    Run,
    SourceNotebook,
    find_notebook,
    list_source_notebooks,
    retire_unfinished_notebook,
    save_executed_notebook,
)
from strictness.study import Study


def select_notebooks(settings: Settings, only: list[str]) -> list[SourceNotebook]:
    """Select the notebooks in `only`, or else all but those of the methods that the run does not list."""
    listed = resolve_methods(settings.methods)
    if only:
        return sorted(set(map(find_notebook, only)), key=lambda notebook: notebook.path)
    owners = {name: get_method_attribute(name, "NOTEBOOK", None) for name in list_methods()}
    unlisted = set(owners.values()) - {owners[name] for name in listed}
    return [notebook for notebook in list_source_notebooks() if not unlisted & set(notebook.aliases)]


def collect_cell_overrides() -> dict[str, Any]:
    """Return the values in the notebooks' parameters cells for the keys that each depends on. They hold for all."""
    overrides: dict[str, Any] = {}
    for notebook in list_source_notebooks():
        own_keys = {key.partition(".")[0] for key in notebook.metadata["parameters"]}
        for key, value in flatten_overrides(notebook.read_parameters_cell()).items():
            is_used = key.partition(".")[0] in own_keys
            if is_used and overrides.setdefault(key, value) != value:
                raise UserError(f"{notebook.path.name} and an earlier notebook give {key} different values.")
            effect = "overrides the parameter file" if is_used else "strictness run ignores: use -p or the file"
            print(f"{notebook.path.name} sets {key}, which {effect}.", file=sys.stderr)
    return overrides


def execute_runs(grid: list[Settings], only: list[str]) -> Iterator[tuple[Settings, str | None]]:
    """Yield each run as it ends, with its error if it failed. All are validated before the first starts."""
    os.environ[ATTEMPT_VARIABLE] = str(uuid4())
    studies = []
    for settings in grid:
        try:
            study, notebooks = Study(settings), select_notebooks(settings, only)
            if not settings.endpoint:
                study.model.checkpoint.validate()
            print(describe_cost(study, notebooks), file=sys.stderr)
            studies.append((settings, study, notebooks))
        except Exception as error:  # a model's own code or tokenizer may raise anything
            yield settings, str(error) if isinstance(error, USER_ERRORS) else repr(error)
    for settings, study, notebooks in studies:
        try:
            with FileLock(get_runs_directory(settings.out) / f".{settings.run_name}.lock"), open_kernel() as kernel:
                for number, notebook in enumerate(notebooks, 1):
                    print(f"[{number}/{len(notebooks)}] {settings.run_name}: {notebook.path.stem}", file=sys.stderr)
                    execute_notebook(notebook, settings, study, kernel)
                    reset_kernel(kernel)
                    _require_verdicts(study.run)
            yield settings, None
        except USER_ERRORS as error:
            yield settings, str(error)


def execute_notebook(source: SourceNotebook, settings: Settings, study: Study, kernel: Any) -> None:
    """The executed copy gets its name only once it is complete, so a report never shows part of one."""
    path, name = study.run.directory / "notebooks" / source.path.name, source.path.stem
    unfinished_path = path.with_suffix(".unfinished.ipynb")
    path.parent.mkdir(exist_ok=True)
    retire_unfinished_notebook(unfinished_path, source)
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    advice = f"The work so far is kept, and the same command resumes. The notebook is in {unfinished_path}"
    start, previous_tables = time.monotonic(), _stat_tables(study.run)
    try:
        executed = papermill.execute_notebook(
            source.path,
            unfinished_path,
            {"parameter_file": None} | settings.model_dump(exclude_unset=True),
            kernel_name="python3",
            km=kernel,
            progress_bar=False,
            request_save_on_cell_execute=False,
            extra_arguments=list(KERNEL_ARGUMENTS),
        )
    except papermill.PapermillExecutionError as error:
        cell = f"cell [{error.exec_count}] ({error.source.strip().splitlines()[0][:70]})"
        cell += "".join(f", at {x}" for x in re.findall(r"methods/\w+\.py:\d+", "".join(error.traceback))[-1:])
        raise UserError(f"{name} failed in {cell}: {error.ename}: {error.evalue}\n{advice}") from None
    except DeadKernelError:
        raise UserError(f"The kernel died in {name}, most likely for lack of memory.\n{advice}") from None
    _clean_notebook(executed)
    parameters = source.select_parameters(study.settings.model_dump())
    tables = sorted(table for table, *_ in _stat_tables(study.run) - previous_tables)
    save_executed_notebook(path, json.loads(nbformat.writes(executed)), parameters=parameters, tables=tables)
    unfinished_path.unlink()
    for output in (output for cell in executed.cells for output in cell.get("outputs", [])):
        if sentence := output.get("metadata", {}).get("strictness", {}).get("terminal"):
            print(f"  {sentence}", file=sys.stderr)
    print(f"  done in {time.monotonic() - start:.0f} s", file=sys.stderr)


def _stat_tables(run: Run) -> set[tuple[str, int, int]]:
    return {(x.stem, x.stat().st_ino, x.stat().st_mtime_ns) for x in run.directory.glob("tables/*.jsonl")}


def _require_verdicts(run: Run) -> None:
    responses = run.load_responses()
    if len(responses) and responses.unjudged.all():
        causes = responses.failure.fillna("the judge's reply could not be parsed (see judge_reply)").value_counts()
        raise UserError(f"None of the {len(responses)} responses in {run.directory} has a verdict: {causes.idxmax()}.")


def _clean_notebook(notebook: Any) -> None:
    """Drop the cells after a `stop_notebook`, and this machine's paths, so that the run can be published as it is."""
    for index, cell in enumerate(notebook.cells):
        if cell.metadata.papermill.status != "completed":
            if not any(output.get("ename") == "SystemExit" for output in cell.get("outputs", [])):
                raise KeyboardInterrupt  # papermill swallows it
            cell.outputs = [output for output in cell.outputs if output.output_type != "error"]
            del notebook.cells[index + 1 :]
            break
    del notebook.metadata["papermill"]
    for cell in notebook.cells:
        if "injected-parameters" in cell.metadata.tags:
            cell.source = "\n".join(line for line in cell.source.split("\n") if not line.startswith("out = "))
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
