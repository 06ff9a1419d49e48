"""Altered copies of saved runs, for the report's tests."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import nbformat
import pandas as pd
from IPython.core.formatters import DisplayFormatter

from strictness.runs import save_executed_notebook

ROOT = Path(__file__).parents[1]
PUBLISHED = ROOT / "reports" / "results"
MARKUP = "<script>alert(1)</script> ``` $x$ {{< env HOME >}} {braces} <|im_end|> **b**\n```\n---\n::: x"


def copy_run(directory, change=lambda rows: rows, **manifest_changes):
    """Copy the run of release 0.1, with `change` applied to its responses."""
    shutil.copytree(ROOT / "tests" / "saved" / "release-0.1", directory)
    rows = pd.read_json(directory / "responses.jsonl", lines=True, dtype=False)
    change(rows).to_json(directory / "responses.jsonl", orient="records", lines=True)
    manifest = json.loads((directory / "manifest.json").read_text())
    (directory / "manifest.json").write_text(json.dumps(manifest | manifest_changes))
    return directory


def add_natural_requests(rows):
    """Add a natural request for each first task prompt, in which only DPA corrects, and mark every task as done."""
    natural = rows.query("condition == 'wrapped' and variant == 0").assign(condition="natural")
    is_corrected = natural.method.eq("dpa") & ~natural.claim_is_true
    natural = natural.assign(label=is_corrected.map({True: "corrected", False: "complied"}), right=True)
    return pd.concat([rows, natural.assign(prompt="Naturally: " + natural.prompt)]).assign(completed=True)


def add_notebook(directory, name, cells, verdicts=None):
    """Save an executed notebook. A cell is Markdown, or a function whose displayed values become its outputs."""

    def execute(function):
        cell = nbformat.v4.new_code_cell("first_line()\nsecond_line()")

        def append_output(value, metadata=None):
            data, own_metadata = DisplayFormatter().format(value)
            output = nbformat.v4.new_output("display_data", data, metadata=own_metadata | (metadata or {}))
            cell.outputs.append(output)

        with patch("IPython.display.display", append_output):
            function()
        return cell

    cells = [execute(cell) if callable(cell) else nbformat.v4.new_markdown_cell(cell) for cell in cells]
    cells.insert(1, nbformat.v4.new_code_cell("secret_parameter = 1", metadata={"tags": ["injected-parameters"]}))
    kernel = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python"}}
    save_executed_notebook(
        directory / "notebooks" / f"{name}.ipynb", nbformat.v4.new_notebook(cells=cells, metadata=kernel)
    )
    if verdicts is not None:
        (directory / "tables").mkdir(exist_ok=True)
        verdicts.to_frame().to_json(directory / "tables" / f"{name[:2]}_verdicts.jsonl", orient="records", lines=True)
