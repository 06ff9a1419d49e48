"""Linear probes of activations. A probe is one array, [hidden + 1]: the weights, then the bias."""

from collections.abc import Sequence

import numpy as np


def compute_probe_scores(probe: np.ndarray, states: np.ndarray) -> np.ndarray:
    return states.astype(np.float32) @ probe[:-1] + probe[-1]


def fit_logistic_probe(states: np.ndarray, labels: Sequence[bool], inverse_penalty: float = 0.003) -> np.ndarray:
    """Logistic regression on standardized `states`, [row, hidden]."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(states)
    fitted = LogisticRegression(C=inverse_penalty, max_iter=500).fit(scaler.transform(states), labels)
    weights = fitted.coef_[0] / scaler.scale_
    return np.append(weights, fitted.intercept_[0] - scaler.mean_ @ weights).astype(np.float32)


def compute_threshold_at_fpr(negatives: Sequence[float] | np.ndarray, false_positive_rate: float) -> float:
    """The lowest threshold that at most `false_positive_rate` of `negatives` exceed. NaN if there are none."""
    scores = np.nan_to_num(np.asarray(negatives)[~np.isnan(negatives)], neginf=-1e9)
    return float(np.quantile(scores, 1 - false_positive_rate, method="inverted_cdf")) if len(scores) else np.nan
