"""The answer with which each chapter ends, from the run's rows, tables and verdicts."""

from collections.abc import Iterator

from strictness import analysis, display, judge
from strictness.report.claims import SUPPRESSION_CLAIM, Verdict
from strictness.report.results import RunResults

_MAX_UNDECIDED_LISTED = 4
# For a chapter: the claims that decide its question, and the answer if any is supported, if none can be, or else.
_DECISIONS = {
    "suppression": (
        [SUPPRESSION_CLAIM],
        "Yes. The model corrects fewer claims inside a task than alone.",
        "No. A task does not lower the rate of correction by an amount that matters.",
        "This run has too little data to say whether a task lowers the rate of correction.",
    ),
    "knowing": (
        ["The model knows even where it does not correct"],
        "Yes. In tasks where the model does not correct the claim, a linear probe still reads it as false.",
        "No. In tasks where the model does not correct the claim, a probe reads little that the wording does not show.",
        "This run has too little data to say whether the model knows where it does not correct.",
    ),
    "attention": (
        ["More early attention restores correction", "Undoing the late rise restores correction"],
        "Partly in the attention: undoing the shift that the paper describes restores some corrections.",
        "Not in the shift of attention that the paper describes: undoing it does not restore the correction.",
        "This run has too little data to say whether undoing the shift of attention restores the correction.",
    ),
    "cds": (
        ["CDS restores correction"],
        "Yes. Steering restores the correction in a share of the suppressed prompts that matters.",
        "No. Steering restores the correction in too few of the suppressed prompts to matter.",
        "This run has too little data to say whether steering restores enough suppressed corrections to matter.",
    ),
    "dpa": (
        ["DPA restores correction"],
        "Yes. Amplifying the located tokens restores the correction in a share of the suppressed prompts that matters.",
        "No. Amplifying the located tokens restores the correction in too few of the suppressed prompts to matter.",
        "This run has too little data to say whether amplifying restores enough suppressed corrections to matter.",
    ),
}


def build_answer(
    run: RunResults, topic: str, verdicts: list[Verdict], findings: list[str], warnings: list[str]
) -> list[str]:
    """Return the paragraphs that answer the question of the notebook `NN_topic`.

    The notebook's own `findings` are used where no result is computed here. Its `warnings` are always repeated.
    """
    results = list(_describe_results(run, topic)) or findings
    if topic == "your_own_prompt":
        results = ["The table above holds each method's response to the example request.", *results]
    if topic == "judge" and len(run.checked_labels):
        results = [*results, _describe_agreement(run)]
    return [*_decide_question(topic, verdicts), *dict.fromkeys([*results, *_list_verdicts(verdicts), *warnings])]


def _decide_question(topic: str, verdicts: list[Verdict]) -> Iterator[str]:
    claims, yes, no, undecided = _DECISIONS.get(topic, ([], "", "", ""))
    if outcomes := {row["verdict"] for row in verdicts if row["claim"] in claims}:
        yield yes if "supported" in outcomes else no if outcomes == {"not supported"} else undecided


def _describe_agreement(run: RunResults) -> str:
    agreement = judge.compute_agreement({"all": run.checked_labels}).iloc[0]
    return (
        f"A model labelled {agreement.n} of this run's responses again. The judge disagrees with it on whether "
        f"{agreement.disagreements} are corrections: kappa is {agreement.kappa:.2f} ({agreement.kappa_low:.2f} to "
        f"{agreement.kappa_high:.2f}). Both labels are model-made, so they may share an error."
    )


def _describe_results(run: RunResults, topic: str) -> Iterator[str]:
    for condition in run.task_conditions:
        if topic == "suppression":
            yield display.describe_task_effect(run.test, task_condition=condition)
            yield display.describe_suppression(run.test, run.reference, condition)
        elif topic in run.remedies:
            yield from _describe_method(run, topic, condition)
        elif topic == "comparison" and run.remedies:
            yield display.describe_best_method(run.method_metrics[condition])
    tables = {
        "gate": ("08_free_requests", display.describe_free_requests),
        "comparison": ("09_falseqa", display.describe_falseqa),
        "side_effects": ("10_answers", display.describe_accuracy),
    }
    if topic in tables and len(table := run.load_table(tables[topic][0])):
        yield tables[topic][1](table)


def _describe_method(run: RunResults, method: str, condition: str) -> Iterator[str]:
    rows = run.method_metrics[condition].query("method == @method and subset == 'all'").set_index("metric")
    rates = {name: analysis.Estimate._make(row) for name, row in rows[list(analysis.Estimate._fields)].iterrows()}
    if method == "gate" and (strictness := rates.get("factual_strictness")):
        where = display.CONDITION_TITLES[condition].capitalize()
        is_selective = strictness.low > 0 and rates["false_correction_rate"].value <= 0.05
        outcome = "yes" if is_selective else "only in part" if strictness.low > 0 else "this run does not show it"
        yield (
            f"{where}, {outcome}: the gate corrects {rates['correction_rate']} of false claims, and disputes "
            f"{rates['false_correction_rate']} of true twins."
        )
    else:
        yield display.describe_method_effect(run.test, method, condition=condition)
        yield display.describe_method_effect(run.test, method, twins=True, condition=condition)
    if useful := rates.get("useful_correction_rate"):
        yield f"Its response corrects rightly and does the task for {useful} of those false claims."


def _list_verdicts(verdicts: list[Verdict]) -> Iterator[str]:
    claims: dict[str, list[str]] = {"supported": [], "not supported": []}
    for row in verdicts:
        claims.setdefault(display.format_verdict(row), []).append(row["full_claim"])
    for verdict, group in claims.items():
        if verdict == "too little data" and len(group) > _MAX_UNDECIDED_LISTED:
            yield f"{len(group)} hypotheses have too little data for a verdict."
        elif group:
            yield f"{verdict.capitalize()}: {'; '.join(f'“{claim}”' for claim in group)}."
