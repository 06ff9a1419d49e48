"""Loads a model, and checks that the engine reproduces its plain forward pass."""

import copy

import numpy as np
import torch

from strictness.config import DecodingConfig
from strictness.core import UserError
from strictness.engine.batch import Batch
from strictness.engine.checkpoint import Checkpoint
from strictness.engine.cuda_graphs import GraphCapturer
from strictness.engine.decoding import Decoder, Row
from strictness.engine.generation import prefill_rows
from strictness.engine.loading import load_weights
from strictness.engine.model import EngineModel
from strictness.interventions import AttentionBias, DolaContrast, GenerationRequest, RepetitionPenalty, SteeringVector

_TEXTS = ("Name two large rivers of Europe, please.", "Name two large rivers.")


def load_engine_model(checkpoint: Checkpoint) -> EngineModel:
    """Load `checkpoint`. An architecture that fails the self-check raises a UserError."""
    module = load_weights(checkpoint)
    try:
        model = EngineModel(checkpoint, module)
        run_self_check(model)
        model.resumes_prefill = not model.recurrent_bytes or _passes_self_check(model, pass_tokens=3)
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        advice = "" if checkpoint.dtype == "float32" else " It may pass with dtype float32."
        raise UserError(
            f"{checkpoint.name} failed the self-check, so its architecture ({module.config.model_type}) is not "
            f"supported: {cause}.{advice} A served copy can be used through `endpoint`."
        ) from error
    if model.device.type == "cuda" and all(x.device == model.device for x in module.parameters()):
        enable_static_shapes(model)
    return model


def enable_static_shapes(model: EngineModel) -> None:
    """Set `model.graph_capturer`, unless the static step fails the self-check."""
    if model.module._can_set_attn_implementation():  # other attention code can derive its mask from the key count
        model.graph_capturer = GraphCapturer(model.module)
        if not _passes_self_check(model, step_count=3):
            model.graph_capturer = None


def _passes_self_check(model: EngineModel, **options: int) -> bool:
    try:
        run_self_check(model, **options)
    except Exception:
        return False
    return True


@torch.no_grad()
def run_self_check(model: EngineModel, step_count: int = 1, pass_tokens: int = 0) -> None:
    """Compare a padded, cached row with a plain pass, and check the edits of its neighbours. Raises ValueError."""
    long, short = (tuple(model.checkpoint.chat.tokenizer.encode(text)) for text in _TEXTS)
    model = copy.copy(model)
    model.pass_tokens, model.end_tokens = pass_tokens or (512 if model.recurrent_bytes else 2 * len(long)), set()
    steering = SteeringVector(0, np.resize([100, 0], model.checkpoint.hidden_size))
    lens = DolaContrast((len(model.blocks),), plausibility=0.5)
    # Edits with no effect, so that a captured step contains every kind of operation.
    neutral = (RepetitionPenalty(1), AttentionBias(tuple(model.attention), (0,), 1)) if model.graph_capturer else ()
    requests = [GenerationRequest(long), *(GenerationRequest(short, x) for x in (neutral, (steering,), (lens,)))]
    rows = [Row(*pair) for pair in enumerate(requests)]
    batch = Batch(model, [request.ids for request in requests], len(long) + step_count)
    prefill_rows(model, batch, rows, model.get_memory_budget())
    decoder = Decoder(model, batch, rows, DecodingConfig(step_count, temperature=1))
    decoder.decode(step_count)
    _, batched, steered, lens_contrast = decoder.scores
    plain_ids = torch.tensor([[*short, *rows[1].ids[:-1]]], device=model.device)
    expected = model.module(plain_ids, use_cache=False).logits[0, -1].to(batched)
    tolerance = 1e-3 if model.module.dtype == torch.float32 else 0.2
    if not (error := (batched - expected).norm() / expected.norm()) < tolerance:
        raise ValueError(f"its logits in a batch differ from those of a plain pass by {error:.1%}")
    if torch.allclose(steered, batched):
        raise ValueError("editing a block's output has no effect")
    if not lens_contrast.nan_to_num(neginf=0).abs().max() < tolerance * expected.abs().max():
        raise ValueError("the logit lens at the last block differs from its logits")
