"""Applies rules to every step of a block, in one pass. What a rule emits is offered to the rules in turn."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from modelport.graph.dtypes import FLOAT32, Array
from modelport.lowering.builder import Builder
from modelport.steps.dead_code import drop_dead_code
from modelport.steps.folding import RANDOM_OPS
from modelport.steps.values import HOST, Block, Step, Value

Replacement: TypeAlias = Value | Sequence[Value] | None


@dataclass(frozen=True)
class Rule:
    ops: tuple[str, ...]
    apply: Callable[[Rewriter, Step], Replacement]


def rule(*ops: str) -> Callable[[Callable[[Rewriter, Step], Replacement]], Rule]:
    """A rule for steps of these ops. It gives what replaces the step's outputs, or None having emitted nothing."""
    return lambda function: Rule(ops, function)


def rewrite(b: Builder, block: Block, rules: Sequence[Rule]) -> None:
    rewriter = Rewriter(b, block, rules)
    rewriter.visit(block, {})
    if rewriter.may_leave_dead_code:
        drop_dead_code(block)


class Rewriter:
    def __init__(self, builder: Builder, block: Block, rules: Sequence[Rule]) -> None:
        self.b = builder
        self._rules: dict[str, list[Rule]] = defaultdict(list)
        for each in rules:
            for op in each.ops:
                self._rules[op].append(each)
        self._replaced: dict[Value, Value] = {}
        steps = list(block.walk())
        self._uses: Counter[Value] = Counter(block.outputs)
        self._uses.update([value for step in steps for value in step.inputs if value is not None])
        self._uses.update([value for step in steps if step.attrs for inner in step.blocks for value in inner.outputs])
        self._here: set[Step] = set()
        self.may_leave_dead_code = False

    def made_by(self, value: Value | None, *ops: str) -> Step | None:
        """The step that makes `value`, if it has one of these ops. Work is never pulled into a loop or branch."""
        step = None if value is None else value.step
        return step if step is not None and step.op in ops and step in self._here else None

    def only_use_of(self, value: Value | None, *ops: str) -> Step | None:
        """Like `made_by`, if nothing but the current step uses `value`."""
        return self.made_by(value, *ops) if value is not None and self._uses[value] == 1 else None

    def visit(self, block: Block, seen: dict[tuple[Any, ...], Step]) -> None:
        outer, self._here = self._here, set()
        pending, block.steps, seen = block.steps[::-1], [], dict(seen)
        while pending:
            step = pending.pop()
            if step.outputs and not step.effect and not any(map(self._uses.get, step.outputs)):
                self.may_leave_dead_code = True
                continue
            if not self._replaced.keys().isdisjoint(step.inputs):
                step.inputs = [None if value is None else self._current(value) for value in step.inputs]
            for inner in step.blocks if step.attrs else ():
                self.may_leave_dead_code = True
                self.visit(inner, seen)
            key = _identity_of(step)
            twin = seen.get(key) if key else None
            if twin is not None and any(self._uses[value] for value in twin.outputs):
                self._replace(step, twin.outputs)
            elif step.op in self._rules and (emitted := self._try_rules(step)) is not None:
                pending += emitted[::-1]
            else:
                block.steps.append(step)
                self._here.add(step)
                if key:
                    seen[key] = step
        block.outputs = [self._current(value) for value in block.outputs]
        self._here = outer

    def _current(self, value: Value) -> Value:
        while value in self._replaced:
            value = self._replaced[value]
        return value

    def _try_rules(self, step: Step) -> list[Step] | None:
        if step.effect or step.domain:
            return None
        with self.b.inner_block() as scratch:
            for each in self._rules[step.op]:
                self.b.origin, scratch.steps = step.origin, []
                if (result := each.apply(self, step)) is not None:
                    break
            else:
                return None
        self._uses.update([value for emitted in scratch.steps for value in emitted.inputs if value is not None])
        self._replace(step, [result] if isinstance(result, Value) else result)
        return scratch.steps

    def _replace(self, step: Step, results: Sequence[Value]) -> None:
        self.may_leave_dead_code = True
        for old, new in zip(step.outputs, results, strict=True):
            self._replaced[old] = self.b.with_shape(new, old.shape)
            self._uses[new] += self._uses.pop(old, 0)
        released = [step]
        for dead in released:
            for value in operands(dead):
                self._uses[value] -= 1
                producer = value.step
                if (
                    producer
                    and not producer.effect
                    and not producer.blocks
                    and not any(self._uses[v] for v in producer.outputs)
                ):
                    released.append(producer)


def _identity_of(step: Step) -> tuple[Any, ...] | None:
    """Equal for steps that compute the same, so that it is computed once."""
    if step.effect or (step.attrs and step.blocks) or step.op == HOST or step.op in RANDOM_OPS:
        return None
    return (
        step.op,
        step.domain,
        len(step.outputs),
        repr(step.attrs) if step.attrs else "",
        *map(_contents_or_self, step.inputs),
    )


def _contents_or_self(value: Value | None) -> Any:
    if value is None or value.const is None or value.const.size > 16 or value.dtype.kind == "O":
        return value
    return value.dtype, value.shape, value.const.tobytes()


def operands(step: Step) -> list[Value]:
    return [value for value in step.inputs if value is not None]


def with_constant(step: Step) -> tuple[Value, Array] | None:
    """A binary float32 step's variable operand and its constant one, which for Sub and Div must be the second."""
    if len(step.inputs) != 2 or step.outputs[0].dtype != FLOAT32:
        return None
    first, second = operands(step)
    if first.const is not None and step.op not in ("Sub", "Div"):
        first, second = second, first
    # A constant of higher rank would also change the operand's shape.
    if first.const is not None or second.const is None or first.shape is None or second.rank > first.rank:
        return None
    return (first, second.const) if first.shape == step.outputs[0].shape else None


def with_scalar(step: Step | None) -> tuple[Value, float] | None:
    found = None if step is None else with_constant(step)
    if found is None or not found[1].size or (found[1] != found[1].flat[0]).any():
        return None
    return found[0], float(found[1].flat[0])


def per_channel(constant: Array, x: Value, axis: int = 1) -> Array | None:
    """`constant` as one number for each index along `axis` of `x`, if that is how it broadcasts."""
    shape = (1,) * (x.rank - constant.ndim) + constant.shape
    count = x.dims[axis]
    if count is None or constant.size != shape[axis] or shape[axis] not in (1, count):
        return None
    return np.broadcast_to(constant.reshape(-1), (count,))
