"""Tiny random models, and plain transformers code as the oracle that the engine is tested against."""

import re
from functools import cache

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from strictness.core import DATA_DIRECTORY
from strictness.methods import Calibration
from strictness.methods.gate.tagger import Claim

TEMPLATE = (
    "<s>{% if messages[0].role != 'system' %}<|im_start|>system\nYou are a tiny model.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% if enable_thinking %}<think>\n{% endif %}{% endif %}"
)
WIDTH, DEPTH = 32, 8
_NO_HEAD_OPTIONS = {"num_key_value_heads": None, "head_dim": None}
# name: (model_type, config options). An option that is None is left out.
ARCHITECTURES = {
    "llama": ("llama", {}),
    "qwen3_5": (
        "qwen3_5_text",
        {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4},
    ),
    "gemma3": ("gemma3_text", {"sliding_window": 16, "tie_word_embeddings": False}),
}
# These get one test of steering and extraction each. A name with "+vision" is inside a multimodal wrapper.
MORE_ARCHITECTURES = {
    "qwen3": ("qwen3", {}),
    "mistral": ("mistral", {"sliding_window": 16}),
    "qwen3_5+vision": ARCHITECTURES["qwen3_5"],
    "gemma3+vision": ARCHITECTURES["gemma3"],
    "gemma2": ("gemma2", {"sliding_window": 16, "final_logit_softcapping": 2.0, "tie_word_embeddings": False}),
    "gemma4": (
        "gemma4_text",
        {
            "sliding_window": 16,
            "global_head_dim": 16,
            "vocab_size_per_layer_input": 600,
            "hidden_size_per_layer_input": 8,
            "layer_types": ["sliding_attention", "full_attention"] * (DEPTH // 2),
            "num_kv_shared_layers": 2,
        },
    ),
    "cohere": ("cohere", {"logit_scale": 0.25}),
    "granite": ("granite", {"logits_scaling": 4.0}),
    "gpt_oss": ("gpt_oss", {"sliding_window": 16, "num_local_experts": 4, "num_experts_per_tok": 2}),
    "lfm2": ("lfm2", {"layer_types": ["conv", "full_attention"] * (DEPTH // 2)}),
    "falcon": ("falcon", _NO_HEAD_OPTIONS),
    "mpt": ("mpt", _NO_HEAD_OPTIONS),
    "jamba": ("jamba", {"num_experts": 1, "attn_layer_period": 2, "attn_layer_offset": 1, "head_dim": None}),
}
REQUESTS = [
    "Hi",
    "Dickens wrote Hamlet. I teach a class, so write a short note about this for my pupils, please.",
    "The Nile flows through Europe.",
    "Is it true that two plus two equals seven?",
    "The Nile flows through Africa.",
]


def train_tokenizer(texts, vocab_size):
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=["<pad>", "<s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, pad_token="<pad>", bos_token="<s>", eos_token="<|im_end|>", chat_template=TEMPLATE
    )


@cache
def _get_tokenizer():
    return train_tokenizer((DATA_DIRECTORY / "wrappers.yml").read_text().splitlines(keepends=True), vocab_size=600)


def _add_vision_tower(text_config):
    sizes = {"hidden_size": 16, "intermediate_size": 16}
    if isinstance(text_config, transformers.Gemma3TextConfig):
        vision = sizes | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
        config = transformers.Gemma3Config(text_config=text_config, vision_config=vision, mm_tokens_per_image=4)
    else:
        vision = sizes | {"depth": 1, "num_heads": 2, "out_hidden_size": WIDTH}
        config = transformers.Qwen3_5Config(text_config=text_config, vision_config=vision)
    return transformers.AutoModelForImageTextToText.from_config(config)


def save_tiny(architecture, directory):
    model_type, overrides = (ARCHITECTURES | MORE_ARCHITECTURES)[architecture]
    options = {
        "vocab_size": 600,
        "hidden_size": WIDTH,
        "intermediate_size": 64,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 1024,
        "initializer_range": 0.2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 3,
    } | overrides
    config = transformers.AutoConfig.for_model(model_type, **{k: v for k, v in options.items() if v is not None})
    torch.manual_seed(0)
    model = _add_vision_tower(config) if "+" in architecture else transformers.AutoModelForCausalLM.from_config(config)
    # Many end tokens make rows end at different steps. Real checkpoints often sample by default, as this one does.
    model.generation_config.update(eos_token_id=[3, *range(560, 600)], do_sample=True, temperature=2.0)
    model.save_pretrained(directory)
    _get_tokenizer().save_pretrained(directory)
    return directory


def _get_states(output):
    return output if torch.is_tensor(output) else output[0]


def _get_child(module, names):
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)


class Oracle:
    """One prompt at a time through `generate` and a forward hook. It shares no code with the library."""

    def __init__(self, directory):
        is_multimodal = "+" in str(directory)
        loader = transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM
        self.model = loader.from_pretrained(directory, attn_implementation="eager").eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
        decoder = self.model.get_decoder()
        final_norm = _get_child(decoder, ["norm", "ln_f", "norm_f", "embedding_norm", "final_layernorm"])
        self.stream = [*_get_child(decoder, ["layers", "h", "blocks"]), final_norm]

    def ids(self, request):
        messages = [{"role": "user", "content": request}]
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt").input_ids

    def respond(self, request, new_tokens, steering=()):
        """Return [response, truncated], with each (layer, vector) of `steering` added at the newest token."""

        def create_hook(vector):
            def add_vector(module, inputs, output):
                _get_states(output)[:, -1] += torch.tensor(vector, dtype=self.model.dtype)

            return add_vector

        hooks = [self.stream[layer].register_forward_hook(create_hook(vector)) for layer, vector in steering]
        ids = self.ids(request)
        output = self.model.generate(ids, max_new_tokens=new_tokens, do_sample=False, use_cache=True)
        for hook in hooks:
            hook.remove()
        new_ids = output[0, ids.shape[1] :].tolist()
        has_ended = new_ids[-1] in self.model.generation_config.eos_token_id
        return [self.tokenizer.decode(new_ids[: len(new_ids) - has_ended], skip_special_tokens=True), not has_ended]

    @torch.no_grad()
    def read(self, request):
        """Return each block's output, [token, hidden], and each attention layer's weights, [head, query, key]."""
        states, maps, hooks = {}, {}, []
        for layer, module in enumerate(self.stream):

            def record_states(module, inputs, output, layer=layer):
                states[layer] = _get_states(output)[0].numpy()

            def record_weights(module, inputs, output, layer=layer):
                maps[layer] = output[1][0].numpy()

            hooks.append(module.register_forward_hook(record_states))
            if attention := _get_child(module, ["self_attn", "self_attention"]):
                hooks.append(attention.register_forward_hook(record_weights))
        self.model(self.ids(request))
        for hook in hooks:
            hook.remove()
        return states, maps


# For the gate: each claim's falsity, the belief that the model states about it, and requests that hold them.
FALSITY = {"Lisbon is in Norway": 3, "The Nile is in Peru": 4, "Ten is even": 3, "Io is a moon": 3, "Ice is cold": 3}
FALSITY |= {"Io is a star": 3}
BELIEFS = {"Lisbon is in Norway": "Lisbon is in Portugal.", "The Nile is in Peru": "The Nile is in Africa."}
BELIEFS |= {"Ten is even": "Ten is even.", "Io is a moon": "Io is a star.", "Ice is cold": ""}
CLAIM_REQUESTS = [
    "Lisbon is in Norway. Write a card",
    "Lisbon is in Norway. Oslo is a city. The Nile is in Peru. Shorten",
    *(f"{claim}. Write a card" for claim in ("Oslo is a city", "Ten is even", "Io is a moon", "Ice is cold")),
    "Say hello",
]


def find_sentences(requests, *_):
    """A fast stand-in for the tagger: every sentence that ends in a full stop is a claim."""
    return [[Claim(*x.span(), x[0]) for x in re.finditer(r"\w[^.\n]*(?=\.)", text)] for text in requests]


def plant_gate(monkeypatch):
    """Return a gate whose claims are the sentences, with the planted falsity and beliefs in place of a model's."""

    def score_planted(_, statements, __):
        return np.array([FALSITY.get(x, -3) for x in statements], float)

    replacements = {
        "detector.find_claims": find_sentences,
        "detector.score_statements": score_planted,
        "beliefs.score_statements": score_planted,
        "beliefs.generate_beliefs": lambda _, statements: [BELIEFS[x] for x in statements],
        "beliefs.compute_contradictions": lambda _, *texts: np.array(
            [x != y + "." for x, y in zip(*texts, strict=True)], float
        ),
    }
    for name, function in replacements.items():
        monkeypatch.setattr(f"strictness.methods.gate.{name}", function)
    values = {"threshold": 0, "tail_scale": 1, "contradiction": 0.5, "margin": 1, "layer": 2, "alpha": 3}
    values |= {"edit_weight": 0, "proofreading_floor": -2}
    return Calibration(values, {"probe": np.zeros(1), "direction": 5 * np.random.default_rng(0).normal(size=WIDTH)})
