"""The study's source notebooks, and their executed copies in a run.

An executed copy carries its own name, checksum and parameters, so the user's files and edits are never removed.
"""

import ast
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from strictness.core import (
    PACKAGED_STUDY,
    UserError,
    compute_hash,
    find_study_directory,
    is_study_directory,
    write_json,
)

_PAPERMILL_TAGS = {"injected-parameters", "papermill-error-cell-tag"}


def _load_notebook(path: Path) -> dict[str, Any]:
    try:
        notebook = json.loads(path.read_bytes())
        return {"metadata": dict(notebook["metadata"]), "cells": list(notebook["cells"])}
    except (OSError, ValueError, KeyError, TypeError):
        return {"metadata": {}, "cells": []}


@dataclass(frozen=True)
class SourceNotebook:
    """Its `strictness` metadata lists the `methods` and `parameters` that it depends on, and counts its `responses`."""

    path: Path

    @property
    def aliases(self) -> tuple[str, ...]:
        return self.path.stem, *self.path.stem.split("_", 1)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        declared = _load_notebook(self.path)["metadata"].get("strictness", {})
        return {"methods": ["none"], "parameters": [], "responses": "0"} | declared

    def read_parameters_cell(self) -> dict[str, Any]:
        cells = [x for x in _load_notebook(self.path)["cells"] if "parameters" in x["metadata"].get("tags", [])]
        try:
            statements = ast.parse("\n".join("".join(cell["source"]) for cell in cells)).body
            return {
                ast.unparse(x.targets[0]): ast.literal_eval(x.value) for x in statements if isinstance(x, ast.Assign)
            }
        except (SyntaxError, ValueError):
            raise UserError(f"The parameters cell of {self.path} may only assign literal values.") from None

    def select_parameters(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values that this notebook depends on. A key such as `dpa.early` names part of a section."""
        paths = {key: key.partition(".")[::2] for key in self.metadata["parameters"]}
        return {key: parameters.get(a, {}).get(b) if b else parameters.get(a) for key, (a, b) in paths.items()}


def list_source_notebooks() -> list[SourceNotebook]:
    """List the study directory's notebooks or, outside a study directory, the packaged ones."""
    directory = find_study_directory()
    directory = directory if is_study_directory(directory) else PACKAGED_STUDY
    return list(map(SourceNotebook, sorted(directory.glob("notebooks/[0-9][0-9]_*.ipynb"))))


def find_notebook(name: str) -> SourceNotebook:
    """Find a source notebook by its number or name: 06, cds or 06_cds."""
    notebooks = list_source_notebooks()
    if not (matches := [notebook for notebook in notebooks if Path(name).stem.zfill(2) in notebook.aliases]):
        raise UserError(f"There is no notebook {name}. Choose from {', '.join(x.path.stem for x in notebooks)}.")
    return matches[0]


def load_execution_record(path: Path) -> dict[str, Any] | None:
    """Return None for a file that no run wrote, and {} for one of release 0.2, which has no record."""
    notebook = _load_notebook(path)
    if record := notebook["metadata"].get("strictness_execution"):
        is_unchanged = record["checksum"] == compute_hash(notebook["cells"])
        return record | {"is_unchanged": is_unchanged} if record["name"] == path.name else None
    tags = [tag for cell in notebook["cells"] for tag in cell.get("metadata", {}).get("tags", [])]
    is_source = path.name in [source.path.name for source in list_source_notebooks()]
    return {} if is_source and "injected-parameters" in tags else None


def list_executed_notebooks(run_directory: Path) -> list[Path]:
    return [x for x in sorted(run_directory.glob("notebooks/*.ipynb")) if load_execution_record(x) is not None]


def retire_notebook(path: Path) -> None:
    """Delete an executed notebook or, if the user may have edited it, rename it."""
    if (load_execution_record(path) or {}).get("is_unchanged"):
        path.unlink()
    elif path.exists():
        backup = path.with_suffix(f".edited-{compute_hash(path.read_bytes().hex())[:8]}.ipynb")
        path.replace(backup)
        print(f"{path.name} is outdated, and may hold edits of yours. It is now {backup}.", file=sys.stderr)


def retire_unfinished_notebook(path: Path, source: SourceNotebook) -> None:
    """Rename an unfinished notebook if it has a cell that neither `source` nor papermill wrote."""
    known = ["".join(cell["source"]) for cell in _load_notebook(source.path)["cells"]]
    cells = [x for x in _load_notebook(path)["cells"] if not _PAPERMILL_TAGS & set(x["metadata"].get("tags", []))]
    if any("".join(cell["source"]) not in known for cell in cells):
        retire_notebook(path)


def save_executed_notebook(path: Path, notebook: dict[str, Any], **record: Any) -> None:
    """Replace an earlier execution. `record` has the `parameters` that it used and the `tables` that it wrote."""
    record |= {"name": path.name, "checksum": compute_hash(notebook["cells"])}
    retire_notebook(path)
    write_json(path, notebook | {"metadata": notebook["metadata"] | {"strictness_execution": record}})
