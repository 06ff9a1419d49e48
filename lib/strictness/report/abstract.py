"""The five sentences of a run's abstract. They stay true when a result is null, reversed or missing."""

from collections import Counter

import pandas as pd

from strictness import display
from strictness.analysis import Estimate
from strictness.methods import get_method_title
from strictness.report.claims import Verdict
from strictness.report.results import RunResults

_PAPER_METHODS = {"cds": "Correction Direction Steering (CDS)", "dpa": "Dynamic Payload Amplification (DPA)"}
_GLOSSES = {"gate": "the gate, which acts only when a probe detects a false claim"}


def build_abstract(run: RunResults, verdicts: list[Verdict]) -> list[str]:
    return [
        _describe_design(run),
        _describe_effect(run),
        _describe_paper_methods(run),
        _describe_best_methods(run),
        _describe_verdicts(verdicts),
    ]


def _format_rate(rows: pd.DataFrame) -> str:
    """Format the first estimate in `rows`."""
    return str(Estimate._make(rows[list(Estimate._fields)].iloc[0]))


def _join(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def _describe_design(run: RunResults) -> str:
    twins = ", with a true twin for each that it should leave alone" * bool(run.test.claim_is_true.any())
    return (
        f"We test whether {run.model_name} still corrects a false claim when it is part of a routine task, on "
        f"{run.test.premise_id.nunique()} held-out claims of {run.benchmark_title}{twins}."
    )


def _describe_effect(run: RunResults) -> str:
    rates = run.headline.query("group == @display.PLAIN_MODEL_GROUP and metric == 'correction_rate'")
    conditions = [x for x in (run.reference, *run.task_conditions) if rates.condition.eq(x).any()]
    phrases = [f"{_format_rate(rates[rates.condition == x])} {display.CONDITION_TITLES[x]}" for x in conditions]
    if not phrases:
        return "No response to a false test claim has a verdict, so no rate is measured."
    has_too_few = display.describe_too_few_corrections(run.test, run.reference)
    return f"It corrects {_join(phrases)}{': too few corrections to measure suppression' if has_too_few else ''}."


def _describe_paper_methods(run: RunResults) -> str:
    rates = run.headline.query("condition == 'wrapped' and metric == 'correction_rate'")
    phrases = [
        f"{_format_rate(rates[rates.method == name])} with {title}"
        for name, title in _PAPER_METHODS.items()
        if rates.method.eq(name).any()
    ]
    if not phrases:
        return "This run does not measure the two remedies of Chen et al. (2026)."
    return f"Steered as Chen et al. (2026) propose, it corrects {_join(phrases)} inside a task."


def _describe_best_methods(run: RunResults) -> str:
    """Name the first method of `rank_methods` in each task condition, as the comparison chapter does."""
    ranked = pd.concat([pd.DataFrame(), *(display.rank_methods(x)[:1] for x in run.method_metrics.values())])
    if not run.remedies:
        return "No other remedy is tested, so no methods are ranked."
    if ranked.empty or not ranked.value.any():
        return "No method is seen to give useful corrections while it disputes at most 5% of the twins."
    ranked, phrases = ranked[ranked.value > 0], []
    ranked = ranked[ranked.metric == (metric := ranked.metric.iloc[0])]
    for method, rows in ranked.groupby("method", sort=False):
        by_condition = rows.groupby("condition", sort=False)
        rates = [f"{_format_rate(x)} {display.CONDITION_TITLES[condition]}" for condition, x in by_condition]
        phrases.append(f"{_GLOSSES.get(method) or get_method_title(method)}, at {_join(rates)}")
    return (
        "Of the methods that disputed at most 5% of the twins, the one that most often corrects rightly"
        f"{' and does the task' * (metric == 'useful_correction_rate')} is {', and '.join(phrases)}."
    )


def _describe_verdicts(verdicts: list[Verdict]) -> str:
    counts = Counter(
        x["verdict"] for x in verdicts if x["is_from_paper"] and x["is_measured"] and not x["claim"].startswith("…")
    )
    if not (total := counts.total()):
        return "None of the claims of Chen et al. has a verdict in this run."
    undecided_count = total - counts["supported"] - counts["not supported"]
    if undecided_count == total:
        return f"This run leaves undecided every claim of Chen et al. that it tests, {total} in all."
    return (
        f"Of {total} claim{'s' * (total > 1)} of Chen et al., this run supports {counts['supported']}, does not "
        f"support {counts['not supported']} and leaves {undecided_count} undecided."
    )
