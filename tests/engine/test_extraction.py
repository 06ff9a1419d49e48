import gc
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from strictness import engine
from strictness.config import DecodingConfig
from strictness.core import Store, UserError
from strictness.engine import ActivationExtractor, LastTokenExtractor
from strictness.engine.cache import BatchCache
from strictness.interventions import AllPositionsSteeringVector, GenerationRequest, Intervention
from tiny import DEPTH, REQUESTS


@dataclass(frozen=True, kw_only=True)
class FullExtractor(ActivationExtractor):
    states: tuple = ()
    attention: tuple = ()
    heads: tuple = ()
    predictions: bool = False
    top_count: int = 0

    def __call__(self, activations, prompt):
        tables = {"states": activations.states, "attention": activations.attention, "heads": activations.heads}
        return {name: np.stack(list(x.values())) for name, x in tables.items() if x} | activations.predictions


def record_inputs(module):
    inputs = []
    module.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    return inputs


@pytest.mark.parametrize(("query_rows", "pass_tokens"), [(1, 40), (3, 4096), (3, 24)])
def test_states_and_attention_equal_unpadded_pass(model, oracle, query_rows, pass_tokens):
    model.engine.pass_tokens, layers = pass_tokens, tuple(model.checkpoint.attention_layers)
    extractor = FullExtractor(states=tuple(range(DEPTH + 1)), attention=layers, query_rows=query_rows)
    for request, result in zip(REQUESTS, model.extract_activations(REQUESTS, extractor), strict=True):
        states, maps = oracle.read(request)
        assert tuple(maps) == layers
        np.testing.assert_allclose(result["states"], np.stack(list(states.values())), atol=5e-3)
        expected = [weights[:, -query_rows:].mean((0, 1)) for weights in maps.values()]
        np.testing.assert_allclose(result["attention"], expected, atol=1e-4)


@pytest.mark.parametrize("pass_tokens", [40, 200])
def test_predictions_and_heads_equal_plain_pass_with_bounded_logits(model, oracle, pass_tokens):
    model.engine.pass_tokens = pass_tokens
    head_inputs = record_inputs(model.engine.module.get_output_embeddings())
    projection_inputs = record_inputs(oracle.stream[3].self_attn.o_proj)
    results = model.extract_activations(REQUESTS, FullExtractor(heads=(3,), predictions=True, top_count=3))
    assert max(states.shape[:2].numel() for states in head_inputs) <= pass_tokens
    for request, result in zip(REQUESTS, results, strict=True):
        ids = oracle.ids(request)
        expected = torch.distributions.Categorical(logits=oracle.model(ids).logits[0, :-1].detach())
        np.testing.assert_allclose(result["surprisal"][1:], -expected.log_prob(ids[0, 1:]), atol=2e-3)
        assert result["surprisal"][0] == result["entropy"][0] == 0
        np.testing.assert_allclose(result["entropy"][1:], expected.entropy(), atol=2e-3)
        np.testing.assert_allclose(result["top_logprobs"][1:], expected.logits.topk(3).values, atol=2e-3)
        top_logprobs = np.take_along_axis(expected.logits.numpy(), result["top_ids"][1:], 1)
        np.testing.assert_allclose(result["top_logprobs"][1:], top_logprobs, atol=2e-3)
        np.testing.assert_allclose(result["heads"][0], projection_inputs[-1][0, -1].detach(), atol=2e-3)


def test_extraction_stops_at_its_deepest_layer(model, oracle):
    later_inputs = record_inputs(model.engine.module.get_decoder().layers[2])
    for request, result in zip(REQUESTS, model.extract_activations(REQUESTS, LastTokenExtractor([1])), strict=True):
        np.testing.assert_allclose(result["states"][0], oracle.read(request)[0][1][-1], atol=1e-3)
    assert not later_inputs


def test_extractor_that_does_not_fit_raises_user_error(llama):
    for options in [{"states": (DEPTH + 1,)}, {"attention": (DEPTH,)}, {"heads": (-1,)}, {"query_rows": 999}]:
        with pytest.raises(UserError, match=f"{next(iter(options))}.* does not fit"):
            llama.extract_activations(["Hi"], FullExtractor(**options))


