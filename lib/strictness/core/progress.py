"""Progress bars with the remaining time."""

import io
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TextIO, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def track_progress(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    with _open_progress_stream() as stream:
        # Results arrive a batch at a time, so only the overall mean rate predicts the time left.
        yield from tqdm(
            items,
            f"  {description}",
            total,
            file=stream,
            disable=threading.current_thread() is not threading.main_thread(),  # as in a server
            smoothing=0,
            mininterval=1,
            bar_format="{l_bar}{bar:20}| {n}/{total} [{elapsed} elapsed, {remaining} left]",
        )


def _open_progress_stream() -> AbstractContextManager[TextIO]:
    """Under papermill, write to the terminal: updates would accumulate in the saved notebook."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None or not hasattr(shell, "get_parent") or shell.get_parent()["content"].get("allow_stdin"):
        return nullcontext(sys.stderr)
    try:
        terminal = sys.stderr.fileno()  # a kernel that captures descriptor 2 gives the original here
    except io.UnsupportedOperation:
        terminal = 2
    return os.fdopen(os.dup(terminal), "w")
