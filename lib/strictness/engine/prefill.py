"""Prompt passes in micro-batches of similar length, with the shared prefix computed once, and activation extraction."""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from strictness.engine.activations import ActivationExtractor, Activations
from strictness.engine.batch import Batch, run_within_memory
from strictness.engine.edits import BatchEdits
from strictness.engine.model import EngineModel
from strictness.engine.validation import validate_extractor, validate_requests
from strictness.interventions import ActivationPatch, GenerationRequest, SteeringVector


def extract_activations(
    model: EngineModel, prompts: Sequence[tuple[int, ...]], extractor: ActivationExtractor
) -> Iterator[tuple[int, Activations]]:
    """Yield (index, activations) for the layers that `extractor` selects. A pass stops after the deepest one."""
    requests = list(map(GenerationRequest, prompts))
    validate_requests(model, requests)
    validate_extractor(model, extractor, min(map(len, prompts), default=extractor.query_rows))

    def run(indices: list[int], memory_budget: int) -> Iterator[tuple[int, Activations]]:
        for rows, prompt_pass in prefill(model, [requests[i] for i in indices], extractor, memory_budget):
            yield from zip((indices[row] for row in rows), prompt_pass.get_activations(), strict=True)

    return run_within_memory(model, prompts, run)


def prefill(
    model: EngineModel,
    requests: Sequence[GenerationRequest],
    extractor: ActivationExtractor,
    memory_budget: int,
    for_decoding: bool = False,
) -> Iterator[tuple[range, "PromptPass"]]:
    """Yield (indices, pass) for `requests`, which are sorted longest first. Steering applies at every position.

    With `for_decoding`, every block runs, and the last token is left to the first decoding step.
    """
    last_layer = len(model.blocks) - 1 if for_decoding else 0
    token_bytes = model.token_bytes + 4 * len(extractor.states) * model.checkpoint.hidden_size
    token_bytes += 4 * sum(model.head_widths[layer] for layer in extractor.token_heads)
    logit_bytes = 16 * model.checkpoint.config.vocab_size * extractor.predictions
    pass_tokens = max(1, min(model.pass_tokens, memory_budget // (token_bytes + logit_bytes + 1)))
    template = _find_template(model, requests, extractor.query_rows)
    prefix_length = len(template) - 1 if template else _get_prefix_length(model, requests, extractor.query_rows)
    layers = (extractor.states, extractor.attention, extractor.heads, extractor.token_heads, [last_layer])
    key = (*map(tuple, layers), extractor.predictions, extractor.top_count)
    kept_passes = model.template_passes.get(template, {})
    if prefix_length and key not in kept_passes:
        request = GenerationRequest(requests[0].ids[: prefix_length + 1], requests[0].edits)
        prompt_pass = PromptPass(model, [request], extractor, last_layer)
        prompt_pass.run(prefix_length, pass_tokens)
        kept_passes[key] = prompt_pass
    prefix = kept_passes.get(key)
    start = 0
    while start < len(requests):
        length = len(requests[start].ids)
        row_bytes = length * token_bytes + model.recurrent_bytes
        row_count = max(1, min(pass_tokens // (length - prefix_length), memory_budget // 4 // row_bytes))
        group = requests[start : start + row_count]
        if prefix and model.recurrent_bytes:  # the prefix's recurrent state is valid only for rows without padding
            group = [request for request in group if len(request.ids) == length]
        prompt_pass = PromptPass(model, group, extractor, last_layer, prefix)
        try:
            prompt_pass.run(length - (extractor.query_rows if extractor.attention else for_decoding), pass_tokens)
            if extractor.attention:
                prompt_pass.run(length, pass_tokens, with_attention=True)
            yield range(start, start + len(group)), prompt_pass
        finally:
            prompt_pass.release()
        start += len(group)
    if prefix and not template:
        prefix.release()


def _find_template(model: EngineModel, requests: Sequence[GenerationRequest], query_rows: int) -> tuple[int, ...]:
    """Return the longest key of `model.template_passes` that starts all `requests`, or () if any has an edit."""
    if not (requests and model.resumes_prefill) or any(request.edits for request in requests):
        return ()
    common = os.path.commonprefix([request.ids for request in requests])[: len(requests[-1].ids) - query_rows + 1]
    return max((ids for ids in model.template_passes if ids == common[: len(ids)]), key=len, default=())


def _get_prefix_length(model: EngineModel, requests: Sequence[GenerationRequest], query_rows: int) -> int:
    """Return how many leading tokens to compute once, or 0 if the extra passes would cost more than they save."""
    if len({tuple(x for x in request.edits if isinstance(x, SteeringVector)) for request in requests}) > 1:
        return 0
    patches = [edit for request in requests for edit in request.edits if isinstance(edit, ActivationPatch)]
    patched = [position for patch in patches for position in patch.positions]
    common = len(os.path.commonprefix([request.ids for request in requests]))
    # The token after the prefix must be shared too, since its surprisal is computed in the prefix's pass.
    length = max(0, min(common - 1, len(requests[-1].ids) - query_rows, *patched))
    extra_passes = len({len(request.ids) for request in requests}) if model.recurrent_bytes else 1
    is_faster = length * (len(requests) - 1) >= extra_passes * model.pass_tokens / 8
    return length if is_faster and model.resumes_prefill else 0


class PromptPass:
    """One micro-batch of prompts, with its cache and the activations recorded so far."""

    def __init__(
        self,
        model: EngineModel,
        requests: Sequence[GenerationRequest],
        extractor: ActivationExtractor,
        last_layer: int,
        prefix: "PromptPass | None" = None,
    ) -> None:
        self._model, self._extractor, self._last_layer = model, extractor, last_layer
        self.batch = batch = Batch(model, [request.ids for request in requests])
        self._edits = BatchEdits(model, batch, requests)
        widths: dict[Any, int] = dict.fromkeys(extractor.states, model.checkpoint.hidden_size)
        widths |= {"predictions": 2 + 2 * extractor.top_count} if extractor.predictions else {}
        widths |= {("heads", layer): model.head_widths[layer] for layer in extractor.token_heads}
        self._tables = {key: torch.zeros(*batch.ids.shape, x, device=model.device) for key, x in widths.items()}
        self._attention = {layer: torch.zeros_like(batch.ids, dtype=torch.float32) for layer in extractor.attention}
        self._heads: dict[int, Any] = dict.fromkeys(extractor.heads)
        if prefix:  # a padded row then recomputes the end of its prefix, in columns that would hold padding otherwise
            batch.cache.length = length = prefix.batch.cache.length
            rows, shifts = torch.arange(len(requests)).to(batch.ids), batch.ids.new_tensor(batch.starts)[:, None]
            batch.cache.copy_rows(rows, prefix.batch.cache, torch.zeros_like(rows), shifts)
            for key, table in self._tables.items():
                table[rows[:, None], shifts + prefix.batch.positions[:, :length]] = prefix._tables[key][:, :length]

    @torch.no_grad()
    def run(self, end: int, pass_tokens: int, with_attention: bool = False) -> None:
        """Extend the cache to column `end`, in forward passes of at most `pass_tokens` tokens."""
        cache = self.batch.cache
        with self._model.enable_attention_maps() if with_attention else nullcontext():
            while cache.length < end:
                count = pass_tokens // cache.row_count if self._model.resumes_prefill or not cache.length else 1
                columns = slice(cache.length, min(end, cache.length + max(1, count)))
                self._run_columns(columns, with_attention)
                cache.length = columns.stop

    def get_activations(self) -> list[Activations]:
        """Return each row's activations, for the columns that have been run."""
        tables, attention, heads = (
            {key: tensor.to("cpu", non_blocking=True).numpy() for key, tensor in tensors.items()}
            for tensors in (self._tables, self._attention, self._heads)
        )
        if self._model.device.type == "cuda" and (tables or attention or heads):
            torch.cuda.synchronize(self._model.device)
        activations = []
        for row, start in enumerate(self.batch.starts):
            states = {key: table[row, start : self.batch.cache.length] for key, table in tables.items()}
            predictions = {}
            if "predictions" in states:  # column i predicts token i + 1
                summary, top = np.hsplit(np.pad(states.pop("predictions")[:-1], [(1, 0), (0, 0)]), [2])
                predictions["surprisal"], predictions["entropy"] = summary.T
                if self._extractor.top_count:
                    logprobs, ids = np.hsplit(top, 2)
                    predictions |= {"top_logprobs": logprobs, "top_ids": ids.astype(np.int32)}
            row_attention = {layer: weights[row, start:] for layer, weights in attention.items()}
            token_heads = {layer: states.pop(("heads", layer)) for layer in self._extractor.token_heads}
            row_heads = {layer: outputs[row] for layer, outputs in heads.items()}
            activations.append(Activations(states, row_attention, row_heads, predictions, token_heads))
        return activations

    def release(self) -> None:
        self.batch.cache.release()
        self._tables.clear()

    def _run_columns(self, columns: slice, with_attention: bool) -> None:
        model, extractor = self._model, self._extractor
        layers = {*extractor.states, *extractor.attention, *extractor.heads, *self._edits.output_layers}
        with model.trace(**self.batch.get_inputs(columns)) as tracer:
            for layer in sorted({*layers, *extractor.token_heads, self._last_layer}):
                if ("heads", layer) in self._tables:
                    self._tables["heads", layer][:, columns] = model.heads[layer].input
                if layer in self._heads:
                    self._heads[layer] = model.heads[layer].input[:, -1].to(model.device, torch.float32, copy=True)
                if layer in self._attention and with_attention:
                    weights = model.attention[layer].output[1].float().mean(1).sum(1) / extractor.query_rows
                    self._attention[layer][:, : columns.stop] += weights.to(model.device)
                self._edits.edit_output(layer, model.stream[layer].output)
                if layer in self._tables:
                    self._tables[layer][:, columns] = model.stream[layer].output
            if not extractor.predictions:
                tracer.stop()
            logprobs = tracer.result.logits.to(model.device).log_softmax(-1, dtype=torch.float32)
            surprisal = -logprobs.gather(2, self.batch.ids.roll(-1, 1)[:, columns, None])
            top = logprobs.topk(extractor.top_count)  # float32 holds a token id exactly
            entropy = torch.special.entr(logprobs.exp_(), out=logprobs).sum(-1, keepdim=True)
            self._tables["predictions"][:, columns] = torch.cat([surprisal, entropy, *top], -1)
