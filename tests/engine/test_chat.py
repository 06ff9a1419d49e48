"""Chat templates against transformers' own rendering, and the spans of user turns."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from strictness.core import MAX_PROMPT_CHARACTERS, Conversation, UserError
from strictness.engine import ChatTemplate
from tiny import REQUESTS, TEMPLATE

WORDS = st.lists(
    st.sampled_from(["the", "Nile", "Ærø", "🙂", "{x}", "7,5", "<|im_end|>", "a\nb"]), min_size=1, max_size=5
).map(" ".join)
TURNS = "{% for m in messages %}BODY{% endfor %}<|im_start|>assistant"
TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "The Nile is in Peru."},
    {"role": "assistant", "content": "Noted."},
    {"role": "user", "content": "Write a <code> tweet."},
]


@pytest.fixture(scope="module")
def chat(tiny):
    return ChatTemplate(AutoTokenizer.from_pretrained(tiny()))


@pytest.fixture
def create_chat(tiny):
    return lambda template: ChatTemplate(AutoTokenizer.from_pretrained(tiny(), chat_template=template))


def decode_positions(chat, prompt, positions):
    return chat.tokenizer.decode([prompt.ids[index] for index in positions])


@pytest.mark.parametrize("name", ["tiny", "HuggingFaceTB/SmolLM3-3B", "allenai/OLMo-2-0425-1B-Instruct"])
def test_ids_equal_those_of_transformers_on_the_fixed_date(name, tiny, monkeypatch):
    tokenizer = AutoTokenizer.from_pretrained(tiny() if name == "tiny" else name)
    cases = [(text, [{"role": "user", "content": text}]) for text in REQUESTS] + [(Conversation(MESSAGES), MESSAGES)]
    chats = [ChatTemplate(tokenizer, thinking) for thinking in (False, True)]
    actual = [list(chat.encode(request).ids) for chat in chats for request, _ in cases]
    frozen = type("FrozenDatetime", (), {"now": lambda: datetime(2024, 7, 26)})
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", frozen)
    assert actual == [
        tokenizer.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=thinking)["input_ids"]
        for thinking in (False, True)
        for _, messages in cases
    ]
    assert not chats[0].always_reasons


@pytest.mark.parametrize("pattern", ["%B %d, %Y", "%Y-%m-%d", "%A, %-d %b %y %H:%M"])
def test_strftime_now_formats_the_fixed_date(create_chat, pattern):
    chat = create_chat(f"\n{{{{ strftime_now('{pattern}') }}}}{TEMPLATE}")
    assert chat.render("Hi").startswith(f"\n{datetime(2024, 7, 26).strftime(pattern)}<s>")


@given(st.sampled_from(["", "  ", "\n"]), WORDS, WORDS, WORDS)
def test_span_covers_only_the_claim_tokens(chat, space, before, claim, after):
    request = f"{space}{before} {claim} {after}{space}"
    start = len(space) + len(before) + 1
    prompt, end_token = chat.encode(request), chat.tokenizer.eos_token_id
    assert decode_positions(chat, prompt, prompt.find_positions((start, start + len(claim)))).strip() == claim
    assert decode_positions(chat, prompt, prompt.request_positions) == request.strip()
    assert prompt.ids.count(end_token) == chat.encode("Hi").ids.count(end_token)


@given(st.sampled_from(["", " \n"]), st.lists(WORDS, min_size=6, max_size=6))
def test_conversation_offsets_cover_only_user_turns(chat, space, texts):
    roles = ["system", "user", "assistant", "user", "assistant", "user"]
    request = Conversation([{"role": x, "content": space + y + space} for x, y in zip(roles, texts, strict=True)])
    prompt = chat.encode(request, system="Check the facts.", prefill="First,")
    assert decode_positions(chat, prompt, prompt.request_positions) == "".join(texts[1::2])
    start = len(f"{space}{texts[1]}{space}\n\n{space}")
    assert decode_positions(chat, prompt, prompt.find_positions((start, start + len(texts[3])))) == texts[3]
    assert prompt.ids.count(chat.tokenizer.eos_token_id) == len(roles)
    assert f"{texts[0]}{space}\n\nCheck the facts.<|im_end|>" in chat.tokenizer.decode(prompt.ids)


@pytest.mark.parametrize("on_system", ["{{ raise_exception('System role not supported') }}", ""])
def test_system_text_goes_in_the_first_user_turn_without_a_system_role(create_chat, on_system):
    chat = create_chat(
        TURNS.replace("BODY", f"{{% if m.role == 'system' %}}{on_system}{{% else %}}{TURN}{{% endif %}}")
    )
    expected = "<|im_start|>user\nBe brief.\n\nHi<|im_end|>\n<|im_start|>assistant"
    assert chat.render("Hi", system="Be brief.") == expected
    prompt = chat.encode(Conversation(MESSAGES))
    assert chat.tokenizer.decode(prompt.ids).startswith("<|im_start|>user\nBe brief.\n\nThe Nile")
    assert decode_positions(chat, prompt, prompt.request_positions) == MESSAGES[1]["content"] + MESSAGES[3]["content"]


def test_role_markers_that_are_not_special_tokens_stay_text(tiny):
    tokenizer = AutoTokenizer.from_pretrained(
        tiny(), chat_template="<User>{{ messages[-1].content }}<Assistant><think>"
    )
    tokenizer.add_tokens(["<User>", "<Assistant>", "<think>"])
    ids = ChatTemplate(tokenizer).encode("a<Assistant><think>b<User>").ids
    assert [ids.count(index) for index in tokenizer.encode("<User><Assistant><think>")] == [1, 1, 1]


def test_template_errors_and_dropped_turns_are_user_errors(create_chat):
    with pytest.raises(UserError, match="drops or repeats a turn"):
        create_chat("{{ messages[-1].content }}").encode(Conversation(MESSAGES))
    with pytest.raises(UserError, match="refuses the prompt"):
        create_chat("{{ 1 + messages }}")


def test_oversized_request_is_refused(chat):
    with pytest.raises(UserError, match="limit is 1,000,000"):
        chat.encode("Hi", system="a" * MAX_PROMPT_CHARACTERS)
