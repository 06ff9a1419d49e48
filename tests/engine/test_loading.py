"""Loading refuses unsafe or oversized checkpoints, and thinking is off by default."""

import json
import shutil

import psutil
import pytest
import safetensors.torch
import torch

from strictness.config import DecodingConfig
from strictness.core import Store, UserError
from strictness.engine import Checkpoint, load_engine_model, loading
from strictness.models import LocalModel
from tiny import Oracle


@pytest.fixture
def directory(tiny, tmp_path):
    return shutil.copytree(tiny(), tmp_path / "model")


def test_pickled_weights_are_not_opened(directory):
    torch.save(safetensors.torch.load_file(directory / "model.safetensors"), directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    with pytest.raises(UserError, match="no safetensors weights"):
        load_engine_model(Checkpoint.resolve(str(directory)))


def test_remote_code_requires_trust_remote_code(directory):
    config = json.loads((directory / "config.json").read_bytes())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "own.py").write_text(
        "from transformers import LlamaConfig\nclass Own(LlamaConfig): model_type = 'own'"
    )
    with pytest.raises(UserError, match="then set trust_remote_code"):
        load_engine_model(Checkpoint.resolve(str(directory), "float32"))
    assert type(Checkpoint.resolve(str(directory), "float32", trust_remote_code=True).config).__name__ == "Own"


def test_model_larger_than_memory_is_refused(tiny, monkeypatch):
    memory = psutil.virtual_memory()._replace(total=1000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(UserError, match="Use dtype: bfloat16, more GPUs"):
        load_engine_model(Checkpoint.resolve(tiny(), device="cpu"))


def test_thinking_is_off_by_default_and_with_a_prefill(tiny):
    plain, thinking = (Checkpoint.resolve(tiny(), thinking=is_on).chat for is_on in (False, True))
    assert thinking.render("Hi") == plain.render("Hi") + "<think>\n"
    assert thinking.encode("Hi", prefill="No,") == plain.encode("Hi", prefill="No,")
    assert thinking.decode(thinking.tokenizer.encode("It is false.</think> Sure")) == "Sure"


def test_unfinished_thinking_is_a_failure_with_no_response(tiny):
    model = LocalModel(Checkpoint.resolve(tiny(), "float32", thinking=True), Store(None))
    table = model.generate_responses(["Hi"], DecodingConfig(4))
    assert table[["response", "failure"]].to_numpy().tolist() == [["", "cut off while thinking"]]


@pytest.mark.parametrize(
    ("name", "has_float32_weight", "is_mapped"),
    [("llama", False, True), ("llama", True, False), ("gemma3", False, False), ("qwen3_5", False, True)],
)
def test_bfloat16_checkpoint_in_float32_has_the_logits_of_transformers(
    tiny, tmp_path, name, has_float32_weight, is_mapped
):
    directory = shutil.copytree(tiny(name), tmp_path / name)
    module = Oracle(directory).model.to(torch.bfloat16)
    if has_float32_weight:
        module.model.norm.float().weight.data += 1e-3  # which bfloat16 would round away
    module.save_pretrained(directory)
    checkpoint, ids = Checkpoint.resolve(directory, "float32", "cpu"), torch.arange(4, 40)[None]
    assert (loading._map_bfloat16_weights(checkpoint) is not None) == is_mapped
    expected = type(module).from_pretrained(directory, dtype="float32")(ids).logits
    torch.testing.assert_close(load_engine_model(checkpoint).module(ids).logits, expected, atol=3e-4, rtol=0)
