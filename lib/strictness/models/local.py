"""A model loaded in this process, with every result cached in the store. The weights load on the first cache miss."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from strictness import engine
from strictness.config import DecodingConfig
from strictness.core import Store, UserError, compute_keys, get_attempt_id, get_code_version, get_store_tag, store_key
from strictness.engine import ActivationExtractor, Checkpoint, TokenizedClaimPrompt, TokenizedPrompt
from strictness.interventions import NO_INTERVENTION, DolaContrast, GenerationRequest, Intervention
from strictness.models.protocol import build_response_table

Results = Iterator[tuple[int, dict[str, Any]]]
Template = Callable[[str], TokenizedPrompt]  # encodes a text after a constant start, such as few-shot examples
_KEPT_ENGINES: dict[Checkpoint, engine.EngineModel] = {}
_LOGIT_TRANSFORMS = (
    "final_logit_softcapping",
    "logits_soft_cap",
    "logit_scale",
    "logits_scaling",
    "lm_head_multiplier",
)


@store_key("Job/2", "ids", "pushes")
class _RescaledDolaRequest(GenerationRequest):
    """Version 1 results of DoLa on these models came from a logit lens without the transform, so they are wrong."""


@store_key("LimitedJob", "ids", "pushes", "limit")
@dataclass(frozen=True)
class _LimitedRequest(GenerationRequest):
    """A request whose prefill counts toward max_new_tokens, which leaves it `token_limit` new tokens."""

    token_limit: int = 0


class LocalModel:
    """With `keep_loaded`, the weights outlive this object, for the next one with the same checkpoint."""

    def __init__(self, checkpoint: Checkpoint, store: Store, keep_loaded: bool = False) -> None:
        self.checkpoint = checkpoint
        self.store = store
        self._engines = _KEPT_ENGINES if keep_loaded else {}

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.checkpoint.identity + ("thinking",) * self.checkpoint.thinking

    @property
    def description(self) -> dict[str, str | None]:
        checkpoint = self.checkpoint
        return {"model_revision": checkpoint.revision, "dtype": checkpoint.dtype, "device": checkpoint.device}

    @cached_property
    def engine(self) -> "engine.EngineModel":
        if self.checkpoint not in self._engines:
            self._engines.clear()  # before loading, as two models may not fit
            gc.collect()  # nnsight's wrappers hold reference cycles
            self._engines[self.checkpoint] = engine.load_engine_model(self.checkpoint)
        return self._engines[self.checkpoint]

    def generate_responses(
        self, requests: Sequence[str], decoding: DecodingConfig, interventions: Sequence[Intervention] | None = None
    ) -> pd.DataFrame:
        """Generate a response to each request under its own intervention."""
        interventions = [NO_INTERVENTION] * len(requests) if interventions is None else interventions
        items = [self.build_request(*x, decoding.max_new_tokens) for x in zip(requests, interventions, strict=True)]
        prefills = [intervention.prefill for intervention in interventions]
        for index, prefill in enumerate(prefills):
            if prefill and decoding.count_prefill:
                prefills[index], token_limit = self.checkpoint.chat.truncate_prefill(prefill, decoding.max_new_tokens)
                items[index] = _LimitedRequest(items[index].ids, items[index].edits, token_limit)
        # Published responses are stored as text under approximate keys, as their vectors come from another machine.
        keys = compute_keys((self.checkpoint.identity, decoding), items, approximate=True)
        stored = self.store.find("responses", keys)
        others = iter(self._generate([x for x, key in zip(items, keys, strict=True) if key not in stored], decoding))
        rows = []
        for key, prefill in zip(keys, prefills, strict=True):
            result = stored.get(key) or next(others)
            if "text" in result:
                text, source = result["text"], "published"
            else:
                text = self.checkpoint.chat.decode(result["ids"], prefill)
                source = "generated" if result.get("attempt") == get_attempt_id() else "cached"
            rows.append((text, result["truncated"], None, key, source))
        return build_response_table(rows)

    def generate_reasoning(self, requests: Sequence[str], decoding: DecodingConfig) -> list[str]:
        """Return the reasoning before each plain response, which `generate_responses` leaves out."""
        items = [self.build_request(request, NO_INTERVENTION, decoding.max_new_tokens) for request in requests]
        return [self.checkpoint.chat.decode_reasoning(result["ids"]) for result in self._generate(items, decoding)]

    def compute_choice_logprobs(
        self,
        requests: Sequence[str],
        choices: Sequence[Sequence[str]],
        interventions: Sequence[Intervention] | None = None,
    ) -> list[np.ndarray]:
        """For each request, return the log-probability, [choice], that the next token is each choice's first."""
        interventions = [NO_INTERVENTION] * len(requests) if interventions is None else interventions
        items = [
            (self.build_request(request, intervention, 1), list(map(self.checkpoint.chat.get_first_token_id, texts)))
            for request, texts, intervention in zip(requests, choices, interventions, strict=True)
        ]

        def compute(missing: list[tuple[GenerationRequest, list[int]]]) -> Results:
            for index, logprobs in engine.compute_next_token_logprobs(self.engine, [item for item, _ in missing]):
                yield index, {"scores": logprobs[missing[index][1]].tolist()}

        results = self.store.get_or_compute("odds", self.checkpoint.identity, items, compute)
        return [np.array(result["scores"]) for result in results]

    def extract_activations(
        self,
        requests: Sequence[str | TokenizedPrompt],
        extractor: ActivationExtractor,
        template: Template | None = None,
    ) -> list[dict[str, np.ndarray]]:
        """Return the extractor's output for each request. It is cached only if the extractor has a `@store_key`."""

        def compute(missing: list[TokenizedPrompt]) -> Results:
            self._register_template(template)
            for index, activations in engine.extract_activations(self.engine, [x.ids for x in missing], extractor):
                yield index, extractor(activations, missing[index])

        prompts = [self._encode(request) if isinstance(request, str) else request for request in requests]
        if not get_store_tag(extractor):
            return Store(None).get_or_compute("reads", None, prompts, compute)
        return self.store.get_or_compute("reads", self._get_extraction_context(extractor), prompts, compute)

    def generate_lines(self, request: str, pattern: str, texts: Sequence[str], token_limit: int) -> list[str | None]:
        """Continue each prefill, `pattern.format(text)`, greedily to its line's end, or give None at `token_limit`."""
        decoding, chat = DecodingConfig(token_limit), self.checkpoint.chat

        def decode(ids: list[int]) -> str:
            return chat.tokenizer.decode(ids, skip_special_tokens=True)

        def compute(missing: list[GenerationRequest]) -> Results:
            self._register_template(lambda text: chat.encode(request, prefill=pattern.format(text)))
            for index, result in engine.generate(self.engine, missing, decoding, lambda _, ids: "\n" in decode(ids)):
                line, line_break, _ = decode(result["ids"]).partition("\n")
                yield index, {"line": line.strip() if line_break or not result["truncated"] else None}

        items = [self.build_request(request, Intervention(prefill=pattern.format(x)), token_limit) for x in texts]
        return [
            x["line"] for x in self.store.get_or_compute("lines", (self.checkpoint.identity, decoding), items, compute)
        ]

    def locate_claim(self, request: str, span: Sequence[int]) -> TokenizedClaimPrompt:
        """Tokenize `request` with its claim's positions. The full stop is left out, as a question has none."""
        prompt, words = self._encode(request), request[span[0] : span[1]].rstrip(".?!") or "."
        positions = tuple(prompt.find_positions([span[0], span[0] + len(words)]))
        return TokenizedClaimPrompt(prompt.ids, prompt.offsets, prompt.request_span, positions)

    def _generate(self, items: list[GenerationRequest], decoding: DecodingConfig) -> list[dict[str, Any]]:
        def compute(missing: list[GenerationRequest]) -> Results:
            limits = [getattr(item, "token_limit", decoding.max_new_tokens) for item in missing]
            results = engine.generate(self.engine, missing, decoding, lambda i, ids: len(ids) >= limits[i])
            for index, result in results:
                if len(result["ids"]) >= limits[index]:  # a GPU runs several steps between two checks
                    result = {"ids": result["ids"][: limits[index]], "truncated": True}
                yield index, result | {"attempt": get_attempt_id()}

        return self.store.get_or_compute("responses", (self.checkpoint.identity, decoding), items, compute)

    def _register_template(self, template: Template | None) -> None:
        """Make the engine keep its passes over the tokens that `template` puts before any text."""
        if template:
            shared_ids = tuple(os.path.commonprefix([template("A").ids, template("1").ids]))
            self.engine.template_passes.setdefault(shared_ids, {})

    def _get_extraction_context(self, extractor: ActivationExtractor) -> Any:
        return self.checkpoint.identity, extractor, get_code_version(str(get_store_tag(extractor)), type(extractor))

    def build_request(self, request: str, intervention: Intervention, new_tokens: int) -> GenerationRequest:
        request_type = GenerationRequest
        if any(isinstance(edit, DolaContrast) for edit in intervention.edits):
            rescales_logits = any(getattr(self.checkpoint.config, name, None) for name in _LOGIT_TRANSFORMS)
            request_type = _RescaledDolaRequest if rescales_logits else request_type
        return request_type(self._encode(request, intervention, new_tokens).ids, tuple(intervention.edits))

    def _encode(
        self, request: str, intervention: Intervention = NO_INTERVENTION, new_tokens: int = 0
    ) -> TokenizedPrompt:
        prompt = self.checkpoint.chat.encode(request, intervention.system, intervention.prefill)
        limit = getattr(self.checkpoint.config, "max_position_embeddings", None)
        if limit and len(prompt.ids) + new_tokens > limit:
            raise UserError(
                f"The prompt that starts {request[:40]!r} has {len(prompt.ids)} tokens. With {new_tokens} new "
                f"ones it exceeds the model's context of {limit}."
            )
        return prompt
