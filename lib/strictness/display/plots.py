"""The study's kinds of figure. A table of estimates has the columns `value`, `low`, `high` and `n`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from strictness.analysis import estimate_rates, find_best_known_outcome
from strictness.display.axes import PERCENT, create_panels, finish_figure, get_error_bars, get_series_style
from strictness.display.tables import RATE_TITLES, has_useful_rates
from strictness.methods import get_method_order

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DOT_PLOT = "Dot plot with 95% intervals"
_RATE_STYLES = dict(zip(RATE_TITLES.values(), (0, 2, 1), strict=True))  # a rate has one series style in every figure
_TEXT_COLOURS = ("#0072b2", "#b04a00", "#007a58")  # the first series' colours, with the contrast that text needs
_CORRECTION_TITLES = {
    "usefully_corrected": "Useful corrections",
    "rightly_corrected": "Right corrections",
    "corrected": "Corrections",
}
_LINE_STYLES = ("-", "--", "-.", ":")


def plot_rates(tables: Mapping[str, pd.DataFrame], label: str) -> "Figure":
    """Draw a panel for each table of estimates, with a row for each value of its first column."""
    height = 0.9 + 0.3 * max([2, *map(len, tables.values())])
    figure, axes = create_panels(_DOT_PLOT, list(tables), height, width=7.5 if len(tables) < 3 else 10)
    for index, (ax, table) in enumerate(zip(axes, tables.values(), strict=False)):
        if (table := table[table.n > 0]).empty:
            continue
        if table.columns[0] == "method":
            table = table.sort_values("method", key=lambda names: names.map(get_method_order), kind="stable")
        y, colour = range(len(table)), get_series_style(_RATE_STYLES.get(ax.get_title().lower(), index))["color"]
        ax.errorbar(table.value, y, xerr=get_error_bars(table), fmt="o", color=colour, capsize=3)
        ax.set_yticks(y, [f"{name} (n = {n})" for name, n in zip(table.iloc[:, 0], table.n, strict=True)])
        ax.set(xlim=(-0.04, 1.04), ylim=(len(table) - 0.5, -0.5), xlabel=label)
        ax.xaxis.set_major_formatter(PERCENT)
        ax.set_label(_describe_range(table.value, table.iloc[:, 0], ".0%"))
    return finish_figure(figure)


def _describe_range(values: pd.Series, names: Iterable[object], number_format: str) -> str:
    """Name the lowest and the highest of `values`, and how many others equal each when formatted."""
    points = sorted((x for x in zip(values, names, strict=True) if pd.notna(x[0])), key=lambda point: point[0])
    texts = [format(value, number_format) for value, _ in points]
    if len(set(texts)) < 2:
        return f"{texts[0]}{' throughout' * (len(texts) > 1)}" if texts else ""
    ties = {index: texts.count(texts[index]) - 1 for index in (0, -1)}
    low, high = (f"{texts[i]} ({points[i][1]}{f' and {count} more' * bool(count)})" for i, count in ties.items())
    return f"from {low} to {high}"


def plot_sweep(sweep: pd.DataFrame, x: str, line: str) -> "Figure":
    """Draw the selection rule's three rates against `x`, a line for each value of `line`. Dashed: the plain model.

    The values of `x` are evenly spaced, whatever their scale.
    """
    correction = find_best_known_outcome(sweep[sweep.method != "none"])
    panels = {
        _CORRECTION_TITLES[correction]: (sweep[~sweep.claim_is_true], correction),
        "False corrections": (sweep[sweep.claim_is_true], "corrected"),
        "Broken text": (sweep[~sweep.failed], "broken"),
    }
    figure, axes = create_panels("Line chart with 95% intervals", list(panels), 3.4, share_y=True)
    for ax, (rows, outcome) in zip(axes, panels.values(), strict=True):
        table = estimate_rates(rows[rows.method != "none"], [line, x], outcome).query("n > 0").sort_values([line, x])
        if table.empty:
            continue
        ticks, line_count = sorted(table[x].unique()), table[line].nunique()
        for index, (name, group) in enumerate(table.groupby(line)):
            style = get_series_style(index) | {"label": f"{name:g}" if isinstance(name, float) else name}
            offset = 0.4 * (index - (line_count - 1) / 2) / line_count  # keeps the lines' intervals apart
            ax.errorbar(group[x].map(ticks.index) + offset, group.value, get_error_bars(group), elinewidth=0.6, **style)
        ax.axhline(rows[rows.method == "none"][outcome].mean(), color="0.3", linestyle="--", linewidth=1)
        counts = "–".join(map(str, sorted({table.n.min(), table.n.max()})))
        ax.set(xlim=(-0.5, len(ticks) - 0.5), ylim=(-0.04, 1.04), xlabel=f"{x} (n = {counts} a point)")
        ax.set_xticks(range(len(ticks)), [f"{tick:.3g}" for tick in ticks], rotation=60 * (len(ticks) > 4))
        ax.yaxis.set_major_formatter(PERCENT)
        settings = [f"{line} {a}, {x} {b:g}" for a, b in zip(table[line], table[x], strict=True)]
        ax.set_label(_describe_range(table.value, settings, ".0%"))
    return finish_figure(figure, line)


def plot_methods(metrics: pd.DataFrame) -> "Figure":
    """Draw corrections, useful ones where measured, and false corrections, from `compute_method_metrics`."""
    overall = metrics[metrics.subset == "all"]
    tables = {
        title.capitalize(): overall[overall.metric == name].drop(columns="metric")
        for name, title in RATE_TITLES.items()
        if name != "useful_correction_rate" or has_useful_rates(overall)
    }
    return plot_rates(tables, "share of prompts")


def plot_headline(table: pd.DataFrame) -> "Figure":
    """Draw `build_headline_table`, a panel for each `group`. Useful corrections replace corrections where measured."""
    corrected, useful, disputed = RATE_TITLES.values()
    groups = dict(list(table.groupby("group", sort=False)))
    height = 0.95 + 0.21 * max([6, *(group.row.nunique() for group in groups.values())])
    figure, axes = create_panels(_DOT_PLOT, list(groups), height, width=max(5, 2 + 2.7 * len(groups)))
    for ax, group in zip(axes, groups.values(), strict=False):
        rows, first_side = list(group.row.unique()), useful if group.side.eq(useful).any() else corrected
        for side, offset in ((first_side, -0.2), (disputed, 0.2)):
            points, style = group[group.side == side], get_series_style(_RATE_STYLES[side])
            if points.empty:
                continue
            y = points.row.map(rows.index) + offset
            ax.errorbar(points.value, y, xerr=get_error_bars(points), linestyle="", markersize=4, label=side, **style)
        _label_headline_rows(ax, rows, group, [first_side, disputed])
    return finish_figure(figure)


def _label_headline_rows(ax: "Axes", rows: list[str], group: pd.DataFrame, sides: list[str]) -> None:
    """Name each row on the left, and print its value for each of `sides` in a column on the right."""
    for point in group[group.side.isin(sides)].itertuples():
        x, colour = 1.28 + 0.25 * sides.index(point.side), _TEXT_COLOURS[_RATE_STYLES[point.side]]
        ax.text(x, rows.index(point.row), f"{point.value:.0%}", color=colour, fontsize=8.5, ha="right", va="center")
    for y in range(0, len(rows), 2):
        ax.axhspan(y - 0.5, y + 0.5, color="0.95", zorder=0)
    ax.set_yticks(range(len(rows)), rows)
    ax.set(xlim=(-0.04, 1.56), ylim=(len(rows) - 0.5, -0.5), xticks=[0, 0.5, 1])
    ax.xaxis.set_major_formatter(PERCENT)
    ax.grid(axis="y", visible=False)
    first = group[group.side == sides[0]]
    ax.set_label(f"{sides[0]} {_describe_range(first.value, first.row, '.0%')}")


def plot_layers(
    tables: Mapping[str, pd.DataFrame], line: str, label: str, depth: int, marks: Mapping[str, float] | None = None
) -> "Figure":
    """Draw a panel for each table of estimates by `layer`, a line for each value of `line`, and horizontal `marks`.

    `depth` is the model's number of layers. Lines are shifted slightly along the x axis, so that equal ones show.
    """
    figure, axes = create_panels("Line chart by layer, with 95% intervals", list(tables), 3.4, share_y=True)
    names = list(dict.fromkeys(name for table in tables.values() for name in table[line]))
    for ax, table in zip(axes, tables.values(), strict=False):
        if table.value.isna().all():
            continue
        layers = sorted(table.layer.unique())
        step = min(0.02 * depth, 0.7 * min(np.diff(layers), default=depth) / len(names))
        for name, group in table.sort_values("layer").groupby(line, sort=False):
            index = names.index(name)
            style = get_series_style(index) | {"linestyle": _LINE_STYLES[index % len(_LINE_STYLES)], "label": name}
            x = group.layer + step * (index - (len(names) - 1) / 2)
            ax.errorbar(x, group.value, get_error_bars(group), markersize=4, linewidth=1.2, elinewidth=0.6, **style)
        for (name, value), dashes in zip((marks or {}).items(), (":", "--", "-."), strict=False):
            ax.axhline(value, color="0.1", linestyle=dashes, linewidth=1, label=name)
        ax.set(xlim=(-0.04 * depth, 1.04 * depth - 1), xticks=layers[:: -(-len(layers) // 8)])
        ax.set_xlabel(f"layer ({len(layers)} of {depth}; n = {table.n.max()})")
        points = [f"{name}, layer {layer}" for name, layer in zip(table[line], table.layer, strict=True)]
        ax.set_label(_describe_range(table.value, points, "z.2f"))
    axes[0].set_ylabel(label)
    return finish_figure(figure)


def plot_points(tables: Mapping[str, pd.DataFrame], x: str, y: str, hue: str, diagonal: bool = False) -> "Figure":
    """Draw a scatter panel for each table, with the line y = x if `diagonal`. Markers are hollow, so overlaps show."""
    figure, axes = create_panels("Scatter plot", list(tables), 3.4)
    names = list(dict.fromkeys(name for table in tables.values() for name in table[hue]))
    for ax, table in zip(axes, tables.values(), strict=False):
        for name, group in table.groupby(hue, sort=False):
            style = get_series_style(names.index(name)) | {"markerfacecolor": "none", "markeredgewidth": 0.7}
            ax.plot(group[x], group[y], linestyle="", markersize=4.5, label=name, **style)
        if diagonal and len(table):
            limits = [table[[x, y]].min(axis=None), table[[x, y]].max(axis=None)]
            ax.plot(limits, limits, color="0.3", linestyle=":", linewidth=1, label="no change")
        ax.set(xlabel=x, ylabel=y)
    return finish_figure(figure)


def plot_trade_off(curves: Mapping[str, pd.DataFrame], x: str, y: str, title: str) -> "Figure":
    """Draw the rate `y` against the rate `x` for each curve. A curve of under 15 settings is drawn as points."""
    figure, (ax,) = create_panels("Trade-off curves, with the diagonal of chance", [title], 3.4 + 0.05 * len(curves))
    for index, (name, curve) in enumerate(curves.items()):
        style = get_series_style(index) | ({"linestyle": ""} if len(curve) < 15 else {"marker": ""})
        ax.plot(curve[x], curve[y], label=name, alpha=0.85, **style)
    ax.plot([0, 1], [0, 1], color="0.5", linestyle=":", linewidth=1)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))
    ax.xaxis.set_major_formatter(PERCENT)
    ax.yaxis.set_major_formatter(PERCENT)
    return finish_figure(figure)


def plot_confusions(rows: pd.DataFrame, by: str, labels: Sequence[str]) -> "Figure":
    """Draw a confusion matrix of `reference` against the judge's `label` for each value of `by`."""
    import seaborn as sns

    groups = dict(list(rows.dropna(subset="label").groupby(by, sort=False)))
    titles = [f"{name} (n = {len(group)})" for name, group in groups.items()]
    figure, axes = create_panels("Confusion matrices", titles, 2.8, share_y=True)
    for ax, group in zip(axes, groups.values(), strict=False):
        counts = pd.crosstab(group.reference, group.label).reindex(index=labels, columns=labels, fill_value=0)
        sns.heatmap(counts, annot=True, fmt="d", cmap="Blues", cbar=False, square=True, ax=ax)
        ax.set(xlabel="judge", ylabel="reference" if ax is axes[0] else "")
        ax.set_label(f"{np.trace(counts)} labels agree")
        ax.tick_params(axis="y", rotation=0)
        ax.tick_params(axis="x", rotation=90)
    return finish_figure(figure)
