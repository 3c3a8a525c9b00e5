"""Decides which input shapes get a program of their own.

Knowing every dimension lets shape arithmetic fold away and ONNX Runtime pick its fastest layouts. So the first few
shapes get their own program, and later ones share one in which the dimensions that have varied are left open.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from modelport.errors import ModelportError, UnsupportedError
from modelport.graph.dtypes import Array, DType
from modelport.graph.ir import Shape
from modelport.runtime.program import Program

MOST_EXACT = 4
MOST_KEPT = 16
_MOST_CONSTANT_ELEMENTS = 64

Feed = tuple[DType, Shape] | Array
"""What a program may take for granted of an input: its dtype and shape, or its contents."""


Build = Callable[[Sequence[Feed], bool], Program]
"""Compiles for these feeds. With True, it leaves to the run the nodes that need more than the feeds tell."""


def key_of(arrays: Sequence[Array]) -> tuple[Any, ...]:
    return tuple([(array.dtype, array.shape) for array in arrays])


class Variants:
    """The programs of one request. The caller holds a lock, except to look into `exact`.

    Where lowering needs more than shapes, small inputs become constants. Where that is not enough either, `build` is
    told to leave the nodes in question to the run. It is passed with each call, since it leads back to the owner.
    """

    def __init__(self, most_exact: int) -> None:
        self.exact: dict[tuple[Any, ...], Program] = {}
        self._most_exact = most_exact
        self._open: dict[tuple[Any, ...], tuple[list[tuple[DType, Shape]], Program]] = {}
        self._by_contents: dict[tuple[Any, ...], Program] = {}
        self._needs_shapes = False
        self._kinds_built_in = ""
        """NumPy's kinds of the small inputs that become constants. Floats change often, so they are tried last."""
        self._defers = False

    def program(self, arrays: Sequence[Array], build: Build) -> Program:
        key = key_of(arrays)
        if key in self.exact:
            return self.exact[key]
        if len(self.exact) >= self._most_exact and not self._needs_shapes and (shared := self._shared(key, build)):
            return shared
        from modelport.steps.values import NotKnownError

        try:
            if self._kinds_built_in:
                return self._with_contents(key, arrays, build)
            return _keep(self.exact, key, build(key, self._defers))
        except NotKnownError:
            if self._defers:
                raise
        wider = (kinds for kinds in ("biu", "biuf") if len(kinds) > len(self._kinds_built_in))
        before = _built_in(arrays, self._kinds_built_in)
        self._kinds_built_in = next((kinds for kinds in wider if _built_in(arrays, kinds) != before), "")
        self._defers = not self._kinds_built_in
        try:
            return self.program(arrays, build)
        except NotKnownError:
            self._defers = False  # Another input may fare better.
            raise

    def _with_contents(self, key: tuple[Any, ...], arrays: Sequence[Array], build: Build) -> Program:
        """For when an axis, a permutation or the like is an input."""
        chosen = _built_in(arrays, self._kinds_built_in)
        contents = (key, *(arrays[index].tobytes() for index in chosen))
        if contents not in self._by_contents:
            feeds = [array.copy() if index in chosen else key[index] for index, array in enumerate(arrays)]
            _keep(self._by_contents, contents, build(feeds, False))
        return self._by_contents[contents]

    def _shared(self, key: tuple[Any, ...], build: Build) -> Program | None:
        from modelport.graph.shapes import common_shape

        def widened(facts: Sequence[Any], others: Sequence[Any]) -> list[tuple[DType, Shape]]:
            return [
                (dtype, common_shape(shape, other)) for (dtype, shape), (_, other) in zip(facts, others, strict=True)
            ]

        kind = _ranks(key)
        if any(0 in shape for _, shape in key):  # Empty tensors take special paths that lowering chooses by shape.
            return None
        if kind in self._open:
            covered, program = self._open[kind]
            facts = widened(covered, key)
            if facts == covered:
                return program
        else:
            facts = list(key)
            for seen in self.exact:
                facts = widened(facts, seen) if _ranks(seen) == kind else facts
        try:
            program = build(facts, self._defers)
        except ModelportError as error:
            self._needs_shapes = isinstance(error, UnsupportedError)
            return None
        self._open[kind] = facts, program
        return program


def taking_all_inputs(program: Program, feeds: Sequence[Feed], input_count: int) -> Program:
    """`program`, which has some inputs built in as constants, made to accept and ignore those."""
    passed = [index for index, feed in enumerate(feeds) if isinstance(feed, tuple) or index >= input_count]
    if len(passed) == len(feeds):
        return program
    return replace(program, compute=lambda arrays, control: program.compute([arrays[i] for i in passed], control))


def _ranks(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple((dtype, len(shape)) for dtype, shape in key)


def _built_in(arrays: Sequence[Array], kinds: str) -> list[int]:
    small = (not x.ndim if x.dtype.kind == "f" else x.size <= _MOST_CONSTANT_ELEMENTS for x in arrays)
    return [index for index, is_small in enumerate(small) if is_small and arrays[index].dtype.kind in kinds]


def _keep(programs: dict[tuple[Any, ...], Program], key: tuple[Any, ...], program: Program) -> Program:
    if len(programs) >= MOST_KEPT:
        del programs[next(iter(programs))]
    programs[key] = program
    return program
