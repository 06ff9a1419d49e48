"""Content hashes for store keys. They depend on explicit tags, never on Python names."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

Class = TypeVar("Class", bound=type)


def store_key(tag: str, *field_keys: str | None, **converters: Callable[[Any], Any]) -> Callable[[Class], Class]:
    """Make a dataclass hashable under `tag`, with one key for each field in order. Subclasses need their own.

    Tags and keys are part of the store format. When a type's meaning changes, add a version: "Push/2".
    A field whose key is None is left out. A converter maps the value of the field with its key to its stored form.
    """

    def register(cls: Any) -> Any:
        names = {key: field.name for key, field in zip(field_keys, dataclasses.fields(cls), strict=True) if key}
        cls.STORE_TAG = tag
        cls.__key_fields__ = lambda self: {
            key: converters.get(key, lambda value: value)(getattr(self, name)) for key, name in names.items()
        }
        return cls

    return register


def get_store_tag(value: Any) -> str | None:
    return vars(type(value)).get("STORE_TAG")


def compute_hash(*parts: Any, approximate: bool = False) -> str:
    """Hash JSON values, arrays and tagged dataclasses. `approximate` ignores the arrays' last bits."""
    serialize = _serialize_approximately if approximate else _serialize
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=serialize).encode()).hexdigest()


def compute_keys(context: Any, items: Sequence[Any], approximate: bool = False) -> list[str]:
    prefix = compute_hash(context)
    return [compute_hash(prefix, item, approximate=approximate) for item in items]


def _serialize(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, np.generic):
        return value.item()
    if tag := get_store_tag(value):
        return [tag, value.__key_fields__()]
    raise TypeError(f"{type(value).__name__} cannot be part of a store key: it has no @store_key")


def _serialize_approximately(value: Any) -> Any:
    """Keep an array's norm to 0.1% and its direction to about 1%, which another CPU or batch seldom changes."""
    if not isinstance(value, np.ndarray):
        return _serialize(value)
    vector = value.astype(float).ravel()
    norm = np.linalg.norm(vector) + 1e-30
    return [value.shape, round(1000 * np.log(norm)), *map(round, _get_projection(vector.size) @ vector / norm)]


@lru_cache(8)
def _get_projection(size: int) -> np.ndarray:
    return 100 * np.cos(np.outer(np.arange(1, 7), np.arange(size)))
