"""Conventions of the source notebooks."""

import ast
import importlib
from pathlib import Path

import nbformat
import pytest

from strictness.config import Settings, load_grid, load_notebook_settings
from strictness.runs import list_source_notebooks

QUICK = Path(__file__).parents[2] / "params" / "quick.yml"


@pytest.fixture(params=list_source_notebooks(), ids=lambda notebook: notebook.path.stem)
def cells(request):
    return [cell for cell in nbformat.read(request.param.path, 4).cells if cell.cell_type == "code"]


def test_notebook_defaults_to_the_quick_run_and_has_no_outputs(cells):
    values = {}
    exec(cells[0].source, {}, values)
    assert cells[0].metadata.tags == ["parameters"]
    assert load_notebook_settings(values) == load_grid(QUICK, {})[0]
    assert not any(cell.outputs for cell in cells)


def test_notebook_never_rebinds_a_parameter(cells):
    """A rebound parameter would change the settings when the first cells run again."""
    statements = [x for cell in cells[1:] for x in ast.parse(cell.source).body if not isinstance(x, ast.FunctionDef)]
    names = [x for statement in statements for x in ast.walk(statement) if isinstance(x, ast.Name)]
    assert not {name.id for name in names if isinstance(name.ctx, ast.Store)} & set(Settings.model_fields)


def test_notebook_imports_only_public_names(cells):
    for node in (x for cell in cells for x in ast.parse(cell.source).body if isinstance(x, ast.ImportFrom)):
        if node.module.startswith("strictness"):
            assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)
