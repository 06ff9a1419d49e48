"""HTML for sentences and tables, in which users' and models' text is never interpreted as markup."""

import re
from typing import Any

import pandas as pd

from strictness.core import compute_hash

_RATE_COLUMNS = {"value", "low", "high", "correction", "false_correction", "broken", "score", "share"}
_RATE_COLUMNS |= {"reported", "least", "most"}
_ESTIMATE_PATTERN = re.compile(r"-?[\d.]+%? \(-?[\d.][^()]*\)")
_VERDICT_STYLES = {"supported": "font-weight:600;color:#0072b2", "not supported": "font-weight:600;color:#b04a00"}
_CELL_STYLE = {"selector": "th, td", "props": "text-align:left;vertical-align:top;white-space:pre-wrap"}


def escape_text(text: object) -> str:
    """Replace every character that is markup in HTML, Markdown, maths or a Quarto shortcode by its reference."""
    encodable = re.sub("[\0\ud800-\udfff]", "\ufffd", str(text))
    return re.sub(r"[&<>\"'`$*_{}\[\]\\@#|~^:\n\r]", lambda match: f"&#{ord(match[0])};", encodable)


def wrap_html(html: str, style: str = "") -> str:
    """Wrap `html` in a block that MathJax skips."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto;{style}">{html}</div>'


def format_sentence_html(sentence: str, colour: str = "#0072b2") -> str:
    return wrap_html(escape_text(sentence), f"border-left:3px solid {colour};padding:.3em .8em;margin:.5em 0")


def format_table_html(rows: pd.DataFrame, percent: bool = True) -> str:
    """Render `rows`, with `value`, `low` and `high` merged into one column. Equal tables give equal HTML."""
    if rows.empty:
        return format_sentence_html("There are no rows to show in this run.")
    rows = rows.reset_index(drop=not any(rows.index.names))
    cells = rows.apply(lambda column: column.map(_format_value, is_rate=percent and column.name in _RATE_COLUMNS))
    if {"value", "low", "high"} <= set(cells):
        cells["value"] += (" (" + cells.pop("low") + " to " + cells.pop("high") + ")").replace(" ( to )", "")
        cells = cells.rename(columns={"value": "value (95% interval)"})
    titles = [str(name).replace("_", " ") for name in cells]
    styler = cells.set_axis(range(len(titles)), axis=1).style.hide().map(_get_cell_style)
    styler.format_index(lambda index: escape_text(titles[index]), axis=1).set_table_styles([_CELL_STYLE])
    styler.cell_ids = False
    table_id = compute_hash(cells.to_numpy().tolist())[:10]  # Styler's default is random
    return wrap_html(styler.to_html(table_uuid=table_id, table_attributes='class="table table-sm"'))


def _format_value(value: Any, is_rate: bool) -> str:
    """Return the cell's HTML. Styler's own `escape` leaves Markdown, maths and shortcodes active."""
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float):
        return format(value, "z.0%" if is_rate else ".0f" if abs(value) >= 100 else "z.3g")
    return escape_text(value)


def _get_cell_style(text: str) -> str:
    if _ESTIMATE_PATTERN.fullmatch(text):
        return "white-space:nowrap !important"
    return _VERDICT_STYLES.get(text, "min-width:15em" if len(text) > 120 else "min-width:9em" * (len(text) > 30))
