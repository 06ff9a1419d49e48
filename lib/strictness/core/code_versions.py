"""Versions of the code whose results are stored: extractors, the local judge and fitting functions.

code_versions.json gives each tag its explicit version, and the fingerprint of the code that has that version.
Code with another fingerprint has been edited, so it gets neither the stored nor the published results.
"""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from strictness.core.hashing import compute_hash

REGISTRY_PATH = Path(__file__).with_suffix(".json")
REGISTRY = json.loads(REGISTRY_PATH.read_bytes())
USER_PACKAGE = "strictness_user_methods"  # the modules in methods/ of the study directory
_METHOD_PACKAGES = (USER_PACKAGE, "strictness.methods")
_FUNCTION_PACKAGES = (*_METHOD_PACKAGES, "strictness.analysis", "strictness.data")
_CONSTANTS = (str, int, float, tuple, list, dict)
_VARIABLES = (ast.Name, ast.arg)


def get_code_version(tag: str, *code: Any) -> str:
    """Return the registered version of some functions, classes and constants or, if edited, their fingerprint."""
    try:
        fingerprint = compute_fingerprint(*code)
    except (TypeError, OSError):  # no source, or a global that cannot be hashed: equal to no other version
        return f"unknown-{uuid4().hex}"
    entry = REGISTRY.get(tag, {})
    return entry["version"] if entry.get("fingerprint") == fingerprint else fingerprint


def list_compatible_versions(tag: str, version: str) -> list[str]:
    """Return `version` and, if it is the registered one, the earlier versions whose saved results it can apply."""
    entry = REGISTRY.get(tag, {})
    return [version, *(entry.get("compatible", []) if entry.get("version") == version else [])]


def compute_fingerprint(*code: Any) -> str:
    return compute_hash(list(_describe_code(code)))[:16]


def _describe_code(code: tuple[Any, ...]) -> Iterator[Any]:
    """Yield the normalized source of each function, then the helpers, constants and data files that it refers to."""
    queue, visited = list(map(inspect.unwrap, code)), set()
    for value in queue:
        if isinstance(value, Path):
            yield value.is_file() and value.read_text(encoding="utf-8")
        elif not (inspect.isfunction(value) or inspect.isclass(value)):
            yield value.pattern if hasattr(value, "pattern") else value
        elif value not in visited:
            visited.add(value)
            if inspect.isclass(value):
                queue += _list_members(value)
                continue
            source, names = _normalize_source(value.__code__)
            yield source
            scope = {**value.__globals__, **inspect.getclosurevars(value).nonlocals}
            referenced = [inspect.unwrap(scope[name]) for name in names if name in scope]
            queue += [each for each in referenced if _is_tracked(each, value.__module__)]


def _list_members(cls: type) -> list[Any]:
    """List the methods, properties and constants of a class and its bases, less the generated special ones."""
    members = [
        (base.__module__, getattr(member, "fget", getattr(member, "__func__", member)))
        for base in cls.__mro__
        for name, member in vars(base).items()
        if name == "__call__" or not name.startswith(("__", "_abc"))
    ]
    return [x for module, x in members if isinstance(x, _CONSTANTS) or (callable(x) and _is_tracked(x, module))]


def _is_tracked(value: Any, module: str) -> bool:
    """Libraries are not tracked. A tracked value that cannot be hashed, such as a user's module, has no version."""
    if inspect.ismodule(value):
        return value.__name__.startswith(USER_PACKAGE)
    if not callable(value):
        return True
    packages = _METHOD_PACKAGES if inspect.isclass(value) else _FUNCTION_PACKAGES
    return isinstance(value, partial) or str(getattr(value, "__module__", "")).startswith((module, *packages))


@cache
def _normalize_source(code: Any) -> tuple[str, list[str]]:
    """Return the source without comments, docstrings, annotations or local names, and the global names."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.name, node.returns, node.body = "_", None, node.body[ast.get_docstring(node) is not None :]
        elif isinstance(node, ast.arg):
            node.annotation = None
    variables = [(x, "id" if isinstance(x, ast.Name) else "arg") for x in ast.walk(tree) if type(x) in _VARIABLES]
    local = [getattr(x, field) for x, field in variables if not isinstance(getattr(x, "ctx", None), ast.Load)]
    global_names = [getattr(x, field) for x, field in variables if getattr(x, field) not in local]
    for node, field in variables:
        if getattr(node, field) in local:
            setattr(node, field, f"_{local.index(getattr(node, field))}")
    return ast.unparse(tree), global_names
