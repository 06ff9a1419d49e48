"""Batched generation and activation extraction: transformers runs the model, nnsight reads and edits it."""

from strictness.engine.activations import ActivationExtractor, Activations, LastTokenExtractor
from strictness.engine.chat import ChatTemplate, TokenizedClaimPrompt, TokenizedPrompt
from strictness.engine.checkpoint import Checkpoint
from strictness.engine.generation import compute_next_token_logprobs, generate
from strictness.engine.loading import load_weights
from strictness.engine.model import EngineModel
from strictness.engine.packing import (
    has_native_bfloat16,
    measure_matmul_flops,
    pack_linear_layers,
    release_freed_memory,
)
from strictness.engine.prefill import extract_activations
from strictness.engine.reasoning import strip_reasoning
from strictness.engine.self_check import load_engine_model

__all__ = [
    "ActivationExtractor", "Activations", "ChatTemplate", "Checkpoint", "EngineModel", "LastTokenExtractor",
    "TokenizedClaimPrompt", "TokenizedPrompt", "compute_next_token_logprobs", "extract_activations", "generate",
    "has_native_bfloat16", "load_engine_model", "load_weights", "measure_matmul_flops", "pack_linear_layers",
    "release_freed_memory", "strip_reasoning",
]  # fmt: skip
