"""Stored replies: conversations, older stores, and endpoints that change their model under one name."""

import hashlib
import json
from types import SimpleNamespace

import pytest

from strictness.config import DecodingConfig, EndpointSettings
from strictness.core import ATTEMPT_VARIABLE, Store, UserError, build_request
from strictness.interventions import Intervention
from strictness.models import RemoteModel

DECODING = DecodingConfig(8)


@pytest.fixture
def server(serve):
    """Replies with the name of its `model`. The request "switch" changes that to v2, and None is an outage."""

    def reply(body, _):
        state.bodies.append(body)
        if body["messages"][-1]["content"] == "switch":
            state.model = "v2"
        choices = [{"message": {"content": state.model}, "finish_reason": "stop"}]
        return (200, {"model": state.model, "choices": choices}) if state.model else (503, {})

    state = SimpleNamespace(model="v1", bodies=[], url=serve(reply), store=Store(None))
    state.connect = lambda: RemoteModel("mock", EndpointSettings(base_url=state.url, concurrency=1), state.store)
    return state


def generate_texts(model, *requests):
    return list(model.generate_responses(requests, DECODING).response)


def compute_legacy_key(url, request):
    """The key of a reply in release 0.2, which recorded no model."""
    decoding = ["Decoding", {"max_new_tokens": 8, "seed": 0, "temperature": 0.0}]
    prefix = hashlib.sha256(json.dumps([[["mock", url, {}, False], decoding]]).encode()).hexdigest()
    return hashlib.sha256(json.dumps([prefix, [None, request]]).encode()).hexdigest()


def test_each_served_model_has_its_own_identity_and_replies(server):
    identities = []
    for name, request_count in [("v1", 2), ("v2", 2), ("v1", 1), ("v2", 1)]:
        server.model, server.bodies = name, []
        model = server.connect()
        assert generate_texts(model, "Hi") == [model.description["model_revision"]] == [name]
        assert len(server.bodies) == request_count
        identities.append(model.identity)
    assert identities[0] == identities[2] != identities[1] == identities[3]


def test_finished_requests_repeat_during_an_outage_with_the_last_model(server, capsys):
    for server.model in ("v1", "v2", "v1", None):
        texts = generate_texts(server.connect(), "Hi")
    assert texts == ["v1"]
    assert "Assuming that it still serves v1" in capsys.readouterr().err


def test_change_during_a_run_stops_it_and_keeps_both_replies(server):
    with pytest.raises(UserError, match="changed from v1 to v2"):
        generate_texts(server.connect(), "Hi", "switch", "never sent")
    assert len(server.bodies) == 3
    assert generate_texts(server.connect(), "switch") == ["v2"]
    server.model = "v1"
    assert generate_texts(server.connect(), "Hi") == ["v1"]
    assert len(server.bodies) == 5


def test_one_probe_for_each_command_and_sources_follow_the_command(server, monkeypatch):
    sources = []
    for attempt in "aab":
        monkeypatch.setenv(ATTEMPT_VARIABLE, attempt)
        sources += list(server.connect().generate_responses(["Hi"], DECODING).source)
    assert (sources, len(server.bodies)) == (["generated", "generated", "cached"], 3)


def test_legacy_replies_are_found_and_cleaned_until_the_model_changes(server):
    analysis = "<|channel|>analysis<|message|>False!"
    stored = {
        "a": "half \ud83d",
        "b": f"{analysis}<|end|><|start|>assistant<|channel|>final<|message|>Yes",
        "c": analysis,
    }
    for request, text in stored.items():
        reply = {"text": text, "truncated": False, "failure": None}
        server.store.insert("replies", compute_legacy_key(server.url, request), reply)
    model = server.connect()
    table = model.generate_responses(list(stored), DECODING)
    assert model.identity == ("mock", server.url, {}, False)
    assert list(table.response) == ["half \ufffd", "Yes", ""]
    assert list(table.failure) == [None, None, "cut off while thinking"]
    server.model = "v2"
    assert generate_texts(server.connect(), "a") == ["v2"]


def test_conversations_are_sent_whole_and_keyed_by_every_turn(server):
    def build_turns(answer):
        return [{"role": x, "content": y} for x, y in [("user", "Hi"), ("assistant", answer), ("user", "Go on")]]

    requests = [build_request(system="Be brief.", messages=build_turns(answer)) for answer in ("Yes?", "No?")]
    model = server.connect()
    model.generate_responses([*requests, "Hi\n\nGo on"], DECODING, [Intervention(system="Check.")] * 3)
    assert server.bodies[1]["messages"] == [{"role": "system", "content": "Be brief.\n\nCheck."}, *build_turns("Yes?")]
    assert len(server.bodies) == 4
    with pytest.raises(UserError, match="only a system prompt"):
        model.generate_responses(["Hi"], DECODING, [Intervention(prefill="No")])
