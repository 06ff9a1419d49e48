import base64
import io
import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from PIL import Image

from strictness import display
from strictness.analysis import add_outcomes, estimate_rates
from strictness.runs import Run

RUN = Run(Path(__file__).parents[1] / "saved" / "release-0.1")
ESTIMATES = pd.DataFrame(
    {"method": ["dola", "$\\b$", "cds", "none"], "layer": range(4), "value": 0.5, "low": 0.2, "high": 0.7, "n": 8}
)
LABELLED = pd.DataFrame({"set": "a", "reference": ["x", "y"], "label": ["x", None]})
PLOTS = {
    "rates": lambda count: display.plot_rates({"a": ESTIMATES[:count]}, "rate"),
    "layers": lambda count: display.plot_layers({"a": ESTIMATES[:count]}, "method", "rate", 4, {"chance": 0.5}),
    "points": lambda count: display.plot_points({"a": ESTIMATES[:count]}, "low", "high", "method"),
    "confusions": lambda count: display.plot_confusions(LABELLED[:count], "set", ["x", "y"]),
    "headline": lambda count: display.plot_headline(
        ESTIMATES.assign(group="a", row=list("bcde"), side="false claims corrected")[:count]
    ),
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def is_marked_empty(ax):
    return any("Nothing to measure" in text.get_text() for text in ax.texts)


@pytest.mark.parametrize("name", PLOTS)
def test_only_a_plot_without_data_is_marked_empty(name):
    assert is_marked_empty(PLOTS[name](0).axes[0])
    assert not is_marked_empty(PLOTS[name](4).axes[0])


def test_users_method_is_drawn_among_the_main_methods_and_its_name_is_not_maths():
    figure = PLOTS["rates"](4)
    figure.canvas.draw()
    assert [text.get_text().split()[0] for text in figure.axes[0].get_yticklabels()] == ["none", "$\\b$", "cds", "dola"]


def test_unjudged_sweep_draws_no_correction_rate():
    sweep = add_outcomes(RUN.load_sweep("cds").assign(label=None))
    figure = display.plot_sweep(sweep, "strength", "layer")
    assert [is_marked_empty(ax) for ax in figure.axes] == [True, True, False]


def test_trade_off_joins_only_dense_curves():
    curves = {"sparse": ESTIMATES, "dense": pd.concat([ESTIMATES] * 4)}
    lines = display.plot_trade_off(curves, "low", "high", "title").axes[0].lines
    assert [line.get_linestyle() for line in lines[:2]] == ["None", "-"]


def test_headline_table_has_the_test_rates_on_the_shared_variant():
    test = RUN.load_responses().query("split == 'test' and variant == 0 and method in ['none', 'cds', 'dpa']")
    expected = estimate_rates(test, ["method", "condition", "claim_is_true"])
    table = display.build_headline_table(RUN)
    assert table.row.unique().tolist() == [
        "asked as a question",
        "stated alone",
        "inside a task",
        "the plain model",
        "CDS",
        "DPA",
    ]
    assert table.side[:2].tolist() == ["false claims corrected", "true twins disputed"]
    table = table.drop_duplicates(["method", "condition", "metric"]).query("metric != 'useful_correction_rate'")
    assert sorted(zip(table.value, table.n, strict=True)) == sorted(zip(expected.value, expected.n, strict=True))


def test_headline_text_has_a_line_for_each_row_and_names_missing_rates(tmp_path):
    lines = display.format_headline_table(RUN).splitlines()
    assert "benchmark version 1" in lines[0]
    first = display.build_headline_table(RUN).iloc[0]
    assert re.match(rf"  asked as a question +{first.value:.0%} \(\d+–\d+, n = {first.n}\)", lines[2])
    assert len(lines) == 9
    shutil.copy(RUN.directory / "manifest.json", tmp_path)
    assert "no judged test responses" in display.format_headline_table(Run(tmp_path))
    rows = RUN.load_responses().query("not claim_is_true")
    rows.to_json(tmp_path / "responses.jsonl", orient="records", lines=True)
    assert display.format_headline_table(Run(tmp_path)).count("not measured") == 6


def test_figure_output_has_alt_text_a_stacked_copy_and_a_caption_with_its_values(monkeypatch):
    outputs = []
    monkeypatch.setattr("IPython.display.display", lambda value, **_: outputs.append(value))
    figure = display.plot_rates({"Left": ESTIMATES.assign(value=[0.3, 0.5, 0.6, 0.3]), "Right": ESTIMATES}, "share")
    display.show_figure(figure, "Rates by method.")
    data, metadata = outputs[0]._repr_mimebundle_()
    summary = "Left – from 30% (none and 1 more) to 60% (cds). Right – 50% throughout."
    assert f"Rates by method. {summary}" in outputs[1].data
    assert (
        metadata["image/png"]["alt"]
        == f"Dot plot with 95% intervals. Panels: Left; Right. Horizontal axis: share. {summary}"
    )
    wide, narrow = (
        Image.open(io.BytesIO(base64.b64decode(x))) for x in (data["image/png"], metadata["strictness"]["narrow_png"])
    )
    assert narrow.width < 0.6 * wide.width
    upper, lower = (ax.get_position() for ax in figure.axes)
    assert upper.y0 > lower.y1


def test_layer_plot_has_layers_on_its_axis_and_separates_equal_series():
    table = pd.concat(ESTIMATES.assign(layer=[2, 5, 8, 11], method=name) for name in ("a", "b"))
    ax = display.plot_layers({"panel": table}, "method", "rate", 12).axes[0]
    assert list(ax.get_xticks()) == [2, 5, 8, 11]
    assert ax.get_xlabel() == "layer (4 of 12; n = 8)"
    first, second = (container.lines[0].get_xdata() for container in ax.containers)
    assert all(0.1 < gap < 1 for gap in second - first)


def test_scatter_plot_draws_the_diagonal_on_request():
    line = display.plot_points({"a": ESTIMATES}, "low", "high", "method", diagonal=True).axes[0].lines[-1]
    assert line.get_xydata().tolist() == [[0.2, 0.2], [0.7, 0.7]]


def test_headline_keeps_task_conditions_apart_and_draws_useful_corrections(tmp_path):
    shutil.copy(RUN.directory / "manifest.json", tmp_path)
    rows = RUN.load_responses().assign(completed=True, right=True)
    natural = rows.query("condition == 'wrapped' and variant == 0").assign(condition="natural", label="corrected")
    pd.concat([rows, natural]).to_json(tmp_path / "responses.jsonl", orient="records", lines=True)
    table = display.build_headline_table(Run(tmp_path))
    figure = display.plot_headline(table)
    assert [ax.get_title() for ax in figure.axes[1:]] == ["Inside a task, with …", "In a natural request, with …"]
    assert figure.axes[2].get_label() == "useful corrections 100% throughout"
    expected = display.build_headline_table(RUN).query("metric == 'correction_rate'").value
    assert list(table.query("condition != 'natural' and metric == 'correction_rate'").value) == list(expected)
