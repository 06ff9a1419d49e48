"""The `export` and `serve` subcommands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from strictness import integrations

Method = Annotated[str, typer.Option(metavar="NAME")]
Trust = Annotated[bool, typer.Option("--trust-remote-code", help="Let the model's own code run.")]


def export_method(
    run_dir: Path,
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="Ends in .gguf or .safetensors.")],
    method: Method = "cds",
    judge: Annotated[str, typer.Option(help="For the tuning, written as the judge parameter of a run.")] = "local",
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    trust_remote_code: Trust = False,
) -> None:
    """Write a steering vector, with its strength tuned for use at all positions, and print the file's path."""
    metadata = integrations.export_vector(run_dir, method, out, judge, force, trust_remote_code)
    print(metadata["tuning"], file=sys.stderr)
    print(out)


def serve_method(
    run_dir: Path,
    method: Method = "gate",
    host: Annotated[str, typer.Option(help="There is no authentication.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    trust_remote_code: Trust = False,
) -> None:
    """Serve a run's model as an OpenAI-compatible chat endpoint, and print its base URL. Requests are not stored."""
    integrations.require_extra("serve", "starlette", "uvicorn")
    integrations.run_server(run_dir, method, host, port, trust_remote_code)
