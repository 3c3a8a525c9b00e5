"""Runs requests on one graph: compiles on first use, and keeps what lasts between runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from modelport import forking
from modelport.errors import InputError, UnsupportedError
from modelport.graph.collector import collector_paused
from modelport.graph.dtypes import Array, DType
from modelport.graph.ir import Graph, Node, resource_name
from modelport.graph.schemas import find_schema
from modelport.graph.traversal import all_nodes, reachable
from modelport.graph.weights import Weight
from modelport.lowering.custom import registered_ops
from modelport.runtime import cache, cache_files
from modelport.runtime.options import EngineOptions, Request
from modelport.runtime.program import Program
from modelport.runtime.variants import MOST_EXACT, Feed, Variants, key_of, taking_all_inputs

if TYPE_CHECKING:
    from modelport.lowering.numpy_kernels.hash_tables import HashTable
    from modelport.runtime.tracing import Trace

_LARGE_MODEL_BYTES = 1 << 27
"""Every program holds its own rearranged copy of the weights, so a model past this size gets few."""


class Engine:
    """Holds one graph's programs, tables and assigned variables. It may be shared between threads.

    Programs hold the weights, so they go to the disk cache only with `may_cache`: for weights that are on disk anyway.
    """

    def __init__(self, graph: Graph, options: EngineOptions, *, may_cache: bool = False) -> None:
        self._source = graph
        self.graph = graph
        """With the variables that the initializers set."""
        self.options = options
        values = [*(node.attrs.get("value") for node in all_nodes(graph)), *graph.variables.values()]
        self._weight_bytes = sum(value.nbytes for value in values if isinstance(value, Weight))
        self._may_cache = may_cache and self._weight_bytes <= cache_files.LARGEST_FILE_BYTES
        self._registered_ops = dict(registered_ops)
        """As they were when the programs were compiled."""
        self._tables: dict[str, Any] = {}
        self._pending = graph.initializers
        """The initializers that must run before anything else does."""
        self._failed: dict[str, None] = {}
        """The initializers that cannot run."""
        self._uninitialized: dict[str, UnsupportedError] = {}
        """The tables and variables of initializers that cannot run, with the reason. Only their users fail."""
        self._mutable: dict[str, None] = {}
        """The variables that some request assigns. To programs, all others are constants."""
        self._assigned: dict[str, Array] = {}
        self._first_values: dict[str, Array] = {}
        """Of the variables that some request assigns, so that no run reads them from the files again."""
        self.stateful = False
        self.is_repeatable = True
        """Whether every process that reads this graph starts its variables with the same values."""
        self._variants: dict[tuple[Request, tuple[str, ...]], Variants] = {}
        self._whole_programs: dict[tuple[Request, tuple[DType, ...]], Program] = {}
        """For a graph of ONNX nodes, which take any shapes."""
        self._digests: dict[tuple[Graph, Request], str] = {}
        self.shortcuts: dict[Any, tuple[tuple[str, ...], Program]] = {}
        """Programs that the owner calls directly, while `takes_shortcuts` holds. They are dropped with the others."""
        self.has_quick_runs = False
        """Whether any shortcut has led to a quick program."""
        self._compiling = forking.Lock()
        self._state_lock = forking.Lock()

    def run(self, request: Request, arrays: Sequence[Array], timeout: float | None = None) -> list[Array]:
        if timeout is not None and not timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if self._pending or self._registered_ops != registered_ops:
            self.initialize(timeout)
        if not self.stateful:
            program = self._program(request, (), arrays)
            if not self.stateful:  # Compiling may have shown otherwise.
                return program.run(arrays, timeout)
        with self._state_lock:
            self.initialize(timeout)
            return self._run_with_state(request, arrays, timeout)

    def takes_shortcuts(self) -> bool:
        return not self.stateful and self._registered_ops == registered_ops

    def stateless_program(self, request: Request, arrays: Sequence[Array]) -> Program | None:
        """The program that has just run these arrays, if it serves all of their shapes while `takes_shortcuts`."""
        variants = None if self.stateful else self._variants.get((request, ()))
        return variants.exact.get(key_of(arrays)) if variants else None

    def reset(self) -> None:
        with self._state_lock:
            self._assigned = {}
            changing = [table for table in self._tables.values() if table.mutable]
            for table in changing:
                table.reset()
            if changing:
                self._pending = self._source.initializers

    def assigned_variables(self) -> dict[str, Array]:
        with self._state_lock:
            return dict(self._assigned)

    def changed_tables(self) -> dict[str, HashTable]:
        """Copies of the tables that runs have written to."""
        with self._state_lock:
            changed = (t for t in self._tables.values() if t.mutable and t.is_changed and not t.is_temporary)
            return {} if self._pending else {t.name: replace(t, entries=dict(t.entries)) for t in changed}

    def restore_tables(self, tables: Mapping[str, HashTable]) -> None:
        """Go on from another engine's `changed_tables`. No request may have been compiled yet."""
        self.initialize()
        self._tables.update(tables)
        self.stateful = True

    def initialize(self, timeout: float | None = None) -> None:
        """Run the graph's initializers, unless that has been done."""
        with self._state_lock:
            self._notice_new_ops()
            if not self._pending:
                return
            is_retry = self._pending != self._source.initializers
            graph = self.graph if is_retry else self._source
            changed = {table.name for table in self._tables.values() if table.is_changed and is_retry}
            for name in self._pending:
                request = Request((), (), (name,))
                try:
                    program = self.compile(request, [], graph=graph, deferring=True)
                except UnsupportedError as error:
                    self._failed[name] = None
                    self._uninitialized.update(dict.fromkeys(self._resources(request), copy(error)))
                    continue
                self.is_repeatable &= not program.assigns or program.cache_key is not None
                values = zip(program.assigns, program.run([], timeout), strict=True)
                if assigned := {name: Weight.of(name, array) for name, array in values}:
                    graph = replace(graph, variables={**graph.variables, **assigned})
            # After a reset, variables keep the first values that programs have built in, even random ones.
            if self.graph is self._source or not self._variants:
                self.graph = graph
                self._first_values = {}
            self._digests = {key: digest for key, digest in self._digests.items() if key[0] is self._source}
            self.stateful |= any(table.mutable for table in self._tables.values())
            for table in self._tables.values():
                table.is_changed = table.name in changed
            self._pending = ()

    def _notice_new_ops(self) -> None:
        """If the graph uses an op that was registered since, drop the programs, and try failed initializers again."""
        now, before = dict(registered_ops), self._registered_ops
        changed = {name for name in now.keys() | before.keys() if now.get(name) != before.get(name)}
        if changed and any(node.op in changed for node in all_nodes(self._source)):
            with self._compiling:
                self._drop_programs()
                self._pending = self._pending or tuple(self._failed)
                self._failed, self._uninitialized = {}, {}
        self._registered_ops = now

    def use_nodes(self, nodes: Mapping[str, Node]) -> None:
        """Go on with these top-level nodes, which must compute the same under every name that the graph has now."""
        with self._state_lock, self._compiling:
            is_untouched, self._source = self.graph is self._source, replace(self._source, nodes=nodes)
            self.graph = self._source if is_untouched else replace(self.graph, nodes=nodes)

    def _drop_programs(self) -> None:
        self._variants.clear()
        self.shortcuts.clear()

    def trace(
        self,
        request: Request,
        feeds: Sequence[Feed],
        variables: Sequence[str] = (),
        graph: Graph | None = None,
        *,
        salted: bool = False,
        deferring: bool = False,
    ) -> Trace:
        """Lower a request. `feeds` describes its inputs, and then the variables that are not to be constants."""
        from modelport.runtime.deferring import defer
        from modelport.runtime.tracing import trace
        from modelport.steps.values import TensorType

        self._require_initialized(request)
        inputs, rest = feeds[: len(request.feeds)], feeds[len(request.feeds) :]
        facts = (
            TensorType(feed.dtype, feed.shape) if isinstance(feed, np.ndarray) else TensorType(*feed) for feed in rest
        )
        state = dict(zip(variables, facts, strict=True))
        later = partial(defer, self.options) if deferring else None
        return trace(
            graph or self.graph, request, inputs, state, self.options, self._tables, salted=salted, defer=later
        )

    def compile(
        self,
        request: Request,
        feeds: Sequence[Feed],
        variables: Sequence[str] = (),
        graph: Graph | None = None,
        *,
        deferring: bool = False,
    ) -> Program:
        with self._compiling, collector_paused():
            found = self._load_or_lower(request, feeds, variables, graph or self.graph, deferring)
            program = found if isinstance(found, Program) else found.program(self.options)
        return taking_all_inputs(program, feeds, len(request.feeds))

    def _load_or_lower(
        self, request: Request, feeds: Sequence[Feed], variables: Sequence[str], graph: Graph, deferring: bool
    ) -> cache.CacheEntry | Program:
        key = None
        # Lowering is where tables come into being. Inputs that are built in are the caller's data, not the model's.
        if self._may_cache and not self._tables and all(isinstance(f, tuple) for f in feeds) and cache_files.folder():
            self._require_initialized(request)
            settings = feeds, variables, sorted(self.options.ops), self.options.providers, self.options.limits
            known = self._digests.get((graph, request))
            if known and (entry := cache.load(cache.key_of(known, settings))):
                return entry
            # A remembered digest may find a program, but only that of the bytes now read may name a new one.
            snapshot = cache.FrozenRequest(graph, request)
            self._digests[graph, request] = snapshot.digest
            key = cache.key_of(snapshot.digest, settings)
            if snapshot.digest != known and (entry := cache.load(key)):
                return entry
            graph = snapshot.graph()
        from modelport.runtime.compiler import as_entry, in_stages
        from modelport.runtime.ort.passes import optimize_for_session

        trace = self.trace(request, feeds, variables, graph, salted=True, deferring=deferring)
        optimize_for_session(trace.builder, trace.block, self.options)
        if (entry := as_entry(trace, self.options)) is None:
            return in_stages(trace, self.options)
        return cache.store(key, entry) if key and not self._tables else entry

    def _require_initialized(self, request: Request) -> None:
        if self._uninitialized and (spoiled := self._resources(request) & self._uninitialized.keys()):
            raise copy(self._uninitialized[min(spoiled)])  # The one that is kept must gain no traceback.

    def _program(self, request: Request, variables: tuple[str, ...], arrays: Sequence[Array]) -> Program:
        if self.graph.onnx_header:
            return self._as_is(request, tuple(array.dtype for array in arrays))
        variants = self._variants.get((request, variables))
        if variants is not None and (program := variants.exact.get(key_of(arrays))):
            return program
        with self._compiling:
            if (request, variables) not in self._variants:
                most_exact = 1 if self._weight_bytes > _LARGE_MODEL_BYTES else MOST_EXACT
                self._variants[request, variables] = Variants(most_exact)
            return self._variants[request, variables].program(arrays, partial(self._build, request, variables))

    def _as_is(self, request: Request, dtypes: tuple[DType, ...]) -> Program:
        with self._compiling:
            if (request, dtypes) not in self._whole_programs:
                from modelport.runtime.ort.as_is import compile_as_is

                self._whole_programs[request, dtypes] = compile_as_is(self.graph, request, dtypes, self.options)
            return self._whole_programs[request, dtypes]

    def _build(self, request: Request, variables: tuple[str, ...], feeds: Sequence[Feed], deferring: bool) -> Program:
        program = self.compile(request, feeds, variables, deferring=deferring)
        self.stateful |= bool(program.assigns) or any(table.mutable for table in self._tables.values())
        return program

    def _resources(self, request: Request) -> set[str]:
        nodes = reachable(self._source, request.roots(), set(request.feeds))
        schemas = ((node, find_schema(node.op)) for node in nodes)
        return {
            resource_name(n) for n, schema in schemas if "shared_name" in (schema.attr_types if schema else n.attrs)
        }

    def _value_of(self, variable: str) -> Array:
        if variable in self._assigned:
            return self._assigned[variable]
        if variable not in self._first_values:
            self._first_values[variable] = self.graph.variables[variable].read()
        return self._first_values[variable]

    def _run_with_state(self, request: Request, arrays: Sequence[Array], timeout: float | None) -> list[Array]:
        while True:
            saved = self.graph.variables
            names = tuple(name for name in self._mutable if name in self._assigned or name in saved)
            feeds = [*arrays, *map(self._value_of, names)]
            program = self._program(request, names, feeds)
            if self._mutable.keys() >= set(program.assigns):
                break
            with self._compiling:  # Programs so far took these variables for constants.
                self._drop_programs()
                self._mutable.update(dict.fromkeys(program.assigns))
        results = program.run(feeds, timeout)
        count = len(request.fetches)
        # Copies, because the caller may get the same array as a result and change it.
        self._assigned |= {name: a.copy() for name, a in zip(program.assigns, results[count:], strict=True)}
        return results[:count]
