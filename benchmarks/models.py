"""The models of the benchmarks: a checkpoint, or random weights in the shape of a published model."""

import copy
import tempfile
from functools import partial

import torch
import transformers
from tests.tiny import train_tokenizer

from strictness.engine import Checkpoint, EngineModel, load_engine_model, pack_linear_layers
from strictness.engine.self_check import enable_static_shapes

_SIZE = {"hidden_size": 4096, "num_hidden_layers": 32}
SHAPES = {
    "llama-3.1-8b": partial(
        transformers.LlamaConfig, **_SIZE, intermediate_size=14336, num_key_value_heads=8, vocab_size=128256
    ),
    "qwen3.5-9b": partial(transformers.Qwen3_5TextConfig, **_SIZE, intermediate_size=12288, vocab_size=248320),
    "smollm3-3b": transformers.SmolLM3Config,
}


def load_models(name, dtype, device, prompts):
    """Return the engine's model, and a function that loads a plain transformers copy once there is memory for it.

    `prompts` train a random model's tokenizer.
    """
    if not name.startswith("random:"):
        checkpoint = Checkpoint.resolve(name, dtype, device)
        options = {"dtype": checkpoint.dtype, "device_map": checkpoint.device}
        load_plain_module = partial(checkpoint.load_pretrained, transformers.AutoModelForCausalLM, **options)
        return load_engine_model(checkpoint), load_plain_module
    tokenizer = train_tokenizer(prompts, vocab_size=8000)
    special_ids = {f"{x}_token_id": getattr(tokenizer, f"{x}_token_id") for x in ("bos", "eos", "pad")}
    config, directory = SHAPES[name.removeprefix("random:")](**special_ids), tempfile.mkdtemp()
    config.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    checkpoint = Checkpoint.resolve(directory, dtype, device)
    torch.manual_seed(0)
    with torch.device(checkpoint.device):
        module = transformers.AutoModelForCausalLM.from_config(config, dtype=checkpoint.dtype)
    module.eval().requires_grad_(False)
    plain_module = copy.deepcopy(module, {id(x): x for x in module.parameters()})
    pack_linear_layers(module)
    model = EngineModel(checkpoint, module)
    if checkpoint.device == "cuda":
        enable_static_shapes(model)
    return model, lambda: plain_module
