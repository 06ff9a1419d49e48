"""Generation against transformers' own loop. The static cases replay a CUDA graph or, on a CPU, a recording."""

import numpy as np
import pytest
import torch

from strictness import engine
from strictness.config import DecodingConfig
from strictness.core import Store, UserError
from strictness.engine import decoding, generation
from strictness.engine.edits import BatchEdits
from strictness.interventions import Intervention, SteeringVector
from strictness.models import LocalModel
from tiny import DEPTH, REQUESTS, WIDTH, Oracle

VECTORS = np.random.default_rng(0).normal(size=(3, WIDTH)).astype(np.float32) * 4
SETTINGS = [[], [(1, VECTORS[0])], [(DEPTH - 1, VECTORS[1])], [(5, VECTORS[2]), (3, VECTORS[0])], [(DEPTH, VECTORS[1])]]
SWEEP = [(request, setting) for setting in SETTINGS for request in REQUESTS]
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def build_intervention(setting):
    return Intervention(tuple(SteeringVector(*pair) for pair in setting))


def generate(model, config, rows=SWEEP):
    """Return [response, truncated] for each (request, setting), bypassing earlier results."""
    model.store = Store(None)
    table = model.generate_responses([x for x, _ in rows], config, [build_intervention(x) for _, x in rows])
    return table[["response", "truncated"]].to_numpy().tolist()


