"""The object behind the public `Model`, with the members that tasks and fronts need."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from modelport import forking
from modelport.data.inputs import ResolvedCall, UnknownTensorError, from_table, resolve_call, runnable_graph
from modelport.errors import UnsupportedError, listing
from modelport.formats.package import Package
from modelport.graph.dtypes import Array
from modelport.graph.ir import Graph, Signature
from modelport.graph.weights import prefetch
from modelport.recall import Notes, call_form
from modelport.runtime.options import EngineOptions

if TYPE_CHECKING:
    from modelport.data.answers.interpreter import Interpreter
    from modelport.data.extracting import TensorNames
    from modelport.data.input_files import FileOptions, InputReader
    from modelport.lowering.numpy_kernels.hash_tables import HashTable
    from modelport.runtime.engine import Engine
    from modelport.runtime.profiling import Timing

T = TypeVar("T")

MOST_REMEMBERED_CALLS = 256
MOST_SHORTCUTS = 8


class LoadedModel:
    """A package with the engine that runs it. It may be shared between threads, and it pickles.

    `Model` shows users a part of it. Tasks and fronts get the whole from `model.unwrap`.
    """

    def __init__(
        self, package: Package, options: EngineOptions, *, may_cache: bool = False, notes: Notes | None = None
    ) -> None:
        self._notes = notes
        self.package = package
        self.options = options
        self.may_cache = may_cache
        """Whether every weight comes from this machine's disk, so that the cache on that disk may hold them too."""
        self._calls: dict[tuple[Any, ...], ResolvedCall] = {}
        self._helpers: dict[tuple[Any, ...], Any] = {}
        self._engine: Engine | None = None
        self._lock = forking.Lock()

    @property
    def format(self) -> str:
        return self.package.format

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self.package.signatures

    @property
    def graph(self) -> Graph:
        return runnable_graph(self.package)

    @property
    def engine(self) -> Engine:
        """The engine, which is made on first use, so that a model that is never run imports no runtime."""
        if self._engine is None:
            with self._lock:
                from modelport.runtime.engine import Engine

                self._engine = self._engine or Engine(self.graph, self.options, may_cache=self.may_cache)
        return self._engine

    def run(
        self,
        inputs: Any,
        signature: str | None = None,
        outputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        """Do what `Model.run` describes. Names are resolved once for each way of calling."""
        if type(inputs) not in (dict, np.ndarray) and hasattr(inputs, "columns"):
            inputs = from_table(self.package, inputs, signature)
        # A small model takes microseconds, so arrays like those of an earlier call go straight to its program.
        form, values = call_form(inputs, signature, outputs)
        engine = self.engine
        if timeout is None and engine.takes_shortcuts() and (shortcut := engine.shortcuts.get(form)):
            return dict(zip(shortcut[0], shortcut[1].run(values)))  # noqa: B905 - slower
        call = self._calls.get(key := form[0])
        if call is None:
            if len(self._calls) >= MOST_REMEMBERED_CALLS:
                self._calls.clear()
            call = self._calls[key] = self._resolve(*key)
        arrays = call.convert(values)
        results = dict(zip(call.output_names, engine.run(call.request, arrays, timeout), strict=True))
        # The dtype of an array of objects does not say that the next one holds bytes too.
        as_given = all(x is given and x.dtype.kind != "O" for x, given in zip(arrays, values, strict=True))
        has_room = len(engine.shortcuts) < MOST_SHORTCUTS
        if as_given and has_room and (program := engine.stateless_program(call.request, arrays)):
            if self._notes and program.cache_key and engine.is_repeatable and form not in engine.shortcuts:
                self._notes.write(form, call.output_names, program.cache_key)
            engine.shortcuts[form] = call.output_names, program
            engine.has_quick_runs |= program.is_quick
        return results

    def run_if_quick(
        self, inputs: Mapping[str, Array], signature: str, outputs: Sequence[str] | None
    ) -> dict[str, Array] | None:
        """The results, if an earlier call like this one has left a program that is sure to be quick."""
        form, values = call_form(inputs, signature, outputs)
        if (
            (shortcut := (engine := self.engine).shortcuts.get(form))
            and shortcut[1].is_quick
            and engine.takes_shortcuts()
        ):
            return dict(zip(shortcut[0], shortcut[1].compute(values, None)))  # noqa: B905 - slower
        return None

    def _resolve(
        self, inputs: tuple[str, ...] | None, signature: str | None, outputs: tuple[str, ...] | None
    ) -> ResolvedCall:
        """Functions are opened only when a name needs it. The engine stays the same, and so does its state."""
        try:
            return resolve_call(self.package, inputs, signature, outputs)
        except UnknownTensorError:
            inner = self.opened().package
            self.engine.use_nodes(runnable_graph(inner).nodes)
            return resolve_call(inner, inputs, signature, outputs)

    def opened(self) -> LoadedModel:
        """Return this model as it was loaded, with the tensors inside its functions at the top of its graph."""
        from modelport.data.tensors import opened

        package = self._remembered((opened,), lambda: opened(self.package, self.options.limits))
        return self if package is self.package else LoadedModel(package, self.options, may_cache=self.may_cache)

    def extract(self, inputs: TensorNames | None, outputs: TensorNames | None, signature: str | None) -> LoadedModel:
        from modelport.data.extracting import extract

        package = extract(self.current_package(), self.options, inputs, outputs, signature)
        return LoadedModel(package, self.options, may_cache=self.may_cache and self._engine is None)

    def reader(self, signature: str | None, options: FileOptions, **preparation: Any) -> InputReader:
        """What makes inputs of files, for the user's `preparation`. It is kept, since it may have read the graph."""
        from modelport.data.input_files import InputReader

        stated = self.package.preparation.overridden(**preparation)
        return self._remembered(
            (InputReader, signature, options, stated),
            lambda: InputReader(replace(self.package, preparation=stated), signature, options, self.options.limits),
        )

    def interpreter(
        self, reader: InputReader, signature: str | None, outputs: Sequence[str] | None, min_score: float | None
    ) -> Interpreter:
        """What makes answers of the outputs for the samples of `reader`."""
        from modelport.data.answers.interpreter import Interpreter

        return self._remembered(
            (Interpreter, signature, reader.package.preparation, tuple(outputs or ()), min_score),
            lambda: Interpreter(reader.package, self.options, signature, outputs, min_score),
        )

    def _remembered(self, key: tuple[Any, ...], make: Callable[[], T]) -> T:
        found: T | None = self._helpers.get(key)
        if found is None:
            if len(self._helpers) >= MOST_REMEMBERED_CALLS:
                self._helpers.clear()
            found = self._helpers[key] = make()
        return found

    def summary(self) -> dict[str, Any]:
        from modelport.data.summary import summarize

        return summarize(self.package, self.options)

    def profile(
        self, inputs: Mapping[str, Any], signature: str | None, outputs: Sequence[str] | None, timeout: float | None
    ) -> list[Timing]:
        """Time each node over a few runs, slowest first."""
        from modelport.runtime.profiling import profile

        model = self.opened()
        call = resolve_call(model.package, tuple(inputs), signature, None if outputs is None else tuple(outputs))
        return profile(model.engine, call.request, call.convert(inputs.values()), timeout)

    def reset(self) -> None:
        if self._engine:
            self._engine.reset()

    def current_package(self) -> Package:
        """The package to write, which must hold all of the model's state."""
        if tables := self._changed_tables():
            raise UnsupportedError(
                f"runs have changed the table {listing(tables)}, and only its first contents can be saved",
                remedy="Call reset() to save the model with those.",
            )
        return self._with_variables()

    def _with_variables(self) -> Package:
        """The package, with what runs have assigned to its variables."""
        from modelport.formats.editing import assign_variables

        assigned = self._engine.assigned_variables() if self._engine else {}
        return assign_variables(self.package, assigned) if assigned else self.package

    def _changed_tables(self) -> dict[str, HashTable]:
        return self._engine.changed_tables() if self._engine else {}

    def __reduce__(self) -> tuple[Any, ...]:
        prefetch(self.package.weights.values())
        return LoadedModel, (self._with_variables(), self.options), self._changed_tables() or None

    def __setstate__(self, tables: Mapping[str, HashTable]) -> None:
        self.engine.restore_tables(tables)
