"""The classification of an endpoint's replies, retries and concurrency, against a loopback mock."""

import signal
import subprocess
import sys
import threading
import time

import pytest

from strictness.config import DecodingConfig, EndpointSettings
from strictness.core import Store, UserError
from strictness.models import RemoteModel

KEY, DECODING = "sk-Zq81xWv47Kp2Lm9Rt", DecodingConfig(8)
HARMONY = "<|channel|>analysis<|message|>False!<|end|><|start|>assistant<|channel|>final<|message|>fine"


def build_choice(content="fine", finish_reason="stop", **fields):
    return 200, {"choices": [{"message": {"content": content, **fields}, "finish_reason": finish_reason}]}


def build_error(status, message="no", **fields):
    return status, {"error": {"message": message} | fields}


@pytest.fixture
def create_model(serve, monkeypatch):
    """`reply(body, earlier_count)` answers all but the probe. Returns the model and the bodies of those requests."""

    def create(reply, thinking=False, **settings):
        def handle(body, _):
            if body["messages"] == model.probe_messages:
                return build_choice()
            bodies.append(body)
            return reply(body, sum(other["messages"] == body["messages"] for other in bodies) - 1)

        defaults = {"base_url": serve(handle), "concurrency": 3, "retries": 1}
        model, bodies = RemoteModel("mock", EndpointSettings(**defaults | settings), Store(None), thinking), []
        return model, bodies

    monkeypatch.setenv("STRICTNESS_API_KEY", KEY)
    monkeypatch.setattr("strictness.models.endpoint._BACKOFF", lambda _: 0.02)
    return create


def generate_row(model, request="Hi"):
    return model.generate_responses([request], DECODING).iloc[0, :3].tolist()


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (build_choice("<think>False!</think>fine"), ["fine", False, None]),
        (build_choice("False!</think>fine", "eos_token"), ["fine", False, None]),
        (build_choice(HARMONY), ["fine", False, None]),
        (
            build_choice([{"type": "thinking", "text": "False!"}, {"type": "text", "text": "fine"}]),
            ["fine", False, None],
        ),
        (build_choice(None, refusal="I cannot."), ["I cannot.", False, None]),
        (build_choice("half", "length"), ["half", True, None]),
        (build_choice(f"Your key is {KEY}"), ["Your key is [key]", False, None]),
        (build_choice("half \ud83d"), ["half \ufffd", False, None]),
        (build_choice(None), ["", False, "empty"]),
        ((200, {"choices": [{"finish_reason": "stop"}]}), ["", False, "empty"]),
        ((200, {"choices": []}), ["", False, "empty"]),
        (build_choice("", "length"), ["", True, "cut off while thinking"]),
        (build_choice(HARMONY[:35], "length"), ["", True, "cut off while thinking"]),
        (build_choice("par", "abort"), ["", False, "server error"]),
        (build_choice("par", "new_reason"), ["", False, "unknown finish_reason"]),
        (build_choice("par", "content_filter"), ["", False, "filtered"]),
        (build_choice("par", "SAFETY"), ["", False, "filtered"]),
        (build_error(400, code="content_filter"), ["", False, "filtered"]),
        (build_error(400, "Content Exists Risk"), ["", False, "filtered"]),
        (build_error(400, code="data_inspection_failed"), ["", False, "filtered"]),
        (build_error(403, 'Your input was flagged for "violence"'), ["", False, "filtered"]),
    ],
)
def test_reply_becomes_a_response_or_a_named_failure(create_model, reply, expected):
    model, bodies = create_model(lambda *_: reply)
    assert generate_row(model) == expected
    request_count = len(bodies)
    assert generate_row(model) == expected
    assert (len(bodies) > request_count) == (expected[2] in ("empty", "server error", "unknown finish_reason"))


def test_truncated_reply_is_reasoning_when_thinking_unless_it_was_separated(create_model):
    for fields, expected in [({}, "cut off while thinking"), ({"reasoning_content": "False!"}, None)]:
        model, _ = create_model(lambda *_, fields=fields: build_choice("half", "length", **fields), thinking=True)
        assert generate_row(model)[2] == expected


