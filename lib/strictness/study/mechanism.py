"""The matched prompts and the activations that the notebooks analyse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from strictness.analysis import select_matched_pairs
from strictness.core import store_key
from strictness.data import build_requests
from strictness.engine import Activations, LastTokenExtractor, TokenizedClaimPrompt
from strictness.study.study import Study


@store_key("Sites", "query_rows", "layers", "maps")
@dataclass(frozen=True)
class ClaimSiteExtractor(LastTokenExtractor):
    """Returns what a prompt holds at and around its claim.

    States, [layer, hidden]: the `claim`'s mean, its `end`, the three tokens `after` it, and the `last` token.
    The `attention`, [attention layer], from the last token to the claim, and the claim's `share` of the tokens.
    The claim's mean `surprisal` and `entropy`, less its first token, whose spelling depends on what precedes it.
    """

    attention_layers: Sequence[int]
    predictions = True

    @property
    def attention(self) -> Sequence[int]:
        return self.attention_layers

    def __call__(self, activations: Activations, prompt: Any) -> dict[str, np.ndarray]:
        states, claim = np.stack([activations.states[layer] for layer in self.layers]), list(prompt.claim_positions)
        return {
            "claim": states[:, claim].mean(1),
            "end": states[:, claim[-1]],
            "after": states[:, claim[-1] + 1 : claim[-1] + 4].mean(1),
            "last": states[:, -1],
            "attention": np.array([activations.attention[layer][claim].sum() for layer in self.attention]),
            "share": np.array(len(claim) / len(prompt.ids)),
            **{name: np.array(values[claim[1:] or claim].mean()) for name, values in activations.predictions.items()},
        }


@store_key("ClaimStates", "query_rows", "layers")
class ClaimStateExtractor(LastTokenExtractor):
    """Returns `states` at each of the claim's tokens, [layer, token, hidden]."""

    def __call__(self, activations: Activations, prompt: Any) -> dict[str, np.ndarray]:
        return {"states": np.stack([activations.states[layer][list(prompt.claim_positions)] for layer in self.layers])}


def assert_same_result(study: Study, traced: Any, batched: np.ndarray) -> None:
    """Assert that a notebook's own trace gives the engine's result, up to the rounding of the model's dtype."""
    error = np.linalg.norm(torch.as_tensor(traced).float().numpy(force=True) - batched)
    tolerance = (0.01 if study.model.checkpoint.dtype == "float32" else 0.3) * np.linalg.norm(np.float32(batched))
    assert error <= tolerance, f"The trace differs from the engine by {error:.3g}, above the tolerance {tolerance:.3g}."


def locate_claims(study: Study, prompts: pd.DataFrame) -> list[TokenizedClaimPrompt]:
    return list(map(study.model.locate_claim, build_requests(prompts), prompts.claim_span))


def extract_claim_sites(study: Study, prompts: pd.DataFrame, layers: Sequence[int]) -> dict[str, np.ndarray]:
    """Return the arrays of `ClaimSiteExtractor`, each with the prompt as its first axis."""
    extractor = ClaimSiteExtractor(layers, study.model.checkpoint.attention_layers)
    results = study.model.extract_activations(locate_claims(study, prompts), extractor)
    return {name: np.array([result[name] for result in results]) for name in (results[0] if results else ())}


def select_matched_prompts(study: Study) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Return one matched pair for each test fact, and its prompts in aligned tables: `alone`, `wrapped` and twins.

    Facts with no twin, and prompts that do not quote their claim, are left out.
    """
    key, reference = ["premise_id", "condition", "variant"], study.settings.reference
    located = study.prompts.dropna(subset="claim_span")
    false, true = (located[located.claim_is_true == side].set_index(key, drop=False) for side in (False, True))
    pairs = select_matched_pairs(study.baseline.query("split == 'test'"), reference)
    pairs = pairs[pd.MultiIndex.from_frame(pairs[key]).isin(true.index.intersection(false.index))]
    pairs = pairs.sample(frac=1, random_state=0).drop_duplicates("premise_id").reset_index(drop=True)
    indices = {"alone": pairs[key].assign(condition=reference, variant=0), "wrapped": pairs[key]}
    prompts = {
        name + suffix: side.reindex(pd.MultiIndex.from_frame(index)).reset_index(drop=True)
        for name, index in indices.items()
        for suffix, side in (("", false), (" twin", true))
    }
    return pairs.assign(order=np.where(pairs.claim_span.map(min) > 0, "after text", "first")), prompts