def limit_rows(model, monkeypatch, row_count):
    monkeypatch.setattr(generation, "_get_row_bytes", lambda *_: 2**30 // row_count)
    monkeypatch.setattr(model.engine, "get_memory_budget", lambda: 2**30)


def record_row_counts(monkeypatch):
    row_counts, compute_scores = [], BatchEdits.compute_scores

    def record(edits, column):
        scores = compute_scores(edits, column)
        row_counts.append(len(scores))
        return scores

    monkeypatch.setattr(BatchEdits, "compute_scores", record)
    return row_counts


def test_mixed_batch_equals_hooked_generate(model, oracle, set_shapes, monkeypatch):
    expected = [oracle.respond(request, 12, setting) for request, setting in SWEEP]
    assert {truncated for _, truncated in expected} == {False, True}
    assert len({response for response, _ in expected}) > 2 * len(REQUESTS)
    for shapes in ("dynamic", "static"):
        set_shapes(model, shapes)
        assert generate(model, DecodingConfig(12)) == expected
    # Again with a shared prefix, split prefill passes, replaced and dropped rows, and a cache that has to grow.
    model.engine.pass_tokens = 40
    limit_rows(model, monkeypatch, 11)
    monkeypatch.setattr(generation, "_MIN_FREE_COLUMNS", 3)
    monkeypatch.setattr(generation, "_MIN_DROPPED_ROWS", 1)
    monkeypatch.setattr(decoding, "_STEPS_PER_SYNC", 3)
    for shapes in ("dynamic", "static"):
        set_shapes(model, shapes)
        assert generate(model, DecodingConfig(12)) == expected


@pytest.mark.parametrize("shapes", ["dynamic", "static"])
def test_long_response_outgrows_its_first_cache(llama, tiny, set_shapes, monkeypatch, shapes):
    set_shapes(llama, shapes)
    monkeypatch.setattr(generation, "_MIN_FREE_COLUMNS", 1)
    oracle = Oracle(tiny())
    llama.engine.end_tokens, oracle.model.generation_config.eos_token_id = {3}, [3]
    assert generate(llama, DecodingConfig(45), [("Hi", [])]) == [oracle.respond("Hi", 45)]


@pytest.mark.parametrize("shapes", ["dynamic", "static"])
def test_sampled_batch_equals_single_requests(llama, set_shapes, monkeypatch, shapes):
    config, rows = DecodingConfig(8, 0.8), SWEEP[::2]
    set_shapes(llama, "dynamic")
    expected = [generate(llama, config, [row])[0] for row in rows]
    set_shapes(llama, shapes)
    limit_rows(llama, monkeypatch, 6)
    assert generate(llama, config, rows) == expected
    assert generate(llama, DecodingConfig(8, 0.8, seed=1), rows) != expected


def test_sampling_follows_the_distribution():
    logits = torch.tensor([[0.0, 0.5, -np.inf, 1.0]]).repeat(4000, 1)
    tokens = decoding.sample_tokens(logits, torch.rand(4000, 1, generator=torch.Generator().manual_seed(0)))
    expected = np.exp([0, 0.5, -np.inf, 1])
    assert np.bincount(tokens[:, 0]) / 4000 == pytest.approx(expected / expected.sum(), abs=0.025)


def test_zero_strength_equals_plain_model(llama):
    steered = generate(llama, DecodingConfig(12), [(request, [(2, 0 * VECTORS[0])]) for request in REQUESTS])
    assert steered == generate(llama, DecodingConfig(12), SWEEP[: len(REQUESTS)])


def test_first_response_token_is_steered(model, oracle):
    (target,) = oracle.tokenizer.encode("Z", add_special_tokens=False)
    vector = 1000 * oracle.model.lm_head.weight[target].detach().numpy()
    assert oracle.respond(REQUESTS[1], 1)[0] != "Z"
    assert generate(model, DecodingConfig(1), [(REQUESTS[1], [(DEPTH - 1, vector)])]) == [["Z", True]]


def test_waiting_rows_join_before_the_batch_ends(llama, set_shapes, monkeypatch):
    set_shapes(llama, "dynamic")
    limit_rows(llama, monkeypatch, 8)
    row_counts = record_row_counts(monkeypatch)
    generate(llama, DecodingConfig(40))
    last_refill = max(step for step, count in enumerate(row_counts) if count == 8)
    assert max(row_counts) == 8
    assert last_refill > 0 and min(row_counts[:last_refill]) in (5, 6, 7)


def test_batch_size_is_limited_by_memory_alone(llama, monkeypatch):
    assert llama.engine
    row_counts = record_row_counts(monkeypatch)
    generate(llama, DecodingConfig(1), [("Hi", [(1, strength * VECTORS[0])]) for strength in range(300)])
    assert row_counts == [300]


def test_batch_size_counts_recurrent_state(tiny, monkeypatch):
    model = LocalModel(engine.Checkpoint.resolve(tiny("qwen3_5"), "float32"), Store(None))
    # 6 linear-attention layers, each with 4 heads of 8 × 8 state and 64 channels of 4 convolution inputs
    assert model.engine.recurrent_bytes == 6 * (4 * 8 * 8 + 64 * 4) * 4
    assert model.engine.token_bytes == 2 * 2 * 2 * 8 * 4  # 2 attention layers, keys and values, 2 heads of size 8
    model.engine.recurrent_bytes = model.engine.get_memory_budget() // 10
    row_counts = record_row_counts(monkeypatch)
    generate(model, DecodingConfig(1))
    assert 1 < max(row_counts) <= 10


def test_out_of_memory_retries_with_smaller_batches(llama, set_shapes, monkeypatch):
    set_shapes(llama, "dynamic")
    expected = generate(llama, DecodingConfig(8))
    limit_rows(llama, monkeypatch, 25)
    row_counts, max_rows = record_row_counts(monkeypatch), 6

    def raise_out_of_memory(module, inputs):
        if len(row_counts) > 3 and len(inputs[0]) > max_rows:
            raise torch.OutOfMemoryError

    llama.engine.module.get_output_embeddings().register_forward_pre_hook(raise_out_of_memory)
    assert generate(llama, DecodingConfig(8)) == expected
    assert row_counts[0] == 25 > row_counts[-1]
    max_rows = 0
    with pytest.raises(UserError, match="ran out of GPU memory"):
        generate(llama, DecodingConfig(8), SWEEP[:1])


def test_sweep_computes_each_prompt_and_the_shared_prefix_once(model):
    token_counts, model.engine.pass_tokens = [], 1
    embeddings = model.engine.module.get_input_embeddings()
    embeddings.register_forward_hook(lambda module, inputs, output: token_counts.append(inputs[0].numel()))
    requests = ["Hi", "No way"]
    generate(model, DecodingConfig(1), [(request, setting) for setting in SETTINGS for request in requests])
    prefix_length = model.checkpoint.chat.encode("Hi").request_positions[0] - 1
    own_tokens = sum(len(model.checkpoint.chat.encode(request).ids) - prefix_length - 1 for request in requests)
    assert sum(token_counts) == prefix_length + own_tokens + len(SETTINGS) * len(requests)


@pytest.mark.parametrize("shapes", ["dynamic", "static"])
def test_overflow_raises_user_error(llama, set_shapes, shapes):
    set_shapes(llama, shapes)
    with pytest.raises(UserError, match="overflowed"):
        generate(llama, DecodingConfig(4), [("Hi", [(DEPTH, np.full(WIDTH, 3e38))])])


@requires_cuda
def test_gpu_defaults_to_bfloat16_and_cuda_graphs(tiny, architecture, monkeypatch):
    model = LocalModel(engine.Checkpoint.resolve(tiny(architecture)), Store(None))
    assert (model.engine.device.type, model.engine.module.dtype) == ("cuda", torch.bfloat16)
    model.engine.end_tokens = set()
    row_counts = record_row_counts(monkeypatch)
    assert all(truncated for _, truncated in generate(model, DecodingConfig(40)))
    assert row_counts == [len(SWEEP)] * 2  # one eager step and one capture


def test_smallest_real_model_equals_generate():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    oracle, model = Oracle(name), LocalModel(engine.Checkpoint.resolve(name, "float32"), Store(None))
    oracle.model.float().generation_config.eos_token_id = [oracle.tokenizer.eos_token_id]
    assert generate(model, DecodingConfig(8), SWEEP[:3]) == [oracle.respond(request, 8) for request in REQUESTS[:3]]


def test_each_replaced_batch_returns_its_memory_to_the_system(llama, monkeypatch):
    """Without that, glibc kept 2 GB for each batch of SmolLM3-3B, until the process was killed."""
    events, prefill_rows = [], engine.generation.prefill_rows
    monkeypatch.setattr(llama.engine, "get_memory_budget", lambda: 1)
    monkeypatch.setattr(engine.generation, "release_freed_memory", lambda: events.append("release"))
    monkeypatch.setattr(engine.generation, "prefill_rows", lambda *x: (events.append("prefill"), prefill_rows(*x)))
    llama.generate_responses(REQUESTS[:3], DecodingConfig(2))
    assert events == ["prefill", "release", "prefill", "release", "prefill"]
