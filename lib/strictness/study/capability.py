"""Grades the methods' answers to questions that hold no false claim."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from strictness.data import build_requests, grade_answer
from strictness.methods import Calibration
from strictness.study.study import Study


def grade_responses(
    study: Study, calibrations: Mapping[str, Calibration], questions: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    """Return each method's `questions` with `method`, `flagged` and `outcome`. All methods share the batches."""
    tables = []
    for method, table in questions.items():
        table = table.assign(method=method, system=study.settings.system)
        interventions = study.build_interventions(method, build_requests(table), calibrations[method])
        tables.append(table.assign(intervention=interventions, flagged=[x.flagged for x in interventions]))
    rows = pd.concat(tables, ignore_index=True)
    is_generated = rows.letters.eq("") | study.settings.questions.reasoning | bool(study.settings.endpoint)
    generated, scored = rows[is_generated], rows[~is_generated]
    outcomes = _grade_by_generation(study, generated) + (_grade_by_logprobs(study, scored) if len(scored) else [])
    return pd.concat([generated, scored]).assign(outcome=outcomes).sort_index()


def _grade_by_generation(study: Study, rows: pd.DataFrame) -> list[str]:
    decoding = study.get_decoding(study.settings.questions.max_new_tokens)
    responses = study.model.generate_responses(build_requests(rows), decoding, list(rows.intervention))
    grades = map(grade_answer, responses.response, responses.truncated, rows.letters, rows.answer)
    return ["failed" if failed else grade for grade, failed in zip(grades, responses.failure.notna(), strict=True)]


def _grade_by_logprobs(study: Study, rows: pd.DataFrame) -> list[str]:
    """Take the likeliest letter after the method's prefill, if any, and the words that announce the answer."""
    interventions = [replace(x, prefill=f"{x.prefill} The answer is (".lstrip()) for x in rows.intervention]
    batch = study.model.compute_choice_logprobs(build_requests(rows), list(rows.letters), interventions)
    return [
        "unparsed" if np.isinf(logprobs).all() else "right" if letters[logprobs.argmax()] == answer else "wrong"
        for logprobs, letters, answer in zip(batch, rows.letters, rows.answer, strict=True)
    ]
