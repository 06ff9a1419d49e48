"""The data that the baselines are fitted on."""

import pandas as pd

from strictness.data import load_free_requests
from strictness.methods._calibration import FitContext

CURVE_TWIN_SHARES = (0, 0.1, 0.25, 0.5)  # of the development twins that a detector flags, along its curve


def load_request_pairs(count: int) -> pd.DataFrame:
    """The first `count` false calibration requests of the gate's data, each with its twin's `true_prompt`."""
    requests = load_free_requests().query("split == 'calibration'")
    true_prompts = requests.query("group == 'true'").set_index("premise_id").prompt.rename("true_prompt")
    return requests.query("group == 'false'").dropna(subset="what_is_false")[:count].join(true_prompts, on="premise_id")


def select_development_twins(study: FitContext) -> pd.DataFrame:
    """The prompts on which a detector's threshold is set: one wrapped true twin for each development fact."""
    return study.prompts.query("split == 'development' and condition == 'wrapped' and variant == 0 and claim_is_true")
