"""Settings from a parameter file with overrides, or from a notebook's globals."""

import ast
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from strictness.config.schema import Settings
from strictness.config.validation import PLURALS, parse_value, parse_yaml, validate_settings
from strictness.core import UserError, find_study_resource, resolve_path


def load_grid(path: Path, overrides: Mapping[str, Any]) -> list[Settings]:
    """Return one Settings for each model × data set. The override `cds.layers` sets one key of a section."""
    values = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold `key: value` lines.")
    for plural, singular in PLURALS.items():
        if plural in values and singular in values:
            raise UserError(f"{path} has both {plural} and {singular}. Keep one.")
    axes = {key: text for key, text in overrides.items() if PLURALS.get(key, key) in PLURALS.values()}
    others = {key: text for key, text in overrides.items() if key not in axes}
    values = _apply_overrides({PLURALS.get(key) or key: value for key, value in values.items()}, axes)
    entries = itertools.product(*(_list_entries(values, key) for key in PLURALS.values()))
    return _assign_unique_names([validate_settings(_apply_overrides(values | a | b, others)) for a, b in entries])


def _assign_unique_names(grid: list[Settings]) -> list[Settings]:
    """Number the runs that would share a directory, on a case-insensitive file system too."""
    while True:
        names = [settings.run_name.casefold() for settings in grid]
        if len(set(names)) == len(names):
            return grid
        grid = [
            settings.model_copy(update={"name": f"{settings.run_name}-{number}"}) if names.count(name) > 1 else settings
            for number, (settings, name) in enumerate(zip(grid, names, strict=True), 1)
        ]


def _apply_overrides(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for key, text in overrides.items():
        section, _, inner_key = key.partition(".")
        value = parse_value(key, text)
        if inner_key:
            value = (values[section] if isinstance(values.get(section), dict) else {}) | {inner_key: value}
        values[PLURALS.get(section, section)] = value
    return values


def _list_entries(values: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """An entry is a name, or a mapping with the name and any parameters of its own."""
    value = values.get(key, Settings.model_fields[key].default)
    if value == []:
        raise UserError(f"Bad parameters: {key}s is empty.")
    entries = [x if isinstance(x, dict) else {key: x} for x in (value if isinstance(value, list) else [value])]
    if not all(key in entry for entry in entries):
        raise UserError(f"Bad parameters: an entry of {key}s has no `{key}:`.")
    return entries


def flatten_overrides(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a parameters cell's values into overrides: None is no override, and a dict sets only its own keys."""
    overrides: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            overrides |= {f"{name}.{key}": inner_value for key, inner_value in value.items()}
        elif value is not None and name != "parameter_file":
            overrides[name] = value
    return overrides


def _list_targets(source: str) -> list[str]:
    return [ast.unparse(x) for statement in ast.parse(source).body for x in getattr(statement, "targets", [])]


def load_notebook_settings(namespace: Mapping[str, Any]) -> Settings:
    """Override `parameter_file` with the globals that are not None, then with papermill's. Misspelt ones count too.

    If papermill injects `parameter_file` too, as `strictness run` does, only what it injects counts.
    """
    cells = namespace.get("In", [])
    injected = {x: namespace[x] for cell in cells if cell.startswith("# Parameters\n") for x in _list_targets(cell)}
    own_cell = next((cell for cell in reversed(cells) if cell.startswith("parameter_file =")), "")
    names = () if "parameter_file" in injected else [*Settings.model_fields, *_list_targets(own_cell)]
    overrides = flatten_overrides({name: namespace.get(name) for name in names})
    overrides |= {name: value for name, value in injected.items() if name != "parameter_file"}
    if not (file := namespace.get("parameter_file")):
        return validate_settings(_apply_overrides({}, overrides))
    grid = load_grid(resolve_path(file) if resolve_path(file).exists() else find_study_resource(file), overrides)
    if len(grid) > 1:
        raise UserError(f"{file} describes {len(grid)} runs, and a notebook is one. Use strictness run, or -p model.")
    return grid[0]
