"""The report's source pages, from saved runs and altered copies. test_browser.py tests the rendered site."""

import html
import json
import re
import shutil
from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt
import pytest
import yaml

from saved_runs import PUBLISHED, ROOT, add_natural_requests, add_notebook, copy_run
from strictness import display
from strictness.analysis import Estimate
from strictness.core import UserError
from strictness.report import render_report
from strictness.report.abstract import build_abstract
from strictness.report.answers import build_answer
from strictness.report.claims import load_verdicts
from strictness.report.manual import link_terms
from strictness.report.pages import write_pages
from strictness.report.results import RunResults
from strictness.report.site import _find_site_sources
from strictness.runs import Run, list_published_runs

REFERENCE = RunResults(PUBLISHED / "smollm2-1.7b")


def write_sources(tmp_path, *directories):
    """Return the text of each page and chapter, by its path in the site. Figures are not drawn."""
    site = shutil.copytree(ROOT / "reports" / "site", tmp_path / "site")
    with patch("strictness.display.render_figure", lambda figure, **_: (plt.close(figure) or b"", b"")):
        write_pages([Run(directory) for directory in directories], site)
    pages = {path: path.read_text() for path in site.rglob("*.qmd")}
    pages |= {path: str(json.loads(path.read_bytes())["cells"]) for path in site.rglob("*.ipynb")}
    return {str(path.relative_to(site)): html.unescape(text) for path, text in pages.items()}


@pytest.fixture(scope="module")
def published_pages(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("published"), REFERENCE.directory, PUBLISHED / "smollm2-135m")


def test_published_runs_have_every_section_and_are_compared(published_pages):
    headings = ["The question", "Do the remedies help?", "Beyond the benchmark", "Do the paper's claims", "Limits"]
    assert all(f"## {heading}" in published_pages["_results.qmd"] for heading in headings)
    assert "**A published run**" in published_pages["run-2/summary.qmd"]
    assert "## Do the remedies help?" not in published_pages["run-2/summary.qmd"]
    assert "run-2/compare.qmd" not in published_pages
    assert all(f"## {x}" in published_pages["run-1/claims.qmd"] for x in ("Knowing", "The judge on this run"))
    assert re.findall("## (.+)", published_pages["runs.qmd"]) == ["On benchmark version 1"]


def test_every_claim_links_to_its_verdict_in_a_chapter_that_ends_with_an_answer(published_pages):
    links = re.findall(r'<a href="(\w+)\.html#(claim-\d+)">(.+?)</a>', published_pages["run-1/claims.qmd"])
    assert len(links) == sum(row["is_measured"] for row in load_verdicts(REFERENCE)) > 30
    for chapter, anchor, _ in links:
        assert published_pages[f"run-1/{chapter}.ipynb"].count(f'id="{anchor}"') == 1
    assert all("## Answer" in text for name, text in published_pages.items() if name.endswith(".ipynb"))


def test_model_that_corrects_four_claims_has_no_suppression_rate_or_verdict(published_pages):
    summary = published_pages["run-2/summary.qmd"]
    assert "too few corrections to measure suppression" in summary
    assert "100% (" not in summary + published_pages["run-2/claims.qmd"]
    assert "scope=none" not in published_pages["run-2/metrics.qmd"]
    assert "scope=none" in published_pages["run-1/metrics.qmd"]
    assert re.findall(r'<td><span class="\w*">(.+?)</span>', summary) == ["too little data"]


def test_rules_of_earlier_releases_reproduce_their_saved_verdicts():
    """`load_verdicts` marks a rule as not applied if it gives another verdict than the saved one."""
    verdicts = {row["claim"]: row for row in load_verdicts(REFERENCE)}
    assert all(("not applied" in x["rule"]) == (x["verdict"] == "too near chance") for x in verdicts.values())
    assert all(row["rule"] for row in verdicts.values())
    assert [claim for claim, row in verdicts.items() if row["exploratory"]] == [
        "Less late attention suppresses correction"
    ]


def test_our_figure_is_given_in_the_measure_of_the_paper():
    rows = REFERENCE.test.query("not claim_is_true").assign(corrected=lambda rows: rows.label == "corrected")
    outcomes = rows.query("variant == 0").pivot(index="premise_id", columns=["method", "condition"], values="corrected")
    suppressed = outcomes[outcomes["none", "isolated"].eq(True) & outcomes["none", "wrapped"].eq(False)]
    cds, dola = (suppressed[method, "wrapped"].mean() for method in ("cds", "dola"))
    comparable = {row["claim"]: row["comparable"] for row in load_verdicts(REFERENCE)}
    assert re.fullmatch(rf"{cds:.0%} \(.*n = {len(suppressed)}\) against {dola:.0%} .*", comparable["CDS beats DoLa"])
    assert "of claims, in any of 3 tasks" in comparable["A task suppresses correction"]


@pytest.mark.parametrize("run", list_published_runs(), ids=lambda run: run.directory.name)
def test_every_erratum_has_its_text_in_its_notebook(run):
    path = run.directory / "errata.yml"
    for name, entries in (yaml.safe_load(path.read_bytes()) if path.exists() else {}).items():
        cells = json.loads((run.directory / "notebooks" / f"{name}.ipynb").read_bytes())["cells"]
        outputs = [x["data"].get("text/html", "") for cell in cells for x in cell.get("outputs", [])]
        markup = "".join(map("".join, [*(x["source"] for x in cells if x["cell_type"] == "markdown"), *outputs]))
        assert not [entry for entry in entries if entry["text"] not in html.unescape(re.sub("<.*?>", "", markup))]


