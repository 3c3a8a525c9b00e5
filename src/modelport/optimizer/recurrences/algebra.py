"""Reads a value of a loop's body as a linear function of states, inputs, activations and their products."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from modelport.graph.dtypes import FLOAT32, Array
from modelport.optimizer.activations import bounds_of
from modelport.optimizer.facts import constant_list
from modelport.optimizer.recurrences.sequences import NeedsStateError, Sequences, StepMask
from modelport.optimizer.rewriter import operands
from modelport.steps.values import Step, Value

_MOST_OUTER_STEPS = 8


@dataclass(frozen=True, eq=False)
class Linear:
    """Rows of `width` numbers: the bias, plus each source times its coefficient, which is a number or a matrix."""

    width: int
    terms: Mapping[Source, Array]
    bias: Array = field(default_factory=lambda: np.zeros(()))

    @classmethod
    def of(cls, source: Source, width: int) -> Linear:
        return cls(width, {source: np.ones(())})

    def matrix(self, source: Source) -> Array:
        coefficient = self.terms[source]
        return coefficient if coefficient.ndim else coefficient * np.eye(self.width)

    def mapped(self, width: int, change: Callable[[Array], Array]) -> Linear:
        """After a linear change to the columns. A source that no column then reads is dropped."""
        matrices = {source: change(self.matrix(source)) for source in self.terms}
        terms = {source: matrix for source, matrix in matrices.items() if matrix.any()}
        return Linear(width, terms, change(np.broadcast_to(self.bias, (1, self.width)))[0])

    def times(self, factor: Array) -> Linear:
        if factor.ndim:
            return self.mapped(self.width, lambda matrix: matrix * factor)
        return Linear(self.width, {source: own * factor for source, own in self.terms.items()}, self.bias * factor)

    def plus(self, other: Linear) -> Linear:
        terms = {**self.terms, **other.terms}
        for source in self.terms.keys() & other.terms.keys():
            are_numbers = not self.terms[source].ndim and not other.terms[source].ndim
            terms[source] = np.asarray(
                self.terms[source] + other.terms[source] if are_numbers else self.matrix(source) + other.matrix(source)
            )
        return Linear(max(self.width, other.width), terms, self.bias + other.bias)

    def polynomial(self) -> dict[Product, float] | None:
        """The coefficient of each product of sources, if all are numbers."""
        if self.bias.ndim or any(own.ndim for own in self.terms.values()):
            return None
        terms = {_factors(source): float(own) for source, own in self.terms.items()}
        return terms | ({Product(): float(self.bias)} if self.bias else {})


@dataclass(frozen=True, eq=False)
class Activation:
    kind: str
    """ONNX's name. A `HardSigmoid` here only clips to between 0 and 1."""
    argument: Linear


class TableRows(NamedTuple):
    """The slices at `place` of a tensor from outside the loop, once that has the leading axes of `like`."""

    table: Value
    like: Value
    place: Value


Product: TypeAlias = frozenset[Any]
Source: TypeAlias = Value | TableRows | Activation | Linear | Product


def _factors(source: Source) -> Product:
    return source if isinstance(source, frozenset) else frozenset({source})


def _constant_row(value: Value) -> Array | None:
    """A constant that is the same for every row: a number, or a vector."""
    array = value.const
    if array is None or not array.size or array.dtype != FLOAT32 or not np.isfinite(array).all():
        return None
    if (array == array.flat[0]).all():
        return np.array(array.flat[0], np.float64)
    return array.astype(np.float64).ravel() if array.size == array.shape[-1] else None


