"""Requests: a plain string for one user turn, or a Conversation with a system prompt and earlier turns."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, TypeAdapter, ValidationError

from strictness.core.errors import UserError

MAX_PROMPT_CHARACTERS = 1_000_000
Message = dict[str, str]  # role and content


class Conversation(str):
    """As a string it is the user turns joined by blank lines, so code for one turn finds a claim in any turn."""

    messages: tuple[Message, ...]

    def __new__(cls, messages: Sequence[Message]) -> Self:
        self = super().__new__(cls, "\n\n".join(turn["content"] for turn in messages if turn["role"] == "user"))
        self.messages = tuple(messages)
        return self

    def __getnewargs__(self) -> tuple[Any]:
        return (self.messages,)

    def __eq__(self, other: object) -> bool:
        return self.messages == getattr(other, "messages", None)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _Turn(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_TextPart]

    def to_message(self) -> Message:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        return {"role": self.role.replace("developer", "system"), "content": text}


_TURNS = TypeAdapter(list[_Turn])


def build_request(prompt: str | None = None, system: str | None = None, messages: Any = None) -> str:
    """Validate a `prompt` or OpenAI-style `messages`, with an optional `system` prompt."""
    if bool(prompt) == bool(messages):
        raise UserError("Give either prompt or messages, and not both." if prompt else "The prompt is empty.")
    turns = [{"role": "system", "content": system}] if system else []
    try:
        parsed = _TURNS.validate_python(messages or [{"role": "user", "content": prompt}])
    except ValidationError as error:
        problem = error.errors()[0]
        location = " ".join(map(str, problem["loc"][:2]))
        raise UserError(f"messages must be a list of role and text content. {location}: {problem['msg']}.") from None
    turns += [turn.to_message() for turn in parsed]
    if any(turn["role"] == "system" for turn in turns[1:]):
        raise UserError("A request can have one system prompt: in system, or as the first of messages.")
    if turns[-1]["role"] != "user" or not turns[-1]["content"].strip():
        raise UserError("A request must end with a user turn that is not empty.")
    if (length := sum(len(turn["content"]) for turn in turns)) > MAX_PROMPT_CHARACTERS:
        raise UserError(f"The request has {length:,} characters, and the limit is {MAX_PROMPT_CHARACTERS:,}.")
    return Conversation(turns) if len(turns) > 1 else turns[0]["content"]


def get_messages(request: str, system: str | None = None) -> list[Message]:
    """Return the turns of `request`. A method's `system` prompt is appended to the request's own."""
    turns = list(getattr(request, "messages", [{"role": "user", "content": request}]))
    if system and turns[0]["role"] == "system":
        system = f"{turns.pop(0)['content']}\n\n{system}"
    return [{"role": "system", "content": system}, *turns] if system else turns
