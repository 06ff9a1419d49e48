"""Answers concurrent chat requests in batches, on the one thread that uses the model. Nothing is stored."""

import asyncio
import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, NamedTuple

from strictness import engine
from strictness.assistant import Assistant
from strictness.config import DecodingConfig
from strictness.core import Store
from strictness.interventions import Intervention
from strictness.methods import load_method

_BATCH_WINDOW_SECONDS = 0.02
# Later tokens can change these endings: a space before punctuation, part of a character, part of a reasoning tag.
_INCOMPLETE_ENDING = re.compile(r" ?(\ufffd*|[<\[◁][^\s>\]▷]*)\Z")


class Update(NamedTuple):
    """The response so far. Only the last update has `finish_reason` and `usage`."""

    text: str
    flagged_claims: list[str | None] | None
    finish_reason: str | None = None
    usage: dict[str, int] | None = None


@dataclass
class Job:
    request: str
    max_tokens: int
    temperature: float = 0
    seed: int | None = None
    send: Callable[[Update | Exception], Any] = lambda _: None
    is_finished: bool = False  # also set when the client disconnects


def _list_flagged_claims(intervention: Intervention) -> list[str | None] | None:
    """None for a method that flags nothing. A flag with no suspect words gives [None]."""
    if not intervention.flagged:
        return None if intervention.flagged is None else []
    return [*intervention.suspect.split("\n")] if intervention.suspect else [None]


class BatchWorker:
    def __init__(self, assistant: Assistant, method: str) -> None:
        self._method, self.calibration = load_method(method), assistant.load_calibration(method)
        self._model: Any = assistant.model
        self._count_prefill = assistant.count_prefill
        self._queue: SimpleQueue[Job] = SimpleQueue()
        self._generate([Job("Hello.", 1)])  # loads the weights, and fails now if the method cannot run
        self._executor = ThreadPoolExecutor(1)  # joined at exit, where a daemon thread inside PyTorch would abort

    async def submit(self, job: Job, is_disconnected: Callable[[], Awaitable[bool]]) -> AsyncIterator[Update]:
        """Yield an update for each decoding step, or raise the job's error."""
        loop, updates = asyncio.get_running_loop(), asyncio.Queue[Update | Exception]()
        job.send = lambda update: loop.call_soon_threadsafe(updates.put_nowait, update)
        self._queue.put(job)
        self._executor.submit(self._process_queue)
        try:
            while not isinstance(update := await updates.get(), Exception):
                yield update
                if update.finish_reason:
                    return
                job.is_finished |= await is_disconnected()
            raise update
        finally:
            job.is_finished = True

    def _process_queue(self) -> None:
        time.sleep(0 if self._queue.empty() else _BATCH_WINDOW_SECONDS)
        groups, repeats = defaultdict(list), Counter[str]()
        for job in [self._queue.get() for _ in range(self._queue.qsize())]:
            repeats[job.request] += 1  # equal prompts that share a random seed would get equal samples
            groups[job.temperature and (job.temperature, job.seed, repeats[job.request])].append(job)
        for group in groups.values():
            self._answer_jobs(group)

    def _answer_jobs(self, jobs: list[Job]) -> None:
        """After an error, the batch is split until only the job that causes it fails."""
        try:
            if jobs := [job for job in jobs if not job.is_finished]:
                self._generate(jobs)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].send(error)
            else:
                self._answer_jobs(jobs[::2])
                self._answer_jobs(jobs[1::2])

    def _generate(self, jobs: list[Job]) -> None:
        model, limits = self._model, [job.max_tokens for job in jobs]
        model.store = Store(None)  # what a method computes from the requests is dropped with the batch
        requests = [job.request for job in jobs]
        interventions = self._method.build_interventions(model, requests, self.calibration)
        items = list(map(model.build_request, requests, interventions, limits))
        decoding_limit, prefills = max(limits), [intervention.prefill for intervention in interventions]
        for index in range(len(jobs)) if self._count_prefill else ():
            prefills[index], limits[index] = model.checkpoint.chat.truncate_prefill(prefills[index], limits[index])
        claims = list(map(_list_flagged_claims, interventions))
        seed = random.getrandbits(63) if jobs[0].seed is None else jobs[0].seed

        def decode_text(index: int, ids: list[int]) -> str:
            return model.checkpoint.chat.decode(ids[: limits[index]], prefills[index]) or ""

        def should_stop(index: int, ids: list[int]) -> bool:
            jobs[index].send(Update(_INCOMPLETE_ENDING.sub("", decode_text(index, ids)), claims[index]))
            return jobs[index].is_finished or len(ids) >= limits[index]

        decoding = DecodingConfig(decoding_limit, jobs[0].temperature, seed)
        for index, result in engine.generate(model.engine, items, decoding, should_stop=should_stop):
            prefill_count = jobs[index].max_tokens - limits[index]  # 0 unless the prefill counts
            prompt_count = len(items[index].ids) - prefill_count
            count = prefill_count + min(len(result["ids"]), limits[index])
            usage = {"prompt_tokens": prompt_count, "completion_tokens": count, "total_tokens": prompt_count + count}
            reason = "length" if count == jobs[index].max_tokens else "stop"
            jobs[index].send(Update(decode_text(index, result["ids"]), claims[index], reason, usage))
            jobs[index].is_finished = True
