"""The Inspect task, vector export and import, and the chat server. Each needs an optional extra.

Names are imported on first use: Inspect imports this package for every evaluation, and must not wait for PyTorch.
"""

import importlib.util
from typing import Any

from strictness.core import UserError

__all__ = ["export_vector", "import_vector", "run_server"]
_MODULES = {"export_vector": "export", "import_vector": "vector_files", "run_server": "server"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        raise UserError(f"{missing[0]} is not installed. Install it with: pip install 'strictness[{extra}]'")
