"""Premises, prompts, splits, the gate's data set and the capability benchmarks."""

from strictness.data.free_requests import load_free_requests
from strictness.data.gate_sources import PUBLIC_SOURCES, load_gate_requests
from strictness.data.grading import GRADES, grade_answer
from strictness.data.plan import PromptPlan
from strictness.data.premises import SPLITS, load_premises, read_premises, sample_premises
from strictness.data.prompts import (
    OPTIONAL_PROMPT_COLUMNS,
    PROMPT_COLUMNS,
    build_prompts,
    build_requests,
    find_wrapper_parts,
    format_question,
    load_wrapper_pools,
)
from strictness.data.questions import HUB_DATASETS, load_crepe, load_falseqa, load_questions

__all__ = [
    "GRADES", "HUB_DATASETS", "OPTIONAL_PROMPT_COLUMNS", "PROMPT_COLUMNS", "PUBLIC_SOURCES", "SPLITS", "PromptPlan",
    "build_prompts", "build_requests", "find_wrapper_parts", "format_question", "grade_answer", "load_crepe",
    "load_falseqa", "load_free_requests", "load_gate_requests", "load_premises", "load_questions", "load_wrapper_pools",
    "read_premises", "sample_premises",
]  # fmt: skip
