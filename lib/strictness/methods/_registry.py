"""Finds methods in this package, and in methods/ of the study directory."""

import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from strictness.analysis import split_method_name
from strictness.config import Settings
from strictness.core import USER_PACKAGE, UserError, find_study_directory
from strictness.interventions import Intervention
from strictness.methods._calibration import Calibration


@dataclass(frozen=True)
class Method:
    """A method's module, with a default for each optional attribute."""

    name: str
    module: ModuleType

    def __getattr__(self, attribute: str) -> Any:
        defaults = {
            "TITLE": self.name,
            "USES": (),
            "PROMPT_ONLY": False,
            "BASELINE": False,
            "UNTUNED": False,
            "NO_SWEEP": False,
        }
        if attribute not in (*defaults, "NOTEBOOK", "fit", "controls", "curve"):
            raise AttributeError(attribute)
        return getattr(self.module, attribute, defaults.get(attribute))

    @property
    def needs_calibration(self) -> bool:
        return bool(self.NOTEBOOK or self.fit) and not self.UNTUNED

    def build_interventions(self, model: Any, requests: Sequence[str], calibration: Calibration) -> list[Intervention]:
        interventions = list(self.module.interventions(model, requests, calibration)) if requests else []
        if len(interventions) != len(requests) or not all(isinstance(x, Intervention) for x in interventions):
            raise UserError(f"{self.name}.interventions must return one Intervention for each of its requests.")
        return interventions


def _list_modules(directory: Path) -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(directory)]) if not module.name.startswith("_")]


def list_methods() -> list[str]:
    return [*_list_modules(Path(__file__).parent), *_list_modules(find_study_directory() / "methods")]


def load_method(name: str) -> Method:
    names, path = list_methods(), find_study_directory() / "methods" / f"{name}.py"
    if name not in names:
        raise UserError(f"There is no method {name!r}. Choose from {', '.join(names)}, or write {path}.")
    if names.count(name) > 1:
        raise UserError(f"{path} has the name of a built-in method. Rename it.")
    if name in _list_modules(path.parent):
        path = path if path.exists() else path.with_suffix("") / "__init__.py"
        return Method(name, _import_user_module(name, path, path.read_bytes()))
    return Method(name, importlib.import_module(f"strictness.methods.{name}"))


@cache
def _import_user_module(name: str, path: Path, source: bytes) -> ModuleType:
    """Cached by `source`, so that an edit takes effect in a running kernel."""
    package = sys.modules.setdefault(USER_PACKAGE, ModuleType(USER_PACKAGE))  # for `from . import _helpers`
    package.__path__ = [str(find_study_directory() / "methods")]
    spec: Any = importlib.util.spec_from_file_location(f"{USER_PACKAGE}.{name}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise UserError(f"Cannot import {path}: {type(error).__name__}: {error}") from error
    if not callable(getattr(module, "interventions", None)):
        raise UserError(f"{path} must define interventions(model, requests, calibration).")
    return module


def resolve_methods(names: Iterable[str]) -> list[str]:
    """Validate `names`, and add "none" and the methods that they are built on."""
    names = ["none", *(each for name in names for each in (*list_dependencies(name), name))]
    return [load_method(name).name for name in dict.fromkeys(names)]


def list_dependencies(name: str, dependents: tuple[str, ...] = ()) -> list[str]:
    """List the methods that `name` is built on, directly or not, each after its own dependencies."""
    if name in dependents:
        raise UserError(f"The USES of {', '.join(dependents)} form a cycle.")
    direct = get_method_attribute(name, "USES", ())
    return [each for used in direct for each in (*list_dependencies(used, (*dependents, name)), used)]


def list_runnable_methods(settings: Settings) -> list[str]:
    """On an endpoint, only the methods that change nothing but the system prompt can run."""
    return [x for x in resolve_methods(settings.methods) if not settings.endpoint or load_method(x).PROMPT_ONLY]


def get_method_attribute(name: str, attribute: str, default: Any) -> Any:
    """Return `default` if the module is absent or cannot be imported: a saved run must still open."""
    try:
        return getattr(load_method(name), attribute)
    except UserError:
        return default


def get_method_title(name: str) -> str:
    return get_method_attribute(name, "TITLE", name)


def is_baseline(name: str) -> bool:
    return get_method_attribute(split_method_name(name)[0], "BASELINE", False)


def is_main_method(name: str, settings: Settings) -> bool:
    """Whether a method gets the costly extras: long responses, and the public sets."""
    return not is_baseline(name) or name in settings.full_methods


def get_method_order(name: str) -> tuple[int, str]:
    """A key for stable sorting: the plain model, the main methods each with its controls, then the baselines."""
    method, _ = split_method_name(name)
    return (2, "") if is_baseline(name) else (int(method != "none"), method)
