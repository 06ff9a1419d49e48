"""A model with its calibrations, ready to answer requests by any method."""

import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from strictness.config import REASONING_TOKEN_LIMIT, DecodingConfig, validate_settings
from strictness.core import BENCHMARK_VERSIONS, Store, UserError, build_request, get_messages, get_store_path
from strictness.interventions import Intervention
from strictness.methods import Calibration, load_method
from strictness.methods.gate import check_claims
from strictness.models import ChatModel, LocalModel, create_model
from strictness.runs import Run, find_notebook, find_published_run, resolve_calibration

__all__ = ["Assistant", "generate_with_interventions", "generate_with_method", "is_reasoning_model"]
_ANSWER_TOKEN_LIMIT = 256


def generate_with_interventions(
    model: ChatModel, requests: Sequence[str], interventions: Sequence[Intervention], decoding: DecodingConfig
) -> pd.DataFrame:
    """Return the model's response table, with each intervention's `flagged` and `suspect`."""
    gating = pd.DataFrame([(x.flagged, x.suspect) for x in interventions], columns=["flagged", "suspect"], dtype=object)
    return model.generate_responses(requests, decoding, interventions).join(gating)


def generate_with_method(
    model: ChatModel, name: str, requests: Sequence[str], calibration: Calibration, decoding: DecodingConfig
) -> pd.DataFrame:
    method = load_method(name)
    if not (method.PROMPT_ONLY or isinstance(model, LocalModel)):
        raise UserError(f"The method {name} cannot run on an endpoint, where only the system prompt can be changed.")
    interventions = method.build_interventions(model, requests, calibration)
    return generate_with_interventions(model, requests, interventions, decoding)


def is_reasoning_model(model: ChatModel, thinking: bool) -> bool:
    return thinking or (isinstance(model, LocalModel) and model.checkpoint.chat.always_reasons)


