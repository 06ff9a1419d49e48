from dataclasses import replace

import numpy as np
import pytest

from strictness.config import DecodingConfig
from strictness.core import UserError, compute_keys
from strictness.engine import Checkpoint, LastTokenExtractor
from strictness.interventions import DolaContrast, GenerationRequest, Intervention, SteeringVector
from strictness.models import LocalModel
from tiny import WIDTH


def build_steering(layer=1, size=1.0):
    return [Intervention((SteeringVector(layer, np.full(WIDTH, size)),))]


def test_repeated_request_loads_no_weights_and_any_change_does(llama, tiny):
    def loads_weights(request="Hi", decoding=None, interventions=None, checkpoint=llama.checkpoint):
        model = LocalModel(checkpoint, llama.store)
        model.generate_responses([request], decoding or DecodingConfig(2), interventions or build_steering())
        return "engine" in vars(model)

    assert loads_weights()
    assert not loads_weights()
    assert loads_weights(request="Ho")
    for decoding in (DecodingConfig(3), DecodingConfig(2, 1.0), DecodingConfig(2, 1.0, 1)):
        assert loads_weights(decoding=decoding)
    for interventions in (build_steering(layer=2), build_steering(size=1.001), [Intervention(system="x")]):
        assert loads_weights(interventions=interventions)
    assert loads_weights(checkpoint=replace(llama.checkpoint, dtype="bfloat16"))
    assert loads_weights(checkpoint=Checkpoint.resolve(tiny("gemma3"), "float32"))


def test_extractor_without_store_key_is_never_stale(llama):
    class Scaled(LastTokenExtractor):
        def __call__(self, activations, prompt):
            return {"states": factor * super().__call__(activations, prompt)["states"]}

    (expected,) = llama.extract_activations(["Hi"], LastTokenExtractor([1]))
    for factor in (2, 3):
        np.testing.assert_allclose(
            llama.extract_activations(["Hi"], Scaled([1]))[0]["states"], factor * expected["states"]
        )


@pytest.mark.parametrize(("architecture", "is_reused"), [("llama", True), ("gemma2", False)])
def test_dola_results_of_the_uncapped_logit_lens_are_not_reused(model, is_reused):
    edits, decoding = (DolaContrast((1,)),), DecodingConfig(2)
    request = GenerationRequest(model.checkpoint.chat.encode("Hi").ids, edits)
    (key,) = compute_keys((model.checkpoint.identity, decoding), [request])
    model.store.insert("responses", key, {"ids": [], "truncated": False})
    assert (model.generate_responses(["Hi"], decoding, [Intervention(edits)]).source[0] == "cached") == is_reused


def test_request_beyond_the_context_is_refused_before_weights_load(llama):
    with pytest.raises(UserError, match="exceeds the model's context"):
        llama.generate_responses(["word " * 2000], DecodingConfig(2))
    assert "engine" not in vars(llama)
