"""A content-addressed store of responses, verdicts and activations, in one SQLite file."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
import safetensors.numpy

from strictness.core.errors import UserError
from strictness.core.hashing import compute_keys
from strictness.core.progress import track_progress

FORMAT_VERSION = 1
ATTEMPT_VARIABLE = "STRICTNESS_ATTEMPT"  # shared by the notebooks of one command
_PROCESS_ID = uuid4().hex
_DAMAGED = "It is damaged or not a store. Move it aside (`sqlite3 FILE .recover` may rescue its results)"
_REMEDIES = {
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_BUSY: "Another process has locked it. Wait for that process",
}
Item = TypeVar("Item")
Result = dict[str, Any]


def get_attempt_id() -> str:
    """Identify the current command or, outside `strictness run`, the current process."""
    return os.environ.get(ATTEMPT_VARIABLE) or _PROCESS_ID


class Store:
    """Commits each result as it arrives. With no `path`, results stay in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        with self._translate_errors():
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path or ":memory:", timeout=120, isolation_level=None)
            version = self._database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise UserError(f"{path} was written by a later release of strictness (format {version}).")
            if version == 0:
                self._database.execute("CREATE TABLE IF NOT EXISTS results (kind, key, value, PRIMARY KEY (kind, key))")
                self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def get_or_compute(
        self,
        kind: str,
        context: Any,
        items: Sequence[Item],
        compute: Callable[[list[Item]], Iterable[tuple[int, Result]]],
    ) -> list[Result]:
        """Return one result for each item. `compute` gets the missing items and yields (index, result) in any order.

        A result is a dict of JSON values or a dict of arrays, and `context` is all else that it depends on.
        An empty result is not stored. One that is marked `transient` is computed again by the next command.
        """
        keys = compute_keys(context, items)
        transient_kind = f"{kind}, attempt {os.environ.get(ATTEMPT_VARIABLE) or uuid4()}"
        results = self.find(transient_kind, keys) | self.find(kind, keys)
        missing = {key: item for key, item in zip(keys, items, strict=True) if key not in results}
        if missing:
            with self._translate_errors():  # a read-only store must fail before anything is computed or paid for
                self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            missing_keys = list(missing)
            for index, result in track_progress(compute(list(missing.values())), len(missing), kind):
                results[missing_keys[index]] = _decode(_encode(result))
                if result:
                    self.insert(transient_kind if result.get("transient") else kind, missing_keys[index], result)
        return [results[key] for key in keys]

    def find(self, kind: str, keys: list[str]) -> dict[str, Result]:
        query = "SELECT key, value FROM results WHERE kind = ? AND key IN (SELECT value FROM json_each(?))"
        with self._translate_errors():
            return {key: _decode(value) for key, value in self._database.execute(query, (kind, json.dumps(keys)))}

    def list_results(self, kind: str) -> dict[str, Result]:
        """Return every result of `kind`, in the order of their keys."""
        with self._translate_errors():
            rows = self._database.execute("SELECT key, value FROM results WHERE kind = ? ORDER BY key", (kind,))
            return {key: _decode(value) for key, value in rows}

    def put(self, kind: str, context: Any, item: Any, result: Result) -> None:
        self.insert(kind, compute_keys(context, [item])[0], result)

    def insert(self, kind: str, key: str, result: Result) -> None:
        with self._translate_errors():
            self._database.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?)", (kind, key, _encode(result)))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all writes inside the block at once."""
        with self._translate_errors():
            self._database.execute("BEGIN IMMEDIATE")
            with self._database:
                yield

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, json.JSONDecodeError, safetensors.SafetensorError) as error:
            default = sqlite3.SQLITE_CANTOPEN if isinstance(error, OSError) else sqlite3.SQLITE_CORRUPT
            code = getattr(error, "sqlite_errorcode", default) & 0xFF  # the primary result code
            remedy = _REMEDIES.get(code, "Make it and its directory writable, with free disk space")
            raise UserError(
                f"Cannot use the store {self._path}: {error}. {remedy}, or name another in STRICTNESS_STORE."
            ) from error


def _encode(result: Result) -> str | bytes:
    if any(isinstance(value, np.ndarray) for value in result.values()):
        return safetensors.numpy.save({name: np.asarray(value, order="C") for name, value in result.items()})
    return json.dumps(result)


def _decode(value: str | bytes) -> Result:
    return safetensors.numpy.load(value) if isinstance(value, bytes) else json.loads(value)
