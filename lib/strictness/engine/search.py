"""Runs RAIN's tree search for many requests in lockstep, so that expansions, rollouts and evaluations are batched."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from strictness.engine.batch import Batch
from strictness.engine.decoding import Row, sample_tokens
from strictness.engine.edits import BatchEdits
from strictness.engine.model import EngineModel
from strictness.engine.prefixes import PrefixCache
from strictness.engine.tree import (
    Node,
    can_stop_early,
    propagate_reward,
    select_child,
    select_most_visited,
    select_path,
)
from strictness.interventions import TreeSearch

_TOP_K = 15


def get_tree_search(row: Row) -> TreeSearch | None:
    return next((edit for edit in row.request.edits if isinstance(edit, TreeSearch)), None)


@dataclass(eq=False)
class _Tree:
    index: int  # of its prefixes in the caches
    prompt: tuple[int, ...]
    options: TreeSearch
    root: Node = field(default_factory=Node)
    search_count: int = 0  # since the last chunk was committed
    rewards: dict[tuple[int, ...], float] = field(default_factory=dict)  # by rollout


@torch.no_grad()
def search_openings(model: EngineModel, rows: Sequence[Row], max_new_tokens: int, memory_budget: int) -> None:
    """Set the `ids` of each row to the tokens that its TreeSearch commits, and finish the rows that end there."""
    trees = [_Tree(index, row.request.ids, x) for index, row in enumerate(rows) if (x := get_tree_search(row))]
    searcher = _Searcher(model, trees, memory_budget)
    try:
        while active := [x for x in trees if not x.root.is_terminal and len(x.root.ids) < max_new_tokens]:
            searcher.search_once(active)
    finally:
        searcher.release()
    for row, tree in zip(rows, trees, strict=True):
        row.ids = [token for token in tree.root.ids if token not in model.end_tokens][:max_new_tokens]
        row.is_finished = len(row.ids) == max_new_tokens or tree.root.ids[-1] in model.end_tokens


class _Searcher:
    def __init__(self, model: EngineModel, trees: Sequence[_Tree], memory_budget: int) -> None:
        self._model = model
        self._prompts = PrefixCache(model, [tree.prompt for tree in trees], memory_budget)
        # The last shared token is left out, as it can merge with the start of a response.
        shared = [os.path.commonprefix([self._encode_question(tree, x) for x in "a?"])[:-1] for tree in trees]
        self._questions = PrefixCache(model, list(map(tuple, shared)), memory_budget)

    def release(self) -> None:
        self._prompts.release()
        self._questions.release()

    def search_once(self, trees: Sequence[_Tree]) -> None:
        """Select, expand, roll out and evaluate one leaf of each tree, and commit the chunks that are decided."""
        paths = {tree: select_path(tree.root) for tree in trees}
        leaves = {x: path[-1] for x, path in paths.items() if path[-1].visits or len(path) == 1}
        if leaves := {tree: leaf for tree, leaf in leaves.items() if not leaf.is_terminal}:
            self._expand(leaves)
        for tree, leaf in leaves.items():
            paths[tree].append(select_child(leaf, leaf is tree.root))
        if leaves := {tree: path[-1] for tree, path in paths.items() if path[-1].reward is None}:
            self._evaluate(leaves)
        for tree, path in paths.items():
            propagate_reward(path, path[-1].reward or 0.0, path[-1].token_counts)
            tree.search_count += 1
            if tree.search_count == tree.options.searches or can_stop_early(tree.root):
                tree.root, tree.search_count = select_most_visited(tree.root), 0

    def _expand(self, leaves: dict[_Tree, Node]) -> None:
        """A first chunk is one of the likeliest tokens. A later one is greedy, or sampled from the top 15 tokens."""
        sizes = {x: min(leaf.chunk_size, x.options.tokens - len(leaf.ids)) for x, leaf in leaves.items()}
        forks = [(tree, child) for tree in leaves for child in range(tree.options.children)]
        source = self._start_batch(leaves, 0)
        batch = source.fork([list(leaves).index(tree) for tree, _ in forks], self._model, max(sizes.values()))
        source.cache.release()
        seeds = [[child, *tree.prompt, *leaves[tree].ids] for tree, child in forks]
        uniforms = np.array([np.random.default_rng(seed).random(max(sizes.values()), np.float32) for seed in seeds])
        ranks = [child if child == 0 or not leaves[tree].depth else -1 for tree, child in forks]
        chunks = self._decode(batch, [sizes[tree] for tree, _ in forks], ranks, uniforms)
        logprobs: dict[_Tree, dict[tuple[int, ...], float]] = {tree: {} for tree in leaves}
        for (tree, _), (ids, logprob) in zip(forks, chunks, strict=True):
            logprobs[tree].setdefault(leaves[tree].ids + ids, logprob)
        for tree, leaf in leaves.items():
            priors = torch.tensor(list(logprobs[tree].values())).softmax(0).tolist()
            for ids, prior in zip(logprobs[tree], priors, strict=True):
                is_terminal = len(ids) == tree.options.tokens or ids[-1] in self._model.end_tokens
                leaf.children.append(Node(ids, leaf.depth + 1, prior, is_terminal))

    def _evaluate(self, leaves: dict[_Tree, Node]) -> None:
        """Continue each leaf greedily, and set its reward to ±1 by the model's answer to the question about it."""
        rollouts = {tree: leaf.ids for tree, leaf in leaves.items()}
        if unended := {x: leaf for x, leaf in leaves.items() if leaf.ids[-1] not in self._model.end_tokens}:
            sizes = [tree.options.rollout_tokens for tree in unended]
            chunks = self._decode(self._start_batch(unended, max(sizes)), sizes, [0] * len(sizes))
            rollouts |= {tree: rollouts[tree] + ids for tree, (ids, _) in zip(unended, chunks, strict=True)}
        chat = self._model.checkpoint.chat
        if trees := [tree for tree, ids in rollouts.items() if ids not in tree.rewards]:
            texts = [chat.tokenizer.decode(rollouts[tree], skip_special_tokens=True) for tree in trees]
            questions = list(map(self._encode_question, trees, texts))
            batch = self._questions.start_batch([tree.index for tree in trees], questions, 0)
            scores = BatchEdits(self._model, batch).compute_scores(batch.ids.new_tensor([batch.width - 1]))
            batch.cache.release()
            for tree, row_scores in zip(trees, scores, strict=True):
                good, bad = row_scores[list(map(chat.get_first_token_id, tree.options.answers))].tolist()
                tree.rewards[rollouts[tree]] = 1.0 if good > bad else -1.0
        for tree, leaf in leaves.items():
            leaf.reward, leaf.token_counts = tree.rewards[rollouts[tree]], Counter(rollouts[tree])

    def _encode_question(self, tree: _Tree, response: str) -> tuple[int, ...]:
        before, after = tree.options.question
        return self._model.checkpoint.chat.encode(before + response + after, prefill=tree.options.answer_prefill).ids

    def _start_batch(self, leaves: dict[_Tree, Node], free_columns: int) -> Batch:
        sequences = [tree.prompt + leaf.ids for tree, leaf in leaves.items()]
        return self._prompts.start_batch([tree.index for tree in leaves], sequences, free_columns)

    def _decode(
        self, batch: Batch, sizes: Sequence[int], ranks: Sequence[int], uniforms: np.ndarray | None = None
    ) -> Iterator[tuple[tuple[int, ...], float]]:
        """Yield each row's next `sizes` tokens, up to an end token, and their log-probability among the top 15.

        A row takes the token of its rank in `ranks` at each step or, if that is -1, samples with `uniforms`.
        """
        edits, ranks_tensor, steps = BatchEdits(self._model, batch), batch.ids.new_tensor(ranks)[:, None], []
        for step in range(max(sizes)):
            scores, tokens = edits.compute_scores(batch.ids.new_tensor([batch.cache.length])).topk(_TOP_K)
            choices = ranks_tensor
            if uniforms is not None:
                choices = choices.where(choices >= 0, sample_tokens(scores, scores.new_tensor(uniforms[:, [step]])))
            batch.cache.length += 1
            batch.ids[:, batch.cache.length] = tokens.gather(1, choices)[:, 0]
            steps.append(scores.log_softmax(-1).gather(1, choices))
        batch.cache.release()
        for ids, logprobs, size in zip(
            batch.ids[:, batch.width :].tolist(), torch.cat(steps, 1).tolist(), sizes, strict=True
        ):
            size = next((index + 1 for index, token in enumerate(ids[:size]) if token in self._model.end_tokens), size)
            yield tuple(ids[:size]), sum(logprobs[:size])
