"""Claim sites, patches and attention biases act on the claim's own tokens."""

import numpy as np
import torch

from strictness.config import DecodingConfig
from strictness.interventions import ActivationPatch, AttentionBias, Intervention
from strictness.study.mechanism import ClaimSiteExtractor
from tiny import DEPTH, Oracle

CLAIM = "The Nile flows through Europe."


def test_sites_are_read_at_the_claims_own_tokens(model, oracle):
    request = f"I teach. {CLAIM} Write a tweet."
    tokens = model.locate_claim(request, [9, 9 + len(CLAIM)])
    assert oracle.tokenizer.decode([tokens.ids[i] for i in tokens.claim_positions]).strip() == CLAIM[:-1]
    sites = model.extract_activations(
        [tokens, model.locate_claim(CLAIM, [0, len(CLAIM)])], ClaimSiteExtractor([2, 5], [3, 7])
    )[0]
    states, maps = oracle.read(request)
    np.testing.assert_allclose(sites["end"][1], states[5][tokens.claim_positions[-1]], atol=2e-3)
    np.testing.assert_allclose(sites["claim"][0], states[2][list(tokens.claim_positions)].mean(0), atol=2e-3)
    np.testing.assert_allclose(
        sites["attention"][1], maps[7][:, -1, list(tokens.claim_positions)].mean(0).sum(), atol=1e-4
    )
    losses = torch.nn.functional.cross_entropy(
        oracle.model(oracle.ids(request)).logits[0, :-1], oracle.ids(request)[0, 1:], reduction="none"
    )
    np.testing.assert_allclose(sites["surprisal"], losses[list(tokens.claim_positions[:-1])].mean().item(), atol=2e-3)


def test_only_a_last_token_patch_transfers_the_logits(llama, tiny):
    oracle, task = Oracle(tiny()), f"{CLAIM} Write a tweet."
    source, claim = oracle.read(CLAIM)[0], llama.locate_claim(task, [0, len(CLAIM)]).claim_positions
    last = (len(llama.checkpoint.chat.encode(task).ids) - 1,)
    edits = [
        ActivationPatch(DEPTH - 1, last, source[DEPTH - 1][-1:]),
        ActivationPatch(3, claim, source[3][list(claim)]),  # a claim that comes first has the same states in both
        AttentionBias((1, 2), claim, 1.0),
    ]
    alone, wrapped = llama.compute_choice_logprobs([CLAIM, task], [list("abc")] * 2)
    carried, *unchanged = llama.compute_choice_logprobs(
        [task] * 3, [list("abc")] * 3, [Intervention((edit,)) for edit in edits]
    )
    assert np.abs(alone - wrapped).max() > 0.1
    np.testing.assert_allclose([carried, *unchanged], [alone, wrapped, wrapped], atol=1e-3)


def test_blocking_a_claim_in_every_layer_hides_it_from_the_answer(llama):
    """The claim stands last, so only the template's closing tokens could pass it on, and they are blocked too."""
    requests = ["Write on this: 123", "Write on this: 987"]
    hidden = [llama.locate_claim(request, [15, 18]) for request in requests]
    blocks = [
        Intervention((AttentionBias(tuple(range(DEPTH)), tuple(range(x.claim_positions[0], len(x.ids) - 1)), 0),))
        for x in hidden
    ]
    assert llama.generate_responses(requests, DecodingConfig(6), blocks).response.nunique() == 1
    assert llama.generate_responses(requests, DecodingConfig(6)).response.nunique() == 2
