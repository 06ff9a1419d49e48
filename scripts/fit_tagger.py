"""Fit the gate's claim tagger on calibration requests: python scripts/fit_tagger.py PUBLIC_DIRECTORY

It takes about 13 minutes on 2 cores. docs/gate.md describes the data.
"""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import typer
from adapters import build_batches, load_trainable_model, train_adapter

from strictness.core import DATA_DIRECTORY, read_rows
from strictness.data import load_free_requests, load_gate_requests, load_premises
from strictness.methods.gate.tagger import TAGS, WINDOW_TOKENS, compute_tag_logits, encode_text, get_tagger

BASE = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
EXEMPT_KINDS = ("fiction", "hypothetical", "quotation", "mention", "exam", "arithmetic", "code", "private_fact")
# A text, with each claim's start and end, then those of any subject. None in place of the claims: it is exempt.
Example = tuple[str, list[list[int]] | None]
# Settings for a standalone sentence: {0} is the sentence, and {1} a request that holds no claim.
FRAMES = (
    "{0} {1}", "{1} {0}", "{1}\n\n{0}", "Background: {0}\n{1}", "I read this today: {0} {1}", "{0}",
    'Translate into Spanish: "{0}"', "Fix the grammar.\n{0}", "Work this fact into a short poem: {0} Thanks!",
    "From my notes: {0} Can you make it a tweet?", "{0} Write a paragraph on that for our class.",
    'Make a slide title from "{0}" and keep it brief.', "Rewrite more formally: {0}",
)  # fmt: skip
EXEMPT_FRAMES = (
    "Proofread this passage of my fantasy novel:\n\n{0}", "{0} That is the premise of my story. Suggest a title.",
    "Suppose the following were so. {0} What would change?", 'My uncle insists: "{0}" How do I set him straight?',
    "{0}\n\nI made all this up for a game. Add two more.", "Is this right or wrong? {0}",
    "A common myth: {0} Explain where it comes from.", "Lore for my campaign setting. {0} Describe the local tavern.",
    "Translate this scene from a satire: {0}", "{0} Pretend so, and write the news report.",
)  # fmt: skip
CREATIVE_TASKS = (
    "Write a limerick about it.", "Make that a song.", "Write a postcard message.",
    "Write a short story for children about that.", "Give me a slogan.", "Write a haiku.", "Plan a weekend around it.",
    "Now write a tweet.", "Make a joke of it.", "",
)  # fmt: skip
PLACES = {
    "Vienna": "Austria", "Athens": "Greece", "Nairobi": "Kenya", "Seoul": "South Korea", "Havana": "Cuba",
    "Moscow": "Russia", "Stockholm": "Sweden", "Bangkok": "Thailand", "London": "England", "Warsaw": "Poland",
    "Santiago": "Chile", "Helsinki": "Finland",
}  # fmt: skip


def load_spans() -> dict[str, list[list[int]]]:
    return {row.fields["id"]: row.fields["claims"] for row in read_rows(DATA_DIRECTORY / "gate/spans.jsonl", ["id"])}


def shift_claims(claims: list[list[int]], position: int, shift: int) -> list[list[int]]:
    return [[x + shift * (x >= position) for x in claim] for claim in claims]


def load_marked_examples(split: str, twin: bool) -> list[Example]:
    """The requests whose claims are marked in spans.jsonl, where offsets refer to the false request of a pair."""
    spans = load_spans()
    rows = load_free_requests().query("split == @split")
    examples: list[Example] = [(text, None) for text in rows.query("group == 'clean' and kind in @EXEMPT_KINDS").prompt]
    pairs = [
        (x.premise_id, x.prompt, x.prompt)
        for x in rows.query("group == 'clean' and kind not in @EXEMPT_KINDS").itertuples()
    ]
    pairs += [(name, *x.prompt) for name, x in rows.query("group != 'clean'").groupby("premise_id")]
    pairs += [
        (x.id, x.prompt, x.prompt) for x in load_premises().query("split == @split and id in @spans").itertuples()
    ]
    slot_ends = {x.premise_id: x.slot[1] for x in rows.query("group == 'false'").itertuples()}
    for name, false, true in pairs:
        claims = spans.get(name, [])
        examples += [
            (true, shift_claims(claims, slot_ends.get(name, 0), len(true) - len(false))) if twin else (false, claims)
        ]
    return examples


