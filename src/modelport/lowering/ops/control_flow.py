"""Calls, branches and loops. Variables that they assign travel through them like any other result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from modelport.errors import InputError, UnsupportedError
from modelport.graph.dtypes import BOOL, STRING
from modelport.graph.ir import FunctionRef, Shape
from modelport.graph.traversal import passed_through
from modelport.lowering.builder import Builder
from modelport.lowering.context import Resource, Unusable
from modelport.lowering.helpers.recent_items import RecentItems
from modelport.lowering.helpers.tensor_list import Journal, TensorList, unless_alike
from modelport.lowering.registry import op
from modelport.steps.blocks import Iteration, join_branches, repeat
from modelport.steps.values import Block, Complex, Value, parts_of

_HINTS = ("Tout", "output_shapes", "parallel_iterations", "config", "config_proto", "executor_type")


@op("PartitionedCall", "StatefulPartitionedCall", ignoring=_HINTS, any_type=True)
def call(b: Builder, arguments: list[Any], *, f: FunctionRef) -> list[Any]:
    return b.lowering.call(f, arguments)


@op("ToBool")
def to_bool(b: Builder, x: Value) -> Value:
    x = b.lowering.contents(x)
    if x.shape is None and x.dtype == BOOL:
        return b.reshape(x, [])
    if x.rank:
        return b.size(x) > 0
    return ~b.equal(x, b"") if x.dtype == STRING else b.cast(x, BOOL)


@op("OptionalFromValue", "OptionalNone", any_type=True)
def optional(b: Builder, *components: Any) -> Unusable:
    return Unusable("an optional value")


def _parts(value: Any) -> list[Value]:
    if isinstance(value, Unusable):
        return []
    if isinstance(value, Resource):
        raise UnsupportedError(f"which variable or table is meant ({value.name!r}) depends on the data")
    if isinstance(value, TensorList):
        return value.parts()
    return parts_of(value)


def _rebuilt(like: Any, parts: Iterator[Value], written: tuple[Shape, ...] = ()) -> Any:
    if isinstance(like, Unusable):
        return like
    own = [next(parts) for _ in _parts(like)]
    if isinstance(like, TensorList):
        return like.with_parts(own, like.also_written(*written))
    return Complex(*own) if isinstance(like, Complex) else own[0]


def _written(value: Any) -> tuple[Shape, ...]:
    return value.written if isinstance(value, TensorList) else ()


def _same(first: Any, second: Any) -> bool:
    return first is second or (isinstance(first, Resource) and first == second)


@op("If", "StatelessIf", ignoring=_HINTS, any_type=True)
def if_(
    b: Builder, condition: Value, arguments: list[Any], *, then_branch: FunctionRef, else_branch: FunctionRef
) -> list[Any]:
    lower = b.lowering.call
    return _either(
        b, to_bool(b, condition), lambda: lower(then_branch, arguments), lambda: lower(else_branch, arguments)
    )


@op("Case", "StatelessCase", ignoring=_HINTS, any_type=True)
def case(b: Builder, index: Value, arguments: list[Any], *, branches: tuple[FunctionRef, ...]) -> list[Any]:
    index = b.reshape(index, [])
    chosen = b.where(index < 0, len(branches) - 1, index)
    return _among(b, chosen, branches, arguments, range(len(branches)))


def _among(b: Builder, chosen: Value, branches: Sequence[FunctionRef], arguments: list[Any], span: range) -> list[Any]:
    """The results of the chosen branch, found by halving the `span` of their numbers."""
    if len(span) <= 1:
        return b.lowering.call(branches[span.start], arguments)
    middle, among = len(span) // 2, partial(_among, b, chosen, branches, arguments)
    return _either(b, chosen < span[middle], lambda: among(span[:middle]), lambda: among(span[middle:]))


@dataclass
class _Branch:
    block: Block
    results: list[Any]
    variables: dict[str, Any]


def _either(
    b: Builder, condition: Value, then: Callable[[], list[Any]], otherwise: Callable[[], list[Any]]
) -> list[Any]:
    if condition.const is not None:
        return then() if condition.const.all() else otherwise()
    lowering, before = b.lowering, b.lowering.variables
    branches = []
    for lower, other, is_then in ((then, otherwise, True), (otherwise, then, False)):
        lowering.variables = dict(before)
        try:
            with b.inner_block() as block:
                branches.append(_Branch(block, [lowering.contents(value) for value in lower()], lowering.variables))
        except InputError as error:  # This branch cannot take these inputs, which matters only if it is taken.
            lowering.variables = before
            b.require(~condition if is_then else condition, str(error))
            return other()
    names = list(dict.fromkeys(name for branch in branches for name in branch.variables))
    for branch in branches:
        lowering.variables = branch.variables
        branch.results += [lowering.read_variable(Resource(name)) for name in names]
    pairs = list(zip(branches[0].results, branches[1].results, strict=True))
    for side, branch in enumerate(branches):
        branch.block.outputs = [part for pair in pairs if not _same(*pair) for part in _parts(pair[side])]
    parts = iter(join_branches(b, condition, branches[0].block, branches[1].block))
    results = [first if _same(first, second) else _rebuilt(first, parts, _written(second)) for first, second in pairs]
    count = len(results) - len(names)
    lowering.variables = dict(zip(names, results[count:], strict=True))
    return results[:count]


@op("While", "StatelessWhile", ignoring=_HINTS, any_type=True)
def while_(b: Builder, arguments: list[Any], *, cond: FunctionRef, body: FunctionRef) -> list[Any]:
    lowering = b.lowering
    start = to_bool(b, lowering.call(cond, arguments)[0])
    if start.const is not None and not start.const.all():
        return arguments
    unchanged = passed_through(lowering.graph.functions[body.name])
    varying = [i for i, value in enumerate(arguments) if i not in unchanged and not isinstance(value, Resource)]
    varying += [i for i, value in enumerate(arguments) if i not in unchanged and lowering.contents(value) is not value]
    loop = _Loop(b, cond, body, arguments, {slot: lowering.contents(arguments[slot]) for slot in varying})
    before, mark = lowering.variables, len(b.block.steps)
    try:
        while (results := loop.attempt(start, before)) is None:
            del b.block.steps[mark:]
    except InputError as error:  # The body cannot take these inputs, which matters only if it runs.
        del b.block.steps[mark:]
        lowering.variables = before
        b.require(~start, str(error))
        return arguments
    lowering.variables = before | {slot: value for slot, value in results.items() if isinstance(slot, str)}
    return [results.get(slot, value) for slot, value in enumerate(arguments)]


@dataclass
class _Loop:
    """Finds out what a loop carries by lowering its body until that teaches nothing new."""

    b: Builder
    cond: FunctionRef
    body: FunctionRef
    arguments: Sequence[Any]
    carried: dict[int | str, Any]
    """The first value of each argument, by position, and each variable, by name, that may change."""

    def __post_init__(self) -> None:
        self._written: dict[int | str, tuple[Shape, ...]] = {}
        self._entering: dict[int | str, Any] = {}
        self._leaving: dict[int | str, Any] = {}
        self._reads: dict[int | str, list[Value]] = {}
        self._windows: dict[int | str, RecentItems] = {}

    def attempt(self, start: Value, variables: dict[str, Any]) -> dict[int | str, Any] | None:
        """The last value of all that is carried, or None if the loop has to be lowered again."""
        b = self.b
        initial = [part for value in self.carried.values() for part in _parts(value)]
        shapes = [shape for value in self.carried.values() for shape in _shapes_in_a_loop(value)]
        own_count = len(initial)
        recent = [item for slot, window in self._windows.items() for item in window.first_items(self.carried, slot)]
        initial, shapes = initial + recent, shapes + [item.shape for item in recent]

        def iterate(_: Value, parts: list[Value]) -> Iteration:
            b.meanings.update((part, ("While", first)) for part, first in zip(parts, initial, strict=True))
            return self._iterate(iter(parts), variables)

        finals, stacks = repeat(b, initial, iterate, start=start, shapes=shapes)
        b.lowering.variables = variables
        if self._learned_more():
            return None
        parts, scans, results = iter(finals[:own_count]), iter(stacks), {}
        for slot, first in self.carried.items():
            entering, leaving = self._entering[slot], self._leaving[slot]
            last = results[slot] = _rebuilt(first, parts, _written(leaving))
            if isinstance(first, TensorList) and leaving.count is entering.count:
                last = results[slot] = replace(last, count=first.count)
            if _is_only_written(entering, leaving):
                indices, items = b.flatten(next(scans)), next(scans)
                if _hides_shape_changes(leaving):
                    indices += unless_alike(b, next(scans))
                if len(leaving.journal) > 1:
                    items = b.reshape(items, [b.size(indices), b.slice(b.shape(items), 0, 2)])
                results[slot] = first.with_dense_writes(last, indices, items, uniform=False)
        return results

    def _iterate(self, parts: Iterator[Value], variables: dict[str, Any]) -> Iteration:
        b, lowering = self.b, self.b.lowering
        entering = {slot: _rebuilt(first, parts, self._written.get(slot, ())) for slot, first in self.carried.items()}
        recent = {slot: [next(parts) for _ in range(window.depth)] for slot, window in self._windows.items()}
        self._reads = {slot: [] for slot, value in entering.items() if isinstance(value, TensorList)}
        for slot, reads in self._reads.items():
            recall: Callable[[Value, Journal], Value | None] = partial(_note_read, reads)
            if window := self._windows.get(slot):
                recall = partial(window.read, self.carried[slot], entering[window.counter], recent[slot])
            entering[slot] = replace(entering[slot], journal=(), origin=entering[slot], recall=recall)
        lowering.variables = variables | {slot: value for slot, value in entering.items() if isinstance(slot, str)}
        arguments = [entering.get(slot, value) for slot, value in enumerate(self.arguments)]
        results = lowering.call(self.body, arguments)
        for slot, (argument, result) in enumerate(zip(arguments, results, strict=True)):
            if slot in entering:
                results[slot] = lowering.contents(result)
            elif isinstance(argument, Resource) and not argument.is_ref and result != argument:
                raise UnsupportedError(f"which variable or table is meant ({argument.name!r}) changes in the loop")
        again = to_bool(b, lowering.call(self.cond, results)[0])
        leaving: dict[int | str, Any] = {slot: results[slot] for slot in entering if isinstance(slot, int)}
        leaving.update((n, v) for n, v in lowering.variables.items() if n in entering or v is not variables.get(n))
        self._entering, self._leaving = entering, leaving
        written = (leaving[slot] for slot in entering if _is_only_written(entering[slot], leaving[slot]))
        scanned = [value for items in written for value in _scans(b, items)]
        shifted = [item for slot, old in recent.items() for item in [leaving[slot].journal[0][1], *old][: len(old)]]
        return Iteration([*(part for slot in entering for part in _parts(leaving[slot])), *shifted], scanned, again)

    def _learned_more(self) -> bool:
        learned = False
        for slot, leaving in self._leaving.items():
            entering = self._entering.get(slot)
            if entering is None:
                self.carried[slot] = self.b.lowering.read_variable(Resource(str(slot)))
            elif leaving is entering:
                del self.carried[slot]
            elif isinstance(entering, TensorList) and entering.also_written(*leaving.written) != entering.written:
                self._written[slot] = entering.also_written(*leaving.written)
            else:
                continue
            learned = True
        if learned:
            self._windows = {}
            return True
        for slot, reads in self._reads.items():
            is_open = (
                reads and slot not in self._windows and _is_only_written(self._entering[slot], self._leaving[slot])
            )
            if is_open and (window := RecentItems.plan(self._entering, self._leaving, self.carried[slot], slot, reads)):
                self._windows[slot], learned = window, True
        return learned


def _note_read(reads: list[Value], index: Value, writes: Journal) -> None:
    reads.append(index)


def _shapes_in_a_loop(value: Any) -> list[Shape]:
    if isinstance(value, TensorList):
        return [(), (None,), (None, value.table.dims[1])]
    return [part.shape for part in _parts(value)]


def _scans(b: Builder, items: Any) -> list[Value]:
    """The positions and elements that an iteration has written, and if need be their shape."""
    columns = zip(*items.journal, strict=True)
    scans = [b.concat([b.unsqueeze(x, 0) for x in column], 0) if len(column) > 1 else column[0] for column in columns]
    return [*scans, b.shape(scans[1])] if _hides_shape_changes(items) else scans


def _hides_shape_changes(items: Any) -> bool:
    """ONNX Runtime stacks a loop's results if their sizes agree, even where one is [2, 3] and the next [3, 2]."""
    return bool(items.journal[0][1].dims.count(None) > 1)


def _is_only_written(entering: Any, leaving: Any) -> bool:
    """Whether the body changes a list just by writing elements that can be stacked."""
    if not isinstance(leaving, TensorList) or not leaving.journal or leaving.origin is not entering.origin:
        return False
    return len({item.shape for _, item in leaving.journal}) == 1 and leaving.journal[0][1].shape is not None
