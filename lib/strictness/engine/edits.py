"""Applies each row's own edits to one forward pass of a batch."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from strictness.engine.batch import Batch
from strictness.engine.model import EngineModel
from strictness.interventions import (
    ActivationPatch,
    AdaptiveHeadSteering,
    AttentionBias,
    DolaContrast,
    FirstTokensSteeringVector,
    GenerationRequest,
    HeadSteeringVector,
    RepetitionPenalty,
    SteeringVector,
)


class BatchEdits:
    """The edits of a batch's rows as device tensors, so that a decoding step reads nothing from the host."""

    def __init__(self, model: EngineModel, batch: Batch, requests: Sequence[GenerationRequest] = ()) -> None:
        self._model, self._batch = model, batch
        self._patches: dict[int, list[tuple[int, np.ndarray, np.ndarray]]] = defaultdict(list)
        vectors: dict[int, np.ndarray] = {}
        head_vectors: dict[int, np.ndarray] = {}
        biases: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(batch.ids.shape, np.float32))
        rows_by_edit, first_tokens, adaptive = defaultdict(list), defaultdict(list), defaultdict(list)
        for row, (request, start) in enumerate(zip(requests, batch.starts, strict=False)):
            for edit in request.edits:
                if isinstance(edit, FirstTokensSteeringVector):
                    first_tokens[edit.layer].append((row, edit.vector, start + len(request.ids) - 1 + edit.token_count))
                elif isinstance(edit, AdaptiveHeadSteering):
                    adaptive[edit.layer, edit.shifts.shape].append(
                        (row, edit.shifts, edit.probes, np.float32(edit.beta))
                    )
                elif isinstance(edit, SteeringVector):
                    stacks = head_vectors if isinstance(edit, HeadSteeringVector) else vectors
                    if edit.layer not in stacks:
                        stacks[edit.layer] = np.zeros((len(requests), len(edit.vector)), np.float32)
                    stacks[edit.layer][row] += edit.vector
                elif isinstance(edit, ActivationPatch):
                    self._patches[edit.layer].append((row, start + np.array(edit.positions), edit.states))
                elif isinstance(edit, AttentionBias):
                    columns = [start + position for position in edit.positions]
                    for layer in edit.layers:
                        biases[layer][row, columns] += math.log(edit.factor) if edit.factor else -math.inf
                elif isinstance(edit, DolaContrast | RepetitionPenalty):
                    rows_by_edit[edit].append(row)
        self._vectors, self._head_vectors, self._biases = (
            {layer: torch.from_numpy(stack).to(model.device, model.module.dtype) for layer, stack in stacks.items()}
            for stacks in (vectors, head_vectors, biases)
        )
        self._first_tokens = {layer: _stack_columns(entries, model.device) for layer, entries in first_tokens.items()}
        self._adaptive: dict[int, list[list[torch.Tensor]]] = defaultdict(list)
        for (layer, _), entries in adaptive.items():
            self._adaptive[layer].append(_stack_columns(entries, model.device))
        self.output_layers = {*self._vectors, *self._patches}
        indices = {edit: torch.tensor(rows, device=model.device) for edit, rows in rows_by_edit.items()}
        self._contrasts = {edit: rows for edit, rows in indices.items() if isinstance(edit, DolaContrast)}
        self._penalties = {edit: rows for edit, rows in indices.items() if not isinstance(edit, DolaContrast)}

    def edit_output(self, layer: int, states: torch.Tensor) -> None:
        """Patch and steer `states`, [row, token, hidden], the output of `layer` in the running pass, in place."""
        for row, columns, values in self._patches.get(layer, []):
            offsets = columns - self._batch.cache.length
            inside = (offsets >= 0) & (offsets < states.shape[1])
            if inside.any():
                states[row, offsets[inside]] = torch.tensor(values[inside]).to(states)
        if layer in self._vectors:
            states[: len(self._batch.ids)].add_(self._vectors[layer][:, None].to(states))

    def compute_scores(self, column: torch.Tensor) -> torch.Tensor:
        """Run the column with index `column`, [1], and return the next token's scores, [row, vocabulary]."""
        batch = self._batch
        lens_rows = [(layer, rows) for edit, rows in self._contrasts.items() for layer in edit.layers]
        logits = self._compute_logits(column, lens_rows)
        scores, *lens_logits = logits.split([len(batch.ids), *(len(rows) for _, rows in lens_rows)])
        remaining = iter(lens_logits)
        for contrast, rows in self._contrasts.items():
            premature = torch.stack([next(remaining) for _ in contrast.layers])
            scores[rows] = compute_dola_scores(scores[rows], premature, contrast.plausibility)
        for penalty, rows in self._penalties.items():
            from transformers import RepetitionPenaltyLogitsProcessor

            is_seen = batch.mask[rows].bool() & (torch.arange(batch.ids.shape[1], device=rows.device) <= column)
            seen = batch.ids[rows].where(is_seen, batch.ids[rows[:, None], column]).clamp(min=0)
            scores[rows] = RepetitionPenaltyLogitsProcessor(float(penalty.factor))(seen, scores[rows])
        return scores

    def _compute_logits(self, column: torch.Tensor, lens_rows: list[tuple[int, torch.Tensor]]) -> torch.Tensor:
        """Return the logits of the batch's rows, followed by the logit lens of each (DoLa layer, rows).

        The lens appends the early states to the last block's output. They then pass through the model's own final
        norm, head, scaling and soft-capping, whatever those are.
        """
        model, last_block, inputs = self._model, len(self._model.blocks) - 1, self._batch.get_inputs(column)
        early_states: dict[int, Any] = {layer: None for layer, _ in lens_rows}
        outputs = {
            *self.output_layers,
            *self._first_tokens,
            *(layer - 1 for layer in early_states if layer),
            last_block,
        }
        results = []
        with model.trace(**inputs) as tracer:
            if 0 in early_states:
                early_states[0] = model.blocks[0].input.clone()
            for layer in sorted({*outputs, *self._head_vectors, *self._biases, *self._adaptive}):
                if layer in self._adaptive:
                    block_input = model.blocks[layer].input[:, -1].clone()
                if layer in self._biases:
                    args, kwargs = model.attention[layer].inputs
                    bias = self._biases[layer][:, None, None, : inputs["attention_mask"].shape[1]]
                    mask = _add_bias(kwargs["attention_mask"], bias)
                    model.attention[layer].inputs = args, kwargs | {"attention_mask": mask}
                for rows, *parameters in self._adaptive.get(layer, []):
                    heads = model.heads[layer].input[:, -1]
                    logits = model.apply_logit_lens(block_input[rows.to(block_input.device)])
                    shifts = compute_adaptive_shifts(heads[rows.to(heads.device)], logits, *parameters)
                    heads.index_add_(0, rows.to(heads.device), shifts.to(heads))
                if layer in self._head_vectors:
                    heads = model.heads[layer].input
                    heads[:, -1].add_(self._head_vectors[layer].to(heads))
                if layer in outputs:
                    states = model.stream[layer].output
                    self.edit_output(layer, states)
                    if layer in self._first_tokens:
                        rows, vectors, ends = self._first_tokens[layer]
                        shifts = (vectors * (column < ends)[:, None]).to(states)
                        states[:, -1].index_add_(0, rows.to(states.device), shifts)
                    if layer + 1 in early_states:
                        early_states[layer + 1] = states.clone()
                    if layer == last_block and lens_rows:
                        selected = [early_states[x].to(rows.device)[rows].to(states) for x, rows in lens_rows]
                        model.stream[layer].output = torch.cat([states, *selected])
            results.append(tracer.result.logits[:, -1])
        return results.pop().to(model.device, torch.float32)


