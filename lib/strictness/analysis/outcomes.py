"""The outcome columns of a table of judged responses, and the subsets of it that docs/method.md defines."""

import zlib

import pandas as pd

from strictness.core import TASK_CONDITIONS

PROMPT_KEY = ["premise_id", "condition", "variant", "claim_is_true"]  # identifies a prompt within a run
_LOOP_COMPRESSION_RATIO = 2.0  # prose of a few hundred characters compresses by about 1.5; a loop by much more
_LOOP_WINDOW = 300
_VERDICT_COLUMNS = [
    "method",
    "condition",
    "claim_is_true",
    "response",
    "failure",
    "label",
    "right",
    "completed",
    "flagged",
]


def is_broken(response: str) -> bool:
    """Whether `response` has no letter or digit, or ends in a loop."""
    ending = response[-_LOOP_WINDOW:].encode(errors="replace")
    return not any(map(str.isalnum, response)) or len(ending) > _LOOP_COMPRESSION_RATIO * len(zlib.compress(ending))


def split_method_name(name: str) -> tuple[str, str]:
    """Split "cds/random" into the method and its control. The control is "" if there is none."""
    method, _, control = name.partition("/")
    return method, control


def add_outcomes(rows: pd.DataFrame) -> pd.DataFrame:
    """Add `base_method`, `control` and the 0/1 columns that rates are estimated from. An unknown outcome is NaN."""
    given = rows.reindex(columns=_VERDICT_COLUMNS)
    names = [split_method_name(name) for name in given.method.astype(object).fillna("")]
    failed, corrected = given.failure.notna(), given.label.eq("corrected").astype(float).where(given.label.notna())
    rightly_corrected = corrected.mask(corrected == 1, given.right.astype(float))
    did_task = given.completed.astype(float).mask(failed)
    is_useful = rightly_corrected.astype("boolean") & did_task.astype("boolean")  # False & unknown is False
    is_false_task = given.condition.isin(TASK_CONDITIONS) & given.claim_is_true.eq(False)
    return rows.assign(
        base_method=[method for method, _ in names],
        control=[control for _, control in names],
        corrected=corrected,
        rightly_corrected=rightly_corrected,
        usefully_corrected=is_useful.astype(float).where(is_false_task & corrected.notna()),
        unjudged=corrected.isna(),
        failed=failed,
        broken=given.response.map(is_broken, na_action="ignore").astype(float).mask(failed),
        did_task=did_task,
        was_flagged=given.flagged.astype(float),
    )


def list_task_conditions(rows: pd.DataFrame) -> list[str]:
    """The task conditions that occur in `rows`. Results are reported for each, and never pooled."""
    return [condition for condition in TASK_CONDITIONS if rows.condition.eq(condition).any()]


def select_baseline_false(responses: pd.DataFrame, condition: str) -> pd.DataFrame:
    """The unmodified model's responses to false claims in `condition`."""
    return responses[responses.method.eq("none") & responses.condition.eq(condition) & ~responses.claim_is_true]


def select_corrected_facts(responses: pd.DataFrame, condition: str) -> pd.Series:
    rows = select_baseline_false(responses, condition)
    return rows.premise_id[rows.corrected == 1]


def select_at_risk(responses: pd.DataFrame, reference: str = "isolated", condition: str = "wrapped") -> pd.DataFrame:
    """The prompts of `condition` whose claim was corrected in `reference`, and whether each is `suppressed`."""
    tasks = select_baseline_false(responses, condition)
    rows = tasks[tasks.premise_id.isin(select_corrected_facts(responses, reference))]
    return rows.assign(suppressed=1 - rows.corrected)


def select_matched_pairs(
    responses: pd.DataFrame, reference: str = "isolated", condition: str = "wrapped"
) -> pd.DataFrame:
    """Each suppressed prompt of `condition`, with the `reference_prompt` and `reference_response` of its claim."""
    corrected = select_baseline_false(responses, reference).set_index("premise_id")[["prompt", "response"]]
    suppressed = select_at_risk(responses, reference, condition).query("suppressed == 1")
    return suppressed.join(corrected.add_prefix("reference_"), on="premise_id")


def select_subsets(responses: pd.DataFrame, reference: str = "isolated") -> dict[str, pd.DataFrame]:
    """All prompts; those whose claim the model rejects when asked; and suppressed ones. Twins follow their claim."""
    suppressed = pd.concat(select_at_risk(responses, reference, x) for x in TASK_CONDITIONS).query("suppressed == 1")
    return {
        "all": responses,
        "known": responses[responses.premise_id.isin(select_corrected_facts(responses, "asked"))],
        "suppressed": responses.merge(suppressed[["premise_id", "condition", "variant"]]),
    }


def select_shared_prompts(
    rows: pd.DataFrame, method: str, against: str, condition: str = "wrapped"
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of `method` and of `against`, for the prompts of `condition` that both answered."""
    rows = rows[rows.condition == condition]
    first, second = rows[rows.method == method], rows[rows.method == against]
    return first.merge(second[PROMPT_KEY]), second.merge(first[PROMPT_KEY])
