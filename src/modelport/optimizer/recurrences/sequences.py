"""Computes the values of a counting loop's body outside it, for all iterations at once."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from modelport.graph.dtypes import INT64
from modelport.lowering.builder import Builder
from modelport.optimizer.facts import constant_list
from modelport.optimizer.loops import counters_of, limits_of
from modelport.optimizer.rewriter import operands
from modelport.steps.folding import RANDOM_OPS
from modelport.steps.values import HOST, Block, Step, Value

_ELEMENTWISE = frozenset(
    """Abs Add And Cast Clip Div Equal Exp Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mul Neg Not Or
    Reciprocal Relu Sigmoid Sub Tanh Where""".split()  # noqa: SIM905
)
_WITH_CONSTANT_OPTIONS = frozenset(
    {"Expand", "MatMul", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
"""Only their first input may differ between iterations."""
_MOST_STEPS = 300
"""A cell has a few dozen. The limit keeps the recursion here shallow."""


class NeedsStateError(Exception):
    """A value cannot be computed outside its loop."""


class StepMask(NamedTuple):
    """The rows that an iteration changes: those where `flags` is `polarity`."""

    flags: Value
    polarity: bool


class Sequences:
    """A loop that counts, with what is known of its body. Each method emits into the builder's current block."""

    def __init__(self, b: Builder, loop: Step) -> None:
        self.b = b
        self.body: Block = loop.attrs["body"]
        self.states = self.body.inputs[2:]
        self.first = dict(zip(self.states, operands(loop)[-len(self.states) :], strict=False))
        self.following = dict(zip(self.states, self.body.outputs[1:], strict=False))
        self.finals: dict[Value, Value] = {}
        """The last value of each state that has been resolved."""
        self.shapes: dict[Value, Value] = {}
        """The shape of a value that has no stack, but is known to keep its shape."""
        self._inner = {*self.body.inputs, *(value for step in self.body.steps for value in step.outputs)}
        self._stacks: dict[Value, Value] = {}
        self._masked: dict[Value, tuple[StepMask, Value]] = {}
        """Stacks that hold only for the rows of a mask."""
        self._invariants: dict[Value, Value] = {}
        self._is_invariant: dict[Value, bool] = {}
        self._is_free: dict[Value, bool] = {}
        counters = counters_of(loop)
        limits = limits_of(self.body.outputs[0], counters) if len(self.body.steps) <= _MOST_STEPS else None
        if loop.inputs[0] is not None or not limits or not all(map(self.is_invariant, limits)):
            raise NeedsStateError
        least = reduce(b.minimum, (b.reshape(b.cast(self.invariant(limit), INT64), []) for limit in limits))
        self.count = b.where(b.reshape(operands(loop)[0], []), b.maximum(least, 1), 0)
        self._counters = set(counters.values())
        for counter in self._counters:
            self._stacks[counter] = b.cast(b.arange(self.count), counter.dtype)

    def open_states(self) -> list[Value]:
        return [state for state in self.states if state not in self.finals and state not in self._counters]

    def final(self, state: Value) -> Value:
        return self.b.cast(self.count, state.dtype) if state in self._counters else self.finals[state]

    def step_of(self, value: Value) -> Step | None:
        """The step of the body that makes `value`."""
        return value.step if value in self._inner else None

    def note_outside(self, step: Step) -> None:
        self._inner -= set(step.outputs)

    def resolve(self, state: Value, after: Value, final: Value | None = None) -> None:
        """Record what `state` is after each iteration."""
        b = self.b
        history = b.concat([b.unsqueeze(self.first[state], 0), after], 0)
        self._stacks[state], self._stacks[self.following[state]] = b.slice(history, 0, 0, -1), after
        self.finals[state] = b.emit("Gather", history, -1) if final is None else final
        self._is_free.clear()

    def resolve_under(self, mask: StepMask, value: Value, stack: Value) -> None:
        self._masked[value] = mask, stack
        self._is_free.clear()

    def is_invariant(self, value: Value) -> bool:
        if value not in self._inner:
            return True
        if value not in self._is_invariant:
            step = value.step
            is_plain = step and not (step.effect or step.blocks or step.op == HOST or step.op in RANDOM_OPS)
            self._is_invariant[value] = bool(step and is_plain and all(map(self.is_invariant, operands(step))))
        return self._is_invariant[value]

    def invariant(self, value: Value) -> Value:
        if value not in self._inner:
            return value
        if value not in self._invariants:
            step = value.step
            assert step is not None
            inputs = [None if x is None else self.invariant(x) for x in step.inputs]
            self._invariants.update(zip(step.outputs, self._again(step, *inputs), strict=True))
        return self._invariants[value]

    def is_free(self, value: Value, mask: StepMask | None = None) -> bool:
        """Whether `stacked` can compute it. Trying leaves dead steps, which are dropped later."""
        if value in self._masked and value not in self._stacks:
            return self._masked[value][0] == mask
        if value not in self._is_free:
            try:
                self._is_free[value] = self.stacked(value) is not None
            except NeedsStateError:
                self._is_free[value] = False
        return self._is_free[value]

    def stacked(self, value: Value, mask: StepMask | None = None) -> Value:
        """`value` in every iteration, along a new first axis. With a `mask`, its other rows may hold anything."""
        b = self.b
        if value in self._stacks:
            return self._stacks[value]
        if value in self._masked and self._masked[value][0] == mask:
            return self._masked[value][1]
        if value.shape is None or self._is_free.get(value) is False:
            raise NeedsStateError
        if self.is_invariant(value):
            outside = self.invariant(value)
            return b.expand(b.unsqueeze(outside, 0), [self.count, b.shape(outside)])
        if (step := value.step) is None or step.effect:
            raise NeedsStateError
        for output, stack in zip(step.outputs, self._lifted(step), strict=True):
            self._stacks[output] = b.with_shape(stack, output.shape and (None, *output.shape))
        return self._stacks[value]

    def repeat_check(self, check: Step) -> None:
        """Make the check of `Emitter.require` for all iterations."""
        if check.op != "Gather" or check.complaint is None or constant_list(check, 0) != [True]:
            raise NeedsStateError
        self.b.require(self.b.equal(self.stacked(operands(check)[1]), 0), check.complaint)

    def masked(self, following: Value, state: Value) -> tuple[StepMask, Value] | None:
        """The mask and the new value, if `following` keeps `state` in some rows."""
        choice = self.step_of(following)
        if choice is None or choice.op != "Where" or state not in choice.inputs[1:] or state.shape is None:
            return None
        flags, yes, no = operands(choice)
        mask = self._mask(flags, polarity=no is state)
        is_by_row = state.rank == 2 and mask.flags.shape is not None and mask.flags.shape[-1:] in ((), (1,))
        return (mask, yes if no is state else no) if is_by_row and self.is_free(mask.flags) else None

    def _mask(self, flags: Value, *, polarity: bool) -> StepMask:
        while (step := self.step_of(flags)) and step.op in ("Not", "Tile", "Expand", "Identity"):
            if step.op == "Tile" and ((constant_list(step, 1) or [0])[0] != 1 or operands(step)[0].dims[-1] != 1):
                break
            flags, polarity = operands(step)[0], polarity != (step.op == "Not")
        return StepMask(flags, polarity)

    def row_mask(self, mask: StepMask, rows: Value) -> Value:
        """As [iterations, rows]."""
        b, flags = self.b, self.stacked(mask.flags)
        flags = b.expand(b.squeeze(b.unsqueeze(flags, *range(1, 4 - flags.rank)), 2), [self.count, rows])
        return flags if mask.polarity else ~flags

    def latest(self, first: Value, items: Value, numbers: Value) -> Value:
        """For each iteration and row, the item of the latest nonzero entry of `numbers`, which count from one."""
        b, rows = self.b, self.b.dim(first, 0)
        counts = b.emit("CumSum", b.cast(numbers > 0, INT64), 0)
        places = b.emit("ScatterElements", b.zeros([self.count + 1, rows], INT64), counts, numbers, reduction="max")
        history = b.reshape(b.concat([b.unsqueeze(first, 0), items], 0), [(self.count + 1) * rows, b.dim(first, 1)])
        return b.emit("Gather", history, b.emit("GatherElements", places, counts) * rows + b.arange(rows))

    def _again(self, step: Step, *inputs: Value | None, **changes: object) -> list[Value]:
        return self.b.emit_many(step.op, len(step.outputs), *inputs, **step.attrs | changes)

    def _aligned(self, value: Value, rank: int, mask: StepMask | None = None) -> Value:
        """An operand that broadcasts against stacks of values of this rank."""
        if self.is_invariant(value):
            return self.invariant(value)
        return self.b.unsqueeze(self.stacked(value, mask), *range(1, 1 + rank - value.rank))

    def _lifted(self, step: Step) -> list[Value]:
        b, (x, *rest), rank = self.b, operands(step), step.outputs[0].rank
        if any(value.shape is None for value in (x, *rest)) or None in step.inputs:
            raise NeedsStateError
        if step.op == "Where":
            sides = zip(rest, (self._mask(x, polarity=True), self._mask(x, polarity=False)), strict=True)
            return [b.where(self._aligned(x, rank), *(self._aligned(side, rank, mask) for side, mask in sides))]
        if step.op in _ELEMENTWISE and (step.op != "Clip" or all(map(self.is_invariant, rest))):
            return self._again(step, *(self._aligned(value, rank) for value in (x, *rest)))
        axis = step.attrs.get("axis", 0) % max(x.rank, 1)
        if step.op == "Shape":
            shape = self.shapes[x] if x in self.shapes else b.slice(b.shape(self.stacked(x)), 0, 1)
            return [b.expand(shape, [self.count, x.rank])]
        if step.op == "Concat":
            return [b.concat([self.stacked(part) for part in (x, *rest)], axis + 1)]
        if step.op == "Gather" and self.is_invariant(x) and not axis:
            return [self.rows_of(self.invariant(x), rest[0])]
        if step.op not in ("Gather", *_WITH_CONSTANT_OPTIONS):
            raise NeedsStateError
        return self._with_options(step, x, [self._same_throughout(value) for value in rest], axis)

    def rows_of(self, table: Value, index: Value) -> Value:
        places = self.stacked(index)
        count = table.dims[0]
        is_whole = places.const is not None and count is not None and np.array_equal(places.const, np.arange(count))
        return table if is_whole else self.b.emit("Gather", table, places)

    def _same_throughout(self, value: Value) -> Value:
        if self.is_invariant(value):
            return self.invariant(value)
        rows = self.stacked(value).const
        if rows is None or not len(rows) or (rows != rows[0]).any():
            raise NeedsStateError
        return self.b.const(rows[0])

    def _with_options(self, step: Step, x: Value, options: list[Value], axis: int) -> list[Value]:
        b, stack, (result, *_) = self.b, self.stacked(x), step.outputs

        def shifted(axes: Value, rank: int) -> Value:
            return b.where(axes < 0, axes + rank, axes) + 1

        match step.op:
            case "Gather" | "Split":
                return self._again(step, stack, *options, axis=axis + 1)
            case "MatMul" if x.rank and options[0].rank == 2:
                return self._again(step, stack, *options)
            case "Transpose":
                return [b.transpose(stack, [0, *(1 + place for place in step.attrs["perm"])])]
            case "Reshape" if result.static_shape is not None:
                return [b.reshape(stack, [self.count, *result.static_shape])]
            case "Reshape" if self.count.const is not None and self.count.const > 0:
                return [b.reshape(stack, [self.count, options[0]])]
            case "Reshape" if [size for size in x.dims if size != 1] == [size for size in result.dims if size != 1]:
                if x.dims.count(None) == 1:
                    free = b.dim(stack, 1 + x.dims.index(None))
                    return [b.reshape(stack, [self.count, *(free if size is None else size for size in result.dims)])]
            case "Expand":
                return [
                    b.expand(
                        self._aligned(x, result.rank), [1, *[1] * (result.rank - options[0].known_dim(0)), options[0]]
                    )
                ]
            case "Tile":
                return self._again(step, stack, b.vector([1, options[0]]))
            case "Squeeze" | "Unsqueeze" if options:
                return self._again(step, stack, shifted(options[0], max(x.rank, result.rank)))
            case "Slice" if len(options) > 2:
                return self._again(step, stack, *options[:2], shifted(options[2], x.rank), *options[3:])
        raise NeedsStateError
