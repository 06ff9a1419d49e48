"""The training loop that the judges' adapters and the gate's tagger share."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from sklearn.metrics import cohen_kappa_score
from transformers import get_linear_schedule_with_warmup

from strictness.core import track_progress
from strictness.engine import Checkpoint, has_native_bfloat16
from strictness.judge.classifiers import compute_pair_logits, load_base_classifier

PAIR_COLUMNS = ["premise_id", "first", "second", "target"]


def is_held_out(rows: pd.DataFrame) -> pd.Series:
    """A sixth of the facts, by the number in their id."""
    return rows.premise_id.str[1:].astype(int) % 6 == 0


def load_trainable_model(
    base: str, head_labels: Sequence[str], frozen_share: float, start: Path | None = None, token_outputs: int = 0
) -> tuple[Any, Any]:
    """Return the tokenizer, and the model with an adapter above `frozen_share` of its depth: new, or from `start`."""
    torch.manual_seed(0)
    revision = Checkpoint.resolve(base, "float32").revision
    tokenizer, model = load_base_classifier(base, revision, head_labels, token_outputs)
    num_layers, is_deberta = model.config.num_hidden_layers, model.config.model_type == "deberta-v2"
    config = LoraConfig(
        r=8,
        lora_alpha=16,
        target_modules=["query_proj", "value_proj", "dense"] if is_deberta else ["query", "value", "dense"],
        layers_to_transform=list(range(int(frozen_share * num_layers), num_layers)),
        modules_to_save=["classifier"],
    )
    if start:
        model = PeftModel.from_pretrained(model, str(start), is_trainable=True)
    else:
        model = get_peft_model(model, config, revision=revision)
    return tokenizer, model.eval()  # no dropout: it is slow on a CPU


def build_batches(rows: pd.DataFrame, lengths: pd.Series, batch_size: int, rng: random.Random) -> list[pd.DataFrame]:
    """Return shuffled batches of rows of similar length."""
    rows = rows.iloc[(lengths * [rng.uniform(0.95, 1.05) for _ in lengths]).argsort()]
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    return rng.sample(batches, len(batches))


def train_adapter(
    model: Any,
    batches: Sequence[pd.DataFrame],
    compute_loss: Callable[[pd.DataFrame], torch.Tensor],
    learning_rate: float,
    output_directory: Path,
) -> None:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=learning_rate)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 20, len(batches))
    for batch in track_progress(batches, len(batches), "steps"):
        with torch.autocast("cpu", torch.bfloat16, enabled=has_native_bfloat16()):
            loss = compute_loss(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(output_directory)
    (output_directory / "README.md").unlink()  # an empty template


def train_pair_classifier(
    tokenizer: Any,
    model: Any,
    rows: pd.DataFrame,
    epoch_count: int,
    learning_rate: float,
    rng: random.Random,
    output_directory: Path,
) -> None:
    """Fit one logit on rows of `PAIR_COLUMNS`, and print the agreement on the held-out facts."""

    def get_batches(rows: pd.DataFrame) -> list[pd.DataFrame]:
        return build_batches(rows, (rows["first"] + rows.second).map(len), 16, rng)

    def compute_logits(batch: pd.DataFrame) -> torch.Tensor:
        return compute_pair_logits(tokenizer, model, batch[["first", "second"]].to_numpy().tolist())[:, 0].float()

    def compute_loss(batch: pd.DataFrame) -> torch.Tensor:
        targets = torch.tensor(list(batch.target)).float()
        return torch.nn.functional.binary_cross_entropy_with_logits(compute_logits(batch), targets)

    batches = [batch for _ in range(epoch_count) for batch in get_batches(rows[~is_held_out(rows)])]
    train_adapter(model, batches, compute_loss, learning_rate, output_directory)
    with torch.no_grad():
        checked = pd.concat(x.assign(verdict=compute_logits(x) > 0) for x in get_batches(rows[is_held_out(rows)]))
    print(f"held out: kappa {cohen_kappa_score(checked.target, checked.verdict):.2f}, n = {len(checked)}")
