"""Every edit type, and what a model family does with it, against hooks on transformers' uncached forward pass."""

import re

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.special import expit
from scipy.stats import entropy

from strictness import engine
from strictness.config import DecodingConfig
from strictness.core import Store, UserError
from strictness.interventions import (
    ActivationPatch,
    AdaptiveHeadSteering,
    AllPositionsSteeringVector,
    AttentionBias,
    DolaContrast,
    FirstTokensSteeringVector,
    GenerationRequest,
    HeadSteeringVector,
    Intervention,
    RepetitionPenalty,
    SteeringVector,
)
from strictness.models import LocalModel
from tiny import DEPTH, REQUESTS, WIDTH, Oracle

STEP_COUNT = 4
PROMPTS = REQUESTS[:3]


def draw_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@torch.no_grad()
def decode_greedily(oracle, request, get_scores=lambda ids, output: output.logits[0, -1]):
    """The whole sequence runs again at each step, so nothing here depends on a cache."""
    ids, new_ids = oracle.ids(request), []
    for _ in range(STEP_COUNT):
        token = int(get_scores(ids, oracle.model(ids, output_hidden_states=True, use_cache=False)).argmax())
        if token in oracle.model.generation_config.eos_token_id:
            break
        new_ids.append(token)
        ids = torch.cat([ids, torch.tensor([[token]])], 1)
    return oracle.tokenizer.decode(new_ids, skip_special_tokens=True)


@pytest.fixture
def assert_responses(set_shapes):
    """Edited and plain rows share a batch, under both kinds of step, and the edits must change the responses."""

    def check(model, edits, expected):
        interventions = [*map(Intervention, edits), *[Intervention()] * len(PROMPTS)]
        for shapes, pass_tokens in [("dynamic", 40), ("static", 512)]:
            set_shapes(model, shapes)
            model.store, model.engine.pass_tokens = Store(None), pass_tokens
            responses = list(model.generate_responses(PROMPTS * 2, DecodingConfig(STEP_COUNT), interventions).response)
            assert responses[: len(PROMPTS)] == expected != responses[len(PROMPTS) :]

    return check


def test_first_tokens_steering_stops_after_its_token_count(model, oracle, assert_responses):
    vector, expected = 3 * draw_normal(WIDTH), []
    for count, request in enumerate(PROMPTS, 1):
        start = oracle.ids(request).shape[1] - 1

        def add_vector(module, inputs, output, start=start, count=count):
            output[:, start : start + count] += torch.tensor(vector)

        with oracle.stream[2].register_forward_hook(add_vector):
            expected.append(decode_greedily(oracle, request))
    assert_responses(model, [(FirstTokensSteeringVector(2, vector, count),) for count in (1, 2, 3)], expected)


