"""What a run will cost, and what it lacks, before it starts."""

import os
from collections.abc import Iterator
from typing import Any

from jinja2.sandbox import SandboxedEnvironment

from strictness.analysis import select_task_prompts
from strictness.config import JudgeSettings, Settings
from strictness.core import Store, UserError, resolve_path
from strictness.data import PromptPlan
from strictness.engine import measure_matmul_flops
from strictness.judge import LLM_JUDGE_KEY_VARIABLE
from strictness.methods import is_main_method, list_runnable_methods, load_method
from strictness.models import LocalModel, create_model
from strictness.runs import SourceNotebook
from strictness.study import Study

_JUDGE_FLOPS = 6e10  # for one response
_PROMPT_TOKENS = 40
_SHARE_OF_PEAK = 0.6


def estimate_response_count(plan: PromptPlan, notebooks: list[SourceNotebook], has_sweeps: bool = True) -> int:
    """Add the plain model's responses to each notebook's own, which its metadata gives as a Jinja expression."""
    methods = list(map(load_method, list_runnable_methods(plan.settings)))
    development = select_task_prompts(plan.prompts, "development", plan.settings.method_variants)
    tables = ("test_prompts", "comparison_prompts", "control_prompts")
    variables = plan.settings.model_dump() | {name: len(getattr(plan, name)) for name in tables} | {"methods": methods}
    variables["sweep_prompts"] = min(plan.settings.sweep_prompts, len(development)) * has_sweeps
    variables["curve_prompts"] = min(plan.settings.curve_prompts, len(plan.comparison_prompts))
    variables["main_methods"] = sum(is_main_method(method.name, plan.settings) for method in methods)
    counts: list[Any] = [
        SandboxedEnvironment().compile_expression(x.metadata["responses"])(variables) for x in notebooks
    ]
    needs_baseline = not plan.settings.detection_only or any("gate" not in x.aliases for x in notebooks)
    return len(plan.baseline_prompts) * needs_baseline + sum(counts)


def describe_cost(study: Study, notebooks: list[SourceNotebook]) -> str:
    settings, count = study.settings, estimate_response_count(study, notebooks, study.needs_fitting)
    text = f"{settings.run_name}: {len(study.premises)} premises, up to about {count} responses from {settings.model}"
    if settings.endpoint:
        return f"{text} at {settings.endpoint.base_url}."
    checkpoint = study.model.checkpoint
    text += f" ({checkpoint.weight_bytes / 1e9:.1f} GB of weights in {checkpoint.dtype}, on {checkpoint.device})."
    if checkpoint.device != "cpu" or not count:
        return text
    flops = 2 * checkpoint.num_parameters * (_PROMPT_TOKENS + settings.max_new_tokens) + _JUDGE_FLOPS
    minutes = 2 + count * flops / (_SHARE_OF_PEAK * measure_matmul_flops("cpu", checkpoint.dtype)) / 60
    return f"{text} Expect up to {minutes:.0f} min here, downloads aside, and less where results are reused."


def describe_plan(settings: Settings, notebooks: list[SourceNotebook]) -> str:
    """Describe a run for `--dry-run`. It loads no weights and calls no endpoint."""
    methods = ", ".join(list_runnable_methods(settings))
    try:
        size = f"up to about {estimate_response_count(PromptPlan(settings), notebooks):,} generations"
    except UserError as error:
        size = f"its premises cannot be read\n  missing: {error}"
    summary = f"{settings.run_name}: {settings.model}, methods {methods}, {size}"
    return "\n  missing: ".join([summary, *_find_missing_resources(settings)])


def _find_missing_resources(settings: Settings) -> Iterator[str]:
    keys = [settings.endpoint.key_variable] if settings.endpoint else []
    keys += [LLM_JUDGE_KEY_VARIABLE] if isinstance(settings.judge, JudgeSettings) and settings.judge.base_url else []
    yield from (f"a key in {name}, if the server requires one" for name in keys if not os.environ.get(name))
    yield from (f"the file {file}" for file in settings.questions.files.values() if not resolve_path(file).exists())
    if (directory := settings.gate.public_directory) and not resolve_path(directory).is_dir():
        yield f"the directory {directory}"
    try:
        model = None if settings.endpoint else create_model(settings, Store(None))
        if isinstance(model, LocalModel) and (problem := model.checkpoint.find_memory_problem()):
            yield f"memory. {problem}"
    except UserError as error:
        yield f"the model, so its memory is not checked. {error}"
