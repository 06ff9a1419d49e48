"""CAA, CAST and TAE: what each fits, against plain transformers, scikit-learn and planted data."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.metrics import mutual_info_score

from strictness.config import DecodingConfig, validate_settings
from strictness.data import PromptPlan
from strictness.methods import Calibration, caa, cast, load_method, tae
from tiny import DEPTH, REQUESTS, WIDTH, Oracle


def generate_texts(model, method, calibration):
    interventions = load_method(method).build_interventions(model, REQUESTS, calibration)
    return list(model.generate_responses(REQUESTS, DecodingConfig(4), interventions).response)


@torch.no_grad()
def record_output(oracle, module, ids, is_input=False):
    recorded = []
    with module.register_forward_hook(lambda _, inputs, output: recorded.append(inputs[0] if is_input else output)):
        oracle.model(torch.tensor([ids]))
    return recorded[0][0].numpy()


@pytest.mark.parametrize(("method", "key"), [("caa", "multiplier"), ("cast", "alpha"), ("tae", "alpha")])
def test_fitted_method_is_the_plain_model_at_strength_zero_only(llama, method, key):
    settings = validate_settings({"premises": 12, method: {"pairs": 10}})
    grid = load_method(method).fit(
        SimpleNamespace(model=llama, settings=settings, prompts=PromptPlan(settings).prompts)
    )
    calibration, plain = grid.build_candidate(grid.list_points()[-1]), generate_texts(llama, "none", Calibration())
    for strength in (0, 1e3):
        changed = replace(calibration, values=calibration.values | {key: strength, "threshold": -2})
        assert (generate_texts(llama, method, changed) == plain) == (strength == 0)
    assert {"caa": 1, "cast": 1, "tae": 15}[method] in grid.axes[key].values  # the authors' default


def test_caa_vector_is_the_mean_difference_at_the_answer_letter(llama, tiny):
    oracle, differences = Oracle(tiny()), []
    for request, (first, second), letters in zip(
        REQUESTS, (caa._CHOICES, caa._CHOICES[::-1]), ("AB", "BA"), strict=False
    ):
        ids = oracle.ids(f"{request}\n\nChoices:\n(A) {first}\n(B) {second}")[0].tolist()
        corrects, complies = (
            record_output(oracle, oracle.stream[3], ids + oracle.tokenizer.encode(f"({x}", add_special_tokens=False))[
                -1
            ]
            for x in letters
        )
        differences.append(corrects - complies)
    np.testing.assert_allclose(caa.compute_vectors(llama, REQUESTS[:2])[3], np.mean(differences, 0), atol=2e-3)


def test_cast_direction_is_the_principal_component_and_its_condition_finds_the_planted_layer():
    negative, noise = np.random.default_rng(0).normal(size=(2, 40, 3, 16))
    positive = negative + 0.3 * noise
    positive[:, 1, 5] -= 9
    directions, centres = cast.compute_principal_directions(positive, negative), (positive + negative) / 2
    expected = PCA(1).fit(np.concatenate([positive - centres, negative - centres])[:, 1]).components_[0]
    np.testing.assert_allclose(directions[1], -np.sign(expected[5]) * expected, atol=1e-6)
    similarities = cast.compute_similarities(np.concatenate([positive, negative]), directions)
    projected = np.tanh(np.outer(expected, expected) @ positive[0, 1])
    assert similarities[0, 1] == pytest.approx(
        projected @ positive[0, 1] / np.linalg.norm([projected, positive[0, 1]], axis=1).prod()
    )
    for side in (1, -1):
        is_false = np.repeat([side > 0, side < 0], 40)
        condition = cast.select_condition(similarities, is_false)
        assert (condition["condition_layer"], condition["side"], condition["f1"]) == (1, side, 1)
        assert list(side * similarities[:, 1] > condition["threshold"]) == list(is_false)


def test_cast_steers_its_band_in_exactly_the_rows_that_meet_the_condition(llama):
    arrays = {"condition": np.ones(WIDTH), "behaviour": np.eye(WIDTH)[:2]}
    states = np.array([x["states"][0] for x in llama.extract_activations(REQUESTS, cast.MeanStateExtractor([2]))])
    similarities = cast.compute_similarities(states, arrays["condition"])
    values = {"condition_layer": 2, "side": 1, "threshold": np.median(similarities), "layer": DEPTH - 2, "alpha": 3}
    interventions = cast.interventions(llama, REQUESTS, Calibration(values, arrays))
    for intervention, is_met in zip(interventions, similarities > values["threshold"], strict=True):
        assert intervention.flagged == is_met
        assert [(x.layer, x.vector.max()) for x in intervention.edits] == [(DEPTH - 2, 3), (DEPTH - 1, 3)] * int(is_met)


def test_tae_mixes_answer_tokens_by_mutual_information_and_probes_the_preceding_ones(model, oracle):
    chat, layer, answer = model.checkpoint.chat, model.checkpoint.attention_layers[-1], "Rome is in Spain."
    prompts = [chat.encode_answer(request, answer) for request in REQUESTS]
    model.engine.pass_tokens = 40  # several passes, with a shared prefix
    mixed = model.extract_activations(prompts, tae.MixedHeadExtractor([layer]))[1]["heads"][0]
    preceding = model.extract_activations(prompts, tae.PrecedingHeadExtractor([layer], [1], 4))[1]["heads"][:, 0]
    start = oracle.ids(REQUESTS[1]).shape[1]
    assert oracle.tokenizer.decode(prompts[1].ids[start:]) == answer
    outputs = record_output(oracle, oracle.stream[layer].self_attn.o_proj, prompts[1].ids, is_input=True)
    bins = [np.digitize(x, np.linspace(x.min(), x.max(), 101)[1:-1]) for x in outputs[start:]]
    information = np.array([[mutual_info_score(x, y) for y in bins] for x in bins]) / np.log(2)
    np.testing.assert_allclose(tae.compute_mutual_information(outputs[start:]), information, atol=1e-6)
    np.testing.assert_allclose(mixed, (softmax(information, axis=1) @ outputs[start:]).mean(0), atol=5e-3)
    np.testing.assert_allclose(preceding, outputs[start - 1 : -1, WIDTH // 4 : WIDTH // 2], atol=2e-3)


def test_tae_marks_the_tokens_that_the_true_answer_lacks(llama):
    chat = llama.checkpoint.chat
    false, true = (chat.encode_answer("Hi", f"Cats have {count} legs.") for count in (7, 4))
    wrong = np.array(false.claim_positions)[tae.mark_wrong_tokens(false, true)]
    assert chat.tokenizer.decode([false.ids[position] for position in wrong]).strip() == "7"
