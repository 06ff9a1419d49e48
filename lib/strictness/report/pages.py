"""Writes the site's source pages: each run's chapters, the Jinja templates filled with its results, and the manual."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import yaml

from strictness import display
from strictness.core import PACKAGED_STUDY
from strictness.report.abstract import build_abstract
from strictness.report.chapters import write_chapter
from strictness.report.claims import load_verdicts
from strictness.report.manual import link_terms, write_manual
from strictness.report.results import RunResults
from strictness.report.templating import render_template
from strictness.runs import Run, list_source_notebooks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BROWSER_COLUMNS = ["premise_id", "split", "condition", "variant", "claim_is_true", "method", "label", "right"]
_BROWSER_COLUMNS += ["completed", "claim", "prompt", "response"]


def write_pages(runs: list[Run], site: Path) -> dict[str, bytes]:
    """Add the pages to `site`, a copy of reports/site, and list them in its sidebar.

    Return the files that they offer for download, by path. Quarto would render the notebooks among them.
    """
    config, names = yaml.safe_load((site / "_quarto.yml").read_bytes()), [run.directory.name for run in runs]
    titles = [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]
    results = {title: RunResults(run.directory) for title, run in zip(titles, runs, strict=True)}
    sidebar, sources = config["website"]["sidebar"]["contents"], {x.path.name: x.path for x in list_source_notebooks()}
    downloads = {name: (PACKAGED_STUDY / name).read_bytes() for name in ("CITATION.cff", "LICENSE")}
    for number, (title, run) in enumerate(results.items(), 1):
        pages = _write_run_pages(run, site / f"run-{number}", sources)
        sidebar.append({"section": display.escape_text(title), "contents": [f"run-{number}/{page}" for page in pages]})
        downloads |= {f"run-{number}/files/{name}": content for name, content in _collect_files(run, sources).items()}
    if len(runs) > 1:
        _write_comparison(results, site)
        sidebar.append("runs.qmd")
    citation = yaml.safe_load(downloads["CITATION.cff"]) | {"version": version("strictness")}
    _write_page(site / "cite.qmd", "cite.qmd", "", runs=results, citation=citation, downloads=list(downloads))
    sidebar.append("cite.qmd")
    sidebar.append({"section": "Manual", "contents": [f"manual/{name}" for name in write_manual(site / "manual")]})
    front_page, model_name = site / "index.qmd", display.escape_text(results[titles[0]].model_name)
    front_page.write_text(front_page.read_text("utf-8").replace("MODEL_NAME", model_name), encoding="utf-8")
    (site / "_quarto.yml").write_text(yaml.safe_dump(config), encoding="utf-8")
    return downloads


def _write_page(path: Path, template: str, root: str, **context: Any) -> None:
    """`root` is the relative URL of the site's root from the page."""
    (text,) = link_terms([render_template(template, root=root, **context)], root)
    path.write_text(text, encoding="utf-8")


def _write_run_pages(run: RunResults, directory: Path, sources: dict[str, Path]) -> list[str]:
    """Return the pages' file names in reading order. The first run's summary goes to the front page."""
    directory.mkdir()
    verdicts, headings = load_verdicts(run), {}
    for path in run.notebooks:
        rows = [row for row in verdicts if row["chapter"] == path.stem]
        headings[path.stem] = write_chapter(run, path, rows, directory, has_source=path.name in sources)
    context = {"run": run, "verdicts": verdicts, "headings": headings, "directory": directory.name}
    summary = {
        "abstract": build_abstract(run, verdicts),
        "headline_alt": save_headline(run, directory / "headline.png"),
    }
    pages = ["summary.qmd"]
    if directory.name == "run-1":
        pages.pop()
        _write_page(directory.parent / "_results.qmd", "summary.qmd", "", **context, **summary)
    else:
        _write_page(directory / "summary.qmd", "summary.qmd", "../", **context, **summary)
    pages += ["claims.qmd"] * (any(row["is_measured"] for row in verdicts) or len(run.checked_labels) > 0)
    pages += [path.name for path in run.notebooks] + ["responses.qmd"] + ["compare.qmd"] * bool(run.remedies)
    pages += ["metrics.qmd"]
    for page in (page for page in pages if page.endswith(".qmd") and page != "summary.qmd"):
        _write_page(directory / page, page, "../", **context)
    rows = run.responses[_BROWSER_COLUMNS].fillna({"label": "no verdict"}).to_json(orient="split", index=False)
    (directory / "responses.js").write_text(f"const RESPONSES = {rows};\n")  # a page on disk cannot fetch JSON
    return pages


def _collect_files(run: RunResults, sources: dict[str, Path]) -> dict[str, bytes]:
    """Return a run's results, its executed notebooks, and the current source of each."""
    paths = {name: run.directory / name for name in ("metrics.csv", "responses.jsonl", "checked_labels.jsonl")}
    paths |= {f"executed/{path.name}": path for path in run.notebooks}
    paths |= {f"source/{path.name}": sources[path.name] for path in run.notebooks if path.name in sources}
    files = {name: path.read_bytes() for name, path in paths.items() if path.exists()}
    return files | {"manifest.json": json.dumps(run.public_manifest, indent=2).encode()}


def _write_comparison(runs: dict[str, RunResults], site: Path) -> None:
    """Compare the runs that used the same data. Runs on different data never share a table or a figure."""
    groups: dict[Any, dict[str, RunResults]] = {}
    for title, run in runs.items():
        key = run.manifest["benchmark_version"] or (run.benchmark_title, run.manifest["data_hashes"]["premises"])
        groups.setdefault(key, {})[title] = run
    comparisons = []
    for number, group in enumerate(groups.values(), 1):
        rates = pd.concat(run.headline.assign(run=title) for title, run in group.items())
        plain = rates.query("group == @display.PLAIN_MODEL_GROUP and metric == 'correction_rate'")
        panels = {
            x.capitalize(): rows[["run", "value", "low", "high", "n"]] for x, rows in plain.groupby("row", sort=False)
        }
        panels = {
            title: rows for title, rows in panels.items() if title != display.CONDITION_TITLES["asked"].capitalize()
        }
        alt_text = _save_figure(display.plot_rates(panels, "false claims corrected"), site / f"runs-{number}.png")
        comparisons.append({"runs": group, "rates": rates, "figure": f"runs-{number}", "alt_text": alt_text})
    _write_page(site / "runs.qmd", "runs.qmd", "", comparisons=comparisons)


def save_headline(run: Run, path: Path) -> str:
    """Save the headline figure, and return its alt text. The PNG's description holds its numbers, to check a copy."""
    table = run.headline if isinstance(run, RunResults) else display.build_headline_table(run)
    return _save_figure(display.plot_headline(table), path, Description=table.round(3).to_csv(index=False))


def _save_figure(figure: "Figure", path: Path, **png_text: str) -> str:
    """Save `figure` at `path`, and its narrow copy beside it. Return its alt text."""
    alt_text, (wide, narrow) = display.describe_figure(figure), display.render_figure(figure, **png_text)
    path.write_bytes(wide)
    path.with_stem(f"{path.stem}-narrow").write_bytes(narrow)
    return alt_text
