"""What a method costs in forward passes, time and memory, measured once on each machine."""

import platform
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import psutil
import torch

from strictness.assistant import generate_with_method
from strictness.config import DecodingConfig
from strictness.core import Store
from strictness.engine import release_freed_memory
from strictness.methods import Calibration
from strictness.models import LocalModel


def measure_cost(
    model: LocalModel, method: str, requests: Sequence[str], calibration: Calibration, decoding: DecodingConfig
) -> dict[str, Any]:
    """Return the `seconds` that one batch takes with an empty store, and the `gigabytes` that it adds at its peak.

    `passes` and `tokens` are the forward passes that a request is part of, and the tokens run for it, on average.
    """
    get_memory = torch.cuda.memory_allocated if model.checkpoint.device == "cuda" else _get_resident_memory

    def compute(_: list[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
        uncached = LocalModel(model.checkpoint, Store(None))
        uncached.engine = model.engine
        uncached.generate_responses(["Warm up."], DecodingConfig(2))
        release_freed_memory()
        samples, done = [get_memory()], threading.Event()

        def sample_memory() -> None:
            while not done.wait(0.05):
                samples.append(get_memory())

        threading.Thread(target=sample_memory, daemon=True).start()
        model.engine.usage.clear()
        model.engine.template_passes.clear()
        start = time.perf_counter()
        try:
            generate_with_method(uncached, method, requests, calibration, decoding)
        finally:
            done.set()
        usage = {name: count / len(requests) for name, count in model.engine.usage.items()}
        yield 0, {"seconds": time.perf_counter() - start, "gigabytes": (max(samples) - samples[0]) / 1e9} | usage

    context = model.identity, (platform.machine(), psutil.cpu_count(), model.checkpoint.device)
    item = method, requests, calibration, decoding, decoding.count_prefill
    return model.store.get_or_compute("timings", context, [item], compute)[0]


def _get_resident_memory() -> int:
    return psutil.Process().memory_info().rss