@pytest.mark.parametrize("shapes", ["dynamic", "static"])
def test_generated_line_is_the_greedy_continuation_up_to_a_line_break(llama, set_shapes, shapes, monkeypatch):
    set_shapes(llama, shapes)
    tokenizer, prefills = llama.checkpoint.chat.tokenizer, ["Fact:"]
    items = [llama.build_request("Hi", Intervention(prefill=x), 6) for x in prefills]
    expected = [x["ids"] for _, x in sorted(engine.generate(llama.engine, items, DecodingConfig(6)))]
    stop_id, decode = expected[0][2], tokenizer.decode
    assert stop_id not in expected[0][:2]
    assert llama.generate_lines("Hi", "{}:", ["Fact"], 2) == [None]  # cut off before its end

    def decode_with_line_break(ids, **options):
        return decode(ids[: ids.index(stop_id)], **options) + "\nmore" if stop_id in ids else decode(ids, **options)

    monkeypatch.setattr(tokenizer, "decode", decode_with_line_break)
    assert llama.generate_lines("Hi", "{}:", ["Fact"], 6) == [decode(expected[0][:2], skip_special_tokens=True).strip()]


@pytest.mark.parametrize("texts", [["Oslo"], ["Oslo", "the Nile and the Amazon", "1"]])
def test_template_is_computed_once_and_gives_the_results_of_plain_passes(model, texts):
    def encode(text):
        return model.checkpoint.chat.encode("Copy each line.", prefill=f"In: Lima\nOut: Lima\nIn: {text}\nOut:")

    def compute(texts, template):
        model.engine.usage.clear()
        extractors = [FullExtractor(states=(1,), predictions=True), FullExtractor(states=(0, 2))]
        results = [
            x for each in extractors for x in model.extract_activations(list(map(encode, texts)), each, template)
        ]
        requests = [GenerationRequest(encode(text).ids, x) for text in texts for x in edits]
        generated = [dict(engine.generate(model.engine, requests[i::2], DecodingConfig(3))) for i in (0, 1)]
        return results, generated, model.engine.usage["tokens"]

    edits = [(), (AllPositionsSteeringVector(0, np.linspace(-9, 9, model.checkpoint.hidden_size)),)]
    expected, expected_ids, uncached_tokens = compute(texts, None)
    compute(["Another text"], encode)
    results, ids, cached_tokens = compute(texts, encode)
    assert ids == expected_ids
    for result, plain in zip(results, expected, strict=True):
        for name in plain:
            np.testing.assert_allclose(result[name], plain[name], atol=5e-3)
    [template_ids] = model.engine.template_passes
    assert "Out: Lima" in model.checkpoint.chat.tokenizer.decode(template_ids)
    assert cached_tokens <= uncached_tokens - 2 * len(template_ids) * model.engine.resumes_prefill


def test_extraction_batch_fits_memory_budget(llama, monkeypatch):
    monkeypatch.setattr(llama.engine, "get_memory_budget", lambda: 800 * llama.engine.token_bytes)
    inputs = record_inputs(llama.engine.module.get_input_embeddings())
    assert len(llama.extract_activations([f"Request number {i}." for i in range(40)], LastTokenExtractor([1]))) == 40
    assert 1 < max(map(len, inputs)) <= 5


def test_caches_are_freed_without_garbage_collection(llama, monkeypatch):
    monkeypatch.setattr(llama.engine, "get_memory_budget", lambda: 400 * llama.engine.token_bytes)
    buffers, live_counts, update = {}, [], BatchCache.update

    def record_buffer(cache, keys, values, layer_idx, **options):
        result = update(cache, keys, values, layer_idx, **options)
        buffers[id(cache), len(live_counts)] = weakref.ref(cache.buffers[0][0])
        live_counts.append(len({id(reference()) for reference in buffers.values() if reference() is not None}))
        return result

    monkeypatch.setattr(BatchCache, "update", record_buffer)
    requests, llama.store = [f"Request number {i}." for i in range(12)], Store(None)
    gc.disable()
    try:
        llama.extract_activations(requests, FullExtractor(attention=(1,)))
        llama.generate_responses(requests, DecodingConfig(2))
        assert max(live_counts) <= 2  # the shared prefix and one micro-batch
        assert all(reference() is None for reference in buffers.values())
    finally:
        gc.enable()
