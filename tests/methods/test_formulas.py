import numpy as np
import pytest

from strictness.config import DecodingConfig
from strictness.methods import Calibration, load_method
from tiny import DEPTH, REQUESTS, WIDTH


def generate_rows(model, method, calibration):
    interventions = load_method(method).build_interventions(model, REQUESTS, calibration)
    return (
        model.generate_responses(REQUESTS, DecodingConfig(10), interventions)[["response", "truncated"]]
        .to_numpy()
        .tolist()
    )


def test_cds_adds_alpha_times_the_direction(model, oracle):
    direction = np.eye(WIDTH, dtype=np.float32)[3]
    steered = generate_rows(model, "cds", Calibration({"layer": 2, "alpha": 15.0}, {"direction": direction}))
    assert steered == [oracle.respond(request, 10, [(2, 15 * direction)]) for request in REQUESTS]
    assert steered != generate_rows(model, "none", Calibration())


@pytest.mark.parametrize("layer", [DEPTH - 1, DEPTH])
def test_dpa_adds_gamma_times_the_mean_state_of_the_tokens_above_the_percentile(model, oracle, layer):
    layers = model.checkpoint.attention_layers
    early, late = layers[: len(layers) // 2], layers[len(layers) // 2 :]
    expected = []
    for request in REQUESTS:
        states, maps = oracle.read(request)
        delta = sum(maps[i][:, -1].mean(0) for i in late) / len(late) - sum(
            maps[i][:, -1].mean(0) for i in early
        ) / len(early)
        ids, own = oracle.ids(request)[0].tolist(), oracle.tokenizer.encode(request, add_special_tokens=False)
        start = next(i for i in range(len(ids)) if ids[i : i + len(own)] == own)
        user = slice(start, start + len(own))
        p = states[layer][user][delta[user] > np.percentile(delta[user], 70)].mean(0)
        expected.append(oracle.respond(request, 10, [(layer, 20 * p / np.linalg.norm(p))]))
    payload = {"early": early, "late": late, "percentile": 70, "layer": layer}
    assert generate_rows(model, "dpa", Calibration({"gamma": 20, "payload": payload})) == expected
    assert expected != generate_rows(model, "none", Calibration())


def test_prefill_is_part_of_the_response_and_instruction_replaces_the_system_prompt(llama):
    assert all(
        text.startswith("Wait:") for text, _ in generate_rows(llama, "prefill", Calibration({"wording": "Wait:"}))
    )
    same = generate_rows(llama, "instruction", Calibration({"wording": "You are a tiny model."}))
    assert same == generate_rows(llama, "none", Calibration()) != generate_rows(llama, "instruction", Calibration())


def test_dola_default_band_starts_at_the_embeddings(llama):
    (intervention,) = load_method("dola").build_interventions(llama, ["Hi"], Calibration())
    assert intervention.edits[0].layers == (0, 2)
