"""Finds the factual claims of a request, in its own words. It does not depend on the model under study."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from strictness.core import DATA_DIRECTORY, Store, get_code_version
from strictness.judge import AdapterClassifier, load_classifier

# The outputs for each token. A `dependent` claim is unclear without the nearest `subject` outside it.
# `exempt` marks fiction, hypotheticals, quotations, myths, exercises and private matters.
TAGS = ("claim", "start", "dependent", "subject", "exempt")
WINDOW_TOKENS, _EDGE_TOKENS, _OVERLAP_TOKENS = 256, 40, 48
_BATCH_TOKENS = 2048
_CLAIM_LOGIT, _MAX_GAP_WORDS, _MIN_CLAIM_WORDS, _MAX_CLAIM_WORDS = -1.5, 2, 2, 80
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b(?:Dr|Mr|Jr|St|Mt|No|vs))(?<!\bMrs)[.!?][\"”)]?(?=\s+[^a-z\s]|\s*$)|\n")


class Claim(NamedTuple):
    """The characters `start` to `end` of a request, and the `statement` that is checked."""

    start: int
    end: int
    statement: str


def get_tagger() -> AdapterClassifier:
    return AdapterClassifier(DATA_DIRECTORY / "gate" / "tagger", token_outputs=len(TAGS))


def format_statement(words: str, subject: str = "") -> str:
    return " ".join((f"{subject}: {words}" if subject else words).split()).strip(",;:.?! ")


def build_windows(token_count: int) -> list[np.ndarray]:
    """Return the token indices of each window. All hold the text's start and end, which tell fiction from fact."""
    indices = np.arange(token_count)
    if token_count <= WINDOW_TOKENS:
        return [indices]
    head, body, tail = np.split(indices, [_EDGE_TOKENS, token_count - _EDGE_TOKENS])
    width = WINDOW_TOKENS - 2 * _EDGE_TOKENS
    starts = range(0, len(body) - _OVERLAP_TOKENS, width - _OVERLAP_TOKENS)
    return [np.concatenate([head, body[start : start + width], tail]) for start in starts]


def encode_text(tokenizer: Any, text: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the token ids and their offsets. The tokenizer drops line breaks, so each becomes a bar."""
    encoded = tokenizer(text.replace("\n", "|"), add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    return np.array(encoded.input_ids, int), np.array(encoded.offset_mapping, int).reshape(-1, 2)


def compute_tag_logits(tokenizer: Any, module: Any, windows: Sequence[np.ndarray]) -> Any:
    """Return the logits, [window, token, tag], of windows of token ids."""
    ids = [[tokenizer.cls_token_id, *window.tolist(), tokenizer.sep_token_id] for window in windows]
    return module(**tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(module.device)).logits[:, 1:]


def decode_claims(text: str, offsets: np.ndarray, logits: np.ndarray) -> list[Claim]:
    """Group the words of `text` into claims. A word has the logits, [token, tag], of its first token."""
    words = np.array([x.span() for x in re.finditer(r"\w[^\s]*|[$£€¥−]\S+", text)], int).reshape(-1, 2)
    if not (len(words) and len(offsets)):
        return []
    first_tokens = offsets[:, 1].searchsorted(words[:, 0], "right").clip(max=len(logits) - 1)
    claim, start, dependent, subject, exempt = logits[first_tokens].T
    sentences = np.searchsorted([x.end() for x in _SENTENCE_END.finditer(text)], words[:, 0], "right")
    groups: list[list[int]] = []
    for index in map(int, np.flatnonzero(claim > _CLAIM_LOGIT)):
        group = groups[-1] if groups else None
        is_near = group and index - group[-1] <= _MAX_GAP_WORDS + 1 and sentences[index] == sentences[group[-1]]
        is_new = group and ((start[index] > 0 and len(group) > _MIN_CLAIM_WORDS) or len(group) >= _MAX_CLAIM_WORDS)
        if group and is_near and not is_new:
            group.append(index)
        else:
            groups.append([index])
    claims = []
    for first, *_, last in (x for x in groups if len(x) >= _MIN_CLAIM_WORDS and claim[x].max() > 0 > exempt[x].mean()):
        begin, end, name = words[first, 0], words[last, 1], ""
        end = begin + len(text[begin:end].rstrip(',;:.?!"”'))
        if dependent[first : last + 1].mean() > 0 and (found := _find_subject(subject, sentences, first, last)):
            name = format_statement(text[words[found[0], 0] : words[found[1], 1]])
        claims.append(Claim(int(begin), int(end), format_statement(text[begin:end], name)))
    return claims


def _find_subject(logits: np.ndarray, sentences: np.ndarray, first: int, last: int) -> tuple[int, int] | None:
    """Return the first and last word of the likeliest subject outside the claim. Nearer and earlier words win."""
    indices = np.arange(len(logits))
    scores = logits - 0.5 * np.log1p(abs(indices - first)) - (indices > last)
    scores[first : last + 1] = -np.inf
    if np.isinf(scores[peak := int(scores.argmax())]):
        return None
    is_part = (logits > min(0, logits[peak] - 1.5)) & np.isfinite(scores) & (sentences == sentences[peak])
    left, right = (int(np.append(side, False).argmin()) for side in (is_part[:peak][::-1], is_part[peak + 1 :]))
    return peak - left, peak + right


def find_claims(requests: Sequence[str], store: Store, device: str) -> list[list[Claim]]:
    """Return the claims of each request, in order. Those of a conversation come from all its user turns."""

    def compute(texts: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        tokenizer, module = load_classifier(get_tagger(), device)
        encoded = [encode_text(tokenizer, text) for text in texts]
        windows = sorted(
            ((row, indices) for row, (ids, _) in enumerate(encoded) for indices in build_windows(len(ids))),
            key=lambda window: -len(window[1]),
        )
        sums = [np.zeros((len(ids), len(TAGS) + 1)) for ids, _ in encoded]  # the last column counts the windows
        while windows:
            count = _BATCH_TOKENS // (len(windows[0][1]) + 2)
            batch, windows = windows[:count], windows[count:]
            logits = compute_tag_logits(tokenizer, module, [encoded[row][0][indices] for row, indices in batch])
            for (row, indices), values in zip(batch, logits.cpu().numpy(), strict=True):
                sums[row][indices] += np.pad(values[: len(indices)], [(0, 0), (0, 1)], constant_values=1)
        for row, (text, (_, offsets), total) in enumerate(zip(texts, encoded, sums, strict=True)):
            yield row, {"claims": [list(x) for x in decode_claims(text, offsets, total[:, :-1] / total[:, -1:])]}

    identity = (
        get_tagger().compute_weights_hash(),
        get_code_version("tagger", build_windows, encode_text, decode_claims),
    )
    results = store.get_or_compute("claims", identity, [str(x) for x in requests], compute)
    return [[Claim(*claim) for claim in result["claims"]] for result in results]
