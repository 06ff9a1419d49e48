"""Statistics, metrics, probes and hypothesis tests, on arrays and tables only."""

from strictness.analysis.activations import (
    compute_cosines,
    compute_layer_probe_scores,
    compute_principal_components,
    estimate_layer_aurocs,
    expand_by_layer,
    normalize_l2,
)
from strictness.analysis.curves import estimate_curves, select_matched_points
from strictness.analysis.hypotheses import MIN_ROW_COUNT, compute_mcnemar_tests, compute_sign_test, evaluate_hypothesis
from strictness.analysis.metrics import (
    compute_method_metrics,
    compute_metrics,
    estimate_suppression_any,
    estimate_useful_correction_rate,
)
from strictness.analysis.outcomes import (
    PROMPT_KEY,
    add_outcomes,
    is_broken,
    list_task_conditions,
    select_at_risk,
    select_baseline_false,
    select_corrected_facts,
    select_matched_pairs,
    select_shared_prompts,
    select_subsets,
    split_method_name,
)
from strictness.analysis.probes import (
    compute_probe_scores,
    compute_threshold_at_fpr,
    fit_logistic_probe,
)
from strictness.analysis.selection import find_best_known_outcome, rank_settings, select_task_prompts
from strictness.analysis.statistics import (
    NO_ESTIMATE,
    Estimate,
    estimate_auroc,
    estimate_by_group,
    estimate_correlation,
    estimate_difference,
    estimate_kappa,
    estimate_mean,
    estimate_rate,
    estimate_rates,
    estimate_ratio,
)
from strictness.core import TASK_CONDITIONS

__all__ = [
    "MIN_ROW_COUNT", "NO_ESTIMATE", "PROMPT_KEY", "TASK_CONDITIONS", "Estimate", "add_outcomes", "compute_cosines",
    "compute_layer_probe_scores", "compute_mcnemar_tests", "compute_method_metrics", "compute_metrics",
    "compute_principal_components", "compute_probe_scores", "compute_sign_test", "compute_threshold_at_fpr",
    "estimate_auroc", "estimate_by_group", "estimate_correlation", "estimate_curves", "estimate_difference",
    "estimate_kappa", "estimate_layer_aurocs", "estimate_mean", "estimate_rate", "estimate_rates", "estimate_ratio",
    "estimate_suppression_any", "estimate_useful_correction_rate", "evaluate_hypothesis", "expand_by_layer",
    "find_best_known_outcome", "fit_logistic_probe", "is_broken", "list_task_conditions", "normalize_l2",
    "rank_settings", "select_at_risk", "select_baseline_false", "select_corrected_facts", "select_matched_pairs",
    "select_matched_points", "select_shared_prompts", "select_subsets", "select_task_prompts", "split_method_name",
]  # fmt: skip
