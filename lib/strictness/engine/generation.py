"""Continuous batching: every row has its own edits, and rows with the same prompt share its pass."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from strictness.config import DecodingConfig
from strictness.engine.activations import LastTokenExtractor
from strictness.engine.batch import Batch, run_within_memory
from strictness.engine.decoding import Decoder, Row
from strictness.engine.edits import BatchEdits
from strictness.engine.model import EngineModel
from strictness.engine.packing import release_freed_memory
from strictness.engine.prefill import prefill
from strictness.engine.search import get_tree_search, search_openings
from strictness.engine.validation import validate_requests
from strictness.interventions import (
    ActivationPatch,
    AdaptiveHeadSteering,
    AllPositionsSteeringVector,
    DolaContrast,
    Edit,
    GenerationRequest,
)

StopCondition = Callable[[int, list[int]], bool]
_MIN_FREE_COLUMNS = 128  # a static step attends over free columns too, so the cache grows in increments
_MIN_DROPPED_ROWS = 32  # dropping fewer rows from a static batch does not pay for a new CUDA graph


def generate(
    model: EngineModel,
    requests: Sequence[GenerationRequest],
    decoding: DecodingConfig,
    should_stop: StopCondition | None = None,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield (index, {"ids", "truncated"}) as each request ends.

    `should_stop(index, ids)` is called for each unfinished request after each host sync, and can truncate it.
    """
    validate_requests(model, requests, decoding.max_new_tokens)

    def run(indices: list[int], memory_budget: int) -> Iterator[tuple[int, dict[str, Any]]]:
        rows = [Row(index, requests[index]) for index in indices]
        plain, searched = [x for x in rows if not get_tree_search(x)], [x for x in rows if get_tree_search(x)]
        yield from _generate_rows(model, plain, decoding, should_stop, memory_budget)
        capacity = max(1, memory_budget // max((_get_search_bytes(model, row) for row in searched), default=1))
        for start in range(0, len(searched), capacity):
            group, limit = searched[start : start + capacity], decoding.max_new_tokens
            search_openings(model, group, limit, memory_budget)
            yield from ((x.index, {"ids": x.ids, "truncated": len(x.ids) == limit}) for x in group if x.is_finished)
            unfinished = [row for row in group if not row.is_finished]
            yield from _generate_rows(model, unfinished, decoding, should_stop, memory_budget)

    return run_within_memory(model, [request.ids for request in requests], run)


def compute_next_token_logprobs(
    model: EngineModel, requests: Sequence[GenerationRequest]
) -> Iterator[tuple[int, torch.Tensor]]:
    """Yield (index, log-probabilities of the first response token, [vocabulary])."""
    validate_requests(model, requests)

    @torch.no_grad()
    def run(indices: list[int], memory_budget: int) -> Iterator[tuple[int, torch.Tensor]]:
        capacity = max(1, memory_budget // _get_row_bytes(model, requests, len(requests[indices[0]].ids)))
        for start in range(0, len(indices), capacity):
            rows = [Row(index, requests[index]) for index in indices[start : start + capacity]]
            batch = Batch(model, [row.request.ids for row in rows])
            prefill_rows(model, batch, rows, memory_budget)
            edits = BatchEdits(model, batch, [row.request for row in rows])
            logprobs = edits.compute_scores(batch.ids.new_tensor([batch.width - 1])).log_softmax(-1).cpu()
            batch.cache.release()
            yield from zip((row.index for row in rows), logprobs, strict=True)

    return run_within_memory(model, [request.ids for request in requests], run)


def prefill_rows(model: EngineModel, batch: Batch, rows: list[Row], memory_budget: int) -> None:
    """Cache all but the last token of `rows`, the last rows of `batch`."""
    offsets_by_prompt = defaultdict(list)
    for offset, row in sorted(enumerate(rows), key=lambda pair: -len(pair[1].request.ids) - len(pair[1].ids)):
        edits = tuple(edit for edit in row.request.edits if _changes_prefill(edit, len(row.request.ids)))
        offsets_by_prompt[GenerationRequest((*row.request.ids, *row.ids), edits)].append(offset)
    batch.cache.length, forks = batch.width - 1, list(offsets_by_prompt.values())
    extractor = LastTokenExtractor(())
    for indices, prompt_pass in prefill(model, list(offsets_by_prompt), extractor, memory_budget, for_decoding=True):
        pairs = [(offset, source) for source, index in enumerate(indices) for offset in forks[index]]
        offsets, sources = batch.ids.new_tensor(pairs).T
        batch.cache.copy_rows(offsets + len(batch.ids) - len(rows), prompt_pass.batch.cache, sources)


def _changes_prefill(edit: Edit, prompt_length: int) -> bool:
    if isinstance(edit, ActivationPatch):
        return any(position < prompt_length - 1 for position in edit.positions)
    return isinstance(edit, AllPositionsSteeringVector)


def _generate_rows(
    model: EngineModel,
    waiting: list[Row],
    decoding: DecodingConfig,
    should_stop: StopCondition | None,
    budget: int,
) -> Iterator[tuple[int, dict[str, Any]]]:
    requests, max_new_tokens = [row.request for row in waiting], decoding.max_new_tokens
    rows: list[Row] = []
    batch: Any = None
    decoder, free_columns, capacity = None, 0, 0
    try:
        while (active := _get_active_indices(rows)) or waiting:
            admits_rows = waiting and len(active) <= capacity // 2
            if admits_rows or not free_columns:
                rows = [rows[index] for index in active]
                max_length = max(len(row.request.ids) for row in rows + waiting[:1]) + max_new_tokens
                capacity = max(1, budget // _get_row_bytes(model, requests, max_length))
                admitted, waiting = waiting[: capacity - len(rows)], waiting[capacity - len(rows) :]
                rows += admitted
                sequences = [(*row.request.ids, *row.ids) for row in rows]
                width = max(map(len, sequences))
                free_columns = min(max(_MIN_FREE_COLUMNS, width // 2), max_length - width)
                previous, batch, decoder = batch, Batch(model, sequences, -(-(width + free_columns) // 16) * 16), None
                batch.cache.length = width - 1
                if active:
                    sources = batch.ids.new_tensor(active)
                    batch.cache.copy_rows(torch.arange(len(active)).to(sources), previous.cache, sources, move=True)
                if previous:
                    previous.cache.release()
                    release_freed_memory()  # or each new batch adds its size to the resident memory
                if admitted:
                    prefill_rows(model, batch, admitted, budget)
            elif len(rows) - len(active) >= (max(_MIN_DROPPED_ROWS, len(rows) // 3) if model.graph_capturer else 1):
                batch.select_rows(active)
                rows, decoder = [rows[index] for index in active], None
            else:
                decoder = decoder or Decoder(model, batch, rows, decoding)
                length = batch.cache.length
                for row in decoder.decode(min(free_columns, max_new_tokens - min(len(rows[x].ids) for x in active))):
                    yield row.index, {"ids": row.ids, "truncated": len(row.ids) == max_new_tokens}
                for row in rows:
                    if should_stop and not row.is_finished and should_stop(row.index, row.ids):
                        row.is_finished = True
                        yield row.index, {"ids": row.ids, "truncated": True}
                free_columns -= batch.cache.length - length
    finally:
        if batch:
            batch.cache.release()


def _get_row_bytes(model: EngineModel, requests: Sequence[GenerationRequest], length: int) -> int:
    """Return the memory of a row of `length` tokens: its cache, and the temporary tensors of its logits."""
    lens_layers = (len(x.layers) for request in requests for x in request.edits if isinstance(x, DolaContrast))
    is_adaptive = any(isinstance(edit, AdaptiveHeadSteering) for request in requests for edit in request.edits)
    logit_bytes = 4 * model.checkpoint.config.vocab_size * (4 + 7 * max([is_adaptive, *lens_layers]))
    return length * model.token_bytes + int(1.5 * model.recurrent_bytes) + logit_bytes


def _get_search_bytes(model: EngineModel, row: Row) -> int:
    """Return the memory of one tree: a row for each child, and about four more for its prompt and its question."""
    options = get_tree_search(row)
    assert options
    length = len(row.request.ids) + options.tokens + options.rollout_tokens
    return (options.children + 4) * _get_row_bytes(model, (), length)


def _get_active_indices(rows: list[Row]) -> list[int]:
    """Return the unfinished rows' indices, with the last ones moved into the gaps so that the others stay in place."""
    indices = [index for index, row in enumerate(rows) if not row.is_finished]
    return [indices.pop() if rows[index].is_finished else index for index in range(len(indices))]
