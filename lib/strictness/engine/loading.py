"""Loads a checkpoint's weights, with any PEFT adapter merged in."""

import re
import warnings
from dataclasses import replace
from typing import Any

import safetensors
import torch
import transformers

from strictness.engine.checkpoint import Checkpoint
from strictness.engine.packing import pack_linear_layers


def load_weights(checkpoint: Checkpoint) -> Any:
    """Return a frozen transformers model from safetensors, with packed linear layers on a CPU."""
    transformers.logging.disable_progress_bar()
    checkpoint.validate()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # its report on missing weights would precede our message
    try:
        with checkpoint.translate_errors():
            module = _map_bfloat16_weights(checkpoint) or _load_module(checkpoint)
    finally:
        transformers.logging.set_verbosity(verbosity)
    is_mapped = checkpoint.dtype == "float32" and module.dtype == torch.bfloat16
    pack_linear_layers(module.eval().requires_grad_(False), to_float32=is_mapped)
    return module


def _map_bfloat16_weights(checkpoint: Checkpoint) -> Any:
    """For float32 on a CPU, return a memory-mapped bfloat16 model if it converts without loss, or else None.

    Its layers are then converted one at a time as they are packed, so the float32 model is never allocated.
    """
    is_candidate = checkpoint.device == "cpu" and checkpoint.dtype == "float32" and not checkpoint.base
    if not (is_candidate and checkpoint.config.dtype == torch.bfloat16) or checkpoint.trust_remote_code:
        return None
    module = _load_module(replace(checkpoint, dtype="bfloat16"))
    files = [safetensors.safe_open(path, "pt") for path in checkpoint.directory.glob("*.safetensors")]
    saved_dtypes = {file.get_slice(key).get_dtype() for file in files for key in file.keys()}  # noqa: SIM118
    if saved_dtypes != {"BF16"} or any(buffer.dtype == torch.bfloat16 for buffer in module.buffers()):
        return None  # a float32 weight, or a constant such as Gemma's embedding scale, has been rounded
    module.config.dtype = module.config.get_text_config(decoder=True).dtype = torch.float32
    return module


def _load_module(checkpoint: Checkpoint) -> Any:
    if checkpoint.base:
        return _merge_adapter(_load_module(checkpoint.base), checkpoint)
    if checkpoint.find_file("generation_config.json"):  # transformers would ignore a damaged one, and its end tokens
        checkpoint.load_pretrained(transformers.GenerationConfig)
    module, report = checkpoint.load_pretrained(
        transformers.AutoModelForCausalLM,
        dtype=checkpoint.dtype,
        device_map="auto" if checkpoint.device == "cuda" else checkpoint.device,
        use_safetensors=True,
        output_loading_info=True,
    )
    if report["missing_keys"]:  # transformers would initialize them randomly
        raise ValueError(f"its files lack {min(report['missing_keys'])} and maybe more.")
    return module


def _merge_adapter(module: Any, checkpoint: Checkpoint) -> Any:
    from peft import PeftModel

    if not (path := checkpoint.find_file("adapter_model.safetensors")):
        raise ValueError("it has no adapter_model.safetensors. Pickled weights can run code: convert them.")
    with safetensors.safe_open(path, "pt") as tensors:  # a fine-tune with new tokens saves its resized embeddings
        for key in filter(re.compile(r"(embed_tokens|lm_head)(\.base_layer)?\.weight$").search, tensors.keys()):
            module.resize_token_embeddings(tensors.get_slice(key).get_shape()[0], mean_resizing=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")  # PEFT would leave those layers unchanged
        adapted = PeftModel.from_pretrained(module, str(checkpoint.directory))
    if adapted.active_peft_config.is_prompt_learning:
        raise ValueError("a prompt-tuning or prefix-tuning adapter cannot be merged into the weights.")
    return adapted.merge_and_unload(safe_merge=True)