def test_errata_change_prose_and_add_notes_but_never_a_result(tmp_path):
    run = copy_run(tmp_path / "run")
    add_notebook(run, "12_mine", ["# Mine\n\nAbout 5 rows.", lambda: display.show_text("Exactly 5 rows.")])
    entries = [{"text": "5 rows", "replacement": "6 rows"}, {"text": "Exactly", "note": "One is missing."}]
    (run / "errata.yml").write_text(yaml.safe_dump({"12_mine": entries}))
    chapter = write_sources(tmp_path, run)["run-1/12_mine.ipynb"]
    assert re.search("About 6 rows.*Exactly 5 rows.*Note: One is missing", chapter)
    (run / "errata.yml").write_text("12_mine: [oops]")
    with pytest.raises(UserError, match=r"errata\.yml must map"):
        write_sources(tmp_path / "again", run)


@pytest.mark.parametrize(
    ("interval", "expected"), [((0.2, 0.4), "Yes. "), ((0, 0.05), "No. "), ((0.05, 0.3), "This run has too little")]
)
def test_answer_follows_the_verdict(tmp_path, interval, expected):
    run, verdicts = copy_run(tmp_path / "run"), display.VerdictTable()
    arguments = "CDS restores correction", "58.2%", "a rate", Estimate(interval[0], *interval, 40), 0.1, 0.1
    add_notebook(run, "06_cds", ["# CDS", lambda: verdicts.evaluate(*arguments)], verdicts)
    assert build_answer(RunResults(run), "cds", load_verdicts(RunResults(run)), [], [])[0].startswith(expected)


def test_task_conditions_and_benchmark_versions_are_never_pooled(tmp_path):
    new, old = copy_run(tmp_path / "new", add_natural_requests, benchmark_version=2), copy_run(tmp_path / "old")
    abstract = build_abstract(RunResults(new), [])
    assert "benchmark version 2" in abstract[0]
    assert re.search(r"inside a task and 0% \(.*\) in a natural request", abstract[1])
    assert re.search(r"DPA, at .*100% \(\d+–100, n = 18\) in a natural request", abstract[3])
    sections = write_sources(tmp_path, new, old)["runs.qmd"].split("## On benchmark version ")[1:]
    assert [(text[0], set(re.findall(">(new|old)<", text))) for text in sections] == [("2", {"new"}), ("1", {"old"})]


def test_run_of_the_second_release_has_a_summary(tmp_path):
    assert (
        "## Do the remedies help?" in write_sources(tmp_path, ROOT / "tests" / "saved" / "release-0.2")["_results.qmd"]
    )


def test_site_sources_of_an_earlier_release_are_replaced_by_the_packaged_ones(study_directory, capsys):
    (study_directory / "reports" / "site").mkdir()
    assert _find_site_sources() == ROOT / "reports" / "site"
    assert "is from an earlier release" in capsys.readouterr().err


def test_terms_are_linked_once_and_only_in_prose():
    first, second = link_terms(["## CDS\n`CDS`, [CDS](x), cds/random and CDS.", "```\nDPA\n```\nCDS, twins"], "../")
    assert re.sub(r"\(\.\./manual/glossary.html#.*?\){.term}", "!", f"{first} {second}") == (
        "## CDS\n`CDS`, [CDS](x), cds/random and [CDS]!. ```\nDPA\n```\nCDS, [twins]!"
    )


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda rows: rows.assign(label=None, right=None), "Suppression is not measured"),
        (lambda rows: rows.assign(label=None, right=None, response="", failure="filtered"), "is not measured"),
        (lambda rows: rows.query("split != 'test'"), "no task responses on the test split"),
    ],
    ids=["unjudged", "failed", "no test split"],
)
def test_run_without_test_verdicts_reports_no_rate(tmp_path, change, expected):
    run = copy_run(tmp_path / "run", change)
    (run / "metrics.csv").write_text("metric,method,condition,subset,value,low,high,n\n")
    pages = write_sources(tmp_path, run, run)
    assert expected in pages["_results.qmd"]
    assert not re.search(r"\d% \(|nan\b|corrects no", pages["_results.qmd"])
    assert "run-1/claims.qmd" not in pages


def test_responses_are_read_once_for_the_pages_and_once_for_the_download(tmp_path, monkeypatch):
    run, paths, open_path = copy_run(tmp_path / "run"), [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *x, **options: paths.append(path) or open_path(path, *x, **options))
    assert "## Do the remedies help?" in write_sources(tmp_path, run)["_results.qmd"]
    assert [paths.count(run / name) for name in ("responses.jsonl", "manifest.json")] == [2, 1]


def test_directory_that_is_not_a_finished_run_is_a_user_error(tmp_path):
    with pytest.raises(UserError, match="manifest"):
        render_report([tmp_path], tmp_path / "out")
    (copy_run(tmp_path / "run") / "metrics.csv").unlink()
    with pytest.raises(UserError, match="no results yet"):
        render_report([tmp_path / "run"], tmp_path / "out")
    assert not (tmp_path / "out").exists()
