"""Reads rows from JSON Lines, JSON, CSV, TSV or Excel. Values stay as they were typed."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product, zip_longest
from pathlib import Path
from typing import Any

from strictness.core.errors import UserError
from strictness.core.excel import read_sheets
from strictness.core.rows import Row, normalize_name, parse_json

MAX_BYTES, MAX_ROWS, MAX_TITLE_ROWS = 200 * 10**6, 200_000, 100
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_SUFFIXES = (".jsonl", ".ndjson", ".json", *_TABLE_SUFFIXES)
_Records = Iterator[tuple[str, Any]]  # each with its location


def read_rows(
    path: Path,
    required: Sequence[str | tuple[str, ...]],
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    suffix: str | None = None,
) -> list[Row]:
    """Read rows that have the `required` fields, of which a tuple lists alternatives.

    `columns` maps our field names to the file's. A table's header is its first row with all the required names.
    `suffix` gives the format of a file whose name does not.
    """
    columns = {ours: normalize_name(theirs) for ours, theirs in (columns or {}).items()}
    groups = [[columns.get(x, x) for x in ((names,) if isinstance(names, str) else names)] for names in required]

    def find_missing(names: Any) -> str:
        present = set(map(normalize_name, names))
        return " and ".join(" or ".join(group) for group in groups if present.isdisjoint(group))

    rows: list[Row] = []
    suffix = suffix or path.suffix.lower()
    for location, fields in _read_records(path, suffix, encoding, find_missing):
        if not isinstance(fields, dict):
            raise UserError(f"{location}: expected an object with {find_missing([]) or 'named fields'}.")
        if missing := find_missing(fields):
            raise UserError(
                f"{location} has no {missing.replace(' and ', ' or ')}. Its fields: {', '.join(fields)[:200]}."
            )
        if len(rows) == MAX_ROWS:
            raise UserError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")
        rows.append(Row(fields, location, columns, suffix in _TABLE_SUFFIXES))
    if not rows:
        raise UserError(f"{path} has no rows.")
    if absent := set(columns.values()) - {normalize_name(name) for row in rows for name in row.fields}:
        raise UserError(f"The parameter columns names {min(absent)}, which {path} does not have.")
    return rows


def _read_records(path: Path, suffix: str, encoding: str | None, find_missing: Callable[[Any], str]) -> _Records:
    if suffix not in _SUFFIXES:
        raise UserError(f"{path}: the name must end in one of {', '.join(_SUFFIXES)}.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} has more than {MAX_BYTES:,} bytes, which is the limit.")
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if suffix == ".xlsx":
        return _map_to_header(_read_excel(content, path, find_missing))
    text = _decode(content, path, encoding)
    if suffix in _TABLE_SUFFIXES:
        return _map_to_header(_read_csv(text, path, find_missing))
    if suffix == ".json":
        items = parse_json(text, str(path))
        return ((f"{path}, item {n}", item) for n, item in enumerate(items if isinstance(items, list) else [items], 1))
    lines = ((f"{path}, line {n}", line) for n, line in enumerate(io.StringIO(text, newline=None), 1))
    return ((location, parse_json(line, location)) for location, line in lines if line.strip())


def _decode(content: bytes, path: Path, encoding: str | None) -> str:
    try:
        return content.decode(encoding or json.detect_encoding(content)).removeprefix("\ufeff")
    except LookupError:
        raise UserError(f"There is no text encoding called {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}, line {line_number} is not {error.encoding.upper()}. Save it as CSV UTF-8, or name its encoding "
            "with --encoding or the parameter encoding (cp1252 for Excel on Western Windows)."
        ) from None


def _read_csv(text: str, path: Path, find_missing: Callable[[Any], str]) -> _Records:
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text, newline="").readlines()
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    for (start, line), delimiter in product(enumerate(lines[: MAX_TITLE_ROWS + 1]), delimiters):  # noqa: B007
        header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if any(header) and not find_missing(header):
            break
    else:
        raise UserError(f"{path} has no header row with {find_missing([])}. It starts {text.lstrip()[:80]!r}.")
    reader, end = csv.reader(lines[start:], delimiter=delimiter, strict=True, skipinitialspace=True), start
    try:
        for cells in reader:
            location, record = f"{path}, line {end + 1}", list(filter(str.strip, lines[end : start + reader.line_num]))
            # Two stray quotation marks fold whole rows into one value. In prose, a space follows a delimiter.
            counts = {line.lstrip().replace(f"{delimiter} ", "").count(delimiter) for line in record}
            if len(record) > 1 and len(header) > 1 and counts == {len(header) - 1}:
                raise csv.Error("a quoted value spans lines and holds other rows")
            yield location, cells
            end = start + reader.line_num
    except csv.Error as error:
        raise UserError(f"{path}, line {end + 1}: {error}. Check the quotation marks.") from None


def _read_excel(content: bytes, path: Path, find_missing: Callable[[Any], str]) -> _Records:
    tables = {}
    for title, rows in read_sheets(content, path, MAX_BYTES).items():
        start = next((index for index, cells in enumerate(rows) if any(cells) and not find_missing(cells)), None)
        if start is not None:
            tables[title] = ((f"{path}, row {n}", cells) for n, cells in enumerate(rows[start:], start + 1))
    if not tables:
        raise UserError(f"No sheet of {path} has a header row with {find_missing([])}.")
    if len(tables) > 1:
        raise UserError(f"{path} has a table on each of the sheets {', '.join(tables)}. Keep one.")
    return tables.popitem()[1]


def _map_to_header(records: _Records) -> _Records:
    location, header = next(records)
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{location}: the header has {repeated[0]} twice.")
    for location, cells in records:
        if cells == header or not any(map(str.strip, cells)):
            continue
        pairs = list(zip_longest(header, cells, fillvalue=""))
        if any(cell.strip() and not name for name, cell in pairs[1:]):  # pandas writes its index with no name
            raise UserError(
                f"{location} has a value under no heading. The header must name every column, and text that "
                "contains the delimiter needs quotation marks."
            )
        yield location, {name: cell for name, cell in pairs if name or cell.strip()}
