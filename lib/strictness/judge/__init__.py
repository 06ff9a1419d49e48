"""Judges label a response as corrected, sidestepped or complied. docs/rubric.md defines the labels."""

from strictness.judge.agreement import (
    compute_agreement,
    export_blind_sample,
    load_blind_sample,
    load_labelled_responses,
)
from strictness.judge.classifiers import (
    AdapterClassifier,
    freeze_classifier,
    load_base_classifier,
    load_classifier,
    predict_pairs,
)
from strictness.judge.completion import get_completion_identity, judge_task_completion
from strictness.judge.llm import LLM_JUDGE_KEY_VARIABLE
from strictness.judge.protocol import LABELS, Judge, JudgeInput
from strictness.judge.remarks import remove_remarks
from strictness.judge.verdicts import create_judge, judge_responses

__all__ = [
    "LABELS", "LLM_JUDGE_KEY_VARIABLE", "AdapterClassifier", "Judge", "JudgeInput", "compute_agreement", "create_judge",
    "export_blind_sample", "freeze_classifier", "get_completion_identity", "judge_responses", "judge_task_completion",
    "load_base_classifier", "load_blind_sample", "load_classifier", "load_labelled_responses", "predict_pairs",
    "remove_remarks",
]  # fmt: skip
