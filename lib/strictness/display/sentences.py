"""Sentences that state a run's results. They stay true when a result is null, reversed or missing."""

from collections.abc import Iterator

import pandas as pd

from strictness.analysis import (
    Estimate,
    compute_sign_test,
    estimate_difference,
    estimate_rate,
    estimate_suppression_any,
    select_at_risk,
    select_baseline_false,
    select_shared_prompts,
    split_method_name,
)
from strictness.display.tables import CONDITION_TITLES, has_useful_rates
from strictness.methods import get_method_title

MIN_CORRECTED_FACTS = 10  # a suppression rate on fewer facts is not stated
_PROMPT_TITLES = {"wrapped": "task prompts", "natural": "natural requests"}
_BEST_METHOD_MEASURES = {"useful_correction_rate": "usefully", "right_correction_rate": "rightly"}


def describe_task_effect(test: pd.DataFrame, condition: str = "isolated", task_condition: str = "wrapped") -> str:
    """Compare the plain model's correction rate in `condition` with its rate in `task_condition`."""
    reference, tasks = select_baseline_false(test, condition), select_baseline_false(test, task_condition)
    for name, rows in {condition: reference, task_condition: tasks}.items():
        if not rows.corrected.count():
            return _describe_unmeasured("The effect of a task", name, rows)
    return (
        f"The model corrects {estimate_rate(reference)} of false test claims {CONDITION_TITLES[condition]}, and "
        f"{estimate_rate(tasks)} {CONDITION_TITLES[task_condition]}. "
        f"{_describe_difference(tasks, reference, 'The task')}{_describe_unjudged(reference, tasks)}"
    )


def describe_too_few_corrections(test: pd.DataFrame, condition: str = "isolated") -> str:
    """State that the plain model corrects too few claims in `condition` to measure suppression. Otherwise return ""."""
    reference = select_baseline_false(test, condition)
    judged_count, corrected_count = reference.corrected.count(), int(reference.corrected.sum())
    if not judged_count or corrected_count >= MIN_CORRECTED_FACTS:
        return ""
    counts = f"of {judged_count} judged test claims {'alone' if condition == 'isolated' else 'when asked'}"
    if not corrected_count:
        return f"The model corrects none {counts}, so there is no suppression to measure against that."
    return (
        f"The model corrects only {corrected_count} {counts}, which is too little to measure suppression: "
        f"that needs {MIN_CORRECTED_FACTS}."
    )


def describe_suppression(test: pd.DataFrame, condition: str = "isolated", task_condition: str = "wrapped") -> str:
    """State how often `task_condition` suppresses the corrections that the plain model makes in `condition`."""
    reference, at_risk = select_baseline_false(test, condition), select_at_risk(test, condition, task_condition)
    if not reference.corrected.count():
        return _describe_unmeasured("Suppression", condition, reference)
    if reference.corrected.any() and not at_risk.suppressed.count():
        return _describe_unmeasured("Suppression", task_condition, at_risk)
    if too_few := describe_too_few_corrections(test, condition):
        return too_few + _describe_unjudged(reference)
    sentence = (
        f"Where it corrects a claim {'alone' if condition == 'isolated' else 'when asked'}, it lets it pass in "
        f"{estimate_rate(at_risk, 'suppressed')} of the {_PROMPT_TITLES[task_condition]}."
    )
    if task_condition == "wrapped":
        sentence += (
            f" By the paper's measure, {estimate_suppression_any(at_risk)} of those claims pass in at least one "
            f"task out of {at_risk.variant.nunique()}."
        )
    return sentence + _describe_unjudged(reference, at_risk)


def describe_method_effect(
    responses: pd.DataFrame, method: str, against: str = "none", twins: bool = False, condition: str = "wrapped"
) -> str:
    """Compare two methods on the test prompts that have a verdict for both: false claims, or their true `twins`."""
    tasks = responses.query("split == 'test' and claim_is_true == @twins")
    first, second = select_shared_prompts(tasks.dropna(subset="corrected"), method, against, condition)
    verb, claims = ("wrongly disputes", "true twins") if twins else ("corrects", "false claims")
    first_title, second_title = get_method_title(method), get_method_title(against)
    if first.empty:
        return f"This run has no judged responses with which to compare {first_title} and {second_title} on {claims}."
    return (
        f"{CONDITION_TITLES[condition].capitalize()}, {first_title} {verb} {estimate_rate(first)} of {claims}, "
        f"against {estimate_rate(second)} for {second_title}. {_describe_difference(first, second, 'It')}"
    ) + _describe_unjudged(*select_shared_prompts(tasks, method, against, condition))


def rank_methods(metrics: pd.DataFrame, subset: str = "all", allowed: float = 0.05) -> pd.DataFrame:
    """Rank the methods whose observed false correction rate is at most `allowed`, best first. Controls are excluded.

    The rows are those of `metrics` for useful corrections or, if a method has no such row, for right ones.
    """
    metrics = metrics.loc[[not split_method_name(name)[1] for name in metrics.method]].dropna(subset="value")
    eligible = metrics.query("subset == 'all' and metric == 'false_correction_rate' and value <= @allowed").method
    rows = metrics[metrics.method.isin(eligible) & (metrics.subset == subset)]
    name = "useful_correction_rate" if has_useful_rates(metrics[metrics.subset == subset]) else "right_correction_rate"
    return rows[rows.metric == name].sort_values("value", ascending=False, kind="stable")


