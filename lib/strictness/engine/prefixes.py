"""Prompts whose keys and values are computed once, and from which any number of continuations start."""

import os
from collections.abc import Sequence

import torch

from strictness.engine.activations import LastTokenExtractor
from strictness.engine.batch import Batch
from strictness.engine.model import EngineModel
from strictness.engine.prefill import prefill
from strictness.interventions import GenerationRequest


class PrefixCache:
    """A recurrent state cannot be rewound, so a model that has one runs each whole sequence again."""

    def __init__(self, model: EngineModel, prefixes: Sequence[tuple[int, ...]], memory_budget: int) -> None:
        self._model, self._prefixes, self._memory_budget = model, prefixes, memory_budget
        self._source = None if model.recurrent_bytes else self._prefill(prefixes, 0)

    def start_batch(self, indices: Sequence[int], sequences: Sequence[tuple[int, ...]], free_columns: int) -> Batch:
        """Return a batch with all but the last token of `sequences` cached. Each continues its prefix in `indices`."""
        prefixes = [self._prefixes[index] for index in indices]
        is_shared = all(os.path.commonprefix(pair) == pair[0] for pair in zip(prefixes, sequences, strict=True))
        if not (self._source and is_shared):
            return self._prefill(sequences, free_columns)
        suffix_lengths = [len(sequence) - len(prefix) for prefix, sequence in zip(prefixes, sequences, strict=True)]
        width = self._source.width + max(suffix_lengths)
        batch = Batch(self._model, sequences, width + free_columns, width)
        cache, rows = batch.cache, batch.ids.new_tensor(range(len(indices)))
        # A row with a shorter suffix has its prefix further right, and recomputes the end of that prefix.
        cache.length, shifts = self._source.cache.length, max(suffix_lengths) - rows.new_tensor(suffix_lengths)
        cache.copy_rows(rows, self._source.cache, rows.new_tensor(indices), shifts[:, None])
        while cache.length < width - 1:
            columns = slice(cache.length, min(width - 1, cache.length + max(1, self._model.pass_tokens // len(rows))))
            with self._model.trace(**batch.get_inputs(columns)) as tracer:
                _ = self._model.blocks[-1].output
                tracer.stop()
            cache.length = columns.stop
        return batch

    def release(self) -> None:
        if self._source:
            self._source.cache.release()

    def _prefill(self, sequences: Sequence[tuple[int, ...]], free_columns: int) -> Batch:
        batch = Batch(self._model, sequences, max(map(len, sequences)) + free_columns)
        batch.cache.length = batch.width - 1
        order = sorted(range(len(sequences)), key=lambda row: -len(sequences[row]))
        requests = [GenerationRequest(sequences[row]) for row in order]
        for indices, prompt_pass in prefill(self._model, requests, LastTokenExtractor(()), self._memory_budget, True):
            rows = batch.ids.new_tensor([order[index] for index in indices])
            batch.cache.copy_rows(rows, prompt_pass.batch.cache, torch.arange(len(rows)).to(rows))
        return batch
