"""Loads small public classifiers, each with a LoRA adapter that ships with the library."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers

from strictness.core import UserError
from strictness.engine import pack_linear_layers
from strictness.judge.deberta import cache_position_projections

_BATCH_SIZE = 16


@dataclass(frozen=True)
class AdapterClassifier:
    """`head_labels` names, for each output, the base model's label that initializes it. Empty keeps the head.

    With `token_outputs`, a new head gives that many outputs for each token.
    """

    directory: Path
    head_labels: tuple[str, ...] = ()
    token_outputs: int = 0

    def get_base(self) -> dict[str, str]:
        config = json.loads((self.directory / "adapter_config.json").read_bytes())
        return {"model": config["base_model_name_or_path"], "revision": config["revision"]}

    def compute_weights_hash(self) -> str:
        return hashlib.sha256((self.directory / "adapter_model.safetensors").read_bytes()).hexdigest()


def load_base_classifier(
    model: str, revision: str, head_labels: Sequence[str] = (), token_outputs: int = 0
) -> tuple[Any, Any]:
    """Return the tokenizer and the float32 model, without an adapter."""
    transformers.logging.disable_progress_bar()
    auto_class = (
        transformers.AutoModelForTokenClassification
        if token_outputs
        else transformers.AutoModelForSequenceClassification
    )
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # a token classifier leaves the pooler's weights unused
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, revision=revision, split_special_tokens=True)
        module = auto_class.from_pretrained(model, revision=revision, dtype="float32", use_safetensors=True)
    except Exception as error:  # a failed download, or any error of a damaged file
        raise UserError(f"Cannot load {model}, on which a local judge or the gate is built: {error}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    if token_outputs:
        module.classifier = torch.nn.Linear(module.classifier.in_features, token_outputs)
    if head_labels:
        rows = [module.config.label2id[label] for label in head_labels]
        head = torch.nn.Linear(module.classifier.in_features, len(rows))
        head.load_state_dict({name: value[rows] for name, value in module.classifier.state_dict().items()})
        module.classifier = head
    return tokenizer, module


@cache
def load_classifier(classifier: AdapterClassifier, device: str) -> tuple[Any, Any]:
    """Return the tokenizer and the frozen model, with the adapter merged in."""
    from peft import PeftModel

    tokenizer, base = load_base_classifier(
        **classifier.get_base(), head_labels=classifier.head_labels, token_outputs=classifier.token_outputs
    )
    module = PeftModel.from_pretrained(base, str(classifier.directory), torch_device="cpu").merge_and_unload()
    return tokenizer, freeze_classifier(module, device)


def freeze_classifier(module: Any, device: str) -> Any:
    module.eval().requires_grad_(False).to("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")
    pack_linear_layers(module)
    if getattr(module.config, "share_att_key", False):
        cache_position_projections(module.base_model.encoder)
    return module


def compute_pair_logits(tokenizer: Any, module: Any, pairs: Sequence[Sequence[str]]) -> torch.Tensor:
    """Return the logits, [pair, output], for pairs of texts. The longer text is cut to fit 512 tokens."""
    first, second = map(list, zip(*pairs, strict=True))
    inputs = tokenizer(first, second, padding=True, truncation=True, max_length=512, return_tensors="pt")
    return module(**inputs.to(module.device)).logits


def predict_pairs(tokenizer: Any, module: Any, pairs: Sequence[tuple[str, str]]) -> torch.Tensor:
    """Return `compute_pair_logits` on the CPU for one or more pairs, which are batched by length."""
    order = torch.tensor([sum(map(len, pair)) for pair in pairs]).argsort(stable=True)
    logits = [compute_pair_logits(tokenizer, module, [pairs[i] for i in batch]) for batch in order.split(_BATCH_SIZE)]
    return torch.cat(logits).cpu()[order.argsort()]


def classify_pairs(classifier: AdapterClassifier, pairs: Sequence[tuple[str, str]], device: str) -> list[bool]:
    """Return whether each pair's first logit is positive."""
    return (predict_pairs(*load_classifier(classifier, device), pairs)[:, 0] > 0).tolist() if pairs else []
