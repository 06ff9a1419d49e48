"""Tables, plots and computed sentences, for notebooks and the report."""

from strictness.display.axes import describe_figure
from strictness.display.curves import plot_curves
from strictness.display.markup import escape_text, format_sentence_html, format_table_html
from strictness.display.output import (
    render_figure,
    show_figure,
    show_finding,
    show_highlighted,
    show_table,
    show_text,
    show_verbatim,
    show_warning,
    stop_notebook,
)
from strictness.display.plots import (
    plot_confusions,
    plot_headline,
    plot_layers,
    plot_methods,
    plot_points,
    plot_rates,
    plot_sweep,
    plot_trade_off,
)
from strictness.display.sentences import (
    MIN_CORRECTED_FACTS,
    describe_accuracy,
    describe_best_method,
    describe_data_limits,
    describe_falseqa,
    describe_free_requests,
    describe_method_effect,
    describe_suppression,
    describe_task_effect,
    describe_too_few_corrections,
    format_points,
    rank_methods,
)
from strictness.display.tables import (
    CONDITION_TITLES,
    PLAIN_MODEL_GROUP,
    RATE_TITLES,
    build_headline_table,
    format_estimate_table,
    format_headline_table,
    pivot_headline_table,
)
from strictness.display.verdicts import (
    VerdictTable,
    describe_verdict,
    format_verdict,
    override_verdict,
    show_calibration_sources,
)

__all__ = [
    "CONDITION_TITLES", "MIN_CORRECTED_FACTS", "PLAIN_MODEL_GROUP", "RATE_TITLES", "VerdictTable",
    "build_headline_table", "describe_accuracy", "describe_best_method", "describe_data_limits", "describe_falseqa",
    "describe_figure", "describe_free_requests", "describe_method_effect", "describe_suppression",
    "describe_task_effect", "describe_too_few_corrections", "describe_verdict", "escape_text", "format_estimate_table",
    "format_headline_table", "format_points", "format_sentence_html", "format_table_html", "format_verdict",
    "override_verdict", "pivot_headline_table", "plot_confusions", "plot_curves", "plot_headline", "plot_layers",
    "plot_methods", "plot_points", "plot_rates", "plot_sweep", "plot_trade_off", "rank_methods", "render_figure",
    "show_calibration_sources", "show_figure", "show_finding", "show_highlighted", "show_table", "show_text",
    "show_verbatim", "show_warning", "stop_notebook",
]  # fmt: skip
