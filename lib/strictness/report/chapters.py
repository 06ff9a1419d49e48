"""Turns an executed notebook into a chapter: its figures, its verdicts beside their evidence, and a closing answer."""

import base64
import html
import json
import re
from pathlib import Path
from typing import Any

import yaml

from strictness.core import UserError, write_json
from strictness.report.answers import build_answer
from strictness.report.claims import Verdict, load_earlier_releases
from strictness.report.manual import link_terms
from strictness.report.results import RunResults
from strictness.report.templating import render_macro, wrap_raw_html

Cell = dict[str, Any]
Output = dict[str, Any]
_PARAMETER_TAGS = {"parameters", "injected-parameters"}
_PLACEHOLDER = re.compile(
    r"This run (has no|lists no|has too little data to show)|There are no rows"
)  # the start of an output with no result
_CAPTION_STYLE = "opacity:.75"  # `show_figure` gives it to its caption


def write_chapter(run: RunResults, path: Path, verdicts: list[Verdict], directory: Path, has_source: bool) -> str:
    """Write the chapter of the notebook at `path` to `directory`, and return the notebook's heading."""
    notebook = json.loads(path.read_bytes())
    cells = [cell for cell in notebook["cells"] if not _PARAMETER_TAGS & set(cell["metadata"].get("tags", []))]
    for cell in cells:
        cell["source"], cell["metadata"] = "".join(cell["source"]), {}
    heading, question = _remove_heading(cells) or path.stem, _find_question(cells)
    is_recorded = "strictness_execution" in notebook["metadata"]  # release 0.2 kept no record
    number, _, topic = path.stem.partition("_")
    answer = build_answer(run, topic, verdicts, *_list_findings(cells, is_recorded))

    errata = _load_errata(run, path.stem)
    cells = _remove_empty_sections(_apply_errata(cells, errata))
    _insert_verdicts(cells, verdicts)
    _convert_figures(cells, directory / "figures" / path.stem)
    prose = [cell for cell in cells if cell["cell_type"] == "markdown"]
    for cell, text in zip(prose, link_terms([cell["source"] for cell in prose], "../"), strict=True):
        cell["source"] = text
    for output in (output for cell in cells for output in cell.get("outputs", [])):
        if markup := _get_html(output):  # for HTML outputs Quarto would load jQuery from the web
            output.update(data={"text/markdown": [wrap_raw_html(markup)]}, metadata={})

    header = render_macro("front_matter", f"{number} {heading}", run)
    notice = render_macro("chapter_notice", path.name, has_source, is_recorded, bool(errata))
    closing = [_create_cell(render_macro("answer", question, answer))] if answer else []
    cells = [_create_cell(header, "raw"), _create_cell(notice), *cells, *closing]
    cells = [cell | {"source": cell["source"].splitlines(keepends=True)} for cell in cells]  # Quarto needs lines
    metadata = {key: value for key, value in notebook["metadata"].items() if not key.startswith("strictness")}
    write_json(directory / path.name, notebook | {"cells": cells, "metadata": metadata})
    return heading


def _create_cell(source: str, cell_type: str = "markdown") -> Cell:
    return {"cell_type": cell_type, "metadata": {}, "source": source}


def _create_output(markup: str) -> Output:
    return {"output_type": "display_data", "metadata": {}, "data": {"text/html": markup}}


def _get_html(output: Output) -> str:
    return "".join(output.get("data", {}).get("text/html", ""))


def _get_text(output: Output) -> str:
    return html.unescape(re.sub(r"<[^>]*>", "", _get_html(output)))


def _remove_heading(cells: list[Cell]) -> str | None:
    if not cells or cells[0]["cell_type"] != "markdown" or not (heading := re.match(r"# (.+)", cells[0]["source"])):
        return None
    cells[0]["source"] = cells[0]["source"][heading.end() :]
    return heading[1]


def _find_question(cells: list[Cell]) -> str:
    """A notebook opens with its question in bold."""
    question = re.match(r"\s*\*\*([^*]+\?)\*\*", cells[0]["source"]) if cells else None
    return " ".join(question[1].split()) if question else ""


def _list_findings(cells: list[Cell], is_recorded: bool) -> tuple[list[str], list[str]]:
    """Return the sentences of `show_finding`, and those of `show_warning`."""
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    if not is_recorded:
        return [x for x in map(_get_text, outputs) if x.startswith(tuple(load_earlier_releases()["findings"]))], []
    marks = [mark for output in outputs if "terminal" in (mark := output.get("metadata", {}).get("strictness", {}))]
    return [x["terminal"] for x in marks if "is_warning" not in x], [x["terminal"] for x in marks if "is_warning" in x]


