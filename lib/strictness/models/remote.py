"""A model behind an OpenAI-compatible endpoint, with cached replies. It gives no access to activations."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any
from uuid import uuid4

import pandas as pd

from strictness.config import DecodingConfig, EndpointSettings
from strictness.core import ATTEMPT_VARIABLE, Message, Store, UserError, compute_hash, get_attempt_id, get_messages
from strictness.interventions import NO_INTERVENTION, Intervention
from strictness.models.endpoint import Endpoint
from strictness.models.protocol import build_response_table
from strictness.models.replies import Reply, extract_answer

_PROBE_TIMEOUT_SECONDS = 20


class RemoteModel:
    """Replies are stored under the model that they name, since a provider may change what one name serves.

    The first such model in a store has the plain identity, and so owns any replies that record no model.
    """

    def __init__(self, name: str, settings: EndpointSettings, store: Store, thinking: bool = False) -> None:
        self.name, self.store = name, store
        self.rejected_options: set[str] = set()
        self.probe_messages = get_messages("Say OK.")
        self._endpoint = Endpoint(name, settings, thinking)
        self._plain_identity = (name, settings.base_url.rstrip("/"), settings.extra_body, thinking)

    @property
    def identity(self) -> tuple[Any, ...]:
        return self._get_identity(self.served_model)

    @property
    def description(self) -> dict[str, str | None]:
        return {"model_revision": self.served_model, "dtype": None, "device": "endpoint"}

    @property
    def has_changed(self) -> bool:
        """Whether the endpoint serves another model than the first that the store recorded."""
        return self.identity != self._plain_identity

    @cached_property
    def served_model(self) -> str | None:
        """The model that answers one probe request for each command or, failing that, the last one that answered."""
        key = compute_hash(self._plain_identity, os.environ.get(ATTEMPT_VARIABLE) or uuid4().hex)
        if not (probe := self.store.find("probes", [key]).get(key)):
            probe = {"model": self._send_probe()}
            self.store.insert("probes", key, probe)
        return probe["model"] or next(reversed(self._load_history()), None)

    def generate_responses(
        self, requests: Sequence[str], decoding: DecodingConfig, interventions: Sequence[Intervention] | None = None
    ) -> pd.DataFrame:
        interventions = [NO_INTERVENTION] * len(requests) if interventions is None else interventions
        if any(intervention.edits or intervention.prefill for intervention in interventions):
            raise UserError(f"{self.name} is behind an endpoint: only a system prompt can be changed.")
        options = {"max_tokens": decoding.max_new_tokens, "temperature": decoding.temperature}
        options |= {"seed": decoding.seed} if decoding.temperature else {}
        conversations = [get_messages(request, x.system) for request, x in zip(requests, interventions, strict=True)]
        replies, rows = self.get_replies(conversations, options, decoding), []
        for reply, messages in zip(replies, conversations, strict=True):
            self.rejected_options.update(reply.get("left_out", []))
            source = "generated" if reply.get("attempt") == get_attempt_id() else "cached"
            answer = extract_answer(reply["text"], messages)  # older stores hold reasoning and lone surrogates
            rows.append((answer, reply["truncated"], reply["failure"], None, source))
        return build_response_table(rows)

    def get_replies(
        self,
        conversations: Sequence[list[Message]],
        options: dict[str, Any],
        context: Any,
        is_valid: Callable[[str], bool] = lambda _: True,
    ) -> list[Reply]:
        """Return a reply to each conversation, stored under `context`. The next command replaces invalid replies."""
        items = list(map(_get_store_item, conversations))
        by_item = {id(item): messages for item, messages in zip(items, conversations, strict=True)}

        def compute(missing: list[Any]) -> Iterator[tuple[int, Reply]]:
            stop, other_model = threading.Event(), None
            for index, reply in self._endpoint.complete([by_item[id(item)] for item in missing], options, stop):
                reply |= {"attempt": get_attempt_id()}
                reply |= {"transient": reply.get("transient") or not is_valid(reply["text"])}
                self.served_model = self.served_model or self._record_model(reply.get("model"))
                if reply.get("model") in (None, self.served_model):
                    yield index, reply
                    continue
                stop.set()
                other_model = self._record_model(reply["model"])
                if not reply["transient"]:
                    self.store.put("replies", (self._get_identity(other_model), context), missing[index], reply)
            if other_model:
                raise UserError(
                    f"{self.name} changed from {self.served_model} to {other_model} during the run. The replies of "
                    "both are stored. Run again to use the model that answers then, or name a fixed version."
                )

        return self.store.get_or_compute("replies", (self.identity, context), items, compute) if items else []

    def _get_identity(self, model: str | None) -> tuple[Any, ...]:
        return self._plain_identity if model in (None, *self._load_history()[:1]) else (*self._plain_identity, model)

    def _send_probe(self) -> str | None:
        settings, history = self._endpoint.settings, self._load_history()
        limits = {"retries": min(settings.retries, 2), "timeout": min(settings.timeout, _PROBE_TIMEOUT_SECONDS)}
        endpoint = Endpoint(self.name, settings.model_copy(update=limits))
        try:
            model = dict(endpoint.complete([self.probe_messages], {"max_tokens": 16}))[0].get("model")
        except UserError as error:
            if history:
                print(f"{error}\nAssuming that it still serves {history[-1]}.", file=sys.stderr)
            return None
        if model and history and model != history[-1]:
            print(f"{self.name} now serves {model}. The replies of {history[-1]} stay in the store.", file=sys.stderr)
        return self._record_model(model)

    def _load_history(self) -> list[str]:
        """Return the models that have answered under this name, with one entry for each change."""
        history: list[str] = []
        for key in (compute_hash(self._plain_identity, index) for index in count()):
            if not (entries := self.store.find("served models", [key])):
                break
            history.append(entries[key]["model"])
        return history

    def _record_model(self, model: str | None) -> str | None:
        if model and (history := self._load_history())[-1:] != [model]:
            self.store.insert("served models", compute_hash(self._plain_identity, len(history)), {"model": model})
        return model


def _get_store_item(messages: list[Message]) -> Any:
    """A single user turn is keyed as (system, request), as in stores from before conversations."""
    *earlier, last = messages
    if any(turn["role"] != "system" for turn in earlier):
        return messages
    return earlier[0]["content"] if earlier else None, last["content"]
