"""What every model offers, whether it is loaded here or behind an endpoint."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import pandas as pd

from strictness.config import DecodingConfig
from strictness.core import Store
from strictness.interventions import Intervention


class ChatModel(Protocol):
    store: Store

    @property
    def identity(self) -> tuple[Any, ...]:
        """JSON that changes whenever the responses could. It is part of a run's `inputs`."""

    @property
    def description(self) -> dict[str, str | None]:
        """The manifest's `model_revision`, `dtype` and `device`."""

    def generate_responses(
        self, requests: Sequence[str], decoding: DecodingConfig, interventions: Sequence[Intervention] | None = None
    ) -> pd.DataFrame:
        """Return the table of `build_response_table`, with each request under its own intervention."""


def build_response_table(rows: Iterable[tuple[str | None, bool, str | None, str | None, str]]) -> pd.DataFrame:
    """From rows of (`response`, `truncated`, `failure`, `key`, `source`). A response of None is unfinished reasoning.

    `key` is the approximate store key, if any. `source` is "generated" (by this command), "cached" or "published".
    """
    table = pd.DataFrame(rows, columns=["response", "truncated", "failure", "key", "source"], dtype=object)
    table.loc[table.response.isna() & table.failure.isna(), "failure"] = "cut off while thinking"
    return table.fillna({"response": ""}).astype({"response": str, "truncated": bool})
