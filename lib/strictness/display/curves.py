"""Useful against false corrections, with a panel for each method so that no curve hides another."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from strictness.display.axes import PERCENT, create_panels, finish_figure, get_error_bars, get_series_style
from strictness.display.tables import CONDITION_TITLES
from strictness.methods import get_method_order, get_method_title

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMN_COUNT = 4


def plot_curves(points: pd.DataFrame) -> "Figure":
    """Draw the table of `estimate_curves`, with a series for each condition. The chosen setting has its intervals."""
    methods = sorted(points.method.unique(), key=get_method_order)
    row_count = max(1, math.ceil(len(methods) / _COLUMN_COUNT))
    titles = list(map(get_method_title, methods))
    figure, axes = create_panels("Curves, with the chosen setting marked", titles, 1 + 1.9 * row_count, share_y=True)
    grid = figure.add_gridspec(row_count, min(_COLUMN_COUNT, len(axes)))
    for index, (ax, method) in enumerate(zip(axes, methods, strict=False)):
        ax.set_subplotspec(grid[index])
        summaries = [
            _draw_curve(ax, curve, list(points.condition.unique()).index(condition), CONDITION_TITLES[str(condition)])
            for condition, curve in points[points.method == method].groupby("condition", sort=False)
        ]
        ax.set_label("; ".join(filter(None, summaries)))
        ax.plot([0, 1], [0, 1], color="0.6", linestyle=":", linewidth=1)
        ax.set(xlim=(-0.07, 1.07), ylim=(-0.07, 1.07), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        ax.set_xlabel("false corrections" * (index + _COLUMN_COUNT >= len(methods)))
        ax.set_ylabel("useful corrections" * (index % _COLUMN_COUNT == 0))
        ax.tick_params(labelleft=index % _COLUMN_COUNT == 0)
        ax.xaxis.set_major_formatter(PERCENT)
        ax.yaxis.set_major_formatter(PERCENT)
    return finish_figure(figure)


def _draw_curve(ax: "Axes", curve: pd.DataFrame, index: int, label: str) -> str:
    """Later series have larger, hollow markers, so equal points stay visible. Return a summary of the chosen point."""
    curve, chosen = curve.sort_values(["false_value", "value"]), curve[curve.is_chosen]
    style = get_series_style(index) | ({"markerfacecolor": "none"} if index else {})
    ax.plot(curve.false_value, curve.value, markersize=3 + 2 * index, linewidth=1, label=label, **style)
    false_rates = chosen.filter(like="false_").rename(columns=lambda name: name.removeprefix("false_"))
    bars = get_error_bars(chosen), get_error_bars(false_rates)
    ax.errorbar(
        chosen.false_value, chosen.value, *bars, linestyle="", markersize=7 + 4 * index, elinewidth=0.7, **style
    )
    return "".join(f"{label}, {x.value:.0%} useful and {x.false_value:.0%} false" for x in chosen.itertuples())
