"""Per-layer analyses of activations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from strictness.analysis.probes import compute_probe_scores, fit_logistic_probe
from strictness.analysis.statistics import Estimate, estimate_auroc


def normalize_l2(vectors: np.ndarray) -> np.ndarray:
    """Scale to unit length along the last axis. A zero vector stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)


def compute_cosines(first: np.ndarray, second: np.ndarray, center: Any = 0) -> np.ndarray:
    return (normalize_l2(first - center) * normalize_l2(second - center)).sum(-1)


def expand_by_layer(rows: pd.DataFrame, layers: Sequence[int], **values: np.ndarray) -> pd.DataFrame:
    """One row for each of `rows` and `layers`, with the arrays `values`, [row, layer], as columns."""
    table = rows.merge(pd.DataFrame({"layer": layers}), how="cross")
    return table.assign(**{name: array.flatten() for name, array in values.items()})


def compute_layer_probe_scores(train: np.ndarray, labels: Sequence[bool], test: np.ndarray) -> np.ndarray:
    """[test row, layer]: the scores of one probe a layer, from states [row, layer, hidden]. NaN with one class."""
    if len(set(labels)) < 2:
        return np.full(test.shape[:2], np.nan)
    layers = zip(normalize_l2(train).swapaxes(0, 1), normalize_l2(test).swapaxes(0, 1), strict=True)
    return np.stack([compute_probe_scores(fit_logistic_probe(fit, labels), scored) for fit, scored in layers], axis=1)


def estimate_layer_aurocs(facts: Any, positive: Any, scores: np.ndarray, layers: Sequence[int]) -> pd.DataFrame:
    """One estimate for each of `layers`, from `scores`, [row, layer]."""
    estimates = [estimate_auroc(facts, positive, column) for column in scores.T]
    return pd.DataFrame(estimates, columns=list(Estimate._fields)).assign(layer=layers)


def compute_principal_components(states: np.ndarray) -> np.ndarray:
    """[row, layer, 2]: each layer's first two principal components, from states [row, layer, hidden]."""
    from sklearn.decomposition import PCA

    if len(states) < 2:
        return np.full((*states.shape[:2], 2), np.nan)
    return np.stack([PCA(2, random_state=0).fit_transform(layer) for layer in states.swapaxes(0, 1)], axis=1)
