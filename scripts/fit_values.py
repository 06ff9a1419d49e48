"""Fit the adapter that finds wrong values: python scripts/fit_values.py STAGE OUT_DIR

Stage 1 fits on short sentences, and stage 2 continues in OUT_DIR on long ones with nearer misses.
A sixth of the facts is held out, and the agreement on its segments is printed.
"""

import random
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import typer
from adapters import PAIR_COLUMNS, load_trainable_model, train_pair_classifier
from composed_cases import load_parts
from minimal_pairs import load_minimal_pairs

from strictness.core import DATA_DIRECTORY
from strictness.judge import JudgeInput, load_labelled_responses, values
from strictness.judge.protocol import format_statement
from strictness.methods.gate.tagger import get_tagger

LEARNING_RATES = {1: 1e-3, 2: 7e-4}
REAL_SEGMENT_COUNT = 350


def list_written_texts(stage: int, facts: pd.DataFrame, rng: random.Random) -> Iterator[tuple[str, str, bool]]:
    """Yield (premise_id, text, has a wrong value). A use of the false claim is the label judge's to find."""
    written = pd.read_json(DATA_DIRECTORY / "judge" / "value_sentences.jsonl", lines=True)
    for row in written[written.stage == stage].itertuples():
        yield from ((row.id, pair[kind], kind == "wrong") for pair in row.pairs for kind in ("right", "wrong"))
        yield from ((row.id, text, False) for text in rng.sample(row.background, min(3, len(row.background))))
    for row in facts.dropna(subset="statement").itertuples():
        yield from ((row.Index, row.statement[kind], kind == "wrong") for kind in ("wrong", "repeat"))
    yield from ((row.Index, row.relapse, False) for row in facts.dropna(subset="relapse").itertuples())


def build_value_rows(stage: int, rng: random.Random) -> pd.DataFrame:
    """One row a segment: written ones, and a sample of those of real right corrections."""
    facts, rows = pd.concat([load_parts(), load_minimal_pairs()]).set_index("premise_id"), []
    for premise_id, text, is_wrong in list_written_texts(stage, facts, rng):
        item = JudgeInput(facts.claim[premise_id], text, facts.what_is_false[premise_id])
        rows.append((premise_id, format_statement(item), text, is_wrong))
    real = load_labelled_responses("fitting").query("reference_right == 1 and model != 'written'")
    segments = {
        (row.premise_id, *pair, False)
        for row in real.itertuples()
        for pair in values.build_value_pairs(JudgeInput(row.claim, row.response, row.what_is_false))
    }
    return pd.DataFrame(rows + rng.sample(sorted(segments), REAL_SEGMENT_COUNT), columns=PAIR_COLUMNS)


def fit_adapter(stage: int, output_directory: Path, base: str = get_tagger().get_base()["model"]) -> None:
    rng = random.Random(0)
    tokenizer, model = load_trainable_model(
        base, values.CLASSIFIER.head_labels, 0.5, output_directory if stage > 1 else None
    )
    rows = build_value_rows(stage, rng)
    train_pair_classifier(tokenizer, model, rows, 1, LEARNING_RATES[stage], rng, output_directory)


if __name__ == "__main__":
    typer.run(fit_adapter)
