"""A run's verdicts on its hypotheses, each with its rule, its evidence and our figure in the paper's measure."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from strictness import analysis, display
from strictness.report.results import RunResults

SUPPRESSION_CLAIM = "A task suppresses correction"
Verdict = dict[str, Any]  # a row of `evaluate_hypothesis`, with the keys that `load_verdicts` adds
_DEFAULTS: Verdict = {"the paper (quoted)": "not tested", "this run": "", "test": "", "rule": "", "exploratory": False}
_UNSTATED = ("not tested", "implied")  # values of "the paper (quoted)" for a claim that the paper does not state


@cache
def load_earlier_releases() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_name("earlier_releases.yml").read_bytes())


def load_verdicts(run: RunResults) -> list[Verdict]:
    """Load the verdicts in the notebooks' order.

    Each gets its `chapter`, a unique `anchor`, the `comparable` figure, and `full_claim`, which stands alone. A claim
    that starts with … is a control of the claim before it, and shares its `is_from_paper`.
    """
    chapters = {path.name.split("_")[0]: path.stem for path in run.notebooks}
    verdicts: list[Verdict] = []
    for name, table in run.load_tables("_verdicts").items():
        parent: Verdict = {"claim": "", "the paper (quoted)": "not tested"}
        for record in table.to_dict("records") if {"claim", "verdict"} <= set(table) else ():
            saved = {str(key): value for key, value in record.items() if pd.isna(value) is not True}
            row = _DEFAULTS | (saved if "rule" in saved else _add_earlier_rule(run, saved))
            claim = row["claim"] = str(row["claim"])
            parent = parent if claim.startswith("…") else row
            row |= {
                "chapter": chapters.get(name.split("_")[0]),
                "anchor": f"claim-{len(verdicts) + 1}",
                "full_claim": claim.replace("…", parent["claim"], 1) if parent is not row else claim,
                "is_from_paper": parent["the paper (quoted)"] not in _UNSTATED,
                "is_measured": row["this run"] != "not measured",
                "comparable": _PAPER_MEASURES[claim](run) if claim in _PAPER_MEASURES else "",
            }
            verdicts.append(row)
    return verdicts


def _add_earlier_rule(run: RunResults, row: Verdict) -> Verdict:
    """Complete a row of release 0.2 or 0.3, which saved neither its margin nor its unit."""
    earlier, test = load_earlier_releases(), re.fullmatch(r"(.+), (?:above|below) (\S+)", row.get("test", ""))
    if not test or row["claim"] not in earlier["hypotheses"]:
        return row
    margin, unit, section = earlier["hypotheses"][row["claim"]]
    numbers = re.fullmatch(r"(\S+) \((\S+) to (\S+), n = (\d+)\)", row["this run"])
    estimate = analysis.Estimate._make(map(float, numbers.groups())) if numbers else analysis.NO_ESTIMATE
    paper = earlier["paper_figures"].get(row["claim"], row["the paper (quoted)"])
    arguments = row["claim"], paper, test[1], estimate, float(test[2]), margin, unit
    completed = analysis.evaluate_hypothesis(*arguments, exploratory=row["claim"] in earlier["exploratory"])
    has_too_few = row["claim"] == SUPPRESSION_CLAIM and display.describe_too_few_corrections(run.test)
    return display.override_verdict(completed, "too little data" if has_too_few else row["verdict"]) | {
        "section": section
    }


def _describe_suppressed_claims(run: RunResults) -> str:
    at_risk = analysis.select_at_risk(run.test)
    if at_risk.empty or display.describe_too_few_corrections(run.test):
        return "too few corrected claims to measure"
    return f"{analysis.estimate_suppression_any(at_risk)} of claims, in any of {at_risk.variant.nunique()} tasks"


def _describe_restored_prompts(method: str, against: str, run: RunResults) -> str:
    """The paper's measure of a method: the share of suppressed prompts that it corrects."""
    suppressed = analysis.select_subsets(run.test, run.reference)["suppressed"].query("not claim_is_true")
    first, second = map(analysis.estimate_rate, analysis.select_shared_prompts(suppressed, method, against))
    return (f"{first}" if against == "none" else f"{first} against {second}") if first.n else ""


def _describe_accuracies(method: str, run: RunResults) -> str:
    answers = run.load_table("10_answers").reindex(columns=["premise_id", "set", "method", "right"])
    answers = answers[answers.set == "mmlu_pro"].astype({"right": float})
    before, after = (analysis.estimate_rate(answers[answers.method == x], "right") for x in ("none", method))
    return f"{before} to {after}" if after.n else ""


# The claims that the notebooks test on a difference, while the paper quotes rates. The others share its measure.
_PAPER_MEASURES: dict[str, Callable[[RunResults], str]] = {
    SUPPRESSION_CLAIM: _describe_suppressed_claims,
    "CDS restores correction": partial(_describe_restored_prompts, "cds", "none"),
    "… more than a random direction": partial(_describe_restored_prompts, "cds", "cds/random"),
    "DPA restores correction": partial(_describe_restored_prompts, "dpa", "none"),
    "… more than random tokens": partial(_describe_restored_prompts, "dpa", "dpa/random"),
    "CDS beats DoLa": partial(_describe_restored_prompts, "cds", "dola"),
    "CDS costs MMLU-Pro accuracy": partial(_describe_accuracies, "cds"),
    "DPA gains MMLU-Pro accuracy": partial(_describe_accuracies, "dpa"),
}
