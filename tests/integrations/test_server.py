"""The server on a loopback port, through the `openai` client."""

import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import openai
import pytest
import uvicorn
from typer.testing import CliRunner

from strictness import engine
from strictness.assistant import Assistant
from strictness.cli.commands import app
from strictness.config import validate_settings
from strictness.core import UserError, get_messages, write_json
from strictness.integrations import batching
from strictness.study import Study
from tiny import CLAIM_REQUESTS, REQUESTS, Oracle, plant_gate


@pytest.fixture
def start_server(study, monkeypatch):
    """Runs `strictness serve` up to the event loop, which continues on a thread. Returns a client."""
    servers, run = [], uvicorn.Server.run

    def run_on_thread(server, sockets):
        assert sockets[0].getsockname()[0] == "127.0.0.1"
        servers.append((server, threading.Thread(target=run, args=[server, [sockets[0].dup()]], daemon=True)))
        servers[-1][1].start()

    def start(method):
        arguments = ["serve", str(study.run.directory), "--method", method, "--port", "0"]
        url = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.strip()
        return create_client(url)

    monkeypatch.setattr(uvicorn.Server, "run", run_on_thread)
    yield start
    for server, thread in servers:
        server.should_exit = True
        thread.join(10)


def create_client(url):
    assert url.startswith("http://127.0.0.1:")
    return openai.OpenAI(base_url=url, api_key="unused", max_retries=0, timeout=30)


def complete(client, request, **options):
    return client.chat.completions.create(model="any", messages=get_messages(request), **options)


def complete_concurrently(client, options):
    def send(each):
        try:
            return complete(client, **each)
        except openai.APIError as error:
            return error

    with ThreadPoolExecutor(len(options)) as executor:
        return list(executor.map(send, options))