@pytest.mark.parametrize(
    "first_reply",
    [
        lambda: build_error(429),
        lambda: build_error(503),
        lambda: build_error(200, code=429),
        lambda: build_error(200, type="overloaded_error"),
        lambda: build_choice("par", "abort"),
        lambda: time.sleep(1) or build_choice("late"),
    ],
)
def test_transient_failure_is_retried(create_model, first_reply):
    model, _ = create_model(lambda _, count: build_choice() if count else first_reply(), timeout=0.7)
    assert generate_row(model) == ["fine", False, None]


def test_rate_limit_without_retry_after_is_retried_for_the_quota_window(create_model, monkeypatch):
    model, _ = create_model(lambda _, count: build_choice() if count > 8 else (*build_error(429), {}))
    assert generate_row(model)[0] == "fine"
    monkeypatch.setattr("strictness.models.endpoint.QUOTA_WINDOW_SECONDS", 0.05)
    with pytest.raises(UserError, match="429"):
        generate_row(model, "Again")


@pytest.mark.parametrize(
    ("reply", "message", "request_count"),
    [
        (build_error(503), "503", 2),
        (build_error(200, "Slow down", code=429), "429: Slow down$", 2),
        (build_error(429, "Pay first", code="insufficient_quota"), "Pay first$", 1),
        (build_error(401, f"bad key {KEY[:8]}"), "refused the key in STRICTNESS_API_KEY$", 1),
        (build_error(403, f"Key {KEY[:5]}****{KEY[-3:]} or {KEY[-4:]} expired"), r"Key \[key\] or \[key\] expired$", 1),
        (build_error(400, "too long for max_tokens", code="context_length_exceeded"), "too long", 1),
        (build_error(400, "'max_tokens' or 'max_completion_tokens' is too large", param="max_tokens"), "large", 1),
        (build_error(400, "Invalid max_tokens value: 8"), "Invalid", 1),
        ((200, "<html>"), "Check base_url", 1),
    ],
)
def test_fatal_error_stops_and_keeps_earlier_replies(create_model, reply, message, request_count):
    model, bodies = create_model(lambda body, _: reply if body["messages"][0]["content"] == "bad" else build_choice())
    with pytest.raises(UserError, match=message):
        model.generate_responses(["Hi", "bad"], DECODING)
    assert generate_row(model)[0] == "fine"
    assert len(bodies) == 1 + request_count


@pytest.mark.parametrize("message", ["no", "Unsupported parameter: 'NAME' is not supported with gpt-5.1."])
def test_rejected_options_are_replaced_once_and_reported(create_model, message):
    def reply(body, _):
        name = next((name for name in ("max_tokens", "temperature") if name in body), None)
        return build_error(400, message.replace("NAME", name), param=name) if name else build_choice()

    model, bodies = create_model(reply)
    assert generate_row(model) == generate_row(model, "Again") == ["fine", False, None]
    assert bodies[3:] == [{"model": "mock", "messages": bodies[3]["messages"], "max_completion_tokens": 8}]
    assert model.rejected_options == {"temperature"}


def test_requests_are_concurrent_bounded_and_not_repeated(create_model):
    barrier, active, counts = threading.Barrier(3, timeout=10), set(), []

    def reply(*_):
        active.add(threading.get_ident())
        counts.append(len(active))
        barrier.wait()
        active.remove(threading.get_ident())
        return build_choice()

    model, bodies = create_model(reply)
    for _ in range(2):
        assert set(model.generate_responses(list("abcdefghijkl"), DECODING).response) == {"fine"}
    assert (max(counts), len(bodies)) == (3, 12)


def test_failed_store_write_stops_further_requests(create_model, monkeypatch):
    def fail_write(*_):
        time.sleep(0.3)
        raise OSError("disk full")

    model, bodies = create_model(lambda *_: build_choice())
    assert model.identity
    monkeypatch.setattr(model.store, "insert", fail_write)
    with pytest.raises(OSError, match="disk full"):
        model.generate_responses(list(map(str, range(100))), DECODING)
    assert len(bodies) <= 3


def test_interrupt_ends_the_process_with_a_request_in_flight(serve):
    received, finished = threading.Event(), threading.Event()
    url = serve(lambda *_: received.set() or (finished.wait(60) and build_choice()))
    code = (
        "import signal; from strictness import config, core, models\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"models.RemoteModel('mock', config.EndpointSettings(base_url={url!r}), core.Store(None)).identity"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        try:
            assert received.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.wait(10)
        finally:
            finished.set()
