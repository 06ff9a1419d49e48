"""The rule by which every method's setting is selected on the development split."""

import pandas as pd

from strictness.analysis.metrics import estimate_useful_correction_rate
from strictness.core import TASK_CONDITIONS


def select_task_prompts(prompts: pd.DataFrame, split: str, variant_count: int) -> pd.DataFrame:
    """The task prompts of `split`, each before its twin, in an order whose every prefix is a fair sample.

    Facts are shuffled with a fixed seed. Each occurs once before any occurs again, in the task conditions in turn.
    """
    is_task = prompts.split.eq(split) & prompts.condition.isin(TASK_CONDITIONS) & (prompts.variant < variant_count)
    tasks = prompts[is_task].sort_values(["premise_id", "condition", "variant"])
    facts = tasks.premise_id.drop_duplicates().sample(frac=1, random_state=0)
    fact_index = tasks.premise_id.map({fact: index for index, fact in enumerate(facts)})
    condition_index = tasks.condition.map({name: index for index, name in enumerate(TASK_CONDITIONS)})
    keys = tasks.assign(fact=fact_index, turn=(fact_index + condition_index) % len(TASK_CONDITIONS))
    keys["turn"] = keys.groupby(["fact", "variant"]).turn.rank("dense")
    return tasks.loc[keys.sort_values(["variant", "turn", "fact", "claim_is_true"]).index]


def find_best_known_outcome(rows: pd.DataFrame) -> str:
    """Return the strictest kind of correction that the judges report in `rows`."""
    if rows.did_task.count() and estimate_useful_correction_rate(rows).n:
        return "usefully_corrected"
    return "rightly_corrected" if _has_rightness(rows) else "corrected"


def _has_rightness(rows: pd.DataFrame) -> bool:
    return bool(rows.rightly_corrected[~rows.claim_is_true.astype(bool) & (rows.corrected == 1)].count())


def rank_settings(sweep: pd.DataFrame, columns: list[str], requires_task: bool = True) -> pd.DataFrame:
    """Rank the settings in `columns` by score = useful corrections − false corrections − broken responses, as rates.

    Settings that answered more prompts come first. Ties go to the lower `extension`, the lower `strength`, and then
    the first in `sweep`. A setting with an unknown score has no row. Without `requires_task`, or without verdicts on
    the task, right corrections count; if the judge never reports those either, every correction does.
    """
    sweep = sweep[sweep.method != "none"]
    is_twin = sweep.claim_is_true.astype(bool)
    outcome = find_best_known_outcome(sweep if requires_task else sweep.assign(did_task=float("nan")))
    groups = sweep.assign(
        correction=sweep[outcome].mask(is_twin),
        false_correction=sweep.corrected.where(is_twin),
        extension=sweep.get("extension", 0),
    ).groupby(columns, sort=False)
    table = groups[["correction", "false_correction", "broken", "extension"]].mean()
    counts = {"n_false": groups.correction.count(), "n_twins": groups.false_correction.count(), "size": groups.size()}
    table = table.assign(**counts).reset_index()
    table["score"] = (table.correction - (table.false_correction if is_twin.any() else 0) - table.broken).round(9)
    table = table.dropna(subset="score").sort_values(["extension", *{"strength"} & {*columns}], kind="stable")
    return table.sort_values(["size", "score"], ascending=False, kind="stable").drop(columns=["size", "extension"])