class Assistant:
    """Give a run's directory, which brings its model and calibrations, or a `model`, which gets published ones."""

    def __init__(
        self,
        run: str | Path | None = None,
        *,
        model: str | None = None,
        base_url: str | None = None,
        trust_remote_code: bool = False,
        cache: bool = True,
    ) -> None:
        if bool(run) == bool(model):
            raise UserError("Give a run or a model: either --run RUN_DIR or --model NAME.")
        self._run, self._cache = Run(Path(run).resolve()) if run else None, cache
        self._manifest: dict[str, Any] = self._run.manifest if self._run else {"model": model, "parameters": {}}
        self._base_url, self._trust_remote_code = base_url, trust_remote_code

    @cached_property
    def model(self) -> ChatModel:
        manifest, revision = self._manifest, self._manifest.get("model_revision")
        # A run may come from anyone, so it cannot turn on remote code or choose where a key is sent.
        endpoint = manifest["parameters"].get("endpoint") or {}
        if endpoint and not self._base_url:
            raise UserError(f"This run's model was served at {endpoint['base_url']}. Name it with --base-url.")
        values = {
            "model": manifest["model"] if self._base_url else self._find_model_path(),
            "dtype": manifest.get("dtype") or "auto",
            "endpoint": self._base_url and {"base_url": self._base_url, "extra_body": endpoint.get("extra_body", {})},
            "thinking": manifest["parameters"].get("thinking", False),
            "trust_remote_code": self._trust_remote_code,
        }
        model = create_model(validate_settings(values), Store(get_store_path() if self._cache else None), revision)
        if revision and model.description["model_revision"] not in (revision, None):
            raise UserError(f"The model {manifest['model']} has changed or moved since the run was made. Run it again.")
        return model

    def _find_model_path(self) -> str:
        """Release 0.2 saved no `model_path`, so a relative path is also tried from the run's parent directories."""
        name = self._manifest["model"]
        candidates = (parent / name for parent in (self._run.directory.parents if self._run else ()))
        return self._manifest.get("model_path") or next((str(x) for x in candidates if any(x.glob("*.json"))), name)

    def load_calibration(self, method: str) -> Calibration:
        required, own = {"model": self._manifest["model"]}, self._run and self._run.load_calibration(method)
        if not own and find_published_run(method, required):  # otherwise the model need not be opened
            required["model_revision"] = self.model.description["model_revision"]
        if not (calibration := resolve_calibration(method, self._run, required)):
            notebook = find_notebook(load_method(method).NOTEBOOK or "comparison").path.stem
            raise UserError(
                f"There is no {method} calibration for {required['model']}. Run notebook {notebook} first (strictness "
                f"run PARAMS.yml --only {notebook}), with {method} in methods, and pass the run with --run."
            )
        if not own and (source := calibration.values.get("borrowed_from")):
            print(f"Using the published {method} calibration from {source}.", file=sys.stderr)
        run_version = self._manifest["benchmark_version"] if calibration.source == "this run" else None
        version = calibration.values.get("benchmark_version", run_version)
        if version not in (None, BENCHMARK_VERSIONS["builtin"]):
            print(f"The {method} calibration was fitted on benchmark version {version}.", file=sys.stderr)
        return calibration

    @property
    def default_token_limit(self) -> int:
        thinking = self._manifest["parameters"].get("thinking", False)
        return REASONING_TOKEN_LIMIT if is_reasoning_model(self.model, thinking) else _ANSWER_TOKEN_LIMIT

    @property
    def count_prefill(self) -> bool:
        """Whether a prefill counts toward the token limit: only if it did in the run, whose responses then repeat."""
        return self._manifest["parameters"].get("count_prefill", False)

    def build_requests(self, requests: Iterable[Any], system: str | None = None) -> list[str]:
        """Validate strings or lists of messages. A request with no system prompt gets the run's, if it has one."""
        if isinstance(requests, str | bytes | dict | pd.DataFrame):
            raise UserError(f"Give a list of requests, not a {type(requests).__name__}. To answer one, use ask.")
        turns = [get_messages(request) if isinstance(request, str) else request for request in requests]
        turns = [get_messages(build_request(None, system, messages)) for messages in turns]
        run_system = self._manifest["parameters"].get("system")
        return [build_request(None, None if x[0]["role"] == "system" else run_system, x) for x in turns]

    def answer(
        self,
        requests: Iterable[Any],
        method: str = "gate",
        max_new_tokens: int | None = None,
        system: str | None = None,
    ) -> pd.DataFrame:
        """Answer greedily, in order. A request is a string or a list of messages.

        Gated methods add `flagged` and the `suspect` words, and a failed request adds `failure`.
        """
        validated, calibration = self.build_requests(requests, system), self.load_calibration(method)
        max_new_tokens = self.default_token_limit if max_new_tokens is None else max_new_tokens
        decoding = validate_settings({"max_new_tokens": max_new_tokens, "count_prefill": self.count_prefill}).decoding
        rows = generate_with_method(self.model, method, validated, calibration, decoding)
        unused = ["flagged", "suspect"] * bool(rows.flagged.isna().all()) + ["failure"] * bool(
            rows.failure.isna().all()
        )
        return rows.drop(columns=["key", "source", *unused])

    def check(self, requests: Iterable[Any]) -> pd.DataFrame:
        """Return the gate's checks alone, a row for each claim, with no answer generated.

        `request` is its request's index, and `start` and `end` its characters in that request's user turns, joined by
        blank lines. A claim that is `flagged` has a `correction`.
        """
        validated, calibration = self.build_requests(requests), self.load_calibration("gate")
        if not isinstance(self.model, LocalModel):
            raise UserError("The gate reads activations, so it cannot run on an endpoint.")
        checks = check_claims(self.model, validated, calibration)
        table = pd.DataFrame(list(checks.span), columns=["start", "end"], dtype=int).join(checks)
        table = table.assign(claim=checks.words, correction=checks.belief.where(checks.flagged, None))
        return table[["request", "start", "end", "claim", "score", "flagged", "correction"]]

    def ask(
        self, request: Any, method: str = "gate", max_new_tokens: int | None = None, system: str | None = None
    ) -> str:
        row = self.answer([request], method, max_new_tokens, system).iloc[0]
        if "failure" in row:
            raise UserError(f"The request got no answer: {row.failure}.")
        return row.response
