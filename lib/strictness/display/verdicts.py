"""A notebook's verdicts on its hypotheses, and where its calibrations come from."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from strictness.analysis import Estimate, evaluate_hypothesis
from strictness.display.output import show_table, show_text
from strictness.methods import Calibration


def override_verdict(row: dict[str, Any], verdict: str) -> dict[str, Any]:
    """Replace the verdict of a row of `evaluate_hypothesis`. If it changes, the rule says that it was not applied."""
    rule = f"{row['rule']}; not applied, as this run cannot test the claim"
    return row if verdict == row["verdict"] else row | {"verdict": verdict, "rule": rule}


def format_verdict(row: Mapping[str, Any]) -> str:
    return f"{row['verdict']} (exploratory)" if row["exploratory"] else row["verdict"]


def describe_verdict(row: Mapping[str, Any]) -> str:
    """State a row of `evaluate_hypothesis`: its verdict, its estimate and its rule."""
    return (
        f"{row['claim']}: {format_verdict(row)}. Measure: {row['test']}. This run: {row['this run']}. "
        f"Rule: {row['rule']}.{' It was chosen after seeing test data.' * row['exploratory']}"
    )


class VerdictTable(dict[str, dict[str, Any]]):
    """Rows by hypothesis, so that running a cell again replaces its row."""

    def evaluate(
        self,
        claim: str,
        paper: str,
        test: str,
        estimate: Estimate,
        threshold: float,
        margin: float = 0,
        override: str | None = None,
        unit: str = "",
        exploratory: bool = False,
    ) -> None:
        """Add and show the result of `evaluate_hypothesis`. `override` replaces its verdict."""
        row = evaluate_hypothesis(claim, paper, test, estimate, threshold, margin, unit, exploratory)
        row = self[claim] = override_verdict(row, override or row["verdict"])
        show_text(describe_verdict(row))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(list(self.values()))


def show_calibration_sources(methods: Sequence[str], calibrations: Mapping[str, Calibration]) -> None:
    sources = {x: calibrations[x].source if x in calibrations else "none yet, so it is left out" for x in methods}
    for method, calibration in calibrations.items():
        if version := calibration.values.get("benchmark_version"):
            sources[method] += f", fitted on benchmark version {version}"
    show_table(pd.DataFrame(sources.items(), columns=["method", "calibration"]))
