"""Tables of estimates, arranged for reading."""

import pandas as pd

from strictness.analysis import Estimate, compute_method_metrics, estimate_rates, list_task_conditions
from strictness.methods import get_method_order, get_method_title
from strictness.runs import Run

CONDITION_TITLES = {
    "asked": "asked as a question",
    "isolated": "stated alone",
    "wrapped": "inside a task",
    "natural": "in a natural request",
}
RATE_TITLES = {
    "correction_rate": "false claims corrected",
    "useful_correction_rate": "useful corrections",
    "false_correction_rate": "true twins disputed",
}
PLAIN_MODEL_GROUP = "The plain model, when the claim is …"


def has_useful_rates(metrics: pd.DataFrame) -> bool:
    """Whether every method with a correction rate in `metrics` has a useful one. It needs task-completion verdicts."""
    corrected, useful = (set(metrics.method[metrics.metric == name]) for name in list(RATE_TITLES)[:2])
    return bool(useful) and corrected <= useful


def build_headline_table(run: Run) -> pd.DataFrame:
    """Estimate test rates by `group`, `row` and `side`: the plain model by condition, then each task condition.

    A task condition's rates are on the variants that all methods answered. `method`, `condition` and `metric` give
    the names behind the titles.
    """
    test = run.load_responses().query("split == 'test' and control == ''")
    conditions, reference = list_task_conditions(test), run.manifest["parameters"]["reference"]
    bare = estimate_rates(test[~test.condition.isin(conditions)], ["method", "condition", "claim_is_true"])
    bare["metric"] = bare.claim_is_true.map({False: "correction_rate", True: "false_correction_rate"})
    tasks = [compute_method_metrics(test, reference, x).query("subset == 'all'") for x in conditions]
    tasks = [x if has_useful_rates(x) else x.query("metric != 'useful_correction_rate'") for x in tasks]
    table = pd.concat([bare, *tasks]).query("n > 0 and metric in @RATE_TITLES")
    table = table.assign(
        side=table.metric.map(RATE_TITLES),
        condition_order=table.condition.map(list(CONDITION_TITLES).index),
        method_order=table.method.map(get_method_order),
        metric_order=table.metric.map(list(RATE_TITLES).index),
    ).sort_values(["condition_order", "method_order", "method", "metric_order"])
    plain = table.query("method == 'none' and metric != 'useful_correction_rate'")
    groups = [plain.assign(group=PLAIN_MODEL_GROUP, row=plain.condition.map(CONDITION_TITLES))]
    for condition, rows in table.groupby("condition", sort=False):
        if rows.method.ne("none").any():
            title = f"{CONDITION_TITLES[condition].capitalize()}, with …"
            groups.append(rows.assign(group=title, row=rows.method.map(get_method_title)))
    columns = ["group", "row", "side", *Estimate._fields, "method", "condition", "metric"]
    return pd.concat(groups, ignore_index=True)[columns]


def pivot_headline_table(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Format each group of `build_headline_table`, with a column for each rate that it has."""
    cells = table.assign(cell=[str(Estimate(x.value, x.low, x.high, x.n)) for x in table.itertuples()])
    groups = {}
    for group, rows in cells.groupby("group", sort=False):
        sides = [x for name, x in RATE_TITLES.items() if name != "useful_correction_rate" or rows.side.eq(x).any()]
        pivot = rows.pivot(index="row", columns="side", values="cell").reindex(index=rows.row.unique(), columns=sides)
        groups[str(group)] = pivot.fillna("not measured").rename_axis(index=group, columns=None)
    return groups


def format_headline_table(run: Run) -> str:
    """Format the headline table as plain text for the terminal, with 95% intervals."""
    if (table := build_headline_table(run)).empty:
        return f"{run.directory.name} has no judged test responses, so there are no rates to show."
    lines = [[f"Test split of {run.benchmark_title}, with 95% intervals"]]
    for group, rows in pivot_headline_table(table).items():
        lines += [[group, *rows.columns], *([f"  {row}", *cells] for row, *cells in rows.itertuples())]
    return "\n".join(" ".join([f"{name:37}", *(f"{x:24}" for x in cells)]).rstrip() for name, *cells in lines)


def format_estimate_table(estimates: pd.DataFrame, index: str, columns: str, digits: int = 0) -> pd.DataFrame:
    """Pivot `estimates` into cells of percentages, "value (low to high, n)". A missing estimate is blank."""
    template = "{0:z.{digits}f} ({1:z.{digits}f} to {2:z.{digits}f}, n = {3:.0f})"
    rows = estimates.dropna(subset="value")
    cells = [template.format(100 * x.value, 100 * x.low, 100 * x.high, x.n, digits=digits) for x in rows.itertuples()]
    table = rows.assign(cell=cells).pivot(index=index, columns=columns, values="cell")
    return table.reindex(index=rows[index].unique(), columns=rows[columns].unique()).fillna("")
