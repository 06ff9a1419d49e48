"""One kernel for all notebooks of a run, so that libraries, the model and the judges load once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from jupyter_client import AsyncKernelManager, BlockingKernelClient
from jupyter_core.utils import run_sync

KERNEL_ARGUMENTS = [
    "--log-level=CRITICAL",
    "--IPKernelApp.exec_lines=import strictness.cli; strictness.cli.defer_full_collections()",
]
_RESET_CODE = "get_ipython().reset(); __import__('gc').collect()"
_RESET_TIMEOUT_SECONDS = 120


@contextmanager
def open_kernel() -> Iterator[AsyncKernelManager]:
    """papermill starts the kernel on first use. It is killed on exit, so Ctrl-C does not wait for a computation."""
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # this environment's python3 kernel, not the user's default one
    manager = AsyncKernelManager(kernel_name="python3")
    try:
        yield manager
    finally:
        if manager.has_kernel:
            run_sync(manager.shutdown_kernel)(now=True)


def reset_kernel(manager: AsyncKernelManager) -> None:
    """Clear the variables and the history, so that no notebook depends on the previous one."""
    client = BlockingKernelClient()
    client.load_connection_info(manager.get_connection_info())
    client.start_channels(iopub=False, stdin=False, hb=False, control=False)
    try:
        client.execute(_RESET_CODE, silent=True, reply=True, timeout=_RESET_TIMEOUT_SECONDS)
    finally:
        client.stop_channels()
