"""A preallocated cache of keys, values and recurrent states, whose rows can be copied between batches."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache


class BatchCache(DynamicCache):
    """Keys and values, [row, head, column, head_size], of which the first `length` columns are filled.

    Sliding-window layers keep every column, and transformers' mask applies the window. If `static_column` is set, a
    forward pass writes at that device-side index and attends over all columns, so that its shapes are constant.
    """

    def __init__(self, config: Any, row_count: int, column_count: int) -> None:
        super().__init__(config=config)
        for layer_class in map(type, self.layers):  # their extra state can go unused on short prompts
            if "Compressed" in layer_class.__name__ or layer_class.__module__ != DynamicCache.__module__:
                raise ValueError(f"the rows of a {layer_class.__name__} cannot be copied")
        self.row_count, self.column_count, self.length = row_count, column_count, 0
        self.static_column: torch.Tensor | None = None
        self.buffers: dict[int, list[torch.Tensor]] = {}

    @property
    def is_compileable(self) -> bool:
        return self.static_column is not None

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        return self.length if self.static_column is None else self.static_column

    def get_mask_sizes(self, query_length: int, layer_idx: int = 0) -> tuple[int, int]:
        return self.length + query_length if self.static_column is None else self.column_count, 0

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer_idx: int, *_: Any, **__: Any) -> tuple[Any, ...]:
        pairs = zip(self._get_buffers(layer_idx, [keys, values]), (keys, values), strict=True)
        if self.static_column is not None:
            return tuple(buffer.index_copy_(2, self.static_column[None], new.to(buffer)) for buffer, new in pairs)
        end = self.length + keys.shape[2]
        for buffer, new in pairs:
            buffer[:, :, self.length : end] = new
        return tuple(buffer[:, :, :end] for buffer in self.buffers[layer_idx])

    def get_recurrent_states(self) -> list[tuple[int, str, int, torch.Tensor]]:
        """Return (layer, kind, state index, tensor) for each convolution state and recurrent state."""
        return [
            (layer, kind, index, state)
            for layer, layer_cache in enumerate(self.layers)
            for kind in ("conv_state", "recurrent_state")
            for index, state in getattr(layer_cache, kind + "s", {}).items()
            if state is not None
        ]

    def copy_rows(
        self, rows: torch.Tensor, source: "BatchCache", source_rows: torch.Tensor, shifts: Any = 0, move: bool = False
    ) -> None:
        """Copy `source_rows` to `rows`, ending at column `length + shifts`. `move` frees `source` layer by layer."""
        count = min(self.length, source.length)
        columns = torch.arange(self.length - count, self.length, device=rows.device) + shifts
        for layer in list(source.buffers):
            tensors = source.buffers.pop(layer) if move else source.buffers[layer]
            for buffer, tensor in zip(self._get_buffers(layer, tensors), tensors, strict=True):
                selected = tensor[source_rows.to(tensor.device), :, source.length - count : source.length]
                buffer[rows[:, None].to(buffer.device), :, columns.to(buffer.device)] = selected.transpose(1, 2)
        for layer, kind, index, state in source.get_recurrent_states():
            states = getattr(self.layers[layer], kind + "s")
            if states[index] is None:
                getattr(self, f"update_{kind}")(state.new_zeros(self.row_count, *state.shape[1:]), layer, index)
            states[index][rows.to(state.device)] = state[source_rows.to(state.device)]

    def select_rows(self, rows: Sequence[int]) -> None:
        """Keep only `rows`, in place. A row whose index does not change is not copied."""
        moved = [new for new, old in enumerate(rows) if new != old]

        def select(tensor: torch.Tensor) -> torch.Tensor:
            tensor[moved] = tensor[[rows[new] for new in moved]]
            return tensor[: len(rows)]

        self.row_count = len(rows)
        self.buffers = {layer: list(map(select, tensors)) for layer, tensors in self.buffers.items()}
        for layer, kind, index, state in self.get_recurrent_states():
            getattr(self.layers[layer], kind + "s")[index] = select(state)

    def release(self) -> None:
        """Free the tensors now: an nnsight trace can leave this object in a reference cycle."""
        self.buffers.clear()
        self.layers.clear()

    def _get_buffers(self, layer: int, examples: list[torch.Tensor]) -> list[torch.Tensor]:
        if layer not in self.buffers:
            shapes = [(self.row_count, x.shape[1], self.column_count, x.shape[3]) for x in examples]
            self.buffers[layer] = [x.new_zeros(shape) for x, shape in zip(examples, shapes, strict=True)]
        return self.buffers[layer]
