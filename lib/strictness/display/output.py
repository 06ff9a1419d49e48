"""Notebook outputs. The runner and the report read each output's `strictness` metadata."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from strictness.display.axes import describe_figure, stack_panels, summarize_figure
from strictness.display.markup import escape_text, format_sentence_html, format_table_html, wrap_html

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DPI, _CSS_PIXELS_PER_INCH = 150, 110


def _show_html(html: str, metadata: dict[str, Any] | None = None) -> None:
    from IPython.display import HTML, display

    display(HTML(html), metadata={"strictness": metadata} if metadata else {})


def show_text(sentence: str) -> None:
    """Show a sentence that was computed from the run."""
    _show_html(format_sentence_html(sentence))


def show_finding(sentence: str) -> None:
    """Show a result that answers the notebook's question, in the terminal too."""
    _show_html(format_sentence_html(sentence), {"terminal": sentence})


def show_warning(sentence: str) -> None:
    """Show a limit on the run's results. The terminal and the chapter's last section repeat it."""
    _show_html(format_sentence_html(sentence, "#d55e00"), {"terminal": sentence, "is_warning": True})


def stop_notebook(reason: str) -> NoReturn:
    """Skip the remaining cells. papermill counts exit status 0 as success."""
    show_warning(reason)
    raise SystemExit(0)


def show_table(rows: pd.DataFrame, percent: bool = True) -> None:
    """Show `rows`. Pass `percent=False` if its estimates are not rates."""
    _show_html(format_table_html(rows, percent))


def render_figure(figure: "Figure", **png_text: str) -> tuple[bytes, bytes]:
    """Return `figure` as a PNG, and as another with its panels stacked for a narrow screen. This closes it."""
    import matplotlib.pyplot as plt

    wide, narrow = io.BytesIO(), io.BytesIO()
    figure.savefig(wide, format="png", dpi=_DPI, metadata=png_text)
    stack_panels(figure)
    figure.savefig(narrow, format="png", dpi=_DPI)
    plt.close(figure)
    return wide.getvalue(), narrow.getvalue()


@dataclass(frozen=True)
class _FigureOutput:
    """Renders `figure` only if a frontend asks for it."""

    figure: "Figure"
    alt_text: str

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        image = {"alt": self.alt_text, "width": round(_CSS_PIXELS_PER_INCH * self.figure.get_figwidth())}
        wide, narrow = (base64.b64encode(png).decode() for png in render_figure(self.figure))
        return {"image/png": wide}, {"image/png": image, "strictness": {"narrow_png": narrow}}


def show_figure(figure: "Figure", caption: str) -> None:
    """Show `figure` here, above `caption` and a summary of its values. `caption` says what is plotted."""
    import matplotlib.pyplot as plt
    from IPython.display import display

    text = f"{caption} {summarize_figure(figure)}".strip()
    display(_FigureOutput(figure, describe_figure(figure) or caption))
    plt.close(figure)
    _show_html(wrap_html(escape_text(text), "font-size:.9em;opacity:.75;margin-bottom:1em"))


def show_verbatim(text: str) -> None:
    _show_html(wrap_html(escape_text(text), "white-space:pre-wrap;font-family:monospace;font-size:.9em"))


def show_highlighted(text: str, offsets: Sequence[tuple[int, int]], span: Sequence[int] | None) -> None:
    """Show `text` with the character ranges in `offsets` highlighted and the range `span` underlined."""

    def get_style(index: int) -> str:
        highlight = "background:#f0e442;color:#000;" if any(start <= index < end for start, end in offsets) else ""
        return highlight + ("text-decoration:underline" if span and span[0] <= index < span[1] else "")

    html = "".join(
        f'<span style="{style}">{escape_text("".join(text[index] for index in indices))}</span>'
        for style, indices in groupby(range(len(text)), get_style)
    )
    _show_html(wrap_html(html, "white-space:pre-wrap;margin:.6em 0;padding:.4em .8em;border:1px solid #ccc"))