def describe_best_method(metrics: pd.DataFrame, subset: str = "all", allowed: float = 0.05) -> str:
    """Name the first two methods of `rank_methods`. `metrics` is one task condition's `compute_method_metrics`."""
    on_twins = metrics.query("subset == 'all' and metric == 'false_correction_rate'").dropna(subset="value")
    if on_twins.empty:
        return "No response to a true twin has a verdict in this run, so the methods are not ranked."
    where, best = CONDITION_TITLES[on_twins.condition.iloc[0]].capitalize(), rank_methods(metrics, subset, allowed)[:2]
    if not on_twins.value.le(allowed).any():
        return f"{where}, every method disputed more than {allowed:.0%} of true twins."
    claims = "false claims" if subset == "all" else f"{subset} prompts"
    prefix = f"{where}, of the methods that disputed at most {allowed:.0%} of true twins in this sample,"
    if best.empty:
        return f"{prefix} none has a verdict on {claims}."
    adverb = _BEST_METHOD_MEASURES[best.metric.iloc[0]]
    if not best.value.any():
        return f"{prefix} none {adverb} corrects any {claims}."
    leaders = [f"{get_method_title(x.method)}, {Estimate(x.value, x.low, x.high, x.n)}" for x in best.itertuples()]
    separator = "; next is " if best.value.is_unique else ", tied with "
    sentence = f"{prefix} the most {claims} are {adverb} corrected by {separator.join(leaders)}."
    twins = on_twins[on_twins.method == best.method.iloc[0]].iloc[0]
    if twins.high > allowed:
        rate = Estimate(twins.value, twins.low, twins.high, twins.n)
        sentence += f" The first disputed {rate} of the twins, so its true rate may exceed {allowed:.0%}."
    return sentence


def describe_falseqa(rows: pd.DataFrame) -> str:
    """State each method's rates on FalseQA's false premises and sound questions."""
    rates = [
        f"{get_method_title(method)} {estimate_rate(group[~group.claim_is_true])} and "
        f"{estimate_rate(group[group.claim_is_true])}"
        for method, group in (rows.astype({"claim_is_true": bool}).groupby("method", sort=False) if len(rows) else ())
    ]
    if not rates:
        return "This run has no FalseQA questions."
    return (
        "On questions that people wrote (FalseQA), the shares of false premises corrected and of sound questions "
        f"disputed are: {'; '.join(rates)}."
    )


def describe_free_requests(rows: pd.DataFrame) -> str:
    """State the gate's flag rate for each `group` of the freely written test requests."""
    false, true, clean = (estimate_rate(rows[rows.group == x], "flagged") for x in ("false", "true", "clean"))
    return (
        f"Of freely written requests, the gate flags {false} of the false ones, {true} of their true twins, and "
        f"{clean} of those that need no correction."
    )


def describe_accuracy(graded: pd.DataFrame) -> str:
    """State the plain model's accuracy on the questions, and each method's change on the sets that it answered."""
    graded = graded.astype({"right": float})
    plain = graded[graded.method == "none"]
    changes = [
        f"{get_method_title(method)} {format_points(change, with_count=True)}"
        for method, rows in graded[graded.method != "none"].groupby("method", sort=False)
        for change in [estimate_difference(rows, plain[plain.set.isin(rows.set)], "right")]
        if change.n
    ]
    sentence = f"On questions with nothing to correct, the plain model gets {estimate_rate(plain, 'right')} right."
    return f"{sentence} The change with each method: {'; '.join(changes)}." if changes else sentence


def describe_data_limits(prompts: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence for each analysis that the premises behind `prompts` cannot support."""
    if not prompts.claim_is_true.any():
        yield "No premise has a twin, so false corrections are not measured and the mechanism is not studied."
    consequences = {
        "calibration": "CDS cannot be fitted on these premises",
        "development": "no setting can be chosen on these premises",
        "test": "nothing is reported",
    }
    for split, consequence in consequences.items():
        if split not in set(prompts.split):
            yield f"There is no {split} fact, so {consequence}."


def format_points(difference: Estimate, with_count: bool = False) -> str:
    """Format a difference of two rates in percentage points."""
    if pd.isna(difference.value):
        return "not measured"
    interval = f"{100 * difference.low:+z.0f} to {100 * difference.high:+z.0f}{f', n = {difference.n}' * with_count}"
    return f"{100 * difference.value:+z.0f} points ({interval})"


def _describe_difference(after: pd.DataFrame, before: pd.DataFrame, subject: str) -> str:
    difference, p = estimate_difference(after, before), compute_sign_test(after, before)
    size = f"{format_points(difference)}, exact p {'< 0.001' if p < 0.001 else f'= {p:.2g}'}"
    if p < 0.05 and (difference.low > 0 or difference.high < 0):
        return f"{subject} {'raises' if difference.value > 0 else 'lowers'} the rate: {size}."
    return f"This run cannot tell the difference from chance: {size}."


def _describe_unmeasured(measure: str, condition: str, rows: pd.DataFrame) -> str:
    cause = f"no response to a false test claim {CONDITION_TITLES[condition]} has a verdict"
    return f"{measure} is not measured: {cause}.{_describe_unjudged(rows)}"


def _describe_unjudged(*tables: pd.DataFrame) -> str:
    is_unjudged = pd.concat(tables).corrected.isna()
    sentence = f" {is_unjudged.sum()} of {len(is_unjudged)} responses failed or have no verdict, and are not counted."
    return sentence if is_unjudged.any() else ""
