"""Left-padded batches, and the retry of a computation that runs out of memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from strictness.core import UserError
from strictness.engine.model import EngineModel

Result = TypeVar("Result")
_MAX_ATTEMPTS = 12


class Batch:
    """`ids`, `mask` and `positions` are [row, column]. Each sequence spans columns `starts[row]` to `width`."""

    def __init__(
        self, model: EngineModel, sequences: Sequence[Sequence[int]], column_count: int = 0, width: int = 0
    ) -> None:
        from strictness.engine.cache import BatchCache

        self.width = width or max(map(len, sequences))
        self.starts = [self.width - len(sequence) for sequence in sequences]
        ids = np.zeros((len(sequences), column_count or self.width), dtype=np.int64)
        for row, sequence in enumerate(sequences):
            ids[row, self.starts[row] : self.width] = sequence
        self.ids = torch.from_numpy(ids).to(model.device)
        offsets = (torch.arange(ids.shape[1]) - torch.tensor(self.starts)[:, None]).to(model.device)
        self.mask, self.positions = (offsets >= 0).long(), offsets.clamp(min=0)
        self.cache = BatchCache(model.module.config, *ids.shape)

    def get_inputs(self, columns: slice | torch.Tensor) -> dict[str, Any]:
        """Return the arguments of a forward pass over `columns`, which must follow the cached columns."""
        ids = self.ids[:, columns].clamp(min=0)  # a negative id marks an overflow
        return {
            "input_ids": ids,
            "attention_mask": self.mask[:, : self.cache.get_mask_sizes(ids.shape[1])[0]],
            "position_ids": self.positions[:, columns],
            "cache": self.cache,
            "use_cache": True,
        }

    def fork(self, rows: Sequence[int], model: EngineModel, free_columns: int) -> "Batch":
        """Return a new batch with a copy of each of `rows`, which may repeat, and of its cache."""
        ids = self.ids[:, : self.width].tolist()
        batch = Batch(model, [ids[row][self.starts[row] :] for row in rows], self.width + free_columns, self.width)
        batch.cache.length = self.cache.length
        batch.cache.copy_rows(self.ids.new_tensor(range(len(rows))), self.cache, self.ids.new_tensor(rows))
        return batch

    def select_rows(self, rows: list[int]) -> None:
        self.cache.select_rows(rows)
        self.ids, self.mask, self.positions = self.ids[rows], self.mask[rows], self.positions[rows]
        self.starts = [self.starts[row] for row in rows]


def run_within_memory(
    model: EngineModel,
    prompts: Sequence[tuple[int, ...]],
    run: Callable[[list[int], int], Iterator[tuple[int, Result]]],
) -> Iterator[tuple[int, Result]]:
    """Call `run(indices, memory_budget)`, longest prompt first. Out of memory, repeat the rest on half the budget."""
    pending = dict.fromkeys(sorted(range(len(prompts)), key=lambda index: (-len(prompts[index]), prompts[index])))
    memory_budget = model.get_memory_budget()
    for attempt in range(_MAX_ATTEMPTS):
        try:
            for index, result in run(list(pending), memory_budget >> attempt) if pending else ():
                del pending[index]
                yield index, result
            return
        except torch.OutOfMemoryError:
            continue
    raise UserError(
        f"{model.checkpoint.name} ran out of GPU memory on a prompt of {len(prompts[next(iter(pending))])} tokens. "
        "Shorten the prompt, lower max_new_tokens, or use a GPU with more free memory."
    )
