"""Fit the local judge's adapter on the labelled responses: python scripts/fit_judge.py STAGE OUT_DIR

Stage 1 fits on the first collection of chat responses. Stage 2 continues in OUT_DIR with the report-style cases, and
stage 3 with the composed cases and the second collection, and stage 4 with the minimal pairs and SmolLM3-3B's
responses, each among a sample of the earlier rows.
"""

import random
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import typer
from adapters import build_batches, is_held_out, load_trainable_model, train_adapter
from composed_cases import CORRECTED, compose_cases
from minimal_pairs import compose_minimal_pairs

from strictness.judge import JudgeInput, load_labelled_responses
from strictness.judge.local import CLASSES, CLASSIFIER, encode_windows

# Learning rate, batch size, and the share of rows without what_is_false, so that the judge also works without it.
STAGES = {1: (6e-4, 16, 0.15), 2: (3e-4, 16, 0.4), 3: (4e-4, 10, 0.12), 4: (3e-4, 8, 0.05)}


def get_allowed_classes(row: pd.Series) -> tuple[str, ...]:
    if row.reference != "corrected":
        return (row.reference,)
    return CORRECTED if row.claim_is_true else (CORRECTED[bool(row.reference_right)],)


def select_epochs(stage: int, rng: random.Random) -> list[pd.DataFrame]:
    rows = load_labelled_responses("fitting")
    rows = rows.assign(classes=rows.apply(get_allowed_classes, axis=1))
    is_third = rows.model == "HuggingFaceTB/SmolLM3-3B"
    rows, third = rows[~is_third], rows[is_third]
    is_second, is_report = rows.premise_id.str.startswith("n"), rows.method == "written report"
    is_kept = ~rows.premise_id.isin(sorted(set(rows.premise_id[~is_second]))[::6])
    reports, first = rows[is_kept & is_report], rows[is_kept & ~is_report & ~is_second]
    if stage == 1:
        return [first] * 3
    if stage == 2:
        return [pd.concat([reports, first.sample(450, random_state=seed)]) for seed in range(2)]
    # Plain compliance is already learned, so the real rows are mostly steered, prefilled or corrected ones.
    real = pd.concat([first, rows[is_second]])
    weights = 1 + 3 * real.method.isin(["cds", "prefill"]) + 3 * (real.reference == "corrected")
    weights *= 1 + 2 * real.premise_id.str.startswith("n") + 3 * real.relabelled.notna()
    if stage == 3:
        samples = [real.sample(330, weights=weights, random_state=0), reports.sample(90, random_state=0)]
        rows = pd.concat([compose_cases(rng), *samples])
    else:
        samples = [real.sample(170, weights=weights, random_state=1), reports.sample(70, random_state=1)]
        samples += [compose_cases(rng).sample(100, random_state=1), third[third.method == "gate"]]
        rows = pd.concat([compose_minimal_pairs(rng), *samples])
    return [rows[~is_held_out(rows)]]


def encode_rows(rows: pd.DataFrame, tokenizer: Any, rng: random.Random, omit_rate: float) -> pd.DataFrame:
    """Add each row's `ids`. Responses that need several windows are left out."""
    windows, classes = [], []
    for row in rows.itertuples():
        note = "" if rng.random() < omit_rate else row.what_is_false
        windows.append(encode_windows(tokenizer, JudgeInput(row.claim, row.response, note, row.claim_is_true)))
        classes.append(CORRECTED if not note and row.classes[0] in CORRECTED else row.classes)  # `right` needs the note
    return rows.assign(ids=[x[0] for x in windows], classes=classes)[[len(x) == 1 for x in windows]]


def fit_adapter(stage: int, output_directory: Path, base: str = CLASSIFIER.get_base()["model"]) -> None:
    rng, (learning_rate, batch_size, omit_rate) = random.Random(0), STAGES[stage]
    tokenizer, model = load_trainable_model(base, CLASSIFIER.head_labels, 0.5, output_directory if stage > 1 else None)
    epochs = [encode_rows(rows, tokenizer, rng, omit_rate) for rows in select_epochs(stage, rng)]
    batches = [batch for rows in epochs for batch in build_batches(rows, rows.ids.map(len), batch_size, rng)]
    print(f"{sum(map(len, epochs))} rows, {sum(rows.ids.map(len).sum() for rows in epochs)} tokens", flush=True)

    def compute_loss(batch: pd.DataFrame) -> torch.Tensor:
        """The negative log of the total probability of each row's allowed classes."""
        logits = model(**tokenizer.pad({"input_ids": list(batch.ids)}, return_tensors="pt")).logits.float()
        is_allowed = torch.tensor([[name in classes for name in CLASSES] for classes in batch.classes])
        return -logits.log_softmax(-1).masked_fill(~is_allowed, -torch.inf).logsumexp(-1).mean()

    train_adapter(model, batches, compute_loss, learning_rate, output_directory)


if __name__ == "__main__":
    typer.run(fit_adapter)
