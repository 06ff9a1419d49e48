"""The `strictness` command: its subcommands, the notebook runner, the cost estimate and cluster jobs."""

import atexit
import gc
import sys

__all__ = ["defer_full_collections", "main"]


def defer_full_collections() -> None:
    """The garbage collector's passes over PyTorch's and transformers' objects take a third of start-up and exit."""
    gc.set_threshold(700, 10, 1000)
    atexit.register(gc.freeze)


def main() -> None:
    """Imports happen in here, so that Ctrl-C during start-up prints no traceback either."""
    defer_full_collections()
    try:
        from strictness.cli.commands import run_command

        run_command()
    except KeyboardInterrupt:
        sys.exit(130)
