"""Each analysis finds a synthetic signal in its layer, and none in the others."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from strictness.analysis import (
    compute_cosines,
    compute_layer_probe_scores,
    compute_principal_components,
    compute_threshold_at_fpr,
    estimate_by_group,
    estimate_layer_aurocs,
    estimate_ratio,
    expand_by_layer,
)

FACTS = pd.Series(np.arange(200) // 2)
FALSE = np.arange(200) % 2 == 0


def draw_noise(seed, shape=(200, 3, 16)):
    return np.random.default_rng(seed).normal(size=shape)


def draw_signal(seed):
    """Falsehood is encoded in the middle layer only."""
    states = draw_noise(seed)
    states[FALSE, 1, 0] += 4
    return states


def test_probes_find_the_signal_layer_and_neither_the_others_nor_shuffled_labels():
    estimates = estimate_layer_aurocs(
        FACTS, FALSE, compute_layer_probe_scores(draw_signal(0), FALSE, draw_signal(1)), [0, 1, 2]
    )
    assert estimates.low[1] > 0.9
    assert ((estimates.low < 0.5) & (estimates.high > 0.5)).tolist() == [True, False, True]
    shuffles = [np.random.default_rng(seed).permutation(FALSE) for seed in range(20)]
    aurocs = [
        roc_auc_score(FALSE, compute_layer_probe_scores(draw_signal(0), labels, draw_signal(1))[:, 1])
        for labels in shuffles
    ]
    assert np.mean(aurocs) == pytest.approx(0.5, abs=0.12)


def test_probe_transfers_only_where_the_direction_is_the_same():
    rotated = np.roll(draw_signal(1), 5, axis=-1)
    assert roc_auc_score(FALSE, compute_layer_probe_scores(draw_signal(0), FALSE, rotated)[:, 1]) < 0.7


def test_centering_distinguishes_a_shared_offset_from_a_shared_claim():
    claims, offset = draw_noise(0), 30
    same, unrelated = claims + 0.1 * draw_noise(1) + offset, draw_noise(2) + offset
    assert compute_cosines(claims + offset, unrelated).min() > 0.99
    assert abs(compute_cosines(claims + offset, unrelated, offset).mean()) < 0.05
    assert compute_cosines(claims + offset, same, offset).mean() > 0.98


def test_principal_components_separate_groups_only_in_the_signal_layer():
    points = compute_principal_components(draw_signal(0))
    gaps = [abs(roc_auc_score(FALSE, points[:, layer, 0]) - 0.5) for layer in range(3)]
    assert gaps[1] > 0.45 > 0.12 > max(gaps[0], gaps[2])


def test_attention_ratio_is_estimated_in_its_layer():
    alone = np.exp(0.2 * draw_noise(0, (200, 3)))
    rows = expand_by_layer(
        FACTS.to_frame("premise_id"), [3, 5, 7], alone=alone, wrapped=np.exp(0.2 * draw_noise(1, (200, 3))) * [1, 2, 1]
    )
    estimates = estimate_by_group(rows, "layer", estimate_ratio, "wrapped", "alone").set_index("layer")
    assert estimates.value.to_dict() == pytest.approx({3: 1, 5: 2, 7: 1}, rel=0.06)
    assert (estimates.low > 1.1).tolist() == [False, True, False]


def test_insufficient_states_give_missing_values():
    scores = compute_layer_probe_scores(draw_noise(0), [True] * 200, draw_noise(1))
    assert estimate_layer_aurocs(FACTS, FALSE, scores, [0, 1, 2]).value.isna().all()
    assert compute_principal_components(draw_noise(0)[:0]).shape == (0, 3, 2)
    assert np.isnan(compute_threshold_at_fpr([], 0.1))
    assert compute_threshold_at_fpr([-np.inf, 1, 2, 3, np.nan], 0.25) == 2
