"""One run: its prompts, its model, its judge and its directory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from strictness.analysis import TASK_CONDITIONS, add_outcomes, rank_settings, select_task_prompts
from strictness.assistant import generate_with_interventions, is_reasoning_model
from strictness.config import REASONING_TOKEN_LIMIT, DecodingConfig, Settings, load_notebook_settings
from strictness.core import (
    Store,
    UserError,
    compute_hash,
    get_code_version,
    get_runs_directory,
    get_store_path,
    list_compatible_versions,
    resolve_path,
)
from strictness.data import PromptPlan, build_requests
from strictness.interventions import NO_INTERVENTION, Intervention
from strictness.judge import create_judge, judge_responses, judge_task_completion
from strictness.methods import Calibration, Candidates, Grid, list_runnable_methods, load_method, resolve_methods
from strictness.models import create_model
from strictness.runs import (
    SHARED_METHOD_KEYS,
    Run,
    RunWriter,
    find_published_run,
    find_repeated_run,
    load_published_calibration,
    resolve_calibration,
    seed_store,
)
from strictness.study.manifest import ADOPTED_KEYS, build_manifest, build_requirements
from strictness.study.tuning import SettingSearch, Tuning, mark_chosen, rank_sweep

BuildInterventions = Callable[[Sequence[str], Calibration], list[Intervention]]


class Study(PromptPlan):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings.model_copy(update={"methods": resolve_methods(settings.methods)})
        resolve_methods(settings.full_methods)  # refuses an unknown name
        self.methods = list_runnable_methods(self.settings)
        self.model: Any = self._create_model()
        self.judge = create_judge(settings.judge, settings.device, self.model.store)
        self.has_reasoning = is_reasoning_model(self.model, settings.thinking)
        if self.has_reasoning and "max_new_tokens" not in settings.model_fields_set:
            self.settings = self.settings.model_copy(update={"max_new_tokens": REASONING_TOKEN_LIMIT})
        self._reusable_runs = self._plan_prompts()
        self._manifest = build_manifest(self, self.model, self.judge)
        self._repeated_run = find_repeated_run(settings.run_name, self._manifest, "inputs")
        if published := find_repeated_run(settings.run_name, self._manifest, "model_revision", "data_hashes"):
            seed_store(self.model.store, published)  # another judge reuses its responses, but not its verdicts

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any]) -> "Study":
        return cls(load_notebook_settings(namespace))

    def create_thinking_study(self) -> "Study | None":
        """Return this study with thinking on, to generate with, or None if the model has no such second mode."""
        if self.settings.endpoint or self.has_reasoning:
            return None
        limit, dtype = self.settings.thinking_comparison.max_new_tokens, self.model.checkpoint.dtype
        values = {"thinking": True, "max_new_tokens": limit, "dtype": dtype, "methods": [], "calibrations": "fit"}
        other = Study(self.settings.model_copy(update=values))
        if other.model.checkpoint.chat.render("Hi") == self.model.checkpoint.chat.render("Hi"):
            return None
        vars(self.model).pop("engine", None)  # two sets of weights may not fit
        return other

    def _create_model(self) -> Any:
        """With `dtype: auto`, a run keeps the dtype that it started with, so that it resumes on other hardware."""
        settings, run = self.settings, Run(get_runs_directory(self.settings.out) / self.settings.run_name)
        previous = run.manifest if (run.directory / "manifest.json").exists() else {}
        if previous.get("model") == settings.model and settings.dtype == previous["parameters"]["dtype"] == "auto":
            settings = settings.model_copy(update={"dtype": previous["dtype"] or "auto"})
        model: Any = create_model(settings, Store(get_store_path(settings.out)), keep_loaded=True)
        if "cds" in self.methods and settings.cds.absolute and max(settings.cds.layers) >= model.checkpoint.num_layers:
            raise UserError(f"Bad parameters: cds.layers must be below {model.checkpoint.num_layers} for this model.")
        return model

    def _plan_prompts(self) -> dict[str, Run]:
        """Build the prompts, and return for each method the published run whose calibration fits these settings."""
        settings, is_published = self.settings, self.settings.calibrations == "published"
        tunable = [name for name in self.methods if load_method(name).NOTEBOOK or load_method(name).fit]
        required = {name: build_requirements(name, settings, self.model, self.judge) for name in tunable * is_published}
        runs = {name: run for name in required if (run := find_published_run(name, required[name]))}
        sections = {name: x.manifest["parameters"][name] for name, x in runs.items() if name in Settings.model_fields}
        if "gate" in sections and not settings.gate.public_directory:  # the user may not have those files
            del sections["gate"]["public_directory"]
        adopted = {name: getattr(settings, name).model_validate(section) for name, section in sections.items()}
        swept = [run for name, run in runs.items() if not load_method(name).NO_SWEEP]
        adopted |= {key: run.manifest["parameters"][key] for run in swept for key in ADOPTED_KEYS}
        self.needs_fitting = not is_published or len(runs) < len(tunable)
        super().__init__(settings.model_copy(update=adopted), None if self.needs_fitting else "test")
        test_claims = self.prompts.query("split == 'test'").claim
        if any(test_claims.isin(_list_fitted_claims(run)).any() for run in set(runs.values())):
            self.needs_fitting = True
            super().__init__(settings)  # a published calibration was fitted on these test claims
            return {}
        return runs

    @cached_property
    def run(self) -> RunWriter:
        run = RunWriter(get_runs_directory(self.settings.out) / self.settings.run_name)
        run.start(self._manifest)
        return run

    def get_decoding(self, answer_tokens: int) -> DecodingConfig:
        """Return greedy decoding for an answer of this length, with room for any reasoning before it."""
        limit = answer_tokens + self.settings.max_new_tokens * self.has_reasoning
        return DecodingConfig(limit, count_prefill=self.settings.count_prefill)

    def generate_and_judge(
        self,
        prompts: pd.DataFrame,
        interventions: Sequence[Intervention] | None = None,
        method: str | Sequence[str] = "none",
        decoding: DecodingConfig | None = None,
    ) -> pd.DataFrame:
        """Return `prompts` with each one's response, verdict and outcomes. A failed request gets no verdict."""
        interventions = [NO_INTERVENTION] * len(prompts) if interventions is None else interventions
        requests, store = build_requests(prompts), self.model.store
        responses = generate_with_interventions(self.model, requests, interventions, decoding or self.settings.decoding)
        rows = prompts.reset_index(drop=True).join(responses).assign(method=method)
        answered = rows[rows.failure.isna()]
        tasks = answered[answered.condition.isin(TASK_CONDITIONS)]
        completed = judge_task_completion(store, tasks, self.settings.device)
        return add_outcomes(rows.join(judge_responses(self.judge, store, answered)).assign(completed=completed))

    @cached_property
    def baseline(self) -> pd.DataFrame:
        """The plain model's judged responses, which are recorded in the run."""
        rows = self.generate_and_judge(self.baseline_prompts)
        self.run.record("none", rows, {})
        return rows

    @property
    def sweep_prompts(self) -> pd.DataFrame:
        """Development prompts with their twins, drawn like the test prompts and with no regard to any response."""
        return select_task_prompts(self.prompts, "development", self.settings.method_variants)[
            : self.settings.sweep_prompts
        ]

    @property
    def curve_prompts(self) -> pd.DataFrame:
        """A sample of the comparison prompts with their twins, for the settings along each method's curve."""
        return select_task_prompts(self.comparison_prompts, "test", self.settings.method_variants)[
            : self.settings.curve_prompts
        ]

    def build_interventions(self, method: str, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
        return load_method(method).build_interventions(self.model, requests, calibration)

    def apply_method(
        self,
        method: str,
        calibration: Calibration | None,
        prompts: pd.DataFrame,
        decoding: DecodingConfig | None = None,
    ) -> pd.DataFrame:
        """Return a method's judged responses to `prompts`, or no rows if it has no calibration."""
        interventions = self.build_interventions(method, build_requests(prompts), calibration) if calibration else []
        return self.generate_and_judge(prompts[: len(interventions)], interventions, method, decoding)

    def evaluate_on_test_split(self, method: str, calibration: Calibration | None) -> pd.DataFrame:
        """Return the judged test responses of a method and, if its module defines `controls`, of those too."""
        rows = self.apply_method(method, calibration, self.get_test_prompts(method))
        if not calibration or self.control_prompts.empty or not (build_controls := load_method(method).controls):
            return rows
        controls = build_controls(self.model, build_requests(self.control_prompts), calibration)
        return pd.concat([rows, self.evaluate_controls(method, self.control_prompts, controls)], ignore_index=True)

    def evaluate_controls(
        self, method: str, prompts: pd.DataFrame, controls: Mapping[str, Sequence[Intervention]]
    ) -> pd.DataFrame:
        """Return the judged responses to `prompts` under each control's interventions, as `method/control`."""
        names = [f"{method}/{control}" for control in controls for _ in range(len(prompts))]
        interventions = [intervention for group in controls.values() for intervention in group]
        return self.generate_and_judge(pd.concat([prompts[:0], *[prompts] * len(controls)]), interventions, names)

    def evaluate_settings(
        self, method: str, candidates: Candidates, prompts: pd.DataFrame, build: BuildInterventions | None = None
    ) -> pd.DataFrame:
        """Return each candidate's judged responses to `prompts`, with its `setting` name and scalar values as columns.

        `build(requests, calibration)` replaces the method's own `interventions`.
        """
        build, requests = build or partial(self.build_interventions, method), build_requests(prompts)
        interventions = [x for each in candidates.values() for x in build(requests, each)]
        rows = self.generate_and_judge(pd.concat([prompts[:0], *[prompts] * len(candidates)]), interventions, method)
        settings = [
            {key: value for key, value in each.values.items() if pd.api.types.is_scalar(value)} | {"setting": name}
            for name, each in candidates.items()
            for _ in requests
        ]
        return rows.join(pd.DataFrame(settings or {"setting": []}).drop(columns=rows.columns, errors="ignore"))

    def search_settings(self, method: str, space: Candidates | Grid, build: BuildInterventions | None = None) -> Tuning:
        """Select the best of `space` on the development prompts. The sweep ends with the plain model's responses."""
        evaluate = partial(self.evaluate_settings, method, build=build)
        search = SettingSearch(evaluate, self.sweep_prompts, self.settings.grid_extensions)
        rows = search.run(space)
        sweep = pd.concat([rows, self.generate_and_judge(self.sweep_prompts[: len(rows)])], ignore_index=True)
        if (ranking := rank_sweep(sweep)).empty:
            cause = "no development prompt has a verdict" if space else "its fit function found nothing to fit on"
            return Tuning(None, sweep, ranking, cause)
        summary = f"Chosen: {ranking.setting.iloc[0].removesuffix('.')}."
        if search.edges:
            summary += f" Its {' and '.join(search.edges)} lies on the edge of the grid: raise grid_extensions."
        return Tuning(search.candidates[ranking.setting.iloc[0]], mark_chosen(sweep, ranking), ranking, summary)

    def tune(self, method: str, fit: Callable[["Study"], Candidates | Grid] | None = None) -> Tuning:
        """Search the candidates of `fit` on the development prompts, and select the best.

        With `calibrations: published`, a published result is returned if its parameters and code are the same.
        A method with NO_SWEEP gets its first candidate, and generates nothing.
        """
        definition, fit = load_method(method), fit or load_method(method).fit
        version = get_code_version(f"fit {method}", fit, definition.module.interventions, rank_settings)
        if published := self._find_reusable_run(method, version):
            return _load_published_tuning(method, published, version)
        space = fit(self)
        is_candidates = isinstance(space, dict) and all(isinstance(x, Calibration) for x in space.values())
        if not (is_candidates or isinstance(space, Grid)):
            raise UserError(
                f"The fit function of {method} must return a dict of Calibration objects by name, or a Grid."
            )
        if definition.NO_SWEEP and isinstance(space, dict) and space:
            tuning = Tuning(next(iter(space.values())), pd.DataFrame(), pd.DataFrame(), "")
        else:
            tuning = self.search_settings(method, space)
        reason = "No published calibration has these parameters and code. " * (self.settings.calibrations != "fit")
        if chosen := tuning.calibration:
            values = {k: v for k, v in chosen.values.items() if k not in ("borrowed_from", "benchmark_version")}
            chosen = replace(chosen, values=values | {"code_version": version.partition("-")[0]})
            return replace(
                tuning, calibration=chosen, summary=f"{reason}Fitted on this run's data. {tuning.summary}".strip()
            )
        advice = "Try more premises, a larger model, or reference: asked"
        if reason and set(self.premises.split) == {"test"}:
            advice = "All premises are test data: set calibrations: fit, which splits a file that gives no splits"
        outcome = "keeps its default" if definition.UNTUNED else "is not tested"
        summary = f"{reason}{definition.TITLE} {outcome}: {tuning.summary}. {advice}."
        return replace(tuning, calibration=Calibration() if definition.UNTUNED else None, summary=summary)

    def _find_reusable_run(self, method: str, code_version: str) -> Run | None:
        required = build_requirements(method, self.settings, self.model, self.judge)  # a notebook may have changed them
        if not (run := self._reusable_runs.get(method)) or run != find_published_run(method, required):
            return None
        sources = {(self.find_calibration(name) or Calibration()).source for name in load_method(method).USES}
        is_compatible = _get_code_version(run, method) in list_compatible_versions(f"fit {method}", code_version)
        return run if is_compatible and sources <= {run.directory.name} else None

    def find_calibration(self, method: str) -> Calibration | None:
        """Return this run's calibration, or else a published one, or else the method's defaults if it has any."""
        return resolve_calibration(method, self.run, build_requirements(method, self.settings, self.model, None))

    def load_published_table(self, name: str) -> pd.DataFrame | None:
        """Return a table of the published run that this run repeats, if its public question files are absent."""
        parameters = self.settings.model_dump(include={"questions", "methods", "full_methods", *self.methods})
        if not self._repeated_run or not parameters.items() <= self._repeated_run.manifest["parameters"].items():
            return None
        has_files = all(resolve_path(file).exists() for file in self.settings.questions.files.values())
        is_edited = any(
            _get_code_version(self.run, method) not in (None, _get_code_version(self._repeated_run, method))
            for method in self.methods
            if not load_method(method).BASELINE
        )
        return None if has_files or is_edited else self._repeated_run.load_table(name)

    def record(
        self, method: str, rows: pd.DataFrame, calibration: Calibration | None = None, sweep: pd.DataFrame | None = None
    ) -> None:
        """Write a method's results to the run's directory, in place of any earlier ones."""
        _ = self.baseline  # recorded first, since a new baseline outdates every method
        self.run.record(method, rows, self._get_method_parameters(method), calibration, sweep)

    def record_calibration(self, method: str, calibration: Calibration) -> None:
        """Write a calibration with no responses. If the run has the same one already, its responses stay."""
        if compute_hash(calibration) != compute_hash(self.run.load_calibration(method)):
            self.run.record(method, self.run.load_responses()[:0], self._get_method_parameters(method), calibration)

    def _get_method_parameters(self, method: str) -> dict[str, Any]:
        return self.settings.model_dump(include={method, *SHARED_METHOD_KEYS})


def _list_fitted_claims(run: Run) -> list[str]:
    """A run that holds only a calibration has no responses, and lists its claims in a table."""
    tables = [run.load_responses().query("split != 'test'"), run.load_table("fitted_claims")]
    return [claim for table in tables for claim in table.get("claim", [])]


def _get_code_version(run: Run, method: str) -> str | None:
    """Calibrations of release 0.2 record none, and have version 1."""
    calibration = run.load_calibration(method)
    return calibration.values.get("code_version", "1") if calibration else None


def _load_published_tuning(method: str, run: Run, code_version: str) -> Tuning:
    sweep = run.load_sweep(method).assign(source="published")
    origin = f"{run.directory.name}, on {run.benchmark_title}"
    if sweep.empty:
        return Tuning(load_published_calibration(method, run), sweep, sweep, f"The calibration is that of {origin}.")
    summary = f"The calibration and its sweep are those of the published run {origin}."
    if not (is_current := _get_code_version(run, method) == code_version):
        summary += " An earlier rule chose it: by right corrections, on claims that the model knows, in a fixed grid."
    ranking = rank_sweep(sweep, requires_task=is_current)
    return Tuning(load_published_calibration(method, run), mark_chosen(sweep, ranking), ranking, summary)
