"""The engine against the best transformers loop, side by side: python -m benchmarks.speed --help"""

import copy
import gc
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import typer

from benchmarks.models import SHAPES, load_models
from benchmarks.peer import TransformersPeer
from strictness import engine
from strictness.config import DecodingConfig
from strictness.data import build_prompts, load_premises
from strictness.interventions import (
    AttentionBias,
    DolaContrast,
    GenerationRequest,
    HeadSteeringVector,
    RepetitionPenalty,
    SteeringVector,
)


@dataclass(frozen=True)
class AttentionExtractor(engine.LastTokenExtractor):
    states = ()

    @property
    def attention(self):
        return self.layers

    def __call__(self, activations, prompt):
        return {"attention": np.stack(list(activations.attention.values()))}


def measure_seconds(function):
    """Every timed function ends by copying its result to the host, so no CUDA work is pending."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def generate_texts(model, prompts, edits, new_tokens):
    chat = model.checkpoint.chat
    requests = [GenerationRequest(chat.encode(prompt).ids, x) for prompt, x in zip(prompts, edits, strict=True)]
    results = dict(engine.generate(model, requests, DecodingConfig(new_tokens)))
    return [chat.tokenizer.decode(results[index]["ids"], skip_special_tokens=True) for index in range(len(prompts))]


def extract(model, prompts, extractor):
    encoded = [model.checkpoint.chat.encode(prompt) for prompt in prompts]
    results = engine.extract_activations(model, [prompt.ids for prompt in encoded], extractor)
    return [extractor(activations, encoded[index]) for index, activations in results]


def build_workloads(model, prompts, sizes):
    """Return {name: (prompts, one steering vector each)}: a random direction, at fractions of the layer's norm."""
    layers = [model.checkpoint.get_layer_at(fraction) for fraction in (0.25, 0.35, 0.45, 0.55)]
    norms = np.linalg.norm(extract(model, prompts[:1], engine.LastTokenExtractor(layers))[0]["states"], axis=1)
    direction = np.random.default_rng(0).normal(size=model.checkpoint.hidden_size)
    direction /= np.linalg.norm(direction)
    grid = [
        SteeringVector(layer, strength * norm * direction)
        for layer, norm in zip(layers, norms, strict=True)
        for strength in (0.1, 0.2, 0.35, 0.5)
    ]
    swept = prompts[: max(1, max(sizes) // len(grid))]
    workloads = {f"{size} prompts": (prompts[:size], [grid[9]] * size) for size in sizes}
    return workloads | {f"sweep {len(grid)}x{len(swept)}": (swept * len(grid), [x for x in grid for _ in swept])}


def measure_bandwidth(device):
    """Return the bytes a second, read plus written, of a large copy on a GPU."""
    source = torch.rand(2**29, device=device)
    target = torch.empty_like(source)
    return (
        20
        * source.nbytes
        / min(measure_seconds(lambda: [target.copy_(source) for _ in range(10)][-1][0].item())[0] for _ in range(3))
    )


def count_step_bytes(model, prompts, new_tokens):
    """Return the least memory traffic of an average step: weights and cache read, recurrent state also written."""
    module = model.module
    weights = sum(x.nbytes for x in module.parameters())
    weights -= 0 if module.config.tie_word_embeddings else module.get_input_embeddings().weight.nbytes
    tokens = sum(len(model.checkpoint.chat.encode(prompt).ids) + new_tokens / 2 for prompt in prompts)
    return weights + tokens * model.token_bytes + 2 * len(prompts) * model.recurrent_bytes


def time_engine(model, workloads, new_tokens):
    """Return {name: (seconds, texts)}. On a GPU the first call, which warms up, is printed apart."""
    results, capturer = {}, model.graph_capturer
    bandwidth = measure_bandwidth(model.device) if capturer else None
    for name, (prompts, vectors) in workloads.items():
        run = partial(generate_texts, model, prompts, [(vector,) for vector in vectors])
        if not capturer:
            results[name] = measure_seconds(partial(run, new_tokens))
            print(f"engine, {name}: {results[name][0]:.2f} s", flush=True)
            continue
        first = measure_seconds(partial(run, new_tokens))[0]
        results[name] = measure_seconds(partial(run, new_tokens))
        seconds = results[name][0]
        step = (seconds - measure_seconds(partial(run, 1))[0]) / (new_tokens - 1)
        share = count_step_bytes(model, prompts, new_tokens) / bandwidth / step
        print(
            f"engine, {name}: {seconds:.2f} s (first call {first:.2f} s); "
            f"step {1000 * step:.1f} ms, {share:.0%} of {bandwidth / 1e12:.2f} TB/s",
            flush=True,
        )
    return results


def time_methods(model, prompts, new_tokens):
    checkpoint = model.checkpoint
    layers = checkpoint.get_attention_band(0.3, 0.7)
    methods = {
        "none": (),
        "DoLa": (DolaContrast(tuple(range(0, checkpoint.num_layers // 2, 2))), RepetitionPenalty(1.2)),
        "ITI": tuple(HeadSteeringVector(layer, np.full(model.head_widths[layer], 0.01)) for layer in layers),
        "attention bias": (AttentionBias(tuple(layers), tuple(range(5, 15)), 4.0),),
    }
    for name, edits in methods.items():
        run = partial(generate_texts, model, prompts, [edits] * len(prompts), new_tokens)
        seconds = min(measure_seconds(run)[0] for _ in range(2))
        print(f"engine, {name}, {len(prompts)} prompts: {seconds:.2f} s", flush=True)


def time_extraction(model, prompts, counts, repeats):
    """Return {(kind, prompt count): seconds}."""
    extractors = {
        "states": engine.LastTokenExtractor(range(model.checkpoint.num_layers)),
        "attention": AttentionExtractor(model.checkpoint.attention_layers),
    }
    return {
        (kind, count): min(measure_seconds(partial(extract, model, prompts[:count], x))[0] for _ in range(repeats))
        for count in counts
        for kind, x in extractors.items()
    }


def compare_extraction(peer, prompts, engine_seconds, batch_sizes, repeats):
    for (kind, count), ours in engine_seconds.items():
        sizes = {min(count, size) for size in batch_sizes}
        runs = [partial(peer.extract, prompts[:count], kind == "attention", size) for size in sizes]
        theirs = min(measure_seconds(run)[0] for run in runs * repeats)
        print(f"{kind}, {count} prompts: peer {theirs:.3f} s, engine {ours:.3f} s, {theirs / ours:.2f}×", flush=True)


def release_memory():
    gc.collect()
    torch.cuda.empty_cache()
    engine.release_freed_memory()


def compare_generation(label, measure_peer, workloads, results, warm_up):
    for name, workload in workloads.items():
        first = measure_peer(*workload)[0] if warm_up else None
        (seconds, texts), (ours, our_texts) = measure_peer(*workload), results[name]
        print(
            f"{label}, {name}: {seconds:.2f} s{f' (first call {first:.1f} s)' if first else ''}, engine {ours:.2f} s, "
            f"{seconds / ours:.2f}×, {sum(map(str.__eq__, texts, our_texts))}/{len(texts)} identical",
            flush=True,
        )


def main(
    model: str = typer.Option(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct", help=f"A checkpoint, or random:{'|'.join(SHAPES)}"
    ),
    dtype: str = "auto",
    device: str = "auto",
    sizes: str = typer.Option("1,32,256", help="Numbers of prompts. The sweep has as many rows as the largest."),
    new_tokens: int = 128,
    peer_batch_size: int = 256,
    parts: str = typer.Option("sweep,methods,extraction,plain,static", help="`static` needs a GPU. Also: llama.cpp"),
    seed: int = 0,
):
    all_prompts, counts = build_prompts(load_premises("builtin-v1"), 10), [int(size) for size in sizes.split(",")]
    pool = all_prompts.query("split == 'test' and condition == 'wrapped'").prompt
    prompts = list(pool.sample(max(counts), random_state=seed))
    engine_model, load_plain_module = load_models(model, dtype, device, list(all_prompts.prompt))
    checkpoint, is_cuda = engine_model.checkpoint, engine_model.device.type == "cuda"
    hardware = torch.cuda.get_device_name() if is_cuda else f"{torch.get_num_threads()} CPU threads"
    length = np.mean([len(checkpoint.chat.encode(prompt).ids) for prompt in prompts])
    print(f"{model}, {checkpoint.dtype}, {hardware}, torch {torch.__version__}, {length:.0f} tokens a prompt")

    workloads = build_workloads(engine_model, prompts, counts)
    workloads = {name: x for name, x in workloads.items() if "sweep" in parts or "sweep" not in name}
    results = time_engine(engine_model, workloads, new_tokens)
    if "methods" in parts:
        time_methods(engine_model, prompts[:32], new_tokens)
    repeats = 2 if is_cuda else 1
    extraction_seconds = time_extraction(engine_model, prompts, counts if "extraction" in parts else [], repeats)
    del engine_model
    release_memory()

    layers = {vector.layer for _, vectors in workloads.values() for vector in vectors}
    tokenizer = copy.deepcopy(checkpoint.chat.tokenizer)
    tokenizer.chat_template = checkpoint.chat._template  # with the engine's fixed date, so that the prompts are equal
    peer = TransformersPeer(load_plain_module(), tokenizer, layers, peer_batch_size)
    compare_extraction(peer, prompts, extraction_seconds, [32, 64] if is_cuda else [16], repeats)
    options = {"new_tokens": new_tokens, "batch_size": peer_batch_size}

    def measure_peer(prompts, vectors, **cache_options):
        return measure_seconds(partial(peer.generate, prompts, vectors, **options, **cache_options))

    if "plain" in parts:
        compare_generation("plain", measure_peer, workloads, results, warm_up=is_cuda)
    if "static" in parts and is_cuda:
        measure_static = partial(measure_peer, cache_implementation="static")
        compare_generation("static cache", measure_static, workloads, results, warm_up=True)
    if "llama.cpp" in parts:
        from benchmarks.llama_cpp import LlamaCppPeer

        measure_llama_cpp = partial(LlamaCppPeer(peer.module, checkpoint).measure_generation, **options)
        peer.module = None
        release_memory()
        unswept = {name: workload for name, workload in workloads.items() if "sweep" not in name}
        compare_generation("llama.cpp", measure_llama_cpp, unswept, results, warm_up=False)


if __name__ == "__main__":
    typer.run(main)