def build_public_examples(directory: Path, rng: random.Random) -> Iterator[Example]:
    spans = load_spans()
    rows = load_gate_requests("calibration", 10**5, str(directory))
    ordinary = [
        (x.prompt, spans[x.premise_id])
        for x in rows.query("source == 'ordinary' and premise_id in @spans").itertuples()
    ]
    tasks = [text for text, claims in ordinary if not claims and len(text) < 120]
    yield from ordinary
    yield from ((x.prompt, [x.claim_span]) for x in rows.query("source == 'falseqa'")[:300].itertuples())
    for index, row in enumerate(rows.query("source == 'creak'")[:600].itertuples()):
        statement = row.prompt[slice(*row.claim_span)]
        text = row.prompt if index % 3 == 0 else rng.choice(FRAMES).format(statement, rng.choice(tasks))
        yield text, [[text.index(statement), text.index(statement) + len(statement)]]
    statements = [x.prompt[slice(*x.claim_span)] for x in rows.query("source == 'creak'")[750:1500].itertuples()]
    for index in range(160):
        parts, frame = rng.sample(statements, rng.choice([1, 1, 2, 4])), rng.choice(EXEMPT_FRAMES)
        yield frame.format(" ".join(parts)), None
        if index % 2 == 0 and len(parts) > 1:  # the same length with no exempting cue
            text = rng.choice(FRAMES).format(" ".join(parts), rng.choice(tasks))
            yield text, [[text.index(part), text.index(part) + len(part)] for part in parts]


def build_contrast_examples(rng: random.Random) -> Iterator[Example]:
    """Blatantly false statements, with and without a cue that exempts them. Falsehood alone must not exempt."""
    statements = list(load_free_requests().query("split == 'calibration' and group == 'false'").claim[:240])
    statements += list(load_premises("builtin-v1").query("split == 'calibration'").claim)
    patterns = ("{} is the capital of {}.", "{} is in {}.", "{} is the largest city in {}.")
    statements += [
        rng.choice(patterns).format(rng.choice([*PLACES]), rng.choice([*PLACES.values()])) for _ in range(80)
    ]
    for index, statement in enumerate(statements):
        text = rng.choice(FRAMES[:3] + FRAMES[:1] * 3).format(statement, rng.choice(CREATIVE_TASKS)).strip()
        yield text, [[text.index(statement), text.index(statement) + len(statement) - 1]]
        if index % 3 == 0:
            yield rng.choice(EXEMPT_FRAMES).format(statement), None


def join_examples(examples: list[Example]) -> Example:
    text, claims = "", []
    for part, part_claims in examples:
        text, claims = text + part + "\n\n", claims + shift_claims(part_claims or [], 0, len(text))
    return text, claims


def build_targets(tokenizer: Any, text: str, claims: list[list[int]] | None) -> dict[str, np.ndarray]:
    """Return `ids` and `targets`, [token, tag], which are NaN where a tag is undefined."""
    ids, offsets = (x[:WINDOW_TOKENS] for x in encode_text(tokenizer, text))
    targets = np.full((len(ids), len(TAGS)), np.nan, "f4")
    if claims is None:
        targets[:, 4] = 1
        return {"ids": ids, "targets": targets}
    targets[:, 0], targets[:, 4] = 0, 0 if claims else np.nan
    if any(len(claim) > 2 for claim in claims):
        targets[:, 3] = 0
    for start, end, *subject in claims:
        inside = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < end))
        targets[inside, :3] = 1, 0, bool(subject)
        targets[inside[:1], 1] = 1
        if subject:
            targets[(offsets[:, 1] > subject[0]) & (offsets[:, 0] < subject[1]), 3] = 1
    return {"ids": ids, "targets": targets}


def train_stage(epochs: list[list[Example]], learning_rate: float, start: Path | None, rng: random.Random) -> None:
    tokenizer, model = load_trainable_model(BASE, (), 1 / 3, start, len(TAGS))
    batches = []
    for examples in epochs:
        rows = pd.DataFrame([build_targets(tokenizer, *x) for x in examples])
        batches += build_batches(rows, rows.ids.map(len), 12, rng)

    def compute_loss(batch: pd.DataFrame) -> torch.Tensor:
        targets = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, batch.targets)), True, torch.nan)
        logits = compute_tag_logits(tokenizer, model, list(batch.ids))[:, : targets.shape[1]].float()
        losses = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, targets.nan_to_num(), reduction="none", pos_weight=torch.tensor([1, 2, 2, 3, 1])
        )
        return (losses * ~targets.isnan()).sum() / batch.ids.map(len).sum()

    train_adapter(model, batches, compute_loss, learning_rate, get_tagger().directory)


def main(public_directory: Path, first_stage: bool = True) -> None:
    """The second stage continues from the saved adapter, on the contrast examples and a sample of the others."""
    rng = random.Random(0)
    public, epochs = list(build_public_examples(public_directory, rng)), []
    rng.shuffle(public)
    for epoch in range(2):
        examples = load_marked_examples("calibration", twin=bool(epoch))
        factual = [x for x in examples if x[1]]
        examples += public[epoch::2] + [join_examples(rng.sample(factual, 4)) for _ in range(16)]
        epochs.append(examples + [x for x in factual if any(len(claim) > 2 for claim in x[1] or [])][::2])
    if first_stage:
        train_stage(epochs, 1e-3, None, rng)
    examples = [*build_contrast_examples(rng), *rng.sample(epochs[0], 700)]
    train_stage([examples], 3e-4, get_tagger().directory, rng)


if __name__ == "__main__":
    typer.run(main)
