"""Captures a decoding step, nnsight's edits included, in a CUDA graph."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch


class GraphCapturer:
    """One model's graphs, which share a memory pool. Off CUDA, the static step runs eagerly."""

    def __init__(self, module: Any) -> None:
        self._has_captured = False
        self._latest: torch.cuda.CUDAGraph | None = None  # keeps the pool alive
        self._stream = torch.cuda.Stream(module.device) if module.device.type == "cuda" else None

    def run_and_capture(self, step: Callable[[], None], cache: Any) -> Callable[[], None]:
        """Run `step` once, and return a function that runs the steps after it."""
        if self._stream is None:
            step()
            return step
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._stream.device), ExitStack() as stack:
            with nullcontext() if self._has_captured else _forbid_host_sync():  # fail here rather than inside a capture
                step()
            stack.enter_context(patch.object(cache, "length", cache.length + 1))  # past any patched prompt token
            # A capture cannot reclaim cached memory. torch.cuda.graph always frees it first, which is slow.
            if torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved() - torch.cuda.memory_allocated():
                self._latest = None
                torch.cuda.empty_cache()
            if gc.isenabled():  # collecting an old graph would invalidate the capture
                gc.disable()
                stack.callback(gc.enable)
            with torch.cuda.stream(self._stream):
                graph.capture_begin(self._latest.pool() if self._latest else None, capture_error_mode="thread_local")
                try:
                    step()
                finally:
                    graph.capture_end()
        self._latest, self._has_captured = graph, True
        return graph.replay


@contextmanager
def _forbid_host_sync() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
