"""What fitting a method takes and returns."""

import json
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from strictness.config import Settings
from strictness.core import UserError, store_key


@store_key("Calibration", "values", "arrays")
@dataclass(frozen=True)
class Calibration:
    """One setting of a method: JSON `values` and fitted `arrays`."""

    values: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Give `values` the form that they have after saving and loading, or refuse them before any sweep."""
        try:
            values = json.loads(json.dumps(self.values, default=lambda value: value.tolist()))
        except (AttributeError, TypeError) as error:
            raise UserError(f"A Calibration's values must be JSON or NumPy values: {error}.") from None
        object.__setattr__(self, "values", values)

    @property
    def source(self) -> str:
        """The name of the published run that it was taken from, or "this run", or "defaults"."""
        return self.values.get("borrowed_from", "this run" if self.values or self.arrays else "defaults")


Candidates = dict[str, Calibration]  # the settings to sweep, by name, weakest first


class FitContext(Protocol):
    """The part of a Study that the built-in `fit` functions use."""

    model: Any
    settings: Settings
    prompts: pd.DataFrame

    def find_calibration(self, method: str) -> Calibration | None: ...