class Reader:
    """Reads the values of one loop. What can be computed outside it, for the rows of `mask`, is a source."""

    def __init__(self, sequences: Sequences, mask: StepMask | None) -> None:
        self._s, self._mask = sequences, mask
        self._known: dict[Value, Linear] = {}
        self._activations: dict[tuple[Any, ...], Activation] = {}

    def __call__(self, value: Value) -> Linear:
        if value not in self._known:
            self._known[value] = self._read(value)
        return self._known[value]

    def _read(self, value: Value) -> Linear:
        if value.dtype != FLOAT32 or value.shape is None:
            raise NeedsStateError
        if (row := _constant_row(value)) is not None:
            return Linear(row.size, {}, row)
        if value.rank != 2 or not (width := value.shape[1]):
            raise NeedsStateError
        step, is_free = self._s.step_of(value), self._s.is_free(value, self._mask)
        if step is None:
            return Linear.of(value, width)
        if not is_free:
            return self._linear(step, value, self) or self._nonlinear(step, width)
        table = operands(step)[0]
        if step.op == "Gather" and not step.attrs.get("axis") and table.rank == 3 and not self._s.step_of(table):
            return self._outer(table, TableRows(table, table, operands(step)[1]), _MOST_OUTER_STEPS)
        is_linear = all(self._s.is_free(x, self._mask) for x in operands(step))
        return (is_linear and self._linear(step, value, self)) or Linear.of(value, width)

    def _outer(self, value: Value, rows: TableRows, depth: int) -> Linear:
        """Some writers multiply all steps' inputs by the kernel before the loop, which ONNX's ops do themselves."""
        if (row := _constant_row(value)) is not None:
            return Linear(row.size, {}, row)
        if not value.shape or not (width := value.shape[-1]):
            raise NeedsStateError
        step, found = value.step, None
        if depth and step and step.op in ("Add", "MatMul", "Reshape") and operands(step)[0].shape:
            source = operands(step)[0]
            if step.op == "Reshape" and source.dims[-1] == width:
                found = self._outer(source, rows, depth - 1)
            elif step.op != "Reshape" and operands(step)[1].const is not None and source.rank == value.rank:
                found = self._linear(step, value, lambda x: self._outer(x, rows, depth - 1))
        return found or Linear.of(rows._replace(table=value), width)

    def _linear(self, step: Step, value: Value, read: Callable[[Value], Linear]) -> Linear | None:
        x, *rest = operands(step)
        width, other = value.known_dim(-1), rest[0].const if rest else None
        is_last_axis = step.attrs.get("axis") in (1, -1)
        match step.op:
            case "Identity" | "Reshape" | "Expand" if x.shape == value.shape and x.shape is not None:
                return read(x)
            case "Neg":
                return read(x).times(np.array(-1.0))
            case "Add" | "Sub" if all(y.const is not None or (y.shape and y.shape[-1] == width) for y in (x, *rest)):
                if all(y.const is None or _constant_row(y) is not None for y in (x, *rest)):
                    total = read(x).plus(read(rest[0]).times(np.array(1.0 if step.op == "Add" else -1.0)))
                    return Linear(width, total.terms, total.bias)
            case "Mul" | "Div" if (factor := _constant_row(rest[0])) is not None and x.dims[-1:] == (width,):
                if step.op == "Mul" or factor.all():
                    return read(x).times(np.asarray(factor if step.op == "Mul" else 1 / factor))
            case "Mul" if (factor := _constant_row(x)) is not None and rest[0].dims[-1:] == (width,):
                return read(rest[0]).times(factor)
            case "MatMul" if other is not None and other.ndim == 2 and np.isfinite(other).all() and x.const is None:
                inner = read(x)
                terms = {
                    s: own @ other if own.ndim else own * other.astype(np.float64) for s, own in inner.terms.items()
                }
                return Linear(width, terms, np.broadcast_to(inner.bias, len(other)) @ other)
            case "Concat" if is_last_axis and all(part.const is None for part in (x, *rest)):
                total, start = Linear(width, {}), 0
                for part in map(read, (x, *rest)):
                    pads = (0, 0), (start, width - start - part.width)
                    total, start = total.plus(part.mapped(width, partial(np.pad, pad_width=pads))), start + part.width
                return total
            case "Split" if is_last_axis:
                start = sum(output.known_dim(1) for output in step.outputs[: step.outputs.index(value)])
                return self._columns(read(x), start, start + width)
            case "Slice" if len(rest) == 3 and constant_list(step, 3) in ([1], [-1]) and other is not None:
                start = range(x.known_dim(1))[int(other[0]) :].start
                return self._columns(read(x), start, start + width)
        return None

    def _columns(self, whole: Linear, start: int, stop: int) -> Linear:
        if (terms := whole.polynomial()) and len(terms) == 1 and len(sources := next(iter(terms))) == 1:
            (source,), (factor,) = sources, terms.values()
            if isinstance(source, Activation):
                return self._activated(source.kind, self._columns(source.argument, start, stop)).times(np.array(factor))
        return whole.mapped(stop - start, lambda matrix: matrix[:, start:stop])

    def _activated(self, kind: str, argument: Linear) -> Linear:
        activation = self._activations.setdefault((kind, argument), Activation(kind, argument))
        return Linear.of(activation, argument.width)

    def _nonlinear(self, step: Step, width: int) -> Linear:
        x, *rest = operands(step)
        if step.op in ("Sigmoid", "Tanh", "Softsign"):
            return self._activated(step.op, self(x))
        if step.op == "Reciprocal" and (argument := _logistic_argument(x)) is not None:
            return self._activated("Sigmoid", self(argument))
        if step.op in ("Relu", "Clip", "Max", "Min") and (clamp := bounds_of(step)):
            x, low, high = clamp
            if x.step and x.step.op in ("Relu", "Max", "Min") and (inner := bounds_of(x.step)):
                x, low, high = inner[0], max(low, inner[1]), min(high, inner[2])
            if low == 0 and high == np.inf:
                return self._activated("Relu", self(x))
            if low == 0 and high > 0:
                return self._activated("HardSigmoid", self(x).times(np.array(1 / high))).times(np.array(high))
        if step.op == "Mul" and x.dims[-1:] == rest[0].dims[-1:]:
            return self._product(self(x), self(rest[0]), width)
        raise NeedsStateError

    @staticmethod
    def _product(first: Linear, second: Linear, width: int) -> Linear:
        left, right = (side.polynomial() or {_factors(side): 1.0} for side in (first, second))
        total = Linear(width, {})
        for own, factor in left.items():
            for other, coefficient in right.items():
                if own & other or not own | other or len(left) * len(right) > 4:
                    raise NeedsStateError
                product = own | other
                source = product if len(product) > 1 else next(iter(product))
                total = total.plus(Linear(width, {source: np.array(factor * coefficient)}))
        return total


def _logistic_argument(denominator: Value) -> Value | None:
    """The `x` of `exp(-x) + 1`."""
    value = denominator
    for op in ("Add", "Exp", "Neg"):
        if value.step is None or value.step.op != op or (op == "Add" and constant_list(value.step, 1) != [1]):
            return None
        value = operands(value.step)[0]
    return value