def test_adaptive_head_steering_scales_by_probe_and_lens_entropy(model, oracle, assert_responses):
    layer, head_count = model.checkpoint.attention_layers[-1], 4
    shifts, probes = draw_normal(head_count, WIDTH // head_count), draw_normal(head_count, WIDTH // head_count + 1)
    block, betas, expected, logprobs = oracle.stream[layer], (0.0, 0.3, 1.0), [], []
    for request, beta in zip(PROMPTS, betas, strict=True):
        start, block_inputs = oracle.ids(request).shape[1] - 1, []

        def add_shifts(module, inputs, start=start, beta=beta, block_inputs=block_inputs):
            for position in range(start, inputs[0].shape[1]):
                lens = oracle.model.lm_head(oracle.stream[-1](block_inputs[-1][0, position])).softmax(-1)
                uncertainty = entropy(lens, base=len(lens))
                for output, shift, probe in zip(inputs[0][0, position].chunk(head_count), shifts, probes, strict=True):
                    wrong = expit(output.numpy() @ probe[:-1] + probe[-1])
                    output += torch.tensor(shift * (1 + beta * wrong + (1 - beta) * uncertainty))

        with (
            block.register_forward_pre_hook(lambda _, inputs, record=block_inputs.append: record(inputs[0])),
            block.self_attn.o_proj.register_forward_pre_hook(add_shifts),
            torch.no_grad(),
        ):
            expected.append(decode_greedily(oracle, request))
            logprobs.append(oracle.model(oracle.ids(request)).logits[0, -1].log_softmax(-1))
    edits = [(AdaptiveHeadSteering(layer, shifts, probes, beta),) for beta in betas]
    requests = [model.build_request(x, Intervention(edit), 1) for x, edit in zip(PROMPTS, edits, strict=True)]
    for index, actual in engine.compute_next_token_logprobs(model.engine, requests):
        np.testing.assert_allclose(actual, logprobs[index], atol=2e-3)
    assert_responses(model, edits, expected)


def test_head_steering_adds_to_output_projection_input(model, oracle, assert_responses):
    vectors, expected = 3 * draw_normal(len(PROMPTS), WIDTH), []
    for request, vector in zip(PROMPTS, vectors, strict=True):
        start = oracle.ids(request).shape[1] - 1

        def add_vector(module, inputs, vector=vector, start=start):
            inputs[0][:, start:] += torch.tensor(vector)

        with oracle.stream[3].self_attn.o_proj.register_forward_pre_hook(add_vector):
            expected.append(decode_greedily(oracle, request))
    assert_responses(model, [(HeadSteeringVector(3, vector),) for vector in vectors], expected)


def test_all_positions_steering_adds_to_every_token(model, oracle, assert_responses):
    edit, newest = AllPositionsSteeringVector(1, 3 * draw_normal(WIDTH)), SteeringVector(1, np.ones(WIDTH))
    expected = []
    for request in PROMPTS:

        def add_vectors(module, inputs, output, start=oracle.ids(request).shape[1] - 1):  # noqa: B008
            output += torch.tensor(edit.vector)
            output[:, start:] += torch.tensor(newest.vector)

        with oracle.stream[1].register_forward_hook(add_vectors):
            expected.append(decode_greedily(oracle, request))
    assert_responses(model, [(edit, newest)] * len(PROMPTS), expected)
    model.store, model.engine.pass_tokens = Store(None), 40  # without plain rows, the steered prefix is shared
    interventions = [Intervention((edit, newest))] * len(PROMPTS)
    assert list(model.generate_responses(PROMPTS, DecodingConfig(STEP_COUNT), interventions).response) == expected


def test_patch_replaces_states_at_its_positions_only(model, oracle, assert_responses):
    edits, expected = [], []
    # the last token; tokens of the request; a token of the shared prefix and the last token
    for request, positions in zip(PROMPTS, [(-1,), (-12, -11, -10), (5, -1)], strict=True):
        positions = tuple(position % oracle.ids(request).shape[1] for position in positions)
        patch = ActivationPatch(2, positions, 30 * draw_normal(len(positions), WIDTH))

        def replace_states(module, inputs, output, patch=patch):
            output[0, list(patch.positions)] = torch.tensor(patch.states)

        with oracle.stream[2].register_forward_hook(replace_states):
            expected.append(decode_greedily(oracle, request))
        edits.append((patch,))
    assert_responses(model, edits, expected)


@pytest.mark.parametrize("factor", [0, 20])
def test_attention_bias_scales_attention_odds(model, oracle, assert_responses, factor):
    edits, expected = [], []
    for request in PROMPTS:
        last = oracle.ids(request).shape[1] - 1
        bias = AttentionBias((3,), tuple(range(1, last - 1) if factor == 0 else range(last - 12, last - 1)), factor)

        def add_bias(module, args, kwargs, bias=bias, last=last):
            mask = kwargs["attention_mask"].clone()
            mask[:, :, last:, list(bias.positions)] += np.log(factor) if factor else -1e30
            return args, kwargs | {"attention_mask": mask}

        with oracle.stream[3].self_attn.register_forward_pre_hook(add_bias, with_kwargs=True):
            expected.append(decode_greedily(oracle, request))
        edits.append((bias,))
    assert_responses(model, edits, expected)


LOGIT_TRANSFORMS = {
    "llama": lambda logits: logits,
    "qwen3_5": lambda logits: logits,
    "gemma2": lambda logits: 2 * torch.tanh(logits / 2),
    "cohere": lambda logits: logits / 4,
    "granite": lambda logits: logits / 4,
}


@pytest.mark.parametrize("family", LOGIT_TRANSFORMS)
def test_dola_uses_the_models_head_and_counts_layers_from_the_embeddings(tiny, assert_responses, family):
    model, oracle = LocalModel(engine.Checkpoint.resolve(tiny(family), "float32"), Store(None)), Oracle(tiny(family))

    def compute_dola_scores(ids, output):
        final = output.logits[0, -1].softmax(-1)
        lens = [oracle.model.lm_head(oracle.stream[-1](output.hidden_states[layer][0, -1])) for layer in (0, 4)]
        premature = max((LOGIT_TRANSFORMS[family](x).softmax(-1) for x in lens), key=lambda x: jensenshannon(x, final))
        scores = torch.where(final >= 0.1 * final.max(), final.log() - premature.log(), -torch.inf)
        for token in set(ids[0].tolist()):
            scores[token] *= 1.2 if scores[token] < 0 else 1 / 1.2
        return scores

    expected = [decode_greedily(oracle, request, compute_dola_scores) for request in PROMPTS]
    assert_responses(model, [(RepetitionPenalty(1.2), DolaContrast((0, 4)))] * len(PROMPTS), expected)


def test_choice_logprobs_are_those_of_first_tokens(model, oracle):
    tokens = [oracle.tokenizer.encode(text)[0] for text in ("Yes", "no")]
    results = model.compute_choice_logprobs(REQUESTS, [["Yes", "no"]] * len(REQUESTS))
    for request, logprobs in zip(REQUESTS, results, strict=True):
        expected = oracle.model(oracle.ids(request)).logits[0, -1].log_softmax(-1)[tokens]
        np.testing.assert_allclose(logprobs, expected.detach(), atol=1e-3)


def test_edit_that_does_not_fit_raises_user_error(tiny):
    model = engine.load_engine_model(engine.Checkpoint.resolve(tiny("qwen3_5"), "float32"))
    vector, states = np.ones(WIDTH), np.ones((1, WIDTH))
    cases = [
        (SteeringVector(DEPTH + 1, vector), "layer 9 does not fit .* 0 to 8"),
        (SteeringVector(-1, vector), "layer -1"),
        (SteeringVector(1, vector[:1]), "width 1 does not fit .* 32"),
        (HeadSteeringVector(0, vector), "layer 0 does not fit .* 3, 7"),
        (HeadSteeringVector(3, vector[:8]), "width 8"),
        (ActivationPatch(9, (0,), states), "layer 9"),
        (ActivationPatch(1, (3,), states), "position 3 does not fit .* 0 to 2"),
        (ActivationPatch(1, (-1,), states), "position -1"),
        (ActivationPatch(1, (0,), states[:, :1]), "width 1"),
        (AttentionBias((2,), (0,), 2), "layer 2"),
        (AttentionBias((3,), (3,), 2), "position 3"),
        (AttentionBias((3,), (0,), -1), "factor"),
        (DolaContrast((DEPTH + 1,)), "layer 9"),
        (DolaContrast(()), "at least one layer"),
        (DolaContrast((0,), 2), "plausibility"),
        (RepetitionPenalty(0), "positive factor"),
    ]
    for edit, message in cases:
        requests = [GenerationRequest((5, 6, 7), (edit,))]
        with pytest.raises(UserError, match=f"{re.escape(type(edit).__name__)} .*{message}"):
            engine.generate(model, requests, DecodingConfig(1))
        with pytest.raises(UserError, match=message):
            engine.compute_next_token_logprobs(model, requests)
