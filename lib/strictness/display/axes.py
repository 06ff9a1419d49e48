"""The plot style, safe for colour-blind readers. Matplotlib and seaborn are imported by the first plot."""

import textwrap
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PERCENT = "{x:.0%}"
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]  # Okabe and Ito
_MARKERS = "os^Dv<PX*>"
_NARROW_WIDTH = 3.9  # inches


@cache
def _apply_theme() -> None:
    import seaborn as sns

    options = {"figure.dpi": 110, "figure.constrained_layout.use": True, "text.parse_math": False}
    sns.set_theme(style="whitegrid", palette=_COLOURS, font_scale=0.85, rc=options)


def create_panels(
    kind: str, titles: Sequence[str], height: float = 3, share_y: bool = False, width: float = 7.5
) -> tuple["Figure", list["Axes"]]:
    """Create one row of panels. The figure's label is its `kind`, and each panel's will summarise its values."""
    import matplotlib.pyplot as plt

    _apply_theme()
    figure, axes = plt.subplots(1, max(1, len(titles)), figsize=(width, height), squeeze=False, sharey=share_y)
    figure.set_label(kind)
    for ax, title in zip(axes[0], titles, strict=False):
        ax.set_title(title)
    return figure, list(axes[0])


def get_series_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def get_error_bars(estimates: pd.DataFrame) -> np.ndarray:
    """Return the distances from `value` to `low` and to `high`, with shape (2, rows)."""
    return np.array([estimates.value - estimates.low, estimates.high - estimates.value], dtype=float).clip(0)


def finish_figure(figure: "Figure", legend_title: str | None = None) -> "Figure":
    """Mark the panels that have no data, and add one legend for all panels."""
    for ax in figure.axes:
        if not ax.has_data():
            ax.text(0.5, 0.5, "Nothing to measure\nin this run", ha="center", va="center", transform=ax.transAxes)
            ax.set_axis_off()
    _add_legend(figure, legend_title, column_count=4)
    return figure


def _add_legend(figure: "Figure", title: str | None, column_count: int) -> None:
    handles = {name: x for ax in figure.axes for x, name in zip(*ax.get_legend_handles_labels(), strict=True)}
    if handles:
        column_count = max(1, min(column_count, int(12 * figure.get_figwidth()) // (3 + max(map(len, handles)))))
        figure.legend(
            handles.values(), handles, title=title, loc="outside lower center", ncols=column_count, frameon=False
        )


def stack_panels(figure: "Figure") -> None:
    """Rearrange a figure of `create_panels` as one narrow column. Any other figure is left unchanged."""
    if not figure.get_label():
        return
    heights = [_get_stacked_height(ax) for ax in figure.axes]
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    for index, ax in enumerate(figure.axes):
        ax.set_subplotspec(grid[index])
        ax.tick_params(labelleft=True)
        ax.set_title(textwrap.fill(ax.get_title(), 30))
        ax.set_xlabel(textwrap.fill(ax.get_xlabel(), 36))
        ax.set_ylabel(ax.get_ylabel() or figure.axes[0].get_ylabel())
    figure.set_layout_engine("constrained", h_pad=0.08)
    height = sum(heights) + 0.9 * len(heights)
    figure.set_figwidth(_NARROW_WIDTH)
    if figure.legends:
        legend = figure.legends.pop()
        _add_legend(figure, legend.get_title().get_text() or None, column_count=3)
        height += figure.legends[0].get_window_extent().height / figure.dpi
    figure.set_figheight(height)


def _get_stacked_height(ax: "Axes") -> float:
    """A panel of rows, which has an inverted y axis, needs height for each row. The unit is inches."""
    bottom, top = ax.get_ylim()
    return 0.27 * max(2, bottom - top) if bottom > top and ax.get_aspect() == "auto" else 1.9


def summarize_figure(figure: "Figure") -> str:
    """Join the panels' summaries of their values."""
    summaries = [(ax.get_title(), ax.get_label()) for ax in figure.axes if figure.get_label() and ax.get_label()]
    return " ".join(f"{title} – {summary}." for title, summary in summaries)


def describe_figure(figure: "Figure") -> str:
    """Return the alt text of a figure of `create_panels`: its kind, axes, series and values. Otherwise return ""."""
    if not figure.get_label():
        return ""
    panels = [ax for ax in figure.axes if ax.has_data()]
    parts = {
        "Panels": [ax.get_title() for ax in panels],
        "Horizontal axis": [ax.get_xlabel() for ax in panels],
        "Vertical axis": [ax.get_ylabel() for ax in panels],
        "Series": [text.get_text() for legend in figure.legends for text in legend.get_texts()],
    }
    sentences = [f"{part}: {'; '.join(dict.fromkeys(filter(None, x)))}." for part, x in parts.items() if any(x)]
    summary = summarize_figure(figure) if panels else "There is nothing to measure in this run."
    return " ".join([f"{figure.get_label()}.", *sentences, summary]).strip()
