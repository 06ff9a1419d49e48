"""Locations of the study directory, its resources, its runs and its store."""

import os
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
DATA_DIRECTORY = _PACKAGE_DIRECTORY / "data"
# The notebooks, parameters and reports are inside an installed package, or else in the checkout around it.
_INSTALLED_STUDY = _PACKAGE_DIRECTORY / "study_files"
PACKAGED_STUDY = _INSTALLED_STUDY if _INSTALLED_STUDY.exists() else _PACKAGE_DIRECTORY.parents[1]


def is_study_directory(path: Path) -> bool:
    return any(path.glob("notebooks/??_benchmark.ipynb"))


def find_study_directory() -> Path:
    """Return the nearest directory that holds the study's notebooks, or else the working directory."""
    return next(filter(is_study_directory, [Path.cwd(), *Path.cwd().parents]), Path.cwd())


def find_study_resource(relative_path: str) -> Path:
    """Return the study directory's copy of a resource if it has one, or else the packaged copy."""
    path = find_study_directory() / relative_path
    return path if path.exists() else PACKAGED_STUDY / relative_path


def resolve_path(path: str | Path) -> Path:
    """Resolve from the working directory, or else the study directory: JupyterLab starts kernels in notebooks/."""
    study_path = find_study_directory() / path
    return study_path if not Path(path).exists() and study_path.exists() else Path(path)


def get_runs_directory(out: str | Path | None = None) -> Path:
    return Path(out).resolve() if out else find_study_directory() / "runs"


def get_store_path(out: str | Path | None = None) -> Path:
    return Path(os.environ.get("STRICTNESS_STORE") or get_runs_directory(out) / ".store.sqlite")
