"""The one place where text becomes tokens, and tokens become a response."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from strictness.core import MAX_PROMPT_CHARACTERS, Message, UserError, get_messages, store_key
from strictness.engine.reasoning import (
    HARMONY_FINAL_HEADER,
    HARMONY_TOKENS,
    PUBLIC_FIELDS,
    REASONING_TAGS,
    get_reasoning_tags,
    strip_reasoning,
)

Span = tuple[int, int]
_DATE = datetime(2024, 7, 26)  # fixed, so that prompts and store keys do not change with the calendar
_DIRECTIVES = [f"%{flag}{letter}" for flag in ("", "-") for letter in "aAbBcdDeFHIjmMpSTxXyYzZ"]
_DATE_FILTERS = "".join(f"|replace('{directive}', '{_DATE.strftime(directive)}')" for directive in _DIRECTIVES)
# A macro shadows transformers' own strftime_now, which a keyword argument cannot replace.
_DATE_MACRO = "{% macro strftime_now(format) %}{{ format" + _DATE_FILTERS + " }}{% endmacro %}\n"
_DELIMITER = "\ue000"  # a private-use character around a turn's index makes a placeholder for its content
_PLACEHOLDER = re.compile(rf"{_DELIMITER}(\d+){_DELIMITER}")


@store_key("Tokens", "ids", "offsets", "request_span")
@dataclass(frozen=True)
class TokenizedPrompt:
    """A request inside its chat template. `offsets` index the request's string value; between user turns, (-1, -1)."""

    ids: tuple[int, ...]
    offsets: tuple[Span, ...]
    request_span: Span

    def find_positions(self, span: Sequence[int]) -> list[int]:
        """Return the positions of the tokens that overlap a character `span` of the request."""
        return [index for index, (start, end) in enumerate(self.offsets) if start < span[1] and end > span[0]]

    @property
    def request_positions(self) -> list[int]:
        """The positions of the tokens of all user turns."""
        return self.find_positions(self.request_span)


@store_key("ClaimTokens", "ids", "offsets", "request_span", "claim")
@dataclass(frozen=True)
class TokenizedClaimPrompt(TokenizedPrompt):
    """For fitting and analyses that are given the claim's location. A method at work never is."""

    claim_positions: tuple[int, ...]