def _load_errata(run: RunResults, notebook_name: str) -> list[dict[str, str]]:
    """Load a notebook's entries in the run's errata.yml. docs/report.md describes the file."""
    path = run.directory / "errata.yml"
    try:
        entries = (yaml.safe_load(path.read_bytes()) or {}).get(notebook_name, []) if path.exists() else []
        return [
            {"text": str(x["text"])} | {key: str(x[key]) for key in x.keys() & {"replacement", "note"}} for x in entries
        ]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):
        raise UserError(f"{path} must map each notebook's name to a list of entries that have a `text`.") from None


def _apply_errata(cells: list[Cell], errata: list[dict[str, str]]) -> list[Cell]:
    """Replace `text` in prose and captions, or add a `note` after each output that contains it. No result changes."""
    for cell in cells:
        for entry in (entry for entry in errata if "replacement" in entry):
            if cell["cell_type"] == "markdown":
                cell["source"] = cell["source"].replace(entry["text"], entry["replacement"])
            for output in cell.get("outputs", []):
                if _CAPTION_STYLE in _get_html(output) and entry["text"] in (caption := _get_text(output)):
                    caption = html.escape(caption.replace(entry["text"], entry["replacement"]))
                    output["data"] = {"text/html": f'<div style="{_CAPTION_STYLE}">{caption}</div>'}
        for index, output in reversed(list(enumerate(cell.get("outputs", [])))):
            notes = [entry["note"] for entry in errata if "note" in entry and entry["text"] in _get_text(output)]
            cell["outputs"][index + 1 : index + 1] = [_create_output(render_macro("note", note)) for note in notes]
    return cells


def _split_sections(cells: list[Cell]) -> list[list[Cell]]:
    """Split `cells` before each cell that starts with a second-level heading."""
    sections: list[list[Cell]] = [[]]
    for cell in cells:
        if cell["cell_type"] == "markdown" and cell["source"].startswith("## "):
            sections.append([])
        sections[-1].append(cell)
    return sections


def _remove_empty_sections(cells: list[Cell]) -> list[Cell]:
    """Remove each section whose outputs all say that the run has nothing to show."""

    def is_empty(section: list[Cell]) -> bool:
        outputs = [output for cell in section for output in cell.get("outputs", [])]
        return bool(outputs) and all(_PLACEHOLDER.match(_get_text(output)) for output in outputs)

    introduction, *sections = _split_sections(cells)
    return introduction + [cell for section in sections if not is_empty(section) for cell in section]


def _insert_verdicts(cells: list[Cell], verdicts: list[Verdict]) -> None:
    """Give each verdict an anchor: in place of the notebook's sentence, or else at the end of its section."""
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    texts = list(map(_get_text, outputs))
    for output, text in zip(outputs, texts, strict=True):
        if verdicts and ">verdict</th>" in _get_html(output) and all(row["claim"] in text for row in verdicts):
            output.update(_create_output(render_macro("verdict_table", verdicts, None)))
    sections = _split_sections(cells)
    for row in verdicts:
        block = render_macro("verdict_block", row)
        index = next((i for i, text in enumerate(texts) if text.startswith(f"{row['claim']}: ")), None)
        if index is not None:
            outputs[index].update(_create_output(block))
            texts[index] = ""
            continue
        start = f"## {row.get('section')}"
        section = next((x for x in sections[1:] if x[0]["source"].startswith(start)), sections[-1])
        section.append(_create_cell(wrap_raw_html(block)))
    cells[:] = [cell for section in sections for cell in section]


def _convert_figures(cells: list[Cell], prefix: Path) -> None:
    """Save each PNG output as `prefix`-N.png, and replace it and its caption by a <figure>."""
    prefix.parent.mkdir(exist_ok=True)
    figure_count = 0
    for cell in (cell for cell in cells if cell.get("outputs")):
        remaining, cell["outputs"] = cell["outputs"], []
        while remaining:
            output = remaining.pop(0)
            if "image/png" in output.get("data", {}):
                figure_count += 1
                has_caption = remaining and _CAPTION_STYLE in _get_html(remaining[0])
                caption = _get_text(remaining.pop(0)) if has_caption else ""
                output = _create_output(_save_figure(output, caption, f"{prefix}-{figure_count}"))
            cell["outputs"].append(output)


def _save_figure(output: Output, caption: str, stem: str) -> str:
    """Return the figure's HTML. Before release 0.4, a figure had no narrow copy, and its caption as its alt text."""
    metadata = output.get("metadata", {})
    images = {"": output["data"]["image/png"], "-narrow": metadata.get("strictness", {}).get("narrow_png")}
    for suffix, content in images.items():
        if content:
            Path(f"{stem}{suffix}.png").write_bytes(base64.b64decode("".join(content)))
    alt_text = metadata.get("image/png", {}).get("alt") if images["-narrow"] else caption
    url = f"figures/{Path(stem).name}"
    return render_macro("figure", url, alt_text or "A figure without a description", caption, bool(images["-narrow"]))
