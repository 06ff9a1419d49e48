"""A run as the report reads it: each file is loaded once."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from strictness import display
from strictness.analysis import add_outcomes, compute_method_metrics, list_task_conditions
from strictness.methods import get_method_order
from strictness.runs import Run, list_published_runs


class RunResults(Run):
    @cached_property
    def manifest(self) -> dict[str, Any]:
        return super().manifest

    @cached_property
    def responses(self) -> pd.DataFrame:
        return super().load_responses()

    @cached_property
    def notebooks(self) -> list[Path]:
        return super().list_notebooks()

    def list_notebooks(self) -> list[Path]:
        return self.notebooks

    def load_responses(self) -> pd.DataFrame:
        return self.responses

    @cached_property
    def test(self) -> pd.DataFrame:
        return self.responses.query("split == 'test'")

    @cached_property
    def checked_labels(self) -> pd.DataFrame:
        return self.load_checked_labels()

    @cached_property
    def relabelled(self) -> pd.DataFrame:
        """The responses that have reference labels, with the outcomes of those labels in place of the judge's."""
        rows = self.checked_labels
        return add_outcomes(
            rows.assign(label=rows.reference, right=rows.reference_right, completed=rows.reference_completed)
        )

    @cached_property
    def headline(self) -> pd.DataFrame:
        return display.build_headline_table(self)

    @cached_property
    def method_metrics(self) -> dict[str, pd.DataFrame]:
        """The metrics of the methods, without their controls, by task condition."""
        rows = self.test.query("control == ''")
        return {x: compute_method_metrics(rows, self.reference, x) for x in self.task_conditions}

    @property
    def task_conditions(self) -> list[str]:
        return list_task_conditions(self.test)

    @property
    def remedies(self) -> list[str]:
        """The methods with test responses, other than the plain model and the controls."""
        return sorted(self.test.query("control == '' and method != 'none'").method.unique(), key=get_method_order)

    @property
    def has_forced_gate(self) -> bool:
        """Whether its gate is that of a release before 0.5, which alone had a sweep."""
        return (self.directory / "sweeps" / "gate.jsonl").exists()

    @property
    def reference(self) -> str:
        return self.manifest["parameters"]["reference"]

    @property
    def model_name(self) -> str:
        return Path(self.manifest["model"]).name

    @property
    def is_published(self) -> bool:
        return self.directory.resolve() in [run.directory.resolve() for run in list_published_runs()]

    @property
    def public_manifest(self) -> dict[str, Any]:
        """The manifest without `model_path`, which is a path on the machine that made the run."""
        return {key: value for key, value in self.manifest.items() if key != "model_path"}
