"""Renders the Quarto site from runs' executed notebooks and tables. Nothing is executed and no model loads."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from strictness.core import PACKAGED_STUDY, UserError, find_study_resource, write_atomically
from strictness.report.output import install_site
from strictness.report.pages import write_pages
from strictness.runs import Run, list_published_runs

# conda-forge's Quarto finds its components through variables that activation sets.
_RENDER_COMMAND = 'for x in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ -f "$x" ] && . "$x"; done; quarto render'
_PATH = os.pathsep.join([str(Path(sys.prefix) / "bin"), os.environ.get("PATH", "")])
_SKIP_LINK = '<a class="skip-link" href="#quarto-document-content">Skip to the content</a>'
_QUARTO_MISSING = "The report needs Quarto: get it from quarto.org, or with `conda install -c conda-forge quarto`."


def describe_report_command(run_directories: list[Path]) -> str:
    command = f"For the report: strictness report {shlex.join(map(str, run_directories))}"
    return command if shutil.which("quarto", path=_PATH) else f"{command}\n{_QUARTO_MISSING}"


def render_report(run_directories: list[Path], output_directory: Path) -> Path:
    """Render the runs (default: the published ones) into `output_directory`, and return the path of its first page."""
    runs = [Run(directory.resolve()) for directory in run_directories] or [
        x for x in list_published_runs() if x.has_results
    ]
    if not runs:
        raise UserError("There is no published run in reports/results. Name one: strictness report RUN_DIR")
    for run in runs:
        if run.manifest and not run.has_results:
            raise UserError(f"{run.directory} has no results yet. Run the suppression notebook first.")
    if not shutil.which("quarto", path=_PATH):
        raise UserError(_QUARTO_MISSING)
    with tempfile.TemporaryDirectory() as temporary_directory:
        site = shutil.copytree(_find_site_sources(), Path(temporary_directory) / "site")
        downloads = write_pages(runs, site)
        variables = os.environ | {"PATH": _PATH, "CONDA_PREFIX": sys.prefix, "QUARTO_PYTHON": sys.executable}
        quarto = subprocess.run(
            ["bash", "-c", _RENDER_COMMAND], cwd=site, env=variables, capture_output=True, text=True
        )
        if quarto.returncode:
            raise UserError(f"Quarto failed: {quarto.stderr[-1500:]}")
        _finish_site(site / "_site", downloads)
        install_site(site / "_site", output_directory.resolve())
    return output_directory.resolve() / "index.html"


def _find_site_sources() -> Path:
    """Return the study directory's reports/site, unless `strictness init` of a release before 0.4 copied it."""
    if ((directory := find_study_resource("reports/site")) / "site.js").exists():
        return directory
    print(f"{directory} is from an earlier release and is not used. You can delete it.", file=sys.stderr)
    return PACKAGED_STUDY / "reports" / "site"


def _finish_site(directory: Path, downloads: dict[str, bytes]) -> None:
    """Add what Quarto cannot: a first link in each page, a search index that loads from disk, and verbatim files."""
    for page in directory.rglob("*.html"):
        markup = re.sub(r"<body[^>]*>", rf"\g<0>{_SKIP_LINK}", page.read_text(encoding="utf-8"), count=1)
        page.write_text(markup, encoding="utf-8")
    if (index := directory / "search.json").exists():
        (directory / "search-index.js").write_bytes(b"window.SEARCH_INDEX = %s;" % index.read_bytes())
    for name, content in downloads.items():
        write_atomically(directory / name, content)
