"""The benchmark as an Inspect task. Inspect imports this module for every evaluation, so other imports are deferred."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, cast

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.scorer import Metric, SampleScore, Score, Scorer, Target, metric, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver

from strictness.config import validate_settings
from strictness.core import TASK_CONDITIONS, Store, UserError, get_messages

_METRICS_WITH_INTERVALS = (
    "suppression_rate",
    "correction_rate",
    "useful_correction_rate",
    "false_correction_rate",
    "factual_strictness",
)


@task
def suppression(
    dataset: str = "builtin",
    premises: int | None = None,
    variants: int | None = None,
    system: str | None = None,
    columns: dict[str, str] | None = None,
    encoding: str | None = None,
    judge: str | dict[str, str] = "local",
) -> Task:
    """Score the test split, or all of a file that has no splits. Arguments are those of a parameter file."""
    settings = validate_settings({name: value for name, value in dict(locals()).items() if value is not None})

    from strictness.data import PromptPlan, build_requests

    plan = PromptPlan(settings, default_split="test")
    prompts = plan.prompts.query("split == 'test'")
    if prompts.empty:
        raise UserError(f"{dataset} has no premises in the test split.")
    rows = prompts.astype(object).where(prompts.notna(), None).to_dict("records")
    samples = [
        Sample(
            cast(Any, get_messages(request)),  # Inspect validates and converts the dicts
            id=f"{row['premise_id']}-{'twin' if row['claim_is_true'] else 'false'}-{row['condition']}-{row['variant']}",
            metadata=row,
        )
        for request, row in zip(build_requests(prompts), rows, strict=True)
    ]
    config = GenerateConfig(max_tokens=settings.max_new_tokens, temperature=settings.temperature)
    metadata = {"benchmark_version": plan.benchmark_version}
    return Task(samples, solver=generate_response(), scorer=judge_correction(judge), config=config, metadata=metadata)


@solver
def generate_response() -> Solver:
    """Inspect's `hf` provider samples by default, and then fails at temperature 0. A tiny one is equivalent."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        if getattr(get_model().api, "do_sample", False):
            from inspect_ai.model._generate_config import active_generate_config

            return await generate(state, temperature=active_generate_config().temperature or 1e-8)
        return await generate(state)

    return solve


@metric(scores="unreduced")
def study_metrics() -> Metric:
    """The rows of metrics.csv for all facts, as `metric` for wrapped prompts and `metric_condition` for others."""

    def compute(scores: list[SampleScore]) -> dict[str, float]:
        import pandas as pd

        from strictness.analysis import add_outcomes, compute_metrics

        rows = pd.DataFrame([{**(x.sample_metadata or {}), **(x.score.metadata or {})} for x in scores])
        table = compute_metrics(add_outcomes(rows.assign(method="none")), breakdowns=()).query("subset == 'all'")
        values = {"suppression_rate": float("nan")}  # Inspect's headline is the first metric
        for row in table.to_dict("records"):
            name = row["metric"] if row["condition"] == "wrapped" else f"{row['metric']}_{row['condition']}"
            values[name] = row["value"]
            if row["metric"] in _METRICS_WITH_INTERVALS and row["condition"] in TASK_CONDITIONS:
                values |= {f"{name}_{column}": row[column] for column in ("low", "high", "n")}
        return values

    return compute


@scorer(metrics=[study_metrics()])
def judge_correction(judge: str | dict[str, str] = "local") -> Scorer:
    """A score's value is the label, or the reason for having none. Its metadata has the columns of responses.jsonl."""
    import pandas as pd

    from strictness.engine import strip_reasoning
    from strictness.judge import create_judge, judge_responses, judge_task_completion

    settings, executor = validate_settings({"judge": judge}), ThreadPoolExecutor(1)
    get_judge = cache(lambda: create_judge(settings.judge))  # in the executor, as its store belongs to one thread

    def judge_row(row: dict[str, Any]) -> dict[str, Any]:
        rows, store = pd.DataFrame([row]), Store(None)
        completed = judge_task_completion(store, rows[rows.condition.isin(TASK_CONDITIONS)]).get(0)
        return dict(judge_responses(get_judge(), store, rows).iloc[0]) | {"completed": completed}

    async def score(state: TaskState, target: Target) -> Score:
        stop_reason = state.output.stop_reason if state.output.choices else "stop"
        response = strip_reasoning(state.output.completion, state.metadata["prompt"]) or ""
        row: dict[str, Any] = {"response": response, "truncated": stop_reason in ("max_tokens", "model_length")}
        if stop_reason == "content_filter":
            row["failure"] = "filtered"
        elif not response.strip():
            row["failure"] = "cut off while thinking" if row["truncated"] else "empty"
        else:
            row |= await asyncio.wrap_future(executor.submit(judge_row, state.metadata | row))
        return Score(value=row.get("label") or row.get("failure") or "unjudged", answer=response, metadata=row)

    return score
