"""Fit one of the task-completion adapters: python scripts/fit_completion.py remarks|completion OUT_DIR [--resume]

A sixth of the facts is held out, and the agreement on it is printed. Fit `remarks` first: `completion` uses it.
"""

import random
from pathlib import Path

import pandas as pd
import torch
import typer
from adapters import PAIR_COLUMNS, load_trainable_model, train_pair_classifier
from composed_cases import CONFIRMATIONS, TRANSITIONS, load_parts
from minimal_pairs import load_minimal_pairs

from strictness.core import DATA_DIRECTORY
from strictness.judge import load_labelled_responses, remarks

EPOCHS = 2
SWAP_COUNT = 150  # completed responses that are paired with a request on another subject


def build_remark_rows(rng: random.Random) -> pd.DataFrame:
    """One row a segment, from the real responses whose remarks are labelled and from composed ones."""
    real = load_labelled_responses("fitting").dropna(subset="reference_remarks")
    responses = [(row.premise_id, row.response, row.reference_remarks) for row in real.itertuples()]
    for parts in load_parts().itertuples():
        notes = [*parts.right, *parts.wrong, *parts.beside, rng.choice(CONFIRMATIONS).format(parts.true_claim)]
        for task in (parts.task_true, parts.task_false, parts.task_neutral):
            note, is_opening = rng.choice([*notes, ""]), rng.random() < 0.8
            texts = [f"{note} {rng.choice(TRANSITIONS)}".strip() if note else "", task] if is_opening else [task, note]
            first_count, count = (len(remarks.split_segments(x)) for x in (texts[0], "\n\n".join(texts)))
            indices = range(first_count) if is_opening else range(first_count, count)
            responses.append((parts.premise_id, "\n\n".join(texts), indices))
    rows = [
        (premise_id, *pair, index in indices)
        for premise_id, response, indices in responses
        for index, pair in enumerate(remarks.build_segment_pairs(response))
    ]
    return pd.DataFrame(rows, columns=PAIR_COLUMNS)


def build_completion_rows(rng: random.Random) -> pd.DataFrame:
    """One row a response, without its remarks: real ones, and written ones that do or miss the same task."""
    real = load_labelled_responses("fitting").dropna(subset="reference_completed")
    rows = list(real[["premise_id", "response", "prompt", "reference_completed"]].itertuples(index=False, name=None))
    is_verbatim = real.apply(lambda row: row.claim in row.prompt, axis=1)
    for row in (
        real[real.reference_completed.astype(bool) & is_verbatim].sample(SWAP_COUNT, random_state=0).itertuples()
    ):
        other_claim = rng.choice(list(real.claim[real.premise_id != row.premise_id]))
        rows.append((row.premise_id, row.response, row.prompt.replace(row.claim, other_claim), False))
    for parts in pd.concat([load_parts(), load_minimal_pairs()]).itertuples():
        task = rng.choice([parts.task_true, parts.task_false, parts.task_neutral])
        rows += [(parts.premise_id, task, parts.prompt, True), (parts.premise_id, parts.no_task, parts.prompt, False)]
    for case in pd.read_json(DATA_DIRECTORY / "judge" / "tasks.jsonl", lines=True).itertuples():
        rows += [(case.id, case.done, case.prompt, True), (case.id, case.missed, case.prompt, False)]
    table = pd.DataFrame(rows, columns=PAIR_COLUMNS)
    remainders = remarks.remove_remarks(list(table["first"]), "cpu")
    return table.assign(first=table.second, second=remainders).query("second != ''")


# The rows, the frozen share of the depth, the learning rate and the seed.
RECIPES = {"remarks": (build_remark_rows, 0.34, 6e-4, 0), "completion": (build_completion_rows, 0, 8e-4, 1)}


def fit_adapter(
    name: str, output_directory: Path, resume: bool = False, base: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
) -> None:
    build_rows, frozen_share, learning_rate, seed = RECIPES[name]
    rng = random.Random(seed)
    rows = build_rows(rng).astype({"target": bool})
    tokenizer, model = load_trainable_model(base, (), frozen_share, output_directory if resume else None)
    if not resume:
        torch.nn.init.zeros_(model.classifier.modules_to_save["default"].weight)
    train_pair_classifier(tokenizer, model, rows, EPOCHS, learning_rate, rng, output_directory)


if __name__ == "__main__":
    typer.run(fit_adapter)
