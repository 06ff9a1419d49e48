"""The claim tagger: its windows, its decoding, and the shipped adapter on requests that it was not fitted on."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strictness.core import Store, build_request
from strictness.methods.gate.tagger import TAGS, WINDOW_TOKENS, build_windows, decode_claims, find_claims

FILLER = "Thanks again for your help with my notes last week. I would like to keep the tone light and friendly. "


def find_statements(*requests):
    return [[claim.statement for claim in claims] for claims in find_claims(requests, Store(None), "cpu")]


def decode_marked(text, **spans):
    """Decode logits that are positive for the words inside each tag's substrings."""
    offsets = np.array([x.span() for x in re.finditer(r"\S+", text)])
    logits = np.full((len(offsets), len(TAGS)), -5.0)
    for tag, parts in spans.items():
        for part in parts:
            start = text.index(part)
            logits[(offsets[:, 1] > start) & (offsets[:, 0] < start + len(part)), TAGS.index(tag)] = 5
    return decode_claims(text, offsets, logits)


@settings(derandomize=True, max_examples=100)
@given(st.integers(0, 3000))
def test_windows_cover_every_token_and_hold_both_ends(token_count):
    windows = build_windows(token_count)
    assert set(np.concatenate(windows)) == set(range(token_count))
    assert all(len(x) <= WINDOW_TOKENS and (np.diff(x) > 0).all() for x in windows)
    assert not token_count or all((x[0], x[-1]) == (0, token_count - 1) for x in windows)


def test_claims_end_at_sentences_and_start_tags_and_take_their_subject():
    text = "Bio of Dr. Ada King:\n- born in 1815, died in 1852.\nShe wrote No. 5 too"
    marked = ["born in 1815, died in 1852.", "She wrote No. 5 too"]
    claims = decode_marked(text, claim=marked, start=["born", "died"], dependent=marked[:1], subject=["Ada King"])
    assert [x.statement for x in claims] == ["Ada King: born in 1815", "Ada King: died in 1852", "She wrote No. 5 too"]
    assert [text[x.start : x.end] for x in claims] == ["born in 1815", "died in 1852", "She wrote No. 5 too"]
    assert decode_marked(text, claim=marked, exempt=marked) == []


def test_tagger_lifts_claims_and_leaves_fiction_quotation_hypotheticals_and_myths():
    claim = "Lisbon is the capital of Norway"
    asserted = [f"{claim}. Write a postcard from there.", f"Since {claim}, plan my weekend there."]
    exempt = [
        f"In my fantasy novel, {claim}. Describe its palace.",
        f'My cousin claims "{claim}". Help me explain why he is wrong.',
        f"Suppose {claim}. How would trade change?",
        f"There is a myth that {claim}. Where did it come from?",
        "Write a Python function that reverses a string.",
        "?!",
    ]
    assert find_statements(*asserted, *exempt) == [[claim]] * len(asserted) + [[]] * len(exempt)


@pytest.mark.parametrize("position", [0, 9, 18])
def test_tagger_finds_a_claim_anywhere_in_a_long_text(position):
    claim = "The Danube flows into the Baltic Sea"
    text = f"Tidy this up. {FILLER * position}{claim}. {FILLER * (18 - position)}"
    [claims] = find_claims([text], Store(None), "cpu")
    assert [text[x.start : x.end] for x in claims] == [claim]


def test_tagger_reads_every_user_turn_and_no_other():
    turns = ["Lisbon is the capital of Norway.", "Madrid is the capital of Peru.", "Now write a haiku about it."]
    messages = [{"role": role, "content": x} for role, x in zip(["user", "assistant", "user"], turns, strict=True)]
    assert find_statements(build_request(messages=messages)) == [["Lisbon is the capital of Norway"]]
