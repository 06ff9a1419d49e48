"""What a method does to one request. These are immutable values, so one batch can mix them."""

from dataclasses import dataclass

import numpy as np

from strictness.core import store_key

__all__ = [
    "NO_INTERVENTION", "ActivationPatch", "AdaptiveHeadSteering", "AllPositionsSteeringVector", "AttentionBias",
    "DolaContrast", "Edit", "FirstTokensSteeringVector", "GenerationRequest", "HeadSteeringVector", "Intervention",
    "RepetitionPenalty", "SteeringVector", "TreeSearch",
]  # fmt: skip


def _freeze_array(values: np.ndarray, name: str, dimensions: int) -> np.ndarray:
    array = np.array(values, dtype=np.float32)
    if array.ndim != dimensions or not np.isfinite(array).all():
        raise ValueError(f"{name} must be {dimensions}-D and finite, got shape {array.shape}")
    array.setflags(write=False)
    return array


@store_key("Push", "layer", "vector")
@dataclass(frozen=True, eq=False)
class SteeringVector:
    """Add `vector`, [hidden], to the output of block `layer`, at the last prompt token and every later token.

    The layer after the last block is the final norm.
    """

    layer: int
    vector: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "vector", _freeze_array(self.vector, "vector", 1))
        object.__setattr__(self, "layer", int(self.layer))


@store_key("HeadPush", "layer", "vector")
@dataclass(frozen=True, eq=False)
class HeadSteeringVector(SteeringVector):
    """Add `vector`, [head × head_size], to the input of the attention's output projection."""


@store_key("AllPositionsPush", "layer", "vector")
@dataclass(frozen=True, eq=False)
class AllPositionsSteeringVector(SteeringVector):
    """Add `vector` at every position, the whole prompt included, as llama.cpp does with a control vector."""


@store_key("FirstTokensPush", "layer", "vector", "token_count")
@dataclass(frozen=True, eq=False)
class FirstTokensSteeringVector(SteeringVector):
    """Add `vector` only in the steps that produce the first `token_count` new tokens."""

    token_count: int


@store_key("AdaptiveHeadPush", "layer", "shifts", "probes", "beta")
@dataclass(frozen=True, eq=False)
class AdaptiveHeadSteering:
    """TAE: add `shifts`, [head, head_size], times 1 + β·p + (1 − β)·u to the attention heads' outputs.

    p is the probability that each head's logistic probe, in `probes`, [head, head_size + 1] with the bias last, gives
    its own output. u is the entropy of the logit lens on the block's input, over the logarithm of the vocabulary size.
    """

    layer: int
    shifts: np.ndarray
    probes: np.ndarray
    beta: float

    def __post_init__(self) -> None:
        for name in ("shifts", "probes"):
            object.__setattr__(self, name, _freeze_array(getattr(self, name), name, 2))
        if self.probes.shape != (expected := (len(self.shifts), self.shifts.shape[1] + 1)):
            raise ValueError(f"probes must have shape {expected}, got {self.probes.shape}")


@store_key("Patch", "layer", "positions", "states")
@dataclass(frozen=True, eq=False)
class ActivationPatch:
    """Replace the output of block `layer` at the prompt `positions` with `states`, [position, hidden]."""

    layer: int
    positions: tuple[int, ...]
    states: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "states", _freeze_array(self.states, "states", 2))
        if len(self.states) != len(self.positions):
            raise ValueError(f"states has {len(self.states)} rows for {len(self.positions)} positions")


@store_key("Focus", "layers", "positions", "factor")
@dataclass(frozen=True)
class AttentionBias:
    """Multiply the odds of attending to the prompt `positions` by `factor`, from the last prompt token on."""

    layers: tuple[int, ...]
    positions: tuple[int, ...]
    factor: float


@store_key("Contrast", "layers", "plausible", layers=lambda layers: [layer - 1 for layer in layers])  # block indices
@dataclass(frozen=True)
class DolaContrast:
    """DoLa: contrast the final logits with those of the most divergent of `layers`.

    As in its authors' code, layer 0 is the embeddings, and layer n is the output of block n − 1.
    """

    layers: tuple[int, ...]
    plausibility: float = 0.1


@store_key("Penalty", "factor")
@dataclass(frozen=True)
class RepetitionPenalty:
    """transformers' repetition penalty, on every token of the prompt and of the response so far."""

    factor: float


@store_key("TreeSearch", "question", "answer_prefill", "answers", "tokens", "searches", "children", "rollout_tokens")
@dataclass(frozen=True)
class TreeSearch:
    """RAIN: choose the first `tokens` tokens by tree search, with at most `searches` searches for each chunk.

    A node has up to `children` children. A leaf is continued for `rollout_tokens` tokens, and that text is put to the
    model between the two parts of `question`. Its reward is 1 if, after `answer_prefill`, the first of the two
    `answers` is the likelier, and otherwise -1. It cannot be combined with other edits.
    """

    question: tuple[str, str]
    answer_prefill: str
    answers: tuple[str, str]
    tokens: int
    searches: int
    children: int
    rollout_tokens: int


Edit = (
    SteeringVector
    | AdaptiveHeadSteering
    | ActivationPatch
    | AttentionBias
    | DolaContrast
    | RepetitionPenalty
    | TreeSearch
)


@dataclass(frozen=True)
class Intervention:
    """`edits` of the forward pass, a `system` prompt, and a `prefill` that the response must start with.

    A gated method also records whether it `flagged` the request and, if so, the `suspect` words, a claim a line.
    """

    edits: tuple[Edit, ...] = ()
    system: str | None = None
    prefill: str = ""
    flagged: bool | None = None
    suspect: str | None = None


NO_INTERVENTION = Intervention()


@store_key("Job", "ids", "pushes")
@dataclass(frozen=True)
class GenerationRequest:
    """The engine's input: the token `ids` of a prompt, system prompt and prefill included, and its `edits`."""

    ids: tuple[int, ...]
    edits: tuple[Edit, ...] = ()
