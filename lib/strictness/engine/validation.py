"""Checks that edits and extractors fit the model, before any forward pass."""

import math
from collections.abc import Collection, Iterable, Sequence

from strictness.core import UserError
from strictness.engine.activations import ActivationExtractor
from strictness.engine.model import EngineModel
from strictness.interventions import (
    ActivationPatch,
    AdaptiveHeadSteering,
    AttentionBias,
    DolaContrast,
    Edit,
    GenerationRequest,
    HeadSteeringVector,
    RepetitionPenalty,
    SteeringVector,
    TreeSearch,
)


def validate_requests(model: EngineModel, requests: Sequence[GenerationRequest], new_token_count: int = 0) -> None:
    # LongRoPE changes the frequencies of a whole batch once its longest row passes this length.
    rope = getattr(model.checkpoint.config, "rope_parameters", None) or {}
    limit = rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else math.inf
    for request in requests:
        if (length := len(request.ids) + new_token_count) > limit:
            raise UserError(f"{model.checkpoint.name} is supported up to {limit} tokens, got {length}.")
        if len(request.edits) > 1 and any(isinstance(edit, TreeSearch) for edit in request.edits):
            raise UserError("TreeSearch cannot be combined with other edits.")
        for edit in request.edits:
            _validate_edit(model, edit, len(request.ids))


def validate_extractor(model: EngineModel, extractor: ActivationExtractor, prompt_length: int) -> None:
    _require(model, "states: layer", extractor.states, range(len(model.stream)))
    _require(model, "attention: layer", extractor.attention, model.attention)
    _require(model, "heads: layer", [*extractor.heads, *extractor.token_heads], model.heads)
    _require(model, "query_rows", [extractor.query_rows], range(1, prompt_length + 1))


def _validate_edit(model: EngineModel, edit: Edit, prompt_length: int) -> None:
    name = type(edit).__name__
    if isinstance(edit, SteeringVector | ActivationPatch):
        is_head = isinstance(edit, HeadSteeringVector)
        _require(model, f"{name} layer", [edit.layer], model.heads if is_head else range(len(model.stream)))
        width = len(edit.vector) if isinstance(edit, SteeringVector) else edit.states.shape[1]
        expected = model.head_widths[edit.layer] if is_head else model.checkpoint.hidden_size
        _require(model, f"{name} width", [width], [expected])
    if isinstance(edit, AdaptiveHeadSteering):
        _require(model, f"{name} layer", [edit.layer], model.heads)
        _require(model, f"{name} width", [edit.shifts.size], [model.head_widths[edit.layer]])
    if isinstance(edit, TreeSearch) and (
        min(edit.tokens, edit.searches, edit.rollout_tokens, edit.children) < 1 or edit.children > 15
    ):
        raise UserError(f"{name} needs tokens, searches and rollout_tokens of 1 or more, and 1 to 15 children.")
    if isinstance(edit, ActivationPatch | AttentionBias):
        _require(model, f"{name} position", edit.positions, range(prompt_length))
    if isinstance(edit, AttentionBias):
        model.require_attention_interface()
        _require(model, f"{name} layer", edit.layers, model.attention)
        if not 0 <= edit.factor < math.inf:
            raise UserError(f"{name} needs a finite factor of 0 or more, got {edit}.")
    if isinstance(edit, DolaContrast):
        _require(model, f"{name} layer", edit.layers, range(len(model.blocks) + 1))
        if not (edit.layers and 0 <= edit.plausibility <= 1):
            raise UserError(f"{name} needs at least one layer and a plausibility from 0 to 1, got {edit}.")
    if isinstance(edit, RepetitionPenalty) and not 0 < edit.factor < math.inf:
        raise UserError(f"{name} needs a finite, positive factor, got {edit}.")


def _require(model: EngineModel, name: str, values: Iterable[int], valid: Collection[int]) -> None:
    for value in values:
        if value not in valid:
            expected = f"{valid[0]} to {valid[-1]}" if isinstance(valid, range) else ", ".join(map(str, valid))
            raise UserError(f"{name} {value} does not fit {model.checkpoint.name}. Valid values: {expected or 'none'}.")
