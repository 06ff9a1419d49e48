"""A client for OpenAI-compatible chat endpoints: bounded concurrency, retries and the classification of replies."""

import json
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from queue import SimpleQueue
from typing import Any

import tenacity

from strictness.config import EndpointSettings
from strictness.core import Message, UserError
from strictness.models.replies import EndpointError, Reply, parse_reply, replace_surrogates

QUOTA_WINDOW_SECONDS = 75  # longer than a per-minute quota
_MAX_RETRY_AFTER_SECONDS = 120
_BACKOFF = tenacity.wait_exponential(multiplier=0.5, max=10) + tenacity.wait_random(0, 0.25)
_REPLACEMENTS = {"max_tokens": "max_completion_tokens", "temperature": None, "seed": None}  # for rejected options


class Endpoint:
    def __init__(self, model: str, settings: EndpointSettings, thinking: bool = False) -> None:
        self.model, self.settings, self.thinking = model, settings, thinking
        self._key = os.environ.get(settings.key_variable, "").strip() or "no-key"
        self._rejected_options: set[str] = set()
        self._last_reply_time = 0.0

    @cached_property
    def _client(self) -> Any:
        import httpx2

        timeout = httpx2.Timeout(self.settings.timeout, connect=min(self.settings.timeout, 10))
        return httpx2.Client(timeout=timeout, follow_redirects=True, limits=httpx2.Limits(max_connections=None))

    def complete(
        self, conversations: Sequence[list[Message]], options: dict[str, Any], stop: threading.Event | None = None
    ) -> Iterator[tuple[int, Reply]]:
        """Yield (index, reply). A request starts only after the caller has taken, and so stored, an earlier reply.

        After a fatal error, or once `stop` is set, only the replies in flight are awaited: they are paid for.
        """
        stop, waiting, first_error = stop or threading.Event(), enumerate(conversations), None
        results: SimpleQueue[tuple[int, Reply | Exception]] = SimpleQueue()

        def send(index: int, messages: list[Message]) -> None:
            try:
                results.put((index, self._send_with_retries(messages, options, stop)))
            except Exception as error:
                results.put((index, error))

        def start_requests(count: int) -> int:
            batch = [] if stop.is_set() else list(islice(waiting, count))
            for arguments in batch:  # an executor's threads would delay the exit after Ctrl-C
                threading.Thread(target=send, args=arguments, daemon=True).start()
            return len(batch)

        try:
            in_flight = start_requests(self.settings.concurrency)
            while in_flight:
                index, result = results.get()
                if not isinstance(result, Exception):
                    yield index, result
                elif not stop.is_set():
                    first_error = result
                    stop.set()
                in_flight += start_requests(1) - 1
        finally:
            stop.set()
        if first_error:
            cause = self._redact(str(first_error))[:400]
            if getattr(first_error, "status", None) == 401:
                cause = f"it refused the key in {self.settings.key_variable}"
            raise UserError(f"{self.model} at {self.settings.base_url} failed: {cause}")

    def _send_with_retries(self, messages: list[Message], options: dict[str, Any], stop: threading.Event) -> Reply:
        def should_stop(state: Any) -> bool:
            error = state.outcome.exception()
            if error.kind == "rate limited" and error.retry_after is None and self.settings.retries:
                return time.monotonic() - max(state.start_time, self._last_reply_time) > QUOTA_WINDOW_SECONDS
            return state.attempt_number > self.settings.retries or (error.retry_after or 0) > _MAX_RETRY_AFTER_SECONDS

        def sleep(seconds: float) -> None:
            if stop.wait(seconds):
                raise InterruptedError

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: getattr(error, "kind", "fatal") != "fatal"),
            wait=lambda state: state.outcome.exception().retry_after or _BACKOFF(state),  # type: ignore[union-attr]
            stop=should_stop,
            sleep=sleep,
            reraise=True,
        )
        try:
            return retrying(self._send, messages, options)
        except EndpointError as error:
            if error.reply is None:
                raise
            return error.reply

    def _send(self, messages: list[Message], options: dict[str, Any]) -> Reply:
        import httpx2

        named = {_REPLACEMENTS[name] if name in self._rejected_options else name: x for name, x in options.items()}
        sent = {name: value for name, value in named.items() if name}
        body = json.dumps({"model": self.model, "messages": messages, **sent, **self.settings.extra_body})
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        try:
            url = self.settings.base_url.rstrip("/") + "/chat/completions"
            response = self._client.post(url, content=body, headers=headers)
        except httpx2.RequestError as error:
            raise EndpointError("retryable", f"{type(error).__name__}: {error}") from None
        try:
            text = response.text.replace(self._key, "[key]") if len(self._key) > 7 else response.text
            reply = parse_reply(response.status_code, text, messages, self.thinking)
        except EndpointError as error:
            if rejected := {name for name in _REPLACEMENTS if name in sent and error.rejects_option(name)}:
                self._rejected_options |= rejected
                return self._send(messages, options)
            with suppress(ValueError):  # absent, or a date
                error.retry_after = max(0, float(response.headers.get("Retry-After", "")))
            raise
        self._last_reply_time = time.monotonic()
        return reply | {"left_out": [name for name in ("seed", "temperature") if name in options and name not in sent]}

    def _redact(self, message: str) -> str:
        """Replace each word that is masked, or that shares four consecutive characters with the key."""
        parts = [self._key[start : start + 4] for start in range(len(self._key) - 3) if len(self._key) > 7]
        pattern = re.compile("|".join([r"\*\*|\w(\.\.\.|…)\w", *map(re.escape, parts)]))
        return replace_surrogates(re.sub(r"[^\s'\"]+", lambda x: "[key]" if pattern.search(x[0]) else x[0], message))
