"""Copies the study out of an installed package."""

import shutil
from pathlib import Path

from strictness.core import PACKAGED_STUDY, UserError


def create_study_directory(directory: Path) -> None:
    """Copy the notebooks, parameters, report sources and published runs. A file that differs is never replaced."""
    files = [
        path.relative_to(PACKAGED_STUDY)
        for part in ("notebooks", "params", "reports")
        for path in sorted((PACKAGED_STUDY / part).rglob("*"))
        if path.is_file() and ".ipynb_checkpoints" not in path.parts
    ]
    existing = [file for file in files if (directory / file).exists()]
    if changed := [x for x in existing if (directory / x).read_bytes() != (PACKAGED_STUDY / x).read_bytes()]:
        raise UserError(f"{directory / changed[0]} exists and differs from ours. Nothing was copied: name another.")
    for file in set(files) - set(existing):
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(PACKAGED_STUDY / file, directory / file)
