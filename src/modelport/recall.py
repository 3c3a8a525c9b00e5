"""Lets a process answer with a program that an earlier one compiled from the same files, without parsing them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from modelport import forking
from modelport.formats.package import ReadOptions
from modelport.graph.dtypes import Array
from modelport.lowering.custom import registered_ops
from modelport.runtime import cache_files
from modelport.runtime.options import EngineOptions
from modelport.storage import Source
from modelport.storage.local import FolderStore
from modelport.storage.watched import WatchedFolder

if TYPE_CHECKING:
    from modelport.runtime.program import Program

T = TypeVar("T")

MOST_RECALLED = 4
"""Each program holds the weights. With more shapes than this, the engine shares one among them."""

CallForm = tuple[Any, ...]
"""The names that a call uses, and then the dtype and shape of each input that is an array."""


def call_form(inputs: Any, signature: str | None, outputs: Sequence[str] | None) -> tuple[CallForm, list[Any]]:
    """The form of a call, and its inputs' values."""
    named = type(inputs) is dict or isinstance(inputs, Mapping)
    wanted = None if outputs is None else (outputs,) if isinstance(outputs, str) else tuple(outputs)
    values = list(inputs.values()) if named else [inputs]
    names = (tuple(inputs) if named else None, signature, wanted)
    return (names, *[(x.dtype, x.shape) if type(x) is np.ndarray else None for x in values]), values


class Notes:
    """The cache's notes on one place: what a reader looked at there, and the program for each form of call."""

    def __init__(self, source: Source, store: WatchedFolder, reading: ReadOptions, options: EngineOptions) -> None:
        self.source, self._store, self.options = replace(source, store=store), store, options
        tags = None if reading.tags is None else sorted(reading.tags)
        self._key = cache_files.key_of(store.place, source.name, tags, options.limits, options.providers)
        self._state: str | None = None

    @classmethod
    def of(cls, source: Source, reading: ReadOptions, options: EngineOptions) -> Notes | None:
        """None unless one folder's files and this package's code alone decide what the model computes."""
        is_plain = type(source.store) is FolderStore and not (source.weights or source.outer)
        if not is_plain or reading.layers or reading.registered_layers or options.ops or not cache_files.folder():
            return None
        assert isinstance(source.store, FolderStore)
        return cls(source, WatchedFolder(source.store), reading, options)

    def are_current(self) -> bool:
        """Whether an earlier process ran a model from exactly these bytes. The store then holds them all."""
        note = cache_files.load_note(self._key)
        if note is None or note["code"] != cache_files.code_digest():
            return False
        self._state = note["state"]
        return self._store.confirm(tuple(note["questions"]), note["state"])

    def write(self, form: CallForm, output_names: Sequence[str], program_key: str) -> None:
        questions = self._store.questions()
        if not registered_ops and (state := self._store.answers(questions)):
            cache_files.store_note(self._call_key(state, form), [output_names, program_key])
            cache_files.store_note(
                self._key, {"code": cache_files.code_digest(), "questions": questions, "state": state}
            )

    def program(self, form: CallForm) -> tuple[list[str], Program] | None:
        from modelport.runtime import cache

        note = cache_files.load_note(self._call_key(self._state, form))
        entry = cache.load(note[1]) if note else None
        return (note[0], entry.program(self.options)) if note and entry else None

    def _call_key(self, state: str | None, form: CallForm) -> str:
        from modelport.runtime import cache

        return cache_files.key_of(self._key, state, cache.environment(), form)


class RecalledModel(Generic[T]):
    """A model whose files are known to be sound, and are parsed only when the notes do not suffice."""

    def __init__(self, notes: Notes, read: Callable[[], T]) -> None:
        self._notes, self._read = notes, read
        self._programs: dict[CallForm, tuple[list[str], Program]] = {}
        self._loaded: T | None = None
        self._lock = forking.Lock()

    def loaded(self) -> T:
        with self._lock:
            self._loaded = self._loaded or self._read()
            return self._loaded

    def run(
        self, inputs: Any, signature: str | None, outputs: Sequence[str] | None, *, timeout: float | None
    ) -> dict[str, Array] | None:
        """None where the model must be parsed, which also explains whatever is wrong with the call."""
        form, values = call_form(inputs, signature, outputs)
        if registered_ops or not (timeout is None or timeout > 0):
            return None
        if (found := self._programs.get(form)) is None:
            if len(self._programs) >= MOST_RECALLED:
                return None
            with self._lock:
                if (found := self._programs.get(form) or self._notes.program(form)) is None:
                    return None
                self._programs[form] = found
        return dict(zip(found[0], found[1].run(values, timeout)))  # noqa: B905 - slower
