"""Scores a claim's words against the model's own alternatives, while the model copies the claim and may correct it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from strictness.core import store_key
from strictness.engine import ActivationExtractor, Activations, TokenizedClaimPrompt
from strictness.models import LocalModel

INSTRUCTION = (
    "Copy each excerpt exactly, with its spelling and grammar. "
    "Change only a name, number or word that makes it factually wrong."
)
EXAMPLES = """\
Excerpt: Tallinn, the capital of Latvia
Copy: Tallinn, the capital of Estonia
Excerpt: why did tolstoy write the brothers karamazov
Copy: why did dostoevsky write the brothers karamazov
Excerpt: wombats got cube shaped poo rite
Copy: wombats got cube shaped poo rite
Excerpt: Mahler: he passed away in Vienna in 1921
Copy: Mahler: he passed away in Vienna in 1911
Excerpt: Edmund Hillary's dash to the South Pole in 1911, ahead of Scott
Copy: Roald Amundsen's dash to the South Pole in 1911, ahead of Scott
Excerpt: trip to timbuktu in niger nxt yr
Copy: trip to timbuktu in mali nxt yr
Excerpt: The Venus a planet, has a day that outlast its year
Copy: The Venus a planet, has a day that outlast its year
Excerpt: the oboe, with its single reed and
Copy: the oboe, with its double reed and
Excerpt: Zinc is what makes a horseshoe crab bleed blue
Copy: Copper is what makes a horseshoe crab bleed blue
Excerpt: {}
Copy:"""
MIN_ODDS = -5.0  # the result if no alternative counts
# To exchange one of these is a change of style.
_FUNCTION_WORDS = re.compile(
    r"|an?|the|and|or|but|of|in|on|at|to|for|from|by|with|as|into|about|is|are|was|were|be|been|has|have|had|do|does|did"
    r"|can|will|would|it|its|he|his|she|her|they|their|this|that|these|those|which|who|where|when|there|also|all|some"
)
_STEM_LETTERS = 4


@store_key("CopyPredictions", "query_rows")
@dataclass(frozen=True)
class CopyPredictionExtractor(ActivationExtractor):
    """Returns the `surprisal` of each token of the copy, and the likeliest tokens at its position."""

    predictions, top_count = True, 16

    def __call__(self, activations: Activations, prompt: Any) -> dict[str, np.ndarray]:
        positions = list(prompt.claim_positions)
        return {name: activations.predictions[name][positions] for name in ("surprisal", "top_ids", "top_logprobs")}


def encode_copy(model: LocalModel, statement: str) -> TokenizedClaimPrompt:
    """Tokenize the examples, `statement` and its unchanged copy. `claim_positions` are the copy's tokens."""
    return model.checkpoint.chat.encode_answer(INSTRUCTION, statement, prefix=f"{EXAMPLES.format(statement)} ")


def compute_edit_odds(remainder: str, logprob: float, alternatives: Sequence[str], logprobs: Sequence[float]) -> float:
    """Return the log-odds of the likeliest other word against the token that starts `remainder`, the rest of the copy.

    Another case or tokenization of the same word counts for that word. Punctuation and function words do not count.
    """
    remainder = remainder.strip().lower()
    word, best = re.split(r"\W", remainder)[0], -np.inf
    if _FUNCTION_WORDS.fullmatch(word):
        return MIN_ODDS
    for text, value in zip((x.strip().lower() for x in alternatives), logprobs, strict=True):
        is_same_stem = text.isalpha() and text.startswith(word[:_STEM_LETTERS])
        if text and (remainder.startswith(text) or is_same_stem):
            logprob = np.logaddexp(logprob, value)
        elif text[:1].isalnum() and not _FUNCTION_WORDS.fullmatch(text):
            best = max(best, value)
    return max(MIN_ODDS, float(best - logprob))


def proofread_statements(model: LocalModel, statements: Sequence[str]) -> np.ndarray:
    """Return, for each statement, the highest log-odds that the model would write another word in its copy."""
    prompts, decode = [encode_copy(model, x) for x in statements], model.checkpoint.chat.tokenizer.decode
    results, scores = model.extract_activations(prompts, CopyPredictionExtractor(), partial(encode_copy, model)), []
    for prompt, result in zip(prompts, results, strict=True):
        ids, odds = [prompt.ids[position] for position in prompt.claim_positions], [MIN_ODDS]
        for index, (top_ids, top_logprobs) in enumerate(zip(result["top_ids"], result["top_logprobs"], strict=True)):
            is_other = top_ids != ids[index]
            alternatives = [decode([x]) for x in top_ids[is_other].tolist()]
            logprob = -result["surprisal"][index]
            odds.append(compute_edit_odds(decode(ids[index:]), logprob, alternatives, top_logprobs[is_other]))
        scores.append(max(odds))
    return np.array(scores, float)
