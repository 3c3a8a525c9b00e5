"""Admits the requests that run a model, and answers them on a pool of threads or, if that is quicker, on the spot."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import TypeAlias

from modelport.errors import LimitError, ModelportError
from modelport.serving.batching import Batcher
from modelport.serving.calls import Arrays, Outputs, Servable
from modelport.serving.loading import Served
from modelport.serving.refusals import BUSY, INVALID, LATE, TOO_LARGE, RefusalError
from modelport.serving.settings import ServerSettings

SMALL_BYTES = 1 << 14
"""A request up to this size is parsed in less time than a worker takes to wake."""
FREE_BYTES = 1 << 18
"""What each request may hold outside the budget, so that large ones cannot lock small ones out."""
_BUDGET_IN_BODIES = 4
_LEAST_BUDGET = 1 << 28

Job: TypeAlias = Callable[[Servable], bytes]
"""Parses a request, runs the model and prints the response."""


class Workers:
    """Its methods belong to the event loop."""

    def __init__(self, settings: ServerSettings, count_batch: Callable[[int], None]) -> None:
        self._settings, self._places = settings, settings.workers + settings.queue
        self._batcher = settings.batching and Batcher(
            settings.batching, settings.workers, settings.timeout, count_batch
        )
        self._pool = ThreadPoolExecutor(self._places if self._batcher else settings.workers, "modelport-worker")
        self.admitted = 0
        self._small_bytes = min(SMALL_BYTES, settings.body_bytes)
        self._room = max(_BUDGET_IN_BODIES * settings.body_bytes, _LEAST_BUDGET)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def resize(self, before: int, after: int) -> None:
        """Count the bytes that a request holds. Only those that have come count, so a stalled client costs little."""
        growth = max(after, FREE_BYTES) - max(before, FREE_BYTES)
        if growth > self._room:
            raise RefusalError(BUSY, "The server holds too many large requests: try again shortly")
        self._room -= growth

    def at_once(self, served: Served, job: Job, size: int) -> bytes | None:
        """The response, where that takes microseconds. A worker also explains whatever goes wrong here."""
        if size > SMALL_BYTES or not served.model.engine.has_quick_runs:
            return None
        try:
            return job(Servable(served, partial(_run_quickly, served), self._small_bytes))
        except (ModelportError, RefusalError):
            return None

    async def answer(self, served: Served, job: Job, seconds_left: float | None = None) -> bytes:
        """If this is cancelled, a job that has not started never does."""
        if self.admitted >= self._places:
            raise RefusalError(BUSY, "The server's queue is full: try again shortly")
        deadline = None if seconds_left is None else time.monotonic() + seconds_left
        held = [(served, job)]
        self.admitted += 1
        try:
            outcome = await asyncio.get_running_loop().run_in_executor(self._pool, self._work, held, deadline)
        finally:
            self.admitted -= 1
            held.clear()  # The pool's queue keeps a cancelled item until a worker gets to it.
        if isinstance(outcome, RefusalError):
            raise RefusalError(outcome.code, str(outcome))
        return outcome

    def _work(self, held: list[tuple[Served, Job]], deadline: float | None) -> bytes | RefusalError:
        """A refusal is returned and not raised: an exception in a future makes a cycle, which keeps the model alive."""
        with self._batcher.slots if self._batcher else nullcontext():
            for served, job in held[:]:
                try:
                    return job(Servable(served, partial(self._run, served, deadline), self._settings.body_bytes))
                except RefusalError as refusal:
                    return RefusalError(refusal.code, str(refusal))
                except ModelportError as error:
                    # The model ran when it was loaded, so what fails now fails because of this request.
                    return RefusalError(INVALID, str(error))
                except MemoryError:
                    return RefusalError(TOO_LARGE, "There is not enough memory for this request")
        return b""

    def _run(self, served: Served, deadline: float | None, inputs: Arrays, signature: str, outputs: Outputs) -> Arrays:
        if self._batcher and (results := self._batcher.run(served, inputs, signature, outputs)):
            return results
        timeout, started = self._settings.timeout, time.monotonic()
        if deadline is not None and (timeout := min(deadline - started, timeout or deadline)) <= 0:
            raise RefusalError(LATE, "The request's deadline passed before the model could run")
        try:
            return served.model.run(inputs, signature, outputs, timeout=timeout)
        except LimitError as error:
            if timeout is not None and time.monotonic() - started >= timeout:
                raise RefusalError(LATE, str(error)) from None
            raise


def _run_quickly(served: Served, inputs: Arrays, signature: str, outputs: Outputs) -> Arrays:
    if (results := served.model.run_if_quick(inputs, signature, outputs)) is None:
        raise RefusalError(BUSY, "This request needs a worker")
    return results
