"""Copies a rendered site into the output directory, replacing only unchanged files that an earlier report wrote."""

import hashlib
import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from strictness.core import UserError, write_atomically, write_json

RECORD_NAME = ".strictness-report.json"  # {"files": [[relative path, SHA-256], ...]}


def install_site(site: Path, directory: Path) -> None:
    """Copy `site` into `directory`, an absolute path without symlinks. On a collision, change nothing."""
    sources = {directory / path.relative_to(site): path for path in sorted(site.rglob("*")) if path.is_file()}
    entries = [(str(path.relative_to(directory)), _hash_file(source)) for path, source in sources.items()]
    has_record = os.path.lexists(directory / RECORD_NAME)
    unchanged = _load_unchanged_entries(directory) if has_record else []
    unrecorded = set() if has_record else _find_unrecorded_report(directory, list(sources))
    replaceable = {directory / name for name, _ in unchanged}

    collisions = {path for path in sources if os.path.lexists(path)} - replaceable - unrecorded
    parents = {directory / parent for name, _ in entries for parent in Path(name).parents}
    collisions |= {path for path in parents if path.is_symlink() or (path.exists() and not path.is_dir())}
    if collisions:
        raise UserError(
            f"The report would replace {', '.join(map(str, sorted(collisions)[:5]))}, which no report wrote or which "
            "has changed since. Nothing was written: move that away, or pass another --out."
        )
    if unrecorded:
        backup = Path(tempfile.mkdtemp(prefix=".replaced-", dir=directory))
        print(f"The earlier report has no record of its files, so they are kept in {backup}.", file=sys.stderr)
    write_json(directory / RECORD_NAME, {"files": unchanged + entries})  # so that an interrupted copy can be repeated
    for path in unrecorded:
        os.renames(path, backup / path.relative_to(directory))
    for path, source in sources.items():
        write_atomically(path, source.read_bytes())
    for path in replaceable - set(sources):
        path.unlink()
        with suppress(OSError):
            os.removedirs(path.parent)  # only empty directories
    write_json(directory / RECORD_NAME, {"files": entries})


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _is_regular_file(path: Path, directory: Path) -> bool:
    """Return whether `path` is a file inside `directory` that is not reached through a symlink."""
    return path.is_file() and path.resolve() == path and path.is_relative_to(directory)


def _load_unchanged_entries(directory: Path) -> list[tuple[str, str]]:
    with suppress(ValueError, KeyError, TypeError):
        if _is_regular_file(directory / RECORD_NAME, directory):
            entries = json.loads((directory / RECORD_NAME).read_bytes())["files"]
            present = [(name, digest) for name, digest in entries if _is_regular_file(directory / name, directory)]
            return [(name, digest) for name, digest in present if _hash_file(directory / name) == digest]
    raise UserError(f"{directory / RECORD_NAME} is not a report's record. Move it away, or pass another --out.")


def _find_unrecorded_report(directory: Path, targets: list[Path]) -> set[Path]:
    """Find the files of a report by release 0.2.0, which kept no record: its pages, and what `targets` replace."""

    def is_generated(path: Path) -> bool:
        is_file = _is_regular_file(path, directory)
        return is_file and (path.suffix != ".html" or b'name="generator" content="quarto' in path.read_bytes())

    paths = []
    for run in (
        path.parent for path in directory.glob("run-*/responses.js") if is_generated(path.with_name("metrics.html"))
    ):
        pages = [page for page in run.glob("*.html") if is_generated(page)]
        paths += [*targets, *pages, run / "responses.js", run / "headline.png", run / "runs.png"]
        paths += [path for page in pages for path in (run / f"{page.stem}_files").rglob("*")]
    return set(filter(is_generated, paths))
