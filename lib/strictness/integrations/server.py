"""An OpenAI-compatible chat endpoint for a run's model under one method."""

import ipaddress
import json
import socket
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import anyio
import uvicorn
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from strictness.assistant import Assistant
from strictness.core import UserError, compute_hash
from strictness.integrations.batching import BatchWorker, Job, Update
from strictness.runs import Run

MAX_BODY_BYTES = 1_000_000
_MAX_CONNECTIONS = 512
_NEUTRAL_OPTIONS = {"n": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "stop": []}


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    messages: list[Any] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(0, ge=0, le=2)
    seed: int | None = Field(None, ge=0)
    stream: bool = False
    stream_options: dict[Literal["include_usage"], bool] = {}
    model: str = ""
    user: str = ""

    @model_validator(mode="before")
    @classmethod
    def _drop_options_without_effect(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        return {name: value for name, value in body.items() if value not in (None, _NEUTRAL_OPTIONS.get(name))}


def create_app(directory: Path, method: str, trust_remote_code: bool = False) -> Starlette:
    anyio.run(anyio.sleep, 0)  # imports anyio's backend, which fails once nnsight has added `save` to `object`
    parameters = Run(directory).manifest["parameters"]
    if parameters.get("endpoint"):
        raise UserError(f"The model of {directory} is behind an endpoint already, and only local models are served.")
    assistant = Assistant(directory, trust_remote_code=trust_remote_code, cache=False)
    worker, default_limit = BatchWorker(assistant, method), assistant.default_token_limit
    # Clients cache replies under this name, so it changes with the weights and the calibration.
    version = compute_hash(assistant.model.identity, worker.calibration, parameters.get("system"))[:8]
    name = f"{directory.resolve().name}-{method}-{version}"
    listing = {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "strictness"}]}

    async def complete_chat(request: Request) -> Response:
        options = ChatRequest.model_validate_json(await _read_body(request))
        limit = options.max_completion_tokens or options.max_tokens or default_limit
        job = Job(assistant.build_requests([options.messages])[0], limit, options.temperature, options.seed)
        updates = worker.submit(job, request.is_disconnected)
        update = await anext(updates)  # an error up to here sets the status
        common = {"id": f"chatcmpl-{uuid4().hex}", "created": int(time.time()), "model": name}
        common |= {"flagged_claims": update.flagged_claims}
        if options.stream:
            chunks = _build_chunks(update, updates, options.stream_options.get("include_usage", False))
            return StreamingResponse(_format_events(chunks, common), media_type="text/event-stream")
        update = [update, *[later async for later in updates]][-1]
        message = {"role": "assistant", "content": update.text}
        choices = [{"index": 0, "message": message, "finish_reason": update.finish_reason}]
        return JSONResponse(common | {"object": "chat.completion", "choices": choices, "usage": update.usage})

    routes = [Route("/v1/models", lambda _: JSONResponse(listing))]
    routes += [Route("/v1/chat/completions", complete_chat, methods=["POST"])]
    handlers: Any = dict.fromkeys([ValidationError, UserError, HTTPException, ClientDisconnect, Exception], _send_error)
    return Starlette(routes=routes, exception_handlers=handlers)


def run_server(directory: Path, method: str, host: str, port: int, trust_remote_code: bool = False) -> None:
    """Print the base URL when the model is ready, and serve until interrupted."""
    family, url_host = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    with socket.create_server((host, port), family=family) as listener:  # before the model loads, to fail early
        app = create_app(directory, method, trust_remote_code)
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            print(f"There is no authentication: anyone who can reach {host} can use the model.", file=sys.stderr)
        print(f"http://{url_host}:{port}/v1", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", limit_concurrency=_MAX_CONNECTIONS)).run([listener])


async def _read_body(request: Request) -> bytearray:
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The request body exceeds the limit of {MAX_BODY_BYTES:,} bytes.")
    return body


async def _build_chunks(update: Any, updates: AsyncIterator[Update], include_usage: bool) -> AsyncIterator[Any]:
    sent, delta = "", {"role": "assistant", "content": ""}
    yield {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    while True:
        if len(update.text) > len(sent):  # after a retry, the text grows from nothing again
            delta, sent = {"content": update.text[len(sent) :]}, update.text
            yield {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        if update.finish_reason:
            break
        update = await anext(updates)
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": update.finish_reason}]}
    if include_usage:
        yield {"choices": [], "usage": update.usage}


async def _format_events(chunks: AsyncIterator[Any], common: dict[str, Any]) -> AsyncIterator[str]:
    try:
        async for chunk in chunks:
            yield f"data: {json.dumps(common | {'object': 'chat.completion.chunk'} | chunk)}\n\n"
    except UserError as error:
        yield f"data: {json.dumps(_describe_error(error)[0])}\n\n"
    yield "data: [DONE]\n\n"


def _send_error(request: Request, error: Exception) -> Response:
    return JSONResponse(*_describe_error(error))


def _describe_error(error: Exception) -> tuple[dict[str, Any], int]:
    status, message, param = 500, "The server failed: see its log.", None
    if isinstance(error, ValidationError):
        problems = {".".join(map(str, x["loc"])) or "body": x["msg"] for x in error.errors()}
        message = "; ".join(f"{name}: {text}" for name, text in problems.items())
        status, message, param = (
            400,
            message.replace("Extra inputs are not permitted", "unsupported option"),
            next(iter(problems)),
        )
    elif isinstance(error, HTTPException | UserError):
        status, message = getattr(error, "status_code", 400), getattr(error, "detail", str(error))
    kind = "server_error" if status == 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": param, "code": None}}, status