class ChatTemplate:
    """Applies a tokenizer's chat template. A prefill belongs to the answer, so it turns reasoning off."""

    def __init__(self, tokenizer: Any, thinking: bool = False) -> None:
        if not tokenizer.chat_template:
            raise UserError(f"{tokenizer.name_or_path} has no chat template. Use its instruct or chat version.")
        self.tokenizer, self.thinking = tokenizer, thinking
        self._template = _DATE_MACRO + tokenizer.get_chat_template()
        self._tags = get_reasoning_tags(getattr(tokenizer, "response_template", None))
        self._has_system_role = False
        with suppress(UserError):
            self._has_system_role = _DELIMITER in self._apply(get_messages("Hi", _DELIMITER), thinking)

        sample = self._apply(get_messages("Hi"), thinking=False)
        self._is_harmony = sample.rstrip().endswith("<|start|>assistant") and "<|message|>" in sample
        self.always_reasons = bool(self._get_answer_header(sample))
        self._opening_tag = self._find_opening_tag(self._apply(get_messages("Hi"), thinking))

        added = {token.content: token.special for token in tokenizer.added_tokens_decoder.values()}
        special = [text for text, is_special in added.items() if is_special]
        tags = " ".join([*REASONING_TAGS, *REASONING_TAGS.values(), *HARMONY_TOKENS * ("<|channel|>" in added)])
        self._hidden_ids = set(tokenizer.convert_tokens_to_ids([text for text in special if text not in tags]))
        # Tokenizers match an added token that is not `special` even with split_special_tokens, so it is cut in two.
        markup = [text for text in added.keys() - special if text in sample + tags and text.startswith(("<", "[", "◁"))]
        cuts = {*markup, "<think>", "</think>", "[THINK]", "[/THINK]"}
        self._cut_pattern = re.compile("|".join(f"(?<={re.escape(x[0])})(?={re.escape(x[1:])})" for x in cuts))
        self._control_tokens = [_DELIMITER, *markup, *special]

    def render(self, request: str, system: str | None = None, prefill: str = "") -> str:
        """Return the exact text that the model reads."""
        return "".join(text for text, _ in self._render_segments(get_messages(request, system), prefill)) + prefill

    def encode(self, request: str, system: str | None = None, prefill: str = "") -> TokenizedPrompt:
        """Tokenize the rendered request. Control tokens in its turns and in `prefill` stay text."""
        messages = get_messages(request, system)
        if (length := sum(len(turn["content"]) for turn in messages) + len(prefill)) > MAX_PROMPT_CHARACTERS:
            raise UserError(f"The request has {length:,} characters, and the limit is {MAX_PROMPT_CHARACTERS:,}.")
        segments = self._render_segments(messages, prefill)
        ids, offsets = self._tokenize([*((text, turn is not None) for text, turn in segments), (prefill, True)])
        turns, rendered_start, request_start = [], 0, 0  # a user turn's rendered start and end, and shift to `request`
        for text, turn in segments:
            if turn and turn["role"] == "user":
                trimmed = max(turn["content"].find(text), 0)  # some templates strip whitespace
                turns.append((rendered_start, rendered_start + len(text), request_start + trimmed - rendered_start))
                request_start += len(turn["content"]) + len("\n\n")
            rendered_start += len(text)
        request_span = (turns[0][0] + turns[0][2], turns[-1][1] + turns[-1][2])
        return TokenizedPrompt(tuple(ids), tuple(_shift_offset(offset, turns) for offset in offsets), request_span)

    def get_first_token_id(self, text: str) -> int:
        return self.tokenizer.encode(text, add_special_tokens=False)[0]

    def truncate_prefill(self, prefill: str, token_budget: int) -> tuple[str, int]:
        """Return the part of `prefill` that fits in `token_budget` tokens, and how many tokens remain."""
        ids = self._encode_text(prefill)
        if len(ids) > token_budget:
            return self.tokenizer.decode(ids[:token_budget]), 0
        return prefill, token_budget - len(ids)

    def encode_answer(self, request: str, answer: str, prefix: str = "") -> TokenizedClaimPrompt:
        """Tokenize `request` with `prefix` and `answer` as its prefill. `claim_positions` are the answer's tokens."""
        prompt = self.encode(request, prefill=prefix + answer)
        positions = prompt.find_positions((prompt.offsets[-1][1] - len(answer), prompt.offsets[-1][1]))
        return TokenizedClaimPrompt(prompt.ids, prompt.offsets, prompt.request_span, tuple(positions))

    def decode(self, ids: list[int], prefill: str = "") -> str | None:
        """Return the response as the user sees it, or None if `ids` end during reasoning."""
        # Decoding the prefill's tokens too keeps the space that follows it.
        ids = self._encode_text(prefill) + ids
        if getattr(self.tokenizer, "response_template", None):
            prompt = self.render("Hi", prefill=prefill).removesuffix(prefill)
            with suppress(ValueError):  # a truncated tool call, or a missing required field
                message = self.tokenizer.parse_response(ids, prefix=prompt)
                if message.keys() - PUBLIC_FIELDS or (self._opening_tag and not prefill):
                    return strip_reasoning(message["content"]) if message.get("content") else None
        text = self.tokenizer.decode([index for index in ids if index not in self._hidden_ids])
        return strip_reasoning((HARMONY_FINAL_HEADER * self._is_harmony if prefill else self._opening_tag) + text)

    def decode_reasoning(self, ids: list[int]) -> str:
        """Return the text that precedes the answer of `decode`, without its reasoning tags."""
        text, answer = self.tokenizer.decode([x for x in ids if x not in self._hidden_ids]), self.decode(ids)
        reasoning = text.rpartition(answer)[0] if answer else text
        return re.sub("|".join(map(re.escape, [*self._tags, *self._tags.values()])), "", reasoning).strip()

    def _encode_text(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def _apply(self, messages: list[Message], thinking: bool) -> str:
        options = {"enable_thinking": thinking, "date_string": _DATE.strftime("%d %b %Y")}
        try:
            return self.tokenizer.apply_chat_template(
                messages, chat_template=self._template, tokenize=False, add_generation_prompt=True, **options
            )
        except Exception as error:  # a template is a program, and can raise anything
            raise UserError(f"The chat template of {self.tokenizer.name_or_path} refuses the prompt: {error}") from None

    def _find_opening_tag(self, prompt: str) -> str:
        return next((tag for tag in self._tags if prompt.rstrip().endswith(tag)), "")

    def _get_answer_header(self, prompt: str) -> str:
        """Return the text that must follow `prompt` for the answer to start without reasoning."""
        if opening := self._find_opening_tag(prompt):
            return "\n" * prompt.endswith("\n") + self._tags[opening] + "\n\n"
        return HARMONY_FINAL_HEADER * self._is_harmony

    def _render_turns(self, messages: list[Message], prefill: str) -> str:
        if messages[0]["role"] == "system" and not self._has_system_role:
            system, *messages = messages
            first = next(index for index, turn in enumerate(messages) if turn["role"] == "user")
            messages[first] = {"role": "user", "content": f"{system['content']}\n\n{messages[first]['content']}"}
        prompt = self._apply(messages, self.thinking and not prefill)
        return prompt + self._get_answer_header(prompt) if prefill else prompt

    def _render_segments(self, messages: list[Message], prefill: str) -> list[tuple[str, Message | None]]:
        """Split the prompt into the template's text (with None), user turns, and other turns with control tokens."""
        masked = [
            turn | {"content": f"{_DELIMITER}{index}{_DELIMITER}"}
            if turn["role"] == "user" or self._has_control_token(turn["content"])
            else turn
            for index, turn in enumerate(messages)
        ]
        skeleton = self._render_turns(masked, prefill)
        indices = [index for index, turn in enumerate(messages) if masked[index] is not turn]
        if sorted(map(int, _PLACEHOLDER.findall(skeleton))) != indices:
            raise UserError(f"The chat template of {self.tokenizer.name_or_path} drops or repeats a turn.")
        literals = _PLACEHOLDER.split(skeleton)[::2]
        segments: list[tuple[str, Message | None]] = [(literals[0], None)]
        for match, literal in zip(_PLACEHOLDER.finditer(skeleton), literals[1:], strict=True):
            index, before, after = int(match[1]), skeleton[: match.start()], skeleton[match.end() :]
            prompt = self._render_turns([*masked[:index], messages[index], *masked[index + 1 :]], prefill)
            text = prompt.removeprefix(before).removesuffix(after)  # as the template trims or rewrites it
            segments += [(text if before + text + after == prompt else messages[index]["content"], messages[index])]
            segments += [(literal, None)]
        return segments

    def _has_control_token(self, text: str) -> bool:
        return any(token in text for token in self._control_tokens)

    def _tokenize(self, segments: list[tuple[str, bool]]) -> tuple[list[int], list[Span]]:
        """Return ids and offsets for consecutive segments of (text, whether control tokens in it stay text)."""
        if not any(is_plain and self._has_control_token(text) for text, is_plain in segments):
            segments = [("".join(text for text, _ in segments), False)]
        ids, offsets, start = [], [], 0
        for text, is_plain in segments:
            for piece in self._cut_pattern.split(text) if is_plain else [text]:
                encoding = self.tokenizer(
                    piece, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=is_plain
                )
                ids += encoding["input_ids"]
                offsets += [(start + left, start + right) for left, right in encoding["offset_mapping"]]
                start += len(piece)
        return ids, offsets


def _shift_offset(offset: Span, turns: list[tuple[int, int, int]]) -> Span:
    """Convert a token's offset in the prompt to one in the request, given each user turn's (start, end, shift)."""
    for turn in turns:
        start, end, shift = turn
        if (offset[1] > start or turn is turns[0]) and (offset[0] < end or turn is turns[-1]):
            return offset[0] + shift, offset[1] + shift
    return -1, -1
