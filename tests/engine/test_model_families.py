"""An architecture either reproduces transformers' results or raises one UserError."""

import numpy as np
import pytest
import torch

from strictness import engine
from strictness.config import DecodingConfig
from strictness.core import Store, UserError
from strictness.engine import self_check
from strictness.engine.cache import BatchCache
from strictness.engine.edits import BatchEdits
from strictness.interventions import AttentionBias, GenerationRequest, Intervention, SteeringVector
from strictness.models import LocalModel
from tiny import MORE_ARCHITECTURES, REQUESTS, WIDTH, Oracle


def load(directory, dtype="float32"):
    return engine.load_engine_model(engine.Checkpoint.resolve(directory, dtype))


class AttentionExtractor(engine.LastTokenExtractor):
    attention = (7,)


@pytest.mark.parametrize("family", MORE_ARCHITECTURES)
def test_steering_and_extraction_equal_transformers(tiny, family):
    model, oracle = LocalModel(engine.Checkpoint.resolve(tiny(family), "float32"), Store(None)), Oracle(tiny(family))
    requests, vector = REQUESTS[:3], 3 * np.random.default_rng(0).normal(size=WIDTH)
    setting = [(2, vector), (8, vector / 9)]  # a block and the final norm
    intervention = Intervention(tuple(SteeringVector(*pair) for pair in setting))
    responses = model.generate_responses(requests, DecodingConfig(4), [intervention] * len(requests)).response
    assert list(responses) == [oracle.respond(request, 4, setting)[0] for request in requests]
    prompts = [model.checkpoint.chat.encode(request).ids for request in requests]
    extractor = engine.LastTokenExtractor([3]) if family == "mpt" else AttentionExtractor([3])
    for index, activations in engine.extract_activations(model.engine, prompts, extractor):
        states, maps = oracle.read(requests[index])
        np.testing.assert_allclose(activations.states[3], states[3], atol=2e-3, rtol=1e-3)
        for layer, weights in activations.attention.items():
            np.testing.assert_allclose(weights, maps[layer][:, -1].mean(0), atol=1e-4)


def test_attention_outside_the_attention_interface_raises_user_error(tiny):
    model = load(tiny("mpt"))
    with pytest.raises(UserError, match="attention interface"):
        engine.generate(model, [GenerationRequest((5, 6), (AttentionBias((1,), (0,), 2),))], DecodingConfig(1))
    with pytest.raises(UserError, match="attention interface"):
        list(engine.extract_activations(model, [(5, 6)], AttentionExtractor([3])))


def test_block_output_is_a_tensor_where_the_block_returns_a_tuple(tiny):
    model, shapes = load(tiny("falcon")), []
    with model.trace(model.encode("Hi")):
        shapes.append(model.blocks[1].output.shape)
    assert shapes == [(*model.encode("Hi").shape, WIDTH)]


def test_longrope_beyond_its_original_length_raises_user_error(llama):
    llama.engine.checkpoint.config.rope_parameters = {"rope_type": "longrope", "original_max_position_embeddings": 4}
    with pytest.raises(UserError, match="up to 4 tokens, got 5"):
        engine.generate(llama.engine, [GenerationRequest((5, 6))], DecodingConfig(3))


def test_self_check_passes_in_bfloat16(tiny, architecture):
    assert load(tiny(architecture), "bfloat16").module.dtype == torch.bfloat16


def test_self_check_detects_wrong_cache(tiny, monkeypatch):
    monkeypatch.setattr(BatchCache, "copy_rows", lambda *_: None)
    with pytest.raises(UserError, match=r"failed the self-check.*logits in a batch differ"):
        load(tiny())


def test_self_check_detects_wrong_logit_lens(tiny, monkeypatch):
    compute_logits = BatchEdits._compute_logits

    def scale_lens(edits, inputs, lens_rows):
        logits = compute_logits(edits, inputs, lens_rows)
        logits[-1] *= 2
        return logits

    monkeypatch.setattr(BatchEdits, "_compute_logits", scale_lens)
    with pytest.raises(UserError, match="logit lens at the last block differs"):
        load(tiny())


def test_exception_in_the_forward_pass_raises_user_error(tiny, monkeypatch):
    monkeypatch.setattr(BatchCache, "update", lambda *_, **__: None)
    with pytest.raises(UserError, match=r"architecture \(llama\) is not supported"):
        load(tiny())


def test_failed_static_self_check_falls_back_to_dynamic_shapes(tiny, monkeypatch):
    model = load(tiny())
    monkeypatch.setattr(BatchCache, "get_seq_length", lambda cache, layer_idx=0: 0)
    self_check.enable_static_shapes(model)
    assert model.graph_capturer is None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_host_sync_in_the_forward_pass_falls_back_to_uncaptured_steps(tiny):
    model, requests = load(tiny()), [GenerationRequest((5, 6, 7))]
    expected = list(engine.generate(model, requests, DecodingConfig(8)))
    model.module.get_decoder().norm.register_forward_hook(
        lambda module, inputs, output: output + 0 * output.sum().item()
    )
    self_check.enable_static_shapes(model)
    assert model.graph_capturer is None
    assert list(engine.generate(model, requests, DecodingConfig(8))) == expected