def _stack_columns(entries: Sequence[tuple[Any, ...]], device: torch.device) -> list[torch.Tensor]:
    return [torch.from_numpy(np.array(column)).to(device) for column in zip(*entries, strict=True)]


def compute_adaptive_shifts(
    heads: torch.Tensor, logits: torch.Tensor, shifts: torch.Tensor, probes: torch.Tensor, beta: torch.Tensor
) -> torch.Tensor:
    """Return what AdaptiveHeadSteering adds to `heads`, [row, head × head_size]. Each argument has a row axis."""
    wrong = ((heads.to(shifts).view_as(shifts) * probes[..., :-1]).sum(-1) + probes[..., -1]).sigmoid()
    uncertainty = torch.special.entr(logits.to(shifts).softmax(-1)).sum(-1) / math.log(logits.shape[-1])
    return (shifts * (1 + beta[:, None] * wrong + ((1 - beta) * uncertainty)[:, None])[..., None]).flatten(1)


def _add_bias(mask: torch.Tensor | None, bias: torch.Tensor) -> torch.Tensor:
    """Return an additive attention mask. transformers' `mask` is additive, boolean, or None if it hides nothing."""
    if mask is not None:
        bias = bias.to(mask.device)
        bias = bias.where(mask, -torch.inf) if mask.dtype == torch.bool else bias + mask
    return bias.clamp(min=torch.finfo(bias.dtype).min)


def compute_dola_scores(final: torch.Tensor, premature: torch.Tensor, plausibility: float) -> torch.Tensor:
    """Contrast the `final` logits, [row, vocabulary], with the most divergent `premature`, [layer, row, vocabulary]."""
    final, premature = final.log_softmax(-1), premature.log_softmax(-1)
    mixture = torch.logaddexp(final, premature) - math.log(2)
    divergence = (final.exp() * (final - mixture) + premature.exp() * (premature - mixture)).sum(-1)  # 2 × JSD
    selected = premature[divergence.argmax(0), torch.arange(len(final), device=final.device)]
    is_implausible = final.exp() < plausibility * final.exp().amax(-1, keepdim=True)
    return (final - selected).masked_fill(is_implausible, -torch.inf)
