"""Validation of parameter values, with messages that name the parameter."""

import difflib
from collections.abc import Mapping
from typing import Any

import yaml
from pydantic import ValidationError

from strictness.config.schema import Settings, StrictModel, TaeSettings
from strictness.core import UserError

PLURALS = {"models": "model", "datasets": "dataset"}
_TEXT_KEYS = ("model", "dataset", "system", "encoding", "out", "name")


def validate_settings(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate({key: parse_value(key, value) for key, value in values.items()})
    except ValidationError as error:
        problems = [
            problem
            for problem in error.errors()
            if problem["type"] != "default_factory_not_called"
            and not (problem["type"] == "literal_error" and isinstance(problem["input"], dict))
        ]
        raise UserError("Bad parameters: " + "; ".join(map(_describe_problem, problems))) from None


def parse_value(key: str, value: Any) -> Any:
    """Parse text as YAML, since `-p` gives lists, numbers and `false` as text."""
    return parse_yaml(value, f"The parameter {key}") if isinstance(value, str) and key not in _TEXT_KEYS else value


def _describe_problem(problem: Any) -> str:
    name = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "extra_forbidden":
        known = [
            *PLURALS,
            *(key for section in (*StrictModel.__subclasses__(), TaeSettings) for key in section.model_fields),
        ]
        matches = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
        return f"{name} is not a parameter" + (f" (did you mean {matches[0]}?)" if matches else "")
    if problem["type"] == "value_error":
        return f"{name or 'settings'}: {problem['ctx']['error']}"
    may_hold_secret = name.startswith("endpoint") or "base_url" in name
    return f"{name}: {problem['msg']}" + ("" if may_hold_secret else f", not {problem['input']!r}")


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would silently keep the last of two equal keys."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if duplicates := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{duplicates[0]} is given twice")
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except RecursionError:
        raise UserError(f"{source} is nested too deeply.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
