"""The decoding steps of a fixed set of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from strictness.config import DecodingConfig
from strictness.core import UserError
from strictness.engine.batch import Batch
from strictness.engine.edits import BatchEdits
from strictness.engine.model import EngineModel
from strictness.interventions import GenerationRequest

_OVERFLOW = -1  # the token id recorded where the scores are not finite
_STEPS_PER_SYNC = 8


@dataclass
class Row:
    """A request in progress. `ids` are its new tokens, without the end token."""

    index: int
    request: GenerationRequest
    ids: list[int] = field(default_factory=list)
    is_finished: bool = False


class Decoder:
    """Appends tokens to `batch`. With static shapes, the step is replayed from a CUDA graph after its first run."""

    def __init__(self, model: EngineModel, batch: Batch, rows: Sequence[Row], decoding: DecodingConfig) -> None:
        self._model, self._batch, self._rows, self._decoding = model, batch, rows, decoding
        self._edits = BatchEdits(model, batch, [row.request for row in rows])
        self._column = torch.tensor([batch.cache.length], device=model.device)
        self._replay: Callable[[], None] | None = None
        batch.cache.static_column = self._column[0] if model.graph_capturer else None
        if decoding.temperature:
            # A row's random numbers depend on its prompt alone, so sampling does not depend on the batch.
            uniforms = np.zeros(batch.ids.shape, np.float32)
            for values, row, start in zip(uniforms, rows, batch.starts, strict=True):
                values = values[start + len(row.request.ids) - 1 :]
                values[:] = np.random.default_rng([decoding.seed, *row.request.ids]).random(len(values))
            self._uniforms = torch.from_numpy(uniforms).to(model.device)

    @torch.no_grad()
    def decode(self, max_step_count: int) -> list[Row]:
        """Run up to `max_step_count` steps, read their tokens with one host sync, and return the rows that ended."""
        cache, capturer = self._batch.cache, self._model.graph_capturer
        first_column = cache.length + 1
        for step in range(min(max_step_count, _STEPS_PER_SYNC if capturer else 1)):
            if self._replay:
                self._replay()
            elif capturer and max_step_count - step > 2:
                self._replay = capturer.run_and_capture(self._step, cache)
            else:
                self._step()
            cache.length += 1
            if capturer:  # `trace` counts no static step, as a replay does not call it
                self._model.usage.update(passes=len(self._rows), tokens=len(self._rows))
        new_tokens = self._batch.ids[:, first_column : cache.length + 1].tolist()
        active = [(row, tokens) for row, tokens in zip(self._rows, new_tokens, strict=True) if not row.is_finished]
        return [row for row, tokens in active if any(self._append_token(row, token) for token in tokens)]

    def _step(self) -> None:
        self.scores = self._edits.compute_scores(self._column)
        best, tokens = self.scores.max(-1, keepdim=True)
        if self._decoding.temperature:
            tokens = sample_tokens(self.scores / self._decoding.temperature, self._uniforms[:, self._column])
        self._batch.ids.index_copy_(1, self._column.add_(1), tokens.masked_fill(~best.isfinite(), _OVERFLOW))

    def _append_token(self, row: Row, token: int) -> bool:
        """Return whether `token` finishes `row`."""
        if token == _OVERFLOW:
            raise UserError("The model's logits overflowed. Lower the strength, or use a wider dtype.")
        if token not in self._model.end_tokens:
            row.ids.append(token)
        row.is_finished = token in self._model.end_tokens or len(row.ids) == self._decoding.max_new_tokens
        return row.is_finished


def sample_tokens(logits: torch.Tensor, uniforms: torch.Tensor) -> torch.Tensor:
    """Inverse-transform sampling from `logits`, [row, vocabulary], with `uniforms`, [row, 1], from [0, 1)."""
    cumulative = logits.softmax(-1).cumsum(-1)
    return torch.searchsorted(cumulative, uniforms * cumulative[:, -1:]).clamp(max=logits.shape[1] - 1)
