"""DeBERTa projects its 512 relative-position embeddings in every pass, which costs more than a short text does."""

from typing import Any

import torch
from torch import nn


class CachedProjection(nn.Module):
    """A frozen linear layer that computes its output for `constant_input` once."""

    def __init__(self, linear: nn.Module, constant_input: torch.Tensor) -> None:
        super().__init__()
        self.linear, self._constant_input = linear, constant_input
        self._constant_output: torch.Tensor | None = None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if not inputs.is_set_to(self._constant_input):
            return self.linear(inputs)
        if self._constant_output is None:
            self._constant_output = self.linear(inputs)
        return self._constant_output


def cache_position_projections(encoder: Any) -> None:
    """Modify a frozen encoder whose queries and keys share their weights with the positions."""
    embeddings = encoder.get_rel_embedding()
    encoder.get_rel_embedding = lambda: embeddings
    for attention in (layer.attention.self for layer in encoder.layer):
        attention.query_proj = CachedProjection(attention.query_proj, embeddings[None])
        attention.key_proj = CachedProjection(attention.key_proj, embeddings[None])
