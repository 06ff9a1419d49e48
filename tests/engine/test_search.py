"""RAIN's tree search: its cached prefixes against plain passes, and its choices under a planted evaluator."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from strictness import engine
from strictness.config import DecodingConfig
from strictness.core import UserError
from strictness.engine import search, tree
from strictness.engine.edits import BatchEdits
from strictness.engine.prefixes import PrefixCache
from strictness.interventions import GenerationRequest, RepetitionPenalty, TreeSearch
from tiny import REQUESTS, Oracle

SEARCH = TreeSearch(("Reply: ", " Is it good?"), "Answer:", (" a", " the"), 3, 3, 3, 2)


def generate_ids(model, requests, edits, limit=6):
    items = [GenerationRequest(model.checkpoint.chat.encode(request).ids, edits) for request in requests]
    return [result for _, result in sorted(engine.generate(model.engine, items, DecodingConfig(limit)))]


@torch.no_grad()
def test_continuations_of_cached_prefixes_have_the_logits_of_plain_passes(model, oracle):
    prefixes = [tuple(oracle.ids(request)[0].tolist()) for request in REQUESTS[:3]]
    cache, indices = PrefixCache(model.engine, prefixes, 2**30), [0, 2, 2, 1]
    continued = [
        prefixes[index] + tuple(range(50, 50 + count)) for index, count in zip(indices, (0, 1, 30, 7), strict=True)
    ]
    for sequences in (continued, [sequence[1:] for sequence in continued]):  # the second do not start with a prefix
        batch = cache.start_batch(indices, sequences, 0).fork([3, 0, 1, 2, 2], model.engine, 0)
        scores = BatchEdits(model.engine, batch).compute_scores(torch.tensor([batch.width - 1]))
        expected = [oracle.model(torch.tensor([sequences[row]])).logits[0, -1] for row in (3, 0, 1, 2, 2)]
        np.testing.assert_allclose(scores, torch.stack(expected), atol=2e-3)


@torch.no_grad()
def test_search_finds_the_planted_opening_and_continues_greedily(llama, tiny, monkeypatch):
    oracle, llama.engine.end_tokens = Oracle(tiny()), set()
    ids = oracle.ids(REQUESTS[0])
    planted = int(oracle.model(ids).logits[0, -1].topk(3).indices[-1])

    def evaluate(self, leaves):
        for leaf in leaves.values():
            leaf.reward = 1.0 if leaf.ids[0] == planted else -1.0

    monkeypatch.setattr(search._Searcher, "_evaluate", evaluate)
    (result,) = generate_ids(llama, REQUESTS[:1], (replace(SEARCH, tokens=1, searches=12),))
    expected = oracle.model.generate(
        torch.cat([ids, torch.tensor([[planted]])], 1), max_new_tokens=5, do_sample=False, eos_token_id=-1
    )
    assert result == {"ids": expected[0, ids.shape[1] :].tolist(), "truncated": True}


@torch.no_grad()
def test_reward_is_the_models_answer_about_the_greedy_rollout(llama, tiny, monkeypatch):
    oracle, chat, leaves = Oracle(tiny()), llama.checkpoint.chat, []
    monkeypatch.setattr(
        search, "propagate_reward", lambda path, *rest: (leaves.append(path[-1]), tree.propagate_reward(path, *rest))
    )
    generate_ids(llama, REQUESTS[:1], (replace(SEARCH, searches=6, children=5),))
    for leaf in set(leaves):
        prompt, rollout = oracle.ids(REQUESTS[0])[0].tolist(), list(leaf.ids)
        while rollout[-1] not in llama.engine.end_tokens and len(rollout) < len(leaf.ids) + SEARCH.rollout_tokens:
            rollout.append(int(oracle.model(torch.tensor([prompt + rollout])).logits[0, -1].argmax()))
        text = oracle.tokenizer.decode(rollout, skip_special_tokens=True)
        logits = oracle.model(torch.tensor([chat.encode(f"Reply: {text} Is it good?", prefill="Answer:").ids])).logits
        good, bad = logits[0, -1, list(map(chat.get_first_token_id, SEARCH.answers))]
        assert (leaf.reward, leaf.token_counts) == (1 if good > bad else -1, Counter(rollout))
    assert {leaf.reward for leaf in leaves} == {1, -1}


def test_result_depends_on_neither_the_batch_nor_the_token_limit(model):
    together = generate_ids(model, REQUESTS[:3], (SEARCH,))
    alone = generate_ids(model, REQUESTS[1:2], (SEARCH,), limit=2)[0]
    assert alone["ids"] == together[1]["ids"][:2]


def test_one_child_is_greedy_decoding(llama):
    assert generate_ids(llama, REQUESTS, (replace(SEARCH, children=1),)) == generate_ids(llama, REQUESTS, ())


def test_reward_reaches_only_similar_siblings_at_a_fifth_of_the_weight():
    counts = Counter(range(5))
    leaf, similar, other = (tree.Node(token_counts=x) for x in (counts, counts, Counter(range(3, 8))))
    root = tree.Node(children=[leaf, similar, other])
    tree.propagate_reward([root, leaf], -1, counts)
    assert [(x.visits, x.value) for x in (root, *root.children)] == [(1, -1), (1, -1), pytest.approx((0.2, -1)), (0, 0)]
    for visits, value, expected in [(17, 0.9, True), (16, 0.9, False), (17, 0.8, False)]:
        leaf.visits, leaf.value = visits, value
        assert tree.can_stop_early(root) == expected


@pytest.mark.parametrize("edits", [(SEARCH, RepetitionPenalty(1.2)), (replace(SEARCH, searches=0),)])
def test_invalid_search_is_refused(llama, edits):
    with pytest.raises(UserError, match="TreeSearch"):
        generate_ids(llama, ["Hi"], edits)
