"""Runs requests on one graph: compiles on first use, and keeps what lasts between runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from modelport.engine import cache
from modelport.engine.options import EngineOptions, Request
from modelport.engine.program import Program
from modelport.engine.session import Session
from modelport.engine.variants import MOST_EXACT, Feed, Variants, key_of, taking_all_inputs
from modelport.errors import InputError, UnsupportedError
from modelport.graph.dtypes import Array
from modelport.graph.ir import Graph, resource_name
from modelport.graph.schemas import find_schema
from modelport.graph.traversal import all_nodes, reachable
from modelport.graph.weights import Weight

if TYPE_CHECKING:
    from modelport.engine.tracing import Trace

_LARGE_MODEL_BYTES = 1 << 27
"""Every program holds its own rearranged copy of the weights, so a model past this size gets few."""


class Engine:
    def __init__(self, graph: Graph, options: EngineOptions) -> None:
        self._source = graph
        self.graph = graph
        """With the variables that the initializers set."""
        self.options = options
        self._tables: dict[str, Any] = {}
        self._initialized = not graph.initializers
        self._uninitialized: dict[str, str] = {}
        """The tables and variables of initializers that cannot run, with the reason. Only their users fail."""
        self._mutable: dict[str, None] = {}
        """The variables that some request assigns. To programs, all others are constants."""
        self._assigned: dict[str, Array] = {}
        self.stateful = False
        self._variants: dict[tuple[Request, tuple[str, ...]], Variants] = {}
        self._digests: dict[tuple[Graph, Request], str] = {}
        self._compiling = threading.RLock()
        self._state_lock = threading.RLock()

    def run(self, request: Request, arrays: Sequence[Array], timeout: float | None = None) -> list[Array]:
        if timeout is not None and not timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if not self._initialized:
            self.initialize(timeout)
        if not self.stateful:
            program = self._program(request, (), arrays)
            if not self.stateful:  # Compiling may have shown otherwise.
                return program.run(arrays, timeout)
        with self._state_lock:
            self.initialize(timeout)
            return self._run_with_state(request, arrays, timeout)

    def stateless_program(self, request: Request, arrays: Sequence[Array]) -> Program | None:
        """The program that has just run these arrays, if it serves all of their shapes until `stateful` is set."""
        variants = None if self.stateful else self._variants.get((request, ()))
        return variants.exact.get(key_of(arrays)) if variants else None

    def reset(self) -> None:
        with self._state_lock:
            self._assigned = {}
            changing = [table for table in self._tables.values() if table.mutable]
            for table in changing:
                table.clear()
            self._initialized = self._initialized and not changing

    def assigned_variables(self) -> dict[str, Array]:
        with self._state_lock:
            return dict(self._assigned)

    def initialize(self, timeout: float | None = None) -> None:
        """Run the graph's initializers, unless that has been done."""
        with self._state_lock:
            if self._initialized:
                return
            graph = self._source
            for name in graph.initializers:
                request = Request((), (), (name,))
                try:
                    program = self.compile(request, [], graph=graph, deferring=True)
                except UnsupportedError as error:
                    self._uninitialized.update(dict.fromkeys(self._resources(request), str(error)))
                    continue
                values = zip(program.assigns, program.run([], timeout), strict=True)
                if assigned := {name: Weight.of(name, array) for name, array in values}:
                    graph = replace(graph, variables={**graph.variables, **assigned})
            self.graph = graph
            self.stateful |= any(table.mutable for table in self._tables.values())
            self._initialized = True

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
        from modelport.engine.deferring import defer
        from modelport.engine.tracing import trace
        from modelport.ops.values import Fact

        if self._uninitialized and (spoiled := self._resources(request) & self._uninitialized.keys()):
            raise UnsupportedError(self._uninitialized[min(spoiled)])
        inputs, rest = feeds[: len(request.feeds)], feeds[len(request.feeds) :]
        facts = (Fact(feed.dtype, feed.shape) if isinstance(feed, np.ndarray) else Fact(*feed) for feed in rest)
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
        key = self._cache_key(graph or self.graph, request, feeds, variables)
        entry = cache.load(key) if key else None
        if entry is None:
            from modelport.engine.compiler import as_entry, in_stages, is_random, tune_for

            trace = self.trace(request, feeds, variables, graph, salted=True, deferring=deferring)
            tune_for(self.options, trace)
            if (entry := as_entry(trace)) is None:
                return taking_all_inputs(in_stages(trace, self.options), feeds, len(request.feeds))
            # A cached program skips lowering, which is where tables and the salt of random ops come into being.
            if key and not self._tables and not is_random(trace):
                cache.store(key, entry)
        if entry.blueprint is None:
            return Program(lambda arrays, control: [], ())
        session = Session(entry.blueprint, self.options)
        return taking_all_inputs(Program(session.run, [session], entry.assigns, entry.loops), feeds, len(request.feeds))

    def _cache_key(self, graph: Graph, request: Request, *inputs: object) -> str | None:
        if cache.folder() is None or self._tables or self._weight_bytes > cache.LARGEST_MODEL_BYTES:
            return None
        if (graph, request) not in self._digests:
            self._digests[graph, request] = cache.digest_of(graph, request)
        options = self.options
        return cache.key_of(
            self._digests[graph, request], inputs, sorted(options.ops), options.providers, options.limits
        )

    def _program(self, request: Request, variables: tuple[str, ...], arrays: Sequence[Array]) -> Program:
        variants = self._variants.get((request, variables))
        if variants is not None and (program := variants.exact.get(key_of(arrays))):
            return program
        with self._compiling:
            if (request, variables) not in self._variants:
                build = partial(self._build, request, variables)
                self._variants[request, variables] = Variants(
                    build, 1 if self._weight_bytes > _LARGE_MODEL_BYTES else MOST_EXACT
                )
            return self._variants[request, variables].program(arrays)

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

    @cached_property
    def _weight_bytes(self) -> int:
        values = [*(node.attrs.get("value") for node in all_nodes(self._source)), *self._source.variables.values()]
        return sum(value.nbytes for value in values if isinstance(value, Weight))

    def _run_with_state(self, request: Request, arrays: Sequence[Array], timeout: float | None) -> list[Array]:
        while True:
            saved = self.graph.variables
            names = tuple(name for name in self._mutable if name in self._assigned or name in saved)
            feeds = [*arrays, *(self._assigned[n] if n in self._assigned else saved[n].read() for n in names)]
            program = self._program(request, names, feeds)
            if self._mutable.keys() >= set(program.assigns):
                break
            with self._compiling:  # Programs so far took these variables for constants.
                self._mutable.update(dict.fromkeys(program.assigns))
                self._variants.clear()
        results = program.run(feeds, timeout)
        count = len(request.fetches)
        # Copies, because the caller may get the same array as a result and change it.
        self._assigned.update((name, a.copy()) for name, a in zip(program.assigns, results[count:], strict=True))
        return results[:count]
