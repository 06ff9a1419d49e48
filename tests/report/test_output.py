"""The output directory: only unchanged files that an earlier report wrote are replaced or deleted."""

import json
import tempfile
from pathlib import Path

import pytest

from strictness.core import UserError
from strictness.report.output import RECORD_NAME, install_site

PAGE = '<meta name="generator" content="quarto-1.9">'
FIRST = ["index.html", "styles.css", "site_libs/a.js", "run-1/metrics.html", "run-1/responses.js"]
SECOND = ["run-2/metrics.html", "run-2/responses.js", "run-2/03_a.html", "run-2/03_a_files/figure-html/1.png"]


def write_files(directory, names, text):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*") if path.is_file()}


def install(out, names, text):
    with tempfile.TemporaryDirectory() as site:
        write_files(Path(site), names, text)
        install_site(Path(site), out)


def assert_refused(out, name):
    before = read_files(out.parent)
    with pytest.raises(UserError, match=name):
        install(out, FIRST, "new")
    assert read_files(out.parent) == before


@pytest.fixture
def out(tmp_path):
    return tmp_path / "site"


def test_stale_files_are_deleted_and_the_users_files_and_edits_are_kept(out):
    install(out, FIRST + SECOND, "old")
    own = ["notes.txt", "run-1/notes.txt", "site_libs/mine.js", "run-2/03_a.html", "run-9/metrics.html"]
    write_files(out, own, "mine")
    for _ in range(2):
        install(out, FIRST, "new")
    files = read_files(out)
    del files[RECORD_NAME]
    assert files == dict.fromkeys(FIRST, "new") | dict.fromkeys(own, "mine")
    assert not (out / "run-2" / "03_a_files").exists()


@pytest.mark.parametrize("name", ["index.html", "styles.css", "site_libs/a.js", "run-1/metrics.html", RECORD_NAME])
@pytest.mark.parametrize("has_report", [False, True])
def test_collision_with_the_users_file_changes_nothing(out, name, has_report):
    if has_report:
        install(out, FIRST + SECOND, "old")
    write_files(out, [name], "mine")
    assert_refused(out, name)


@pytest.mark.parametrize(("name", "file"), [("site_libs", "site_libs"), ("index.html", "index.html/notes.txt")])
def test_file_in_place_of_a_directory_or_the_reverse_is_a_collision(out, name, file):
    write_files(out, [file], "mine")
    assert_refused(out, name)


@pytest.mark.parametrize("name", ["styles.css", "site_libs", RECORD_NAME])
def test_symlink_is_a_collision_even_with_the_recorded_content(out, name):
    install(out, FIRST, "old")
    (out / name).symlink_to((out / name).rename(out.parent / "moved"))
    assert_refused(out, name)
    assert (out / name).is_symlink()


def test_dangling_symlink_is_a_collision(out):
    out.mkdir()
    (out / "index.html").symlink_to(out.parent / "absent")
    assert_refused(out, "index.html")


def test_nothing_is_deleted_outside_the_directory(out):
    install(out, FIRST + SECOND, "old")
    (out / "run-2").symlink_to((out / "run-2").rename(out.parent / "moved"))
    record = json.loads((out / RECORD_NAME).read_text())
    record["files"] += [
        [name, record["files"][0][1]] for name in ("../moved/03_a.html", str(out.parent / "moved/responses.js"))
    ]
    (out / RECORD_NAME).write_text(json.dumps(record))
    install(out, FIRST, "new")
    assert len(read_files(out.parent / "moved")) == len(SECOND)


def test_interrupted_copy_can_be_repeated(out, monkeypatch):
    install(out, FIRST + SECOND, "old")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("pathlib.Path.unlink", lambda path, missing_ok: None)  # fails at the first stale file
        install(out, FIRST, "interrupted")
    install(out, FIRST, "new")
    assert set(read_files(out)) == {*FIRST, RECORD_NAME}


def test_report_without_a_record_is_moved_aside_and_the_users_files_stay(out, capsys):
    own = ["notes.txt", "run-1/notes.html", "run-2/data.csv", "site_libs/mine.js"]
    write_files(out, FIRST + SECOND, PAGE)
    write_files(out, own, "mine")
    install(out, FIRST, "new")
    (backup,) = out.glob(".replaced-*")
    assert str(backup) in capsys.readouterr().err
    assert read_files(backup) == dict.fromkeys(FIRST + SECOND, PAGE)
    current = {name: text for name, text in read_files(out).items() if not name.startswith(".")}
    assert current == dict.fromkeys(FIRST, "new") | dict.fromkeys(own, "mine")


def test_users_page_in_a_report_without_a_record_is_a_collision(out):
    write_files(out, FIRST, PAGE)
    write_files(out, ["index.html"], "mine")
    assert_refused(out, "index.html")
