"""A row of a user's file, with validated access to its fields."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from strictness.core.conversations import MAX_PROMPT_CHARACTERS, build_request
from strictness.core.errors import UserError

MAX_NESTING = 50
_BOOLEAN = TypeAdapter(bool)
_SURROGATE = re.compile("[\ud800-\udfff]")
_STATEMENT_FIELDS = ("claim", "true_claim", "what_is_false")
# An error value of Excel, Sheets or LibreOffice, also localized (#WERT!, #¡REF!).
_CELL_ERROR = re.compile(r"#(N/[AD]|NV|GETTING_DATA|[¡¿]?[A-ZÀ-Ý/_]+0?[!?])|Err:\d+")


class UncomputedFormula(str):
    """The source of an Excel formula that has no cached result. Any other text that starts with = is text."""


@dataclass(frozen=True)
class Row:
    """`fields` as written. Lookups ignore case and spacing in names, and `columns` maps our names to the file's."""

    fields: dict[str, Any]
    location: str
    columns: Mapping[str, str] = field(default_factory=dict)
    is_tabular: bool = False

    def get_text(self, name: str, required: bool = False) -> str:
        value = self._get_value(name)
        if isinstance(value, bool | list | dict):
            raise UserError(f"{self.location}: {name} must be text, not {json.dumps(value)[:40]}.")
        text, is_statement = "" if value is None else str(value), name in _STATEMENT_FIELDS
        may_be_cell = is_statement or self.is_tabular
        if required and not text.strip():
            problem = "is empty"
        elif len(text) > MAX_PROMPT_CHARACTERS:
            problem = f"has {len(text):,} characters, and the limit is {MAX_PROMPT_CHARACTERS:,}"
        elif _SURROGATE.search(text):
            problem = "contains half of a Unicode surrogate pair"
        elif is_statement and self.is_tabular and re.search("[\r\n]", text.strip()):
            problem = "spans lines. Write it on one line, and check the quotation marks"
        elif isinstance(value, UncomputedFormula) or (may_be_cell and _CELL_ERROR.fullmatch(text.strip())):
            problem = f"is {text[:40]!r}, a spreadsheet error or an uncomputed formula. Replace it with its value"
        else:
            return text
        raise UserError(f"{self.location}: {name} {problem}.")

    def get_boolean(self, name: str, required: bool = False) -> bool:
        """False if the field is absent or empty, unless it is `required`."""
        value = self._get_value(name)
        try:
            stripped = value.strip() if isinstance(value, str) else value
            return _BOOLEAN.validate_python(stripped if required else stripped or False)
        except ValidationError:
            raise UserError(f"{self.location}: {name} must be true or false, not {value!r}.") from None

    def get_json(self, name: str) -> Any:
        """A structured field, which a table holds as JSON text. None if it is absent or empty."""
        value = self._get_value(name)
        if isinstance(value, str):
            return parse_json(self.get_text(name), f"{self.location}: {name}") if value.strip() else None
        return value

    def get_request(self, prefix: str = "") -> str:
        """The request from `prompt` or `messages`, and `system`. With `prefix` "true_", the twin's."""
        prompt, system = (text if text.strip() else None for text in map(self.get_text, (f"{prefix}prompt", "system")))
        messages = self.get_json(f"{prefix}messages")
        if _SURROGATE.search(json.dumps(messages, ensure_ascii=False)):
            raise UserError(f"{self.location}: {prefix}messages contains half of a Unicode surrogate pair.")
        try:
            return build_request(prompt, system, messages)
        except UserError as error:
            raise UserError(f"{self.location}: {error}") from None

    def get_other_fields(self, names: Sequence[str]) -> dict[str, Any]:
        excluded = {*names, *self.columns.values()}
        return {key: value for key, value in self.fields.items() if normalize_name(key) not in excluded}

    def _get_value(self, name: str) -> Any:
        values = [value for key, value in self.fields.items() if normalize_name(key) == self.columns.get(name, name)]
        if len(values) > 1:
            raise UserError(f"{self.location}: {name} is given twice.")
        return values[0] if values else None


def normalize_name(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


class _VerbatimFloat(float):
    """A JSON number whose string form is its source text: 1.10 is not 1.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def parse_json(text: str, location: str) -> Any:
    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            raise ValueError("an object has one key twice")
        return fields

    try:
        value = json.loads(
            text, object_pairs_hook=build_object, parse_constant=lambda _: None, parse_float=_VerbatimFloat
        )
        _check_nesting(value, MAX_NESTING)
    except RecursionError:
        raise UserError(f"{location} has more than {MAX_NESTING} levels of nesting, which is the limit.") from None
    except ValueError as error:
        raise UserError(f"{location} is not valid JSON: {error}.") from None
    return value


def _check_nesting(value: Any, max_depth: int) -> None:
    if isinstance(value, dict | list):
        if not max_depth:
            raise RecursionError
        for child in value.values() if isinstance(value, dict) else value:
            _check_nesting(child, max_depth - 1)
