"""Reads the cells of an Excel workbook as the text that Excel displays."""

import datetime
import decimal
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from strictness.core.errors import UserError
from strictness.core.rows import UncomputedFormula

# In a format code: "text", \x and [$€-407] display text; [Red], _x and *x display none.
_LITERAL = r'"[^"]*"|\\.|\[[^\]]*\]|[_*].'
_AFFIX = rf'(?:{_LITERAL}|[^#0?%,"\\\[_*])*'
_NUMBER_FORMAT = re.compile(rf"({_AFFIX})((?:[#,]*0+|#,###?)(?:\.[0#]+)?(?:E\+0+)?(?:\\? ?%)?)({_AFFIX})")
_LOCALE_DATE_FORMAT = "mm-dd-yy"  # Excel displays this built-in code in the reader's locale


def read_sheets(content: bytes, path: Path, max_bytes: int) -> dict[str, list[list[str]]]:
    """Each sheet's rows. A formula with no cached result is read as its source."""
    import openpyxl

    sheets = {}
    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > max_bytes:
            raise UserError(f"{path} has more than {max_bytes:,} bytes unpacked, which is the limit.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            books = [openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=x) for x in (True, False)]
            for results, sources in zip(*books, strict=True):
                results.reset_dimensions()
                sources.reset_dimensions()
                sheets[results.title] = [list(map(_format_cell, *rows)) for rows in zip(results, sources, strict=True)]
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise UserError(f"{path} is not an Excel workbook that can be read: {error}.") from None
    return sheets


def _format_cell(cell: Any, source: Any) -> str:
    from babel import dates, numbers

    value = cell.value
    if source.data_type == "f" and cell.data_type == "n" and not value:  # writers cache nothing, or the placeholder 0
        return UncomputedFormula(getattr(source.value, "text", source.value))
    if value is None or isinstance(value, str | bool):
        return "" if value is None else str(value)
    code = cell.number_format.split(";")[0]
    if isinstance(value, datetime.date) and code != _LOCALE_DATE_FORMAT:
        pattern = _resolve_literals(code.lower().replace("m", "M"))
        if re.fullmatch(r"[dMy\W]+", pattern):
            return dates.format_date(value, re.sub("d{3,}", lambda days: "E" * len(days[0]), pattern), "en")
    if cell.is_date:
        return str(value).removesuffix(" 00:00:00")
    if not (match := _NUMBER_FORMAT.fullmatch(code)):  # General, fractions and other layouts: Excel's 15 digits
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    prefix, pattern, suffix = map(_resolve_literals, match.groups())
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP, prec=400):
        return f"{'-' * (value < 0)}{prefix}{numbers.format_decimal(abs(value), pattern, 'en')}{suffix}".strip()


def _resolve_literals(code: str) -> str:
    return re.sub(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].', r"\1\2\3", code)
