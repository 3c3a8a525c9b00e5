"""Runs the requests that arrive together as one batch, where the graph shows that rows do not affect each other."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from modelport.data.inputs import resolve_call
from modelport.errors import ModelportError
from modelport.graph.dtypes import Array, DType
from modelport.graph.ir import Shape
from modelport.limits import MIB
from modelport.runtime.batch_axis import follow_batch_axis
from modelport.runtime.state import keeps_state
from modelport.serving.calls import Arrays, Outputs
from modelport.serving.loading import Served
from modelport.serving.settings import BatchSettings

MOST_REMEMBERED_SHAPES = 256
MOST_WAITING_BYTES = 16 * MIB
"""A request with more has enough work of its own."""

RowType = tuple[tuple[DType, Shape], ...]


@dataclass
class _Batch:
    members: list[Arrays] = field(default_factory=list)
    ends: list[int] = field(default_factory=lambda: [0])
    results: Arrays | None = None
    """None where each member must run alone."""
    is_closed: threading.Event = field(default_factory=threading.Event)
    is_done: threading.Event = field(default_factory=threading.Event)


class Batcher:
    """Each request has a thread, and holds one of `slots` except while it waits here. The first to come runs all."""

    def __init__(
        self, settings: BatchSettings, workers: int, timeout: float | None, count: Callable[[int], None]
    ) -> None:
        """`count` is told the number of requests in each batch that runs."""
        self._settings, self._timeout, self._count = settings, timeout, count
        self.slots = threading.Semaphore(workers)
        self._lock = threading.Lock()
        self._open: dict[tuple[Any, ...], _Batch] = {}
        self._proving = threading.Lock()
        self._proofs: WeakKeyDictionary[Served, dict[tuple[Any, ...], bool]] = WeakKeyDictionary()

    def run(self, served: Served, inputs: Arrays, signature: str, outputs: Outputs) -> Arrays | None:
        """The request's own rows of the outputs, or None if it must run alone."""
        counts = {array.shape[0] if array.ndim else 0 for array in inputs.values()}
        rows = counts.pop() if len(counts) == 1 else 0
        if not 0 < rows < self._settings.rows or sum(array.nbytes for array in inputs.values()) > MOST_WAITING_BYTES:
            return None
        row_type = tuple((array.dtype, (1, *array.shape[1:])) for array in inputs.values())
        if not self._are_independent(served, signature, outputs, row_type):
            return None
        batch, place = self._join(key := (served, signature, outputs, row_type), inputs, rows)
        with self._resting():
            batch.is_done.wait() if place else batch.is_closed.wait(self._settings.wait_seconds)
        if not place:
            try:
                with self._lock:  # Others may have joined while this thread waited for a slot.
                    self._close(key, batch)
                batch.results = self._run_together(served, batch, signature, outputs)
            finally:
                batch.is_done.set()
        own = slice(*batch.ends[place : place + 2])
        return batch.results and {name: array[own] for name, array in batch.results.items()}

    def _join(self, key: tuple[Any, ...], inputs: Arrays, rows: int) -> tuple[_Batch, int]:
        with self._lock:
            if key in self._open and self._open[key].ends[-1] + rows > self._settings.rows:
                self._close(key, self._open[key])
            batch = self._open.get(key) or self._open.setdefault(key, _Batch())
            batch.members.append(inputs)
            batch.ends.append(batch.ends[-1] + rows)
            if batch.ends[-1] == self._settings.rows:
                self._close(key, batch)
            return batch, len(batch.members) - 1

    def _close(self, key: tuple[Any, ...], batch: _Batch) -> None:
        if self._open.get(key) is batch:
            del self._open[key]
            batch.is_closed.set()

    @contextmanager
    def _resting(self) -> Iterator[None]:
        self.slots.release()
        try:
            yield
        finally:
            self.slots.acquire()

    def _run_together(self, served: Served, batch: _Batch, signature: str, outputs: Outputs) -> Arrays | None:
        if len(batch.members) > 1:
            with suppress(ModelportError, MemoryError):  # One bad request fails the whole batch.
                joined = {name: np.concatenate([each[name] for each in batch.members]) for name in batch.members[0]}
                results: dict[str, Array] = served.model.run(joined, signature, outputs, timeout=self._timeout)
                if all(array.shape[:1] == (batch.ends[-1],) for array in results.values()):
                    self._count(len(batch.members))
                    return results
        return None

    def _are_independent(self, served: Served, signature: str, outputs: Outputs, row_type: RowType) -> bool:
        key = signature, outputs, row_type
        if (proof := self._proofs.get(served, {}).get(key)) is None:
            with self._proving:
                proofs = self._proofs.setdefault(served, {})
                if len(proofs) >= MOST_REMEMBERED_SHAPES:
                    proofs.clear()
                proof = proofs[key] = proofs[key] if key in proofs else _prove(served, *key)
        return proof


def _prove(served: Served, signature: str, outputs: Outputs, row_type: RowType) -> bool:
    model, specs = served.model, served.signatures[signature].inputs
    if model.graph.onnx_header or any(spec.shape is not None and spec.shape[:1] != (None,) for spec in specs.values()):
        return False
    request = resolve_call(model.package, tuple(specs), signature, outputs).request
    if keeps_state(model.engine, request, row_type):
        return False
    return follow_batch_axis(model.engine.graph, request, row_type, model.options).is_independent
