"""Saves a store's responses and verdicts as JSON Lines that git can hold, or loads them, to run a study in stages.

    python scripts/snapshot_store.py save snapshots/smollm3-3b.jsonl

The store is that of `strictness run`: runs/.store.sqlite, or STRICTNESS_STORE. Saving keeps the file's earlier rows.
"""

import argparse
import json
from pathlib import Path

from strictness.core import Store, get_store_path, write_atomically
from strictness.runs import read_json_lines

KINDS = ("responses", "verdicts", "completions")


def load_snapshot(store: Store, path: Path) -> None:
    with store.transaction():
        for row in read_json_lines(path):
            store.insert(row["kind"], row["key"], row["result"])


def save_snapshot(store: Store, path: Path) -> None:
    load_snapshot(store, path)
    rows = ({"kind": kind, "key": key, "result": x} for kind in KINDS for key, x in store.list_results(kind).items())
    write_atomically(path, "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["save", "load"])
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    if arguments.action == "load" and not arguments.path.is_file():
        parser.error(f"{arguments.path} is not a file")
    (save_snapshot if arguments.action == "save" else load_snapshot)(Store(get_store_path()), arguments.path)


if __name__ == "__main__":
    main()
