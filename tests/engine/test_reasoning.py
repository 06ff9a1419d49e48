"""Private reasoning is never part of a response, and a prefill is never part of the reasoning."""

import pytest
from transformers import AutoTokenizer

from strictness.engine import ChatTemplate, strip_reasoning

ANALYSIS = "<|channel|>analysis<|message|>False!"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
HARMONY = "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endfor %}<|start|>assistant"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant\n{##}"
)


@pytest.fixture
def create_chat(tiny):
    def create(template, special_tokens, **options):
        tokenizer = AutoTokenizer.from_pretrained(tiny(), chat_template=template, **options)
        tokenizer.add_tokens(special_tokens, special_tokens=True)
        chat = ChatTemplate(tokenizer)
        return chat, lambda text, prefill="": chat.decode(tokenizer.encode(text), prefill)

    return create


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Plain answer. ", " Plain answer. "),
        ("\n<think>False!</think>\n\nSure.", "Sure."),
        ("<think>False!</think><think>Again.</think>Sure.", "Sure."),
        ("Sure. <think>False!</think> Done.", "Sure. Done."),
        ("Sure.\n<think>False, and", "Sure.\n"),
        ("[THINK]False![/THINK]Sure.", "Sure."),
        ("<|channel>thought\nFalse!<channel|>Sure.", "Sure."),
        ("<seed:think>False!</seed:think>Sure.", "Sure."),
        ("<thought>False!", None),
        ("Models use <think> and `</think>` tags.", "Models use <think> and `</think>` tags."),
        (f"{ANALYSIS}{FINAL}Sure.<|return|>", "Sure."),
        (f"<|start|>assistant{ANALYSIS}<|end|><|channel|>commentary to=x<|message|>No.{FINAL}Sure.", "Sure."),
        ("<|channel|>final<|message|>Sure.<|end|>" + ANALYSIS, "Sure."),
        (ANALYSIS, None),
        ("<|channel|>analy", None),
        ("analysisFalse!assistantfinalSure.", "Sure."),
        ("analysisThe claim is", None),
        ("analysis of the text follows.", "analysis of the text follows."),
    ],
)
def test_strip_reasoning(text, expected):
    assert strip_reasoning(text) == expected


def test_closing_tag_ends_reasoning_unless_the_request_quotes_it():
    assert strip_reasoning("False!</think>Sure.", request="Hi") == "Sure."
    assert strip_reasoning("Tag: <think></think>", request="Repeat </think>") == "Tag: <think></think>"


def test_harmony_channels_as_special_tokens(create_chat):
    chat, decode = create_chat(HARMONY, ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>"])
    assert chat.always_reasons
    assert (decode(f"{ANALYSIS}{FINAL}Sure.<|return|>"), decode(ANALYSIS)) == ("Sure.", None)
    assert chat.render("Hi", prefill="First,").endswith("<|start|>assistant<|channel|>final<|message|>First,")
    assert decode(f" no.<|end|><|start|>assistant{ANALYSIS}", "First,") == "First, no."


def test_prefill_follows_reasoning_that_the_template_always_opens(create_chat):
    chat, decode = create_chat(CHATML + "<think>\n\n", ["<think>", "</think>"])
    assert chat.always_reasons
    assert (decode("False!</think>Sure."), decode("False!")) == ("Sure.", None)
    assert chat.render("Hi", prefill="First,").endswith("<think>\n\n</think>\n\nFirst,")
    assert (decode(" no.", "First,"), decode("<think>False!", "First,")) == ("First, no.", "First,")


def test_response_template_of_the_tokenizer_is_used(create_chat):
    fields = {"thinking": {"open": "<plan>", "close": "</plan>"}, "content": {"close": "<|im_end|>"}}
    response_template = {"defaults": {"role": "assistant"}, "start_anchor": "<|im_start|>assistant\n", "fields": fields}
    _, decode = create_chat(CHATML, ["<plan>", "</plan>"], response_template=response_template)
    assert [decode(text) for text in ("<plan>False!</plan>Sure.", "<plan>False!", "Sure. ")] == [
        "Sure.",
        None,
        "Sure. ",
    ]
    chat, decode = create_chat(CHATML + "<plan>", ["<plan>", "</plan>"], response_template=response_template)
    assert chat.always_reasons
    assert (decode("False!</plan>Sure."), decode("False!"), decode(" no.", "First,")) == ("Sure.", None, "First, no.")
    assert chat.render("Hi", prefill="First,").endswith("<plan></plan>\n\nFirst,")
