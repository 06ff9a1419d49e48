"""The activations of one prompt, and extractors that reduce them to what is stored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from strictness.core import store_key
from strictness.engine.chat import TokenizedPrompt


@dataclass(frozen=True)
class Activations:
    """The activations of one prompt, without padding.

    `states[layer]` is that block's output, [token, hidden]; the layer after the last block is the final norm.
    `attention[layer]` is the attention weight of each token, as the mean over heads and query rows.
    `heads[layer]` is the concatenated outputs of the attention heads at the last token, and `token_heads[layer]`
    the same at every token, [token, head × head_size].
    `predictions` holds each token's `surprisal`, and the `entropy` of the distribution that predicts it, in nats.
    With `top_count`, it also holds that distribution's `top_ids` and `top_logprobs`, [token, rank].
    Nothing predicts the first token, so its values are 0.
    """

    states: dict[int, np.ndarray]
    attention: dict[int, np.ndarray] = field(default_factory=dict)
    heads: dict[int, np.ndarray] = field(default_factory=dict)
    predictions: dict[str, np.ndarray] = field(default_factory=dict)
    token_heads: dict[int, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ActivationExtractor(ABC):
    """Its properties select what `Activations` holds. Attention is averaged over the last `query_rows` tokens."""

    query_rows: int = 1

    @property
    def states(self) -> Sequence[int]:
        return ()

    @property
    def attention(self) -> Sequence[int]:
        return ()

    @property
    def heads(self) -> Sequence[int]:
        return ()

    @property
    def token_heads(self) -> Sequence[int]:
        return ()

    @property
    def predictions(self) -> bool:
        return False

    @property
    def top_count(self) -> int:
        return 0

    @abstractmethod
    def __call__(self, activations: Activations, prompt: TokenizedPrompt) -> dict[str, np.ndarray]: ...


@store_key("LastToken", "query_rows", "layers")
@dataclass(frozen=True)
class LastTokenExtractor(ActivationExtractor):
    """Returns `states`, [layer, hidden], at the last prompt token."""

    layers: Sequence[int]

    @property
    def states(self) -> Sequence[int]:
        return self.layers

    def __call__(self, activations: Activations, prompt: TokenizedPrompt) -> dict[str, np.ndarray]:
        return {"states": np.stack([activations.states[layer][-1] for layer in self.layers])}
