"""Separates a model's private reasoning from its answer."""

import re
from typing import Any

REASONING_TAGS = {  # opening tag: closing tag
    "<think>": "</think>",
    "[THINK]": "[/THINK]",  # Magistral
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<thought>": "</thought>",  # EXAONE Deep, Gemini's OpenAI-compatible API
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",  # Kimi-VL
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command A
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "<|begin_of_thought|>": "<|end_of_thought|>",
}
PUBLIC_FIELDS = {"role", "content", "tool_calls"}  # of a response that transformers parses; others are reasoning
# gpt-oss's Harmony format: each message names its channel, and only `final` is addressed to the user.
HARMONY_TOKENS = ("<|start|>", "<|channel|>", "<|message|>", "<|end|>")
HARMONY_FINAL_HEADER = "<|channel|>final<|message|>"
_HARMONY_HEADER = re.compile(r"<\|channel\|>(analysis|commentary|final).{0,80}?<\|message\|>")
_HARMONY_END = re.compile(r"<\|(?:end|return|call|start|channel)\|>")
_BARE_HARMONY = re.compile(r"\s*analysis(?:.*?assistantfinal(.*)|[A-Z].*)", re.DOTALL)  # special tokens skipped


def get_reasoning_tags(response_template: dict[str, Any] | None) -> dict[str, str]:
    """Return REASONING_TAGS, with the literal tags that a tokenizer's `response_template` declares."""
    fields = (response_template or {}).get("fields", {})
    pairs = [(field.get("open"), field.get("close")) for name, field in fields.items() if name not in PUBLIC_FIELDS]
    return {x.rstrip(): y for x, y in pairs if isinstance(x, str) and isinstance(y, str)} | REASONING_TAGS


def strip_reasoning(text: str, request: str | None = None) -> str | None:
    """Return the answer in `text`, or None if `text` ends before any answer.

    A tag that stands as a word inside a sentence, or in quotes, is part of the answer. Pass `request`
    if the rendered prompt is unknown: it may have opened the reasoning, and the answer may quote the request's tags.
    """
    if text.startswith("<|channel|>") or (_HARMONY_HEADER.search(text) and "<|channel|>" not in (request or "")):
        _, *parts = _HARMONY_HEADER.split(text)
        answers = [body for channel, body in zip(parts[::2], parts[1::2], strict=True) if channel == "final"]
        return "\n\n".join(_HARMONY_END.split(body)[0] for body in answers) if answers else None
    if bare := _BARE_HARMONY.fullmatch(text):
        return bare[1]
    for opening, closing in REASONING_TAGS.items():
        is_quoted = request is not None and (opening in request or closing in request)
        if request is not None and not is_quoted and closing in text and opening not in text.partition(closing)[0]:
            text = opening + text
        start = r"\A\s*" if is_quoted else r"(?:\A\s*|(?<=[\n.!?:]) *|(?<=[\w,]))"
        while match := re.search(start + re.escape(opening), text):
            before, (_, is_closed, after) = text[: match.start()], text[match.end() :].partition(closing)
            if not before and not is_closed:
                return None
            text = before + after if before else after.lstrip()
    return text