def test_command_answers_in_a_fresh_process(study):
    """The import order differs from this process's, where anyio is loaded before nnsight."""
    command = [Path(sys.executable).with_name("strictness"), "serve", study.run.directory, "--method=cds", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = create_client(process.stdout.readline().strip())
            assert list(complete(client, "Hi", max_tokens=3, stream=True))[-1].choices[0].finish_reason
        finally:
            process.terminate()


def test_concurrent_requests_share_a_batch_and_keep_their_own_limits(study, start_server, tiny, monkeypatch):
    client, oracle, sizes = start_server("cds"), Oracle(tiny()), []
    generate, steering = engine.generate, [(3, 2.0 * study.run.load_calibration("cds").arrays["direction"])]
    monkeypatch.setattr(engine, "generate", lambda *x, **y: sizes.append(len(x[1])) or generate(*x, **y))
    monkeypatch.setattr(batching, "_BATCH_WINDOW_SECONDS", 1)
    options = [{"request": x, "max_tokens": limit} for x, limit in zip(REQUESTS, [1, 40, 3, 7, 12], strict=True)]
    for reply, each in zip(complete_concurrently(client, options), options, strict=True):
        text, truncated = oracle.respond(each["request"], each["max_tokens"], steering)
        assert reply.choices[0].message.content == text
        assert reply.choices[0].finish_reason == ("length" if truncated else "stop")
        assert reply.usage.prompt_tokens == oracle.ids(each["request"]).shape[1]
        assert (reply.model, reply.flagged_claims) == (client.models.list().data[0].id, None)
    assert sizes == [5]


def test_gate_streams_what_ask_answers_and_stores_no_request(study, start_server, study_directory, monkeypatch):
    study.run.save_calibration("gate", plant_gate(monkeypatch))
    expected = Assistant(study.run.directory, cache=False).answer(CLAIM_REQUESTS, "gate", 12)
    before = {path: path.read_bytes() for path in study_directory.rglob("*") if path.is_file()}
    client, piece_counts = start_server("gate"), []
    for request, row in zip(CLAIM_REQUESTS, expected.itertuples(), strict=True):
        *chunks, last = complete(client, request, max_tokens=12, stream=True, stream_options={"include_usage": True})
        pieces = [chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content]
        piece_counts.append(len(pieces))
        assert "".join(pieces) == row.response
        assert chunks[0].flagged_claims == (row.suspect.splitlines() if row.flagged else [])
        assert (
            (chunks[-1].choices[0].finish_reason == "length") == row.truncated == (last.usage.completion_tokens == 12)
        )
    assert expected.flagged.sum() == 2
    assert max(piece_counts) > 3
    assert before == {path: path.read_bytes() for path in study_directory.rglob("*") if path.is_file()}


def test_bad_requests_get_an_error_that_names_the_cause(start_server, monkeypatch):
    client = start_server("none")
    unsupported = {"n": 2, "top_p": 0.5, "stop": ["."], "tools": [{}], "logprobs": True, "max_tokens": 0, "seed": "a"}
    for name, value in unsupported.items():
        with pytest.raises(openai.BadRequestError, match=name) as raised:
            complete(client, "Hi", **{name: value})
        assert raised.value.param == name
    assert complete(client, "Hi", max_completion_tokens=1, n=1, top_p=1.0, stop=None, tools=None).usage.total_tokens
    with pytest.raises(openai.BadRequestError, match="end with a user turn"):
        client.chat.completions.create(model="any", messages=[{"role": "system", "content": "Hi"}])
    with pytest.raises(openai.APIStatusError, match=r"413.*1,000,000 bytes"):
        complete(client, "a" * 1_000_000)
    for body in (b"{", b"[]", b'{"messages": [{"role": "user", "content": "\\ud800"}]}'):
        assert httpx2.post(f"{client.base_url}chat/completions", content=body).status_code == 400
    monkeypatch.setattr(batching, "_BATCH_WINDOW_SECONDS", 0.5)
    options = [{"request": "Hi", "max_tokens": 2}, {"request": "Hi " * 2000, "stream": True}]
    reply, error = complete_concurrently(client, options)
    assert reply.choices
    assert (error.status_code, "context of 1024" in error.message) == (400, True)


def test_sampling_repeats_only_with_a_seed(start_server):
    client, options = start_server("none"), {"request": "Hi", "temperature": 2, "max_tokens": 6}
    replies = complete_concurrently(client, [options | {"seed": 1}] * 2 + [options] * 6)
    texts = [reply.choices[0].message.content for reply in replies]
    assert texts[0] == texts[1]
    assert len(set(texts[2:])) > 2


@pytest.mark.parametrize("stream", [True, False])
def test_disconnect_stops_generation(start_server, monkeypatch, stream):
    client, stopped = start_server("none"), threading.Event()

    def generate_until_stopped(*_, should_stop):
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline and not stopped.wait(0.01):
            if should_stop(0, [50]):
                stopped.set()
        yield 0, {"ids": [50]}

    monkeypatch.setattr(engine, "generate", generate_until_stopped)
    if stream:
        complete(client, "Hi", stream=True).close()
    else:
        with pytest.raises(openai.APITimeoutError):
            complete(client, "Hi", timeout=0.3)
    assert stopped.wait(5)


def test_study_against_the_server_repeats_the_local_run(study, start_server, planted_settings):
    endpoint = {"base_url": str(start_server("none").base_url), "concurrency": 32}
    served = Study(validate_settings(planted_settings | {"model": "served", "endpoint": endpoint})).baseline
    columns, is_answered = ["response", "truncated", "label"], study.baseline.response.str.strip() != ""
    assert is_answered.sum() > 40
    assert served[is_answered][columns].equals(study.baseline[is_answered][columns])


def test_start_fails_on_a_used_port_a_missing_calibration_or_a_served_run(study):
    def serve(*options):
        CliRunner().invoke(app, ["serve", str(study.run.directory), *options], catch_exceptions=False)

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(OSError, match="in use"):
        serve("--port", str(listener.getsockname()[1]))
    with pytest.raises(UserError, match="no gate calibration"):
        serve("--port", "0")
    manifest = study.run.manifest
    manifest["parameters"]["endpoint"] = {"base_url": "http://127.0.0.1:1/v1"}
    write_json(Path(study.run.directory, "manifest.json"), manifest)
    with pytest.raises(UserError, match="behind an endpoint"):
        serve("--port", "0")
