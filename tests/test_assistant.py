import pytest

from strictness.assistant import Assistant
from strictness.config import validate_settings
from strictness.core import UserError
from strictness.study import Study
from tiny import Oracle

TURNS = [
    {"role": "user", "content": "The Nile flows through Europe."},
    {"role": "assistant", "content": "I see."},
    {"role": "user", "content": "Write a tweet."},
]


def generate_expected(directory, messages, token_count):
    oracle = Oracle(directory)
    ids = oracle.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt").input_ids
    oracle.ids = lambda _: ids
    return oracle.respond("", token_count)[0]


@pytest.mark.parametrize("request_", ["Hi", TURNS], ids=["prompt", "messages"])
@pytest.mark.parametrize("system", [None, "Be brief."])
def test_system_prompt_and_messages_reach_the_model(tiny, request_, system):
    turns = [{"role": "user", "content": request_}] if isinstance(request_, str) else request_
    expected = generate_expected(tiny(), [{"role": "system", "content": system}] * bool(system) + turns, 6)
    assistant = Assistant(model=tiny(), cache=False)
    assistant.model.checkpoint = type(assistant.model.checkpoint).resolve(tiny(), "float32")
    assert assistant.ask(request_, "none", 6, system) == expected


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ("hello", "list of requests, not a str"),
        ({"prompt": "hello"}, "not a dict"),
        (TURNS, "messages must be a list"),
        ([TURNS[:2]], "end with a user turn"),
        ([""], "not empty"),
        ([None], "is empty"),
        ([[{"role": "tool", "content": "x"}]], "role"),
        (["x" * 30_000_000], "limit is 1,000,000"),
    ],
)
def test_malformed_requests_are_refused_before_the_model_opens(requests, message):
    with pytest.raises(UserError, match=message):
        Assistant(model="absent").answer(requests, "none")


def test_run_brings_its_relative_model_and_system_prompt_to_any_directory(
    study_directory, planted_settings, tiny, tmp_path, monkeypatch
):
    (study_directory / "model").symlink_to(tiny())
    study = Study(validate_settings(planted_settings | {"model": "model", "system": "Be brief."}))
    row = study.baseline.iloc[0]
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": row.prompt}]
    monkeypatch.chdir(tmp_path)
    answer = Assistant(study.run.directory, cache=False).ask(row.prompt, "none", 3)
    assert answer == row.response == generate_expected(tiny(), turns, 3)
