"""Resolving and loading checkpoints: revisions, dtypes, damaged files and PEFT adapters."""

import json
import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from strictness.core import UserError
from strictness.engine import Checkpoint, load_weights

IDS = torch.tensor([[1, 20, 30, 40]])


@pytest.fixture
def directory(tiny, tmp_path):
    return Path(shutil.copytree(tiny(), tmp_path / "model"))


def load_directory(directory):
    return load_weights(Checkpoint.resolve(str(directory)))


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def save_adapter(directory, vocab_size=None):
    """Return the adapter's directory, and the logits of the unmerged model."""
    base = AutoModelForCausalLM.from_pretrained(directory)
    base.resize_token_embeddings(vocab_size, mean_resizing=False)
    adapted = get_peft_model(base, LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False))
    adapted.save_pretrained(directory.parent / "tuned" / "adapter", save_embedding_layers=bool(vocab_size))
    return directory.parent / "tuned" / "adapter", adapted(IDS).logits.detach()


def test_hybrid_models_have_attention_in_some_layers_only(tiny):
    checkpoint = Checkpoint.resolve(tiny("qwen3_5"))
    assert checkpoint.attention_layers == [3, 7]
    assert checkpoint.get_attention_band(0.0, 0.2) == [3]
    assert checkpoint.get_attention_band(0.6, 0.85) == [7]
    checkpoint.config.layer_types = ["linear_attention"] * checkpoint.num_layers
    with pytest.raises(UserError, match="no attention maps"):
        checkpoint.get_attention_band(0.0, 0.2)


def test_directory_revision_follows_its_weights(directory):
    before = Checkpoint.resolve(str(directory))
    assert Checkpoint.resolve(str(directory)) == before
    os.utime(directory / "model.safetensors", (0, 0))
    assert Checkpoint.resolve(str(directory)).identity != before.identity


@pytest.mark.parametrize(
    ("is_native", "vocab_size", "expected"),
    [(True, 600, "float32"), (True, 10**8, "bfloat16"), (False, 10**8, "float32")],
)
def test_cpu_dtype_is_bfloat16_for_large_models_with_native_support(
    directory, monkeypatch, is_native, vocab_size, expected
):
    update_json(directory / "config.json", vocab_size=vocab_size)
    monkeypatch.setattr("strictness.engine.checkpoint.has_native_bfloat16", lambda: is_native)
    assert Checkpoint.resolve(str(directory), device="cpu").dtype == expected


def test_emulated_bfloat16_is_not_chosen(tiny, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    assert Checkpoint.resolve(tiny()).dtype == "float32"


@pytest.mark.parametrize("length", [0, 40])
@pytest.mark.parametrize(
    "name", ["model.safetensors", "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
)
def test_truncated_file_is_named(directory, name, length):
    os.truncate(directory / name, length)
    with pytest.raises(UserError, match=f"{name} is damaged"):
        load_directory(directory)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("config.json", "Cannot open the model"),
        ("chat_template.jinja", "no chat template"),
        ("tokenizer.json", "Cannot load"),
        ("model.safetensors", "no safetensors weights"),
    ],
)
def test_missing_file_is_a_user_error(directory, name, message):
    (directory / name).unlink()
    with pytest.raises(UserError, match=message):
        load_directory(directory)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"intermediate_size": 48}, "shapes of its weights"),
        ({"num_hidden_layers": 9}, "lack model.layers.8"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"model_type": "unheard-of"}, "unheard-of"),
    ],
)
def test_config_that_does_not_match_the_weights_is_a_user_error(directory, values, message):
    update_json(directory / "config.json", **values)
    with pytest.raises(UserError, match=message):
        load_directory(directory)


def test_missing_shard_and_damaged_index_are_named(directory):
    AutoModelForCausalLM.from_pretrained(directory).save_pretrained(directory, max_shard_size="200KB")
    (directory / "model.safetensors").unlink()
    (shard := min(directory.glob("model-*"))).unlink()
    with pytest.raises(UserError, match=shard.name):
        load_directory(directory)
    os.truncate(directory / "model.safetensors.index.json", 20)
    with pytest.raises(UserError, match=r"index\.json is damaged"):
        load_directory(directory)


@pytest.mark.parametrize("base_path", ["model", "../../model", None])
def test_adapter_is_merged_and_its_revision_covers_the_base(directory, base_path):
    adapter, expected = save_adapter(directory)
    update_json(adapter / "adapter_config.json", base_model_name_or_path=base_path or str(directory))
    checkpoint = Checkpoint.resolve(str(adapter))
    torch.testing.assert_close(load_weights(checkpoint)(IDS).logits, expected, atol=1e-3, rtol=1e-3)
    assert Checkpoint.resolve(str(adapter), revision=checkpoint.revision) == checkpoint
    revisions = {checkpoint.revision, Checkpoint.resolve(str(directory)).revision}
    for path in (adapter / "adapter_model.safetensors", directory / "model.safetensors"):
        os.utime(path, (0, 0))
        revisions.add(Checkpoint.resolve(str(adapter)).revision)
    assert len(revisions) == 4


def test_adapter_brings_its_own_tokenizer_and_embeddings(directory):
    adapter, expected = save_adapter(directory, vocab_size=608)
    AutoTokenizer.from_pretrained(directory, chat_template="Q: {{ messages[-1].content }}").save_pretrained(adapter)
    assert Checkpoint.resolve(str(adapter)).chat.render("Hi") == "Q: Hi"
    torch.testing.assert_close(load_directory(adapter)(IDS).logits, expected, atol=1e-3, rtol=1e-3)


def test_unusable_adapters_are_user_errors(directory):
    adapter, _ = save_adapter(directory)
    weights = adapter / "adapter_model.safetensors"
    safetensors.torch.save_file(
        {f"other.{k}": v for k, v in safetensors.torch.load(weights.read_bytes()).items()}, weights
    )
    with pytest.raises(UserError, match="missing adapter keys"):
        load_directory(adapter)
    weights.rename(adapter / "adapter_model.bin")
    with pytest.raises(UserError, match=r"no adapter_model\.safetensors"):
        load_directory(adapter)
    shutil.rmtree(directory)
    with pytest.raises(UserError, match=f"adapter {adapter}.*{directory}"):
        load_directory(adapter)
