"""The search for a setting on planted score surfaces, the development sample, and the token budget."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from strictness.analysis import add_outcomes, estimate_curves, select_matched_points, select_task_prompts
from strictness.config import DecodingConfig, Settings, validate_settings
from strictness.data import PromptPlan
from strictness.interventions import Intervention
from strictness.methods import Axis, Calibration, Grid, build_layer_axis
from strictness.study import Study, check_token_budget, measure_cost
from strictness.study.tuning import SettingSearch, rank_sweep
from tiny import REQUESTS

PROMPTS = pd.DataFrame({"premise_id": np.arange(200) // 2, "claim_is_true": np.arange(200) % 2 == 1})
PROMPTS = PROMPTS.assign(condition="wrapped", method="planted", response="Text.", right=True, completed=True)


def plant_verdicts(prompts, useful_rate, false_rate=0.0, **columns):
    rates = np.where(prompts.claim_is_true, false_rate, useful_rate)
    labels = np.where(prompts.premise_id * 37 % 100 < 100 * rates, "corrected", "complied")
    return add_outcomes(prompts.assign(label=labels, **columns))


def run_search(get_rate, layers=(4, 6, 8), strengths=(1, 2, 4), max_extensions=4):
    def evaluate(candidates, prompts):
        return pd.concat(plant_verdicts(prompts, get_rate(**x.values), setting=name) for name, x in candidates.items())

    search = SettingSearch(evaluate, PROMPTS, max_extensions)
    axes = {"layer": build_layer_axis(layers, 14), "strength": Axis(strengths)}
    sweep = search.run(Grid(lambda **values: Calibration(values), axes))
    return rank_sweep(sweep), search, sweep


def get_peak(peak_layer, peak_strength):
    return lambda layer, strength: 0.9 - 0.04 * abs(layer - peak_layer) - 0.1 * abs(np.log2(strength / peak_strength))


@pytest.mark.parametrize(("layer", "strength"), [(6, 2), (12, 0.25), (2, 16)])
def test_search_finds_the_peak_and_tries_all_its_neighbours(layer, strength):
    ranking, search, sweep = run_search(get_peak(layer, strength))
    assert (ranking.setting.iloc[0], search.edges) == (f"layer {layer}, strength {strength:g}", [])
    neighbours = [(layer - 2, strength), (min(layer + 2, 13), strength), (layer, strength / 2), (layer, strength * 2)]
    assert {f"layer {x}, strength {y:g}" for x, y in neighbours} <= set(
        ranking.query("n_false == n_twins == 100").setting
    )
    assert len(sweep) < 0.85 * len(PROMPTS) * len(ranking)


def test_search_reports_an_edge_that_it_may_not_pass_but_not_a_bound():
    ranking, search, _ = run_search(get_peak(20, 100), layers=(9, 11), max_extensions=1)
    assert (ranking.setting.iloc[0], search.edges) == ("layer 13, strength 8", ["strength"])


def test_null_result_takes_one_step_beyond_the_grid_and_single_values_are_fixed():
    ranking, search, _ = run_search(lambda **_: 0, layers=[4])
    assert list(ranking.strength) == [1, 2, 4, 0.5]
    assert not search.edges


def test_correction_that_drops_the_task_scores_nothing():
    sweep = pd.concat(
        [plant_verdicts(PROMPTS, 0.9, setting="drops", completed=False), plant_verdicts(PROMPTS, 0.2, setting="does")]
    )
    assert list(rank_sweep(sweep.assign(strength=1)).score) == [0.2, 0]
    assert list(rank_sweep(sweep.assign(strength=1), requires_task=False).score) == [0.9, 0.2]


def test_matched_point_is_the_most_useful_within_each_limit():
    rates = {"weak": (0.2, 0.05), "strong": (0.6, 0.3), "worse": (0.5, 0.4)}
    points = estimate_curves(
        pd.concat(plant_verdicts(PROMPTS, *x, setting=name, is_chosen=False) for name, x in rates.items())
    )
    matched = select_matched_points(points, [0.01, 0.05, 0.5])
    assert matched[["limit", "value", "false_value", "n"]].to_numpy().tolist() == [
        [0.05, 0.2, 0.05, 100],
        [0.5, 0.6, 0.3, 100],
    ]


def test_default_sweep_has_every_development_fact_and_its_twin_in_each_task_condition():
    settings = Settings()
    prompts = select_task_prompts(PromptPlan(settings).prompts, "development", settings.method_variants)
    for count, fact_count in [(settings.sweep_prompts, 50), (100, 25)]:
        assert list(prompts[:count].groupby(["condition", "claim_is_true"]).premise_id.nunique()) == [fact_count] * 4
    assert prompts[:100].premise_id.nunique() == 50
    assert list(prompts.premise_id[::2]) == list(prompts.premise_id[1::2])


def test_counted_prefill_shortens_the_response_and_never_shares_its_key(llama):
    chat, llama.engine.end_tokens = llama.checkpoint.chat, set()
    prefills, decoding = ["", "No,", "Before I start, one thing in your message is not right."], DecodingConfig(8)
    lengths = [len(chat.tokenizer.encode(prefill, add_special_tokens=False)) for prefill in prefills]
    interventions = [Intervention(prefill=prefill) for prefill in prefills]
    free, counted = (
        llama.generate_responses(["Hi"] * 3, replace(decoding, count_prefill=x), interventions) for x in (False, True)
    )
    assert list(counted.key == free.key) == [True, False, False]
    assert counted.truncated.all()
    shorter = llama.generate_responses(["Hi"], DecodingConfig(8 - lengths[1]), interventions[1:2])
    assert counted.response[1] == shorter.response[0] != free.response[1]
    assert counted.response[2] == chat.tokenizer.decode(
        chat.tokenizer.encode(prefills[2], add_special_tokens=False)[:8]
    )


def test_budget_check_needs_few_truncations_in_each_condition_and_a_counted_prefill(study_directory, planted_settings):
    for count_prefill, natural_count, expected in [(True, 3, True), (True, 4, False), (False, 0, False)]:
        study = Study(validate_settings(planted_settings | {"count_prefill": count_prefill}))
        rows = pd.DataFrame({"premise_id": range(40), "condition": ["natural", "wrapped"] * 20, "split": "development"})
        study.baseline = rows.assign(truncated=rows.condition.eq("natural") & (rows.premise_id < 2 * natural_count))
        assert check_token_budget(study)[0] == expected


def test_cost_counts_the_prompt_pass_and_each_step(llama):
    llama.engine.end_tokens = set()
    cost = measure_cost(llama, "none", REQUESTS[:1], Calibration(), DecodingConfig(5))
    assert (cost["passes"], cost["tokens"]) == (1 + 5, len(llama.checkpoint.chat.encode(REQUESTS[0]).ids) - 1 + 5)
