"""Classifies an endpoint's replies as complete, truncated, filtered, retryable or fatal."""

import json
import re
from dataclasses import dataclass
from typing import Any

from strictness.core import Message
from strictness.engine import strip_reasoning

Reply = dict[str, Any]  # text, truncated, failure, model and transient

# The first rule that matches gives the kind. It is matched against "finish_reason VALUE" or "HTTP STATUS ERROR_JSON".
_RULES = [
    ("complete", r"finish_reason (none|stop|stop_sequence|end|end_turn|eos|eos_token|complete)$"),
    ("truncated", r"finish_reason (length|max_tokens|model_length|model_context_window_exceeded)$"),
    ("filtered", r"finish_reason .*(filter|safety|sensitive|recitation|refusal|prohibited|block|spii|guardrail)"),
    ("retryable", r"finish_reason .*(abort|error|cancel|timeout|insufficient_system_resource)"),
    ("unknown", r"finish_reason"),
    ("rate limited", r"HTTP 429 .*(allocated quota|token-limit)"),  # Alibaba names this insufficient_quota too
    ("fatal", r"HTTP 40[124]|.*insufficient_quota"),
    ("rate limited", r"HTTP 429|HTTP 200 .*(rate.?limit|too.many.requests|resource.exhausted)"),
    ("retryable", r"HTTP (408|409|5\d\d)|HTTP 200 .*(overloaded|server.error|internal|unavailable|time.?out)"),
    ("filtered", r".*(content.?(filter|policy|management|exists.risk)|invalid_prompt|data.?inspection.?failed)"),
    ("filtered", r".*((inappropriate|prohibited|sensitive).content|considered.high.risk|(input|prompt).was.flagged)"),
    ("fatal", r""),
]
_UNSUPPORTED_OPTION = r"unsupported|not (be )?(support|permit|allow)|unknown|unrecogni|deprecated|instead|only|positive"
_INVALID_VALUE = r"too (large|long|high|many|big|small)|exceed|at (most|least)|range|m..imum|context|(less|greater) th"


@dataclass
class EndpointError(Exception):
    """A failed request. With a `reply`, only that row fails after the last retry, and the run continues."""

    kind: str
    message: str
    status: int | None = None
    param: Any = None
    reply: Reply | None = None
    retry_after: float | None = None

    def __str__(self) -> str:
        return f"error {self.status}: {self.message}" if self.status else self.message

    def rejects_option(self, name: str) -> bool:
        """Whether the server does not accept the option `name`, as opposed to finding a limit too large."""
        if self.status not in (400, 422) or re.search(_INVALID_VALUE, self.message, re.I):
            return False
        if name in self.message:
            return bool(re.search(_UNSUPPORTED_OPTION, self.message, re.I))
        return self.param == name and not re.search(r"\d", self.message)


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 cannot, with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def extract_answer(text: str, messages: list[Message]) -> str | None:
    return strip_reasoning(replace_surrogates(text), request=" ".join(turn["content"] for turn in messages))


def parse_reply(status: int, text: str, messages: list[Message], thinking: bool) -> Reply:
    """Convert an HTTP response to a Reply, or raise EndpointError."""
    try:
        body = json.loads(text)
        body = dict(body[0] if isinstance(body, list) else body)  # Gemini wraps an error in a list
    except (ValueError, TypeError, IndexError):
        body = {}
    if status != 200 or body.get("error") or body.get("object") == "error":
        error = body["error"] if isinstance(body.get("error"), dict) else body
        if status == 200 and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
            status = int(error["code"])
        if (kind := _classify(f"HTTP {status} {text}")) == "filtered":
            return {"text": "", "truncated": False, "failure": "filtered"}
        raise EndpointError(kind, str(error.get("message") or text), status, error.get("param"))
    if not isinstance(body.get("choices"), list):
        raise EndpointError("fatal", "it did not answer with a chat completion. Check base_url")
    choice = next(iter(body["choices"]), None) or {}
    message = choice.get("message") or {}
    kind = _classify(f"finish_reason {choice.get('finish_reason') or None}")
    content = _join_text_parts(message.get("content")) or message.get("refusal") or ""
    answer = extract_answer(content, messages)
    # A template may open the reasoning itself, and a server may or may not move it to a field of its own.
    is_separated = isinstance(message.get("content"), list) or any(map(message.get, ("reasoning", "reasoning_content")))
    if thinking and kind == "truncated" and answer == replace_surrogates(content) and not is_separated:
        answer = None
    failures = {"filtered": "filtered", "retryable": "server error", "unknown": "unknown finish_reason"}
    failure = failures.get(kind)
    if not failure and not (answer or "").strip():
        failure = "cut off while thinking" if kind == "truncated" else "empty"
    reply = {"text": "" if failure else answer, "truncated": kind == "truncated", "failure": failure}
    reply |= {"model": replace_surrogates(str(body.get("model") or "")) or None}
    reply |= {"transient": failure in ("empty", "server error", "unknown finish_reason")}
    if kind == "retryable":
        raise EndpointError(kind, "the reply is incomplete", reply=reply)
    return reply


def _classify(description: str) -> str:
    return next(kind for kind, pattern in _RULES if re.match(pattern, description, re.I | re.DOTALL))


def _join_text_parts(content: Any) -> str:
    """Content is a string or a list of parts, of which those of other types, such as `thinking`, are private."""
    if isinstance(content, list):
        return "".join(map(_join_text_parts, content))
    if isinstance(content, dict):
        is_text = content.get("type", "text") in ("text", "output_text", "refusal") and not content.get("thought")
        return (content.get("text") or content.get("refusal") or "") if is_text else ""
    return "" if content is None else str(content)
