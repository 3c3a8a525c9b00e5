"""What lowering produces: ONNX-like steps in nested blocks, and values that carry what is known of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from modelport.errors import UnsupportedError
from modelport.graph.dtypes import Array, DType, name_of
from modelport.graph.ir import Shape, shape_text

OPSET = 20
IR_VERSION = 9
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 2
MOST_NESTED = 24
"""Protobuf reads messages 100 deep, and each block within a block takes three of those levels."""
HOST = "NumPy"
"""The op of a step that calls a Python function."""


class TensorType(NamedTuple):
    """A tensor's dtype, and as much of its shape as is known."""

    dtype: DType
    shape: Shape


class Guarantee(NamedTuple):
    """What an op knows of its result in every run that succeeds, though its steps do not show it to the optimizer."""

    bounds: tuple[int, int] | None = None
    """The least and the greatest value that an element can have."""
    last: int | None = None
    """The result is a vector that ends with this number."""
    is_elementwise: bool = False
    """The result comes from a NumPy step, and has the shape of that step's first input."""
    sparse_rows: int | None = None
    """The result holds the indices of a sparse matrix with this many rows, and none lies outside them."""


class OpEmitter(Protocol):
    """The part of the emitter that a value's operators call."""

    def emit(self, op: str, *inputs: Operand | None) -> Value: ...


class NotKnownError(UnsupportedError):
    """Lowering needs a rank, size or constant that is not known. The engine tries again, knowing more of the inputs."""


class Value:
    """A tensor. Its operators emit the ONNX op of the same meaning; on integers `/` truncates."""

    __slots__ = ("const", "dtype", "emitter", "guarantee", "partial", "shape", "step")
    __array_ufunc__ = None  # Makes `array * value` call our operator.

    def __init__(self, emitter: OpEmitter, dtype: DType, shape: Shape, const: Array | None = None) -> None:
        self.emitter = emitter
        self.dtype = dtype
        self.shape = shape
        self.const = const
        self.partial: tuple[int | None, ...] | None = None
        """For a small integer tensor, such as a shape: its flat elements, with None for the unknown ones."""
        self.guarantee: Guarantee | None = None
        self.step: Step | None = None

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def dims(self) -> tuple[int | None, ...]:
        """The shape, for an op that cannot do without the rank."""
        if self.shape is None:
            raise NotKnownError("the rank of an input is not known before the run")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every dimension is known."""
        return None if self.shape is None or None in self.shape else self.shape  # type: ignore[return-value]

    @property
    def size(self) -> int | None:
        shape = self.static_shape
        return None if shape is None else math.prod(shape)

    def known(self, what: str) -> Array:
        """The contents, for an op that needs `what` (such as "axis") as a constant."""
        if self.const is None:
            raise NotKnownError(f"its {what} must be known before the run, but is computed from the data")
        return self.const

    def known_dim(self, axis: int) -> int:
        size = self.dims[axis]
        if size is None:
            raise NotKnownError(f"dimension {axis} of an input is not known before the run")
        return size

    def elements(self) -> tuple[int | None, ...]:
        """An integer tensor's flat elements, with None for the unknown ones."""
        if self.const is not None:
            return tuple(self.const.ravel().tolist())
        if self.size is None:
            raise NotKnownError("the length of a shape or axis list is not known before the run")
        return self.partial or (None,) * self.size

    def __add__(self, other: Operand) -> Value:
        return self.emitter.emit("Add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return self.emitter.emit("Add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return self.emitter.emit("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self.emitter.emit("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.emitter.emit("Mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self.emitter.emit("Mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self.emitter.emit("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.emitter.emit("Div", other, self)

    def __neg__(self) -> Value:
        return self.emitter.emit("Neg", self)

    def __lt__(self, other: Operand) -> Value:
        return self.emitter.emit("Less", self, other)

    def __le__(self, other: Operand) -> Value:
        return self.emitter.emit("LessOrEqual", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.emitter.emit("Greater", self, other)

    def __ge__(self, other: Operand) -> Value:
        return self.emitter.emit("GreaterOrEqual", self, other)

    def __and__(self, other: Operand) -> Value:
        return self.emitter.emit("And", self, other)

    def __or__(self, other: Operand) -> Value:
        return self.emitter.emit("Or", self, other)

    def __invert__(self) -> Value:
        return self.emitter.emit("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value while lowering: look at its .const")

    def __repr__(self) -> str:
        return f"{name_of(self.dtype)}{shape_text(self.shape)}"


Operand: TypeAlias = Value | Array | np.generic | float | bytes | Sequence[Any]


@dataclass(frozen=True, eq=False)
class Complex:
    """A complex tensor, which ONNX lacks, as two real ones of the same shape."""

    real: Value
    imag: Value

    @property
    def dtype(self) -> DType:
        return np.result_type(self.real.dtype, np.complex64)

    @property
    def shape(self) -> Shape:
        return self.real.shape


def parts_of(x: Value | Complex) -> list[Value]:
    return [x.real, x.imag] if isinstance(x, Complex) else [x]


def join_complex(real: Array, imag: Array) -> Array:
    joined = np.empty(real.shape, np.result_type(real.dtype, np.complex64))
    joined.real, joined.imag = real, imag
    return joined


@dataclass(eq=False, slots=True)
class Step:
    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    attrs: dict[str, Any]
    """ONNX attributes; a Loop's or If's subgraphs are Blocks."""
    origin: str
    """The model's own node, for messages and profiles."""
    function: Callable[..., Sequence[Array]] | None = None
    effect: bool = False
    """It runs even when nothing uses its outputs, and keeps its order among NumPy steps."""
    complaint: str | None = None
    """What to tell the user if it fails."""
    domain: str = ""
    in_onnx: Callable[..., Value] | None = None
    """For a NumPy step, what emits the same from its inputs in an ONNX file, where strings are not handles."""
    fence: bool = False
    """No later step may start before it, because it is the model's own check of what they are given."""

    @property
    def blocks(self) -> list[Block]:
        return [value for value in self.attrs.values() if isinstance(value, Block)] if self.attrs else []

    def nesting(self) -> int:
        """How many blocks deep it goes."""
        return max((1 + max(map(Step.nesting, block.steps), default=0) for block in self.blocks), default=0)

    def reads(self) -> Iterator[Value]:
        """Its inputs, and what its blocks take from around them."""
        yield from (value for value in self.inputs if value is not None)
        for block in self.blocks:
            yield from block.captured()


@dataclass(eq=False)
class Block:
    inputs: list[Value] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    def captured(self) -> list[Value]:
        """The values, constants too, that it uses but does not make."""
        own = {*self.inputs, *(value for step in self.steps for value in step.outputs)}
        used = [*(value for step in self.steps for value in step.reads()), *self.outputs]
        return [value for value in dict.fromkeys(used) if value not in own]

    def walk(self) -> Iterator[Step]:
        """Every step, those of inner blocks too."""
        for step in self.steps:
            yield step
            if step.attrs:
                for block in step.blocks:
                    yield from block.walk()
