import runpy
import sqlite3
from pathlib import Path

import pytest

from strictness.core import ATTEMPT_VARIABLE, Store, UserError, get_store_path


def compute_squares(items):
    return ((index, {"square": item**2}) for index, item in enumerate(items))


def test_interrupted_computation_resumes_with_missing_items(tmp_path):
    calls = []

    def compute(items):
        calls.append(items)
        for index, result in compute_squares(items):
            if len(calls) == 1 and index == 2:
                raise KeyboardInterrupt
            yield index, result

    with pytest.raises(KeyboardInterrupt):
        Store(tmp_path / "store").get_or_compute("squares", None, [1, 2, 1, 3, 4], compute)
    results = Store(tmp_path / "store").get_or_compute("squares", None, [1, 2, 1, 3, 4], compute)
    assert [result["square"] for result in results] == [1, 4, 1, 9, 16]
    assert calls == [[1, 2, 3, 4], [3, 4]]


def test_transient_result_is_computed_once_per_command(monkeypatch):
    store, calls = Store(None), []
    for attempt in "aab":
        monkeypatch.setenv(ATTEMPT_VARIABLE, attempt)
        store.get_or_compute("replies", 0, [1], lambda _: calls.append(1) or [(0, {"transient": True})])
    assert len(calls) == 2


@pytest.mark.parametrize("offset", [0, 4096], ids=["header", "pages"])
def test_damaged_store_names_its_file_and_remedy_and_is_unchanged(tmp_path, offset):
    path = tmp_path / "store"
    Store(path).get_or_compute("squares", None, [1], compute_squares)
    damaged = path.read_bytes()[:offset].ljust(path.stat().st_size, b"x")
    path.write_bytes(damaged)
    with pytest.raises(UserError, match=f"{path}.*damaged.*Move it aside"):
        Store(path).get_or_compute("squares", None, [1], compute_squares)
    assert path.read_bytes() == damaged


def test_read_only_store_serves_hits_and_fails_before_computing(tmp_path, monkeypatch):
    path, connect = tmp_path / "store", sqlite3.connect
    Store(path).get_or_compute("squares", None, [2], compute_squares)
    monkeypatch.setattr(sqlite3, "connect", lambda x, **options: connect(f"file:{x}?mode=ro", uri=True, **options))
    assert Store(path).get_or_compute("squares", None, [2], None) == [{"square": 4}]
    with pytest.raises(UserError, match=f"{path}.*writable.*STRICTNESS_STORE"):
        Store(path).get_or_compute("squares", None, [3], lambda _: pytest.fail("computed"))


def test_store_outside_a_study_directory_is_under_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert get_store_path() == tmp_path / "runs" / ".store.sqlite"


def test_snapshot_restores_responses_and_keeps_its_earlier_rows(tmp_path):
    script, path = runpy.run_path(Path(__file__).parents[2] / "scripts" / "snapshot_store.py"), tmp_path / "s.jsonl"
    for items in ([1, 2], [3]):
        store = Store(None)
        store.get_or_compute("responses", "context", items, compute_squares)
        store.put("reads", "context", 1, {"square": 0})
        script["save_snapshot"](store, path)
    script["load_snapshot"](restored := Store(None), path)
    assert restored.get_or_compute("responses", "context", [3, 1, 2], None) == [{"square": x} for x in (9, 1, 4)]
    assert not restored.list_results("reads")
