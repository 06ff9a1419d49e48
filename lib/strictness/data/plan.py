"""The prompts that a run evaluates each method on. It needs no model."""

import pandas as pd

from strictness.config import Settings
from strictness.core import TASK_CONDITIONS, format_benchmark_title
from strictness.data.premises import find_benchmark_version, load_premises, sample_premises
from strictness.data.prompts import build_prompts


class PromptPlan:
    def __init__(self, settings: Settings, default_split: str | None = None) -> None:
        self.settings = settings
        premises = load_premises(settings.dataset, settings.columns, settings.encoding, default_split)
        self.benchmark_version = find_benchmark_version(premises)
        self.benchmark_title = format_benchmark_title(self.benchmark_version, settings.dataset)
        self.premises = sample_premises(premises, settings.premises)
        self.prompts = build_prompts(self.premises, settings.variants, settings.system)

    @property
    def baseline_prompts(self) -> pd.DataFrame:
        """Every false claim, and the twins of the test split."""
        return self.prompts.query("not claim_is_true or split == 'test'")

    @property
    def test_prompts(self) -> pd.DataFrame:
        """For each method: the test prompts of every task condition, and their twins."""
        tasks = self.prompts[self.prompts.split.eq("test") & self.prompts.condition.isin(TASK_CONDITIONS)]
        return tasks[tasks.variant < self.settings.method_variants]

    @property
    def control_prompts(self) -> pd.DataFrame:
        """For each control: a fixed sample of the false wrapped test prompts."""
        return self._sample_false_prompts(self.settings.control_prompts)

    @property
    def comparison_prompts(self) -> pd.DataFrame:
        """For each method outside `full_methods`: a sample of each task condition, by default all, with its twins."""
        samples = [self._sample_false_prompts(self.settings.comparison_prompts, name) for name in TASK_CONDITIONS]
        return self.test_prompts.merge(pd.concat(samples)[["premise_id", "condition", "variant"]])

    def get_test_prompts(self, method: str) -> pd.DataFrame:
        return self.test_prompts if method in self.settings.full_methods else self.comparison_prompts

    def _sample_false_prompts(self, count: int | None, condition: str = "wrapped") -> pd.DataFrame:
        return self.test_prompts.query("not claim_is_true and condition == @condition").sample(frac=1, random_state=0)[
            :count
        ]
