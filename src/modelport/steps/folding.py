"""Computes steps on constants while lowering, so that shapes, axes and rearranged weights are known at once.

The backend does the computing, except for the few ops that NumPy defines alike and that shape arithmetic
uses thousands of times: a session for each would cost a millisecond.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from modelport.graph.dtypes import STRING, Array
from modelport.graph.weights import Weight
from modelport.steps.backend import Backend
from modelport.steps.shapes import onnx_slice
from modelport.steps.values import Step, Value

MOST_PARTIAL = 64
RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_NEVER_FOLDED = RANDOM_OPS | {"DequantizeLinear"}
"""A runtime chooses its integer kernels by the DequantizeLinear in front of each weight."""
_FREE_BYTES = 8 * MOST_PARTIAL
"""Shapes and axes are always folded, since lowering needs them, and they take no more room than a step does."""
_COPIES_OF_WEIGHTS = 8
"""How often a weight may be cast, scaled or rearranged at no cost to the limit."""


class FoldingBudget:
    """How many more bytes of constants one lowering may compute: `folded_bytes`, and more for each weight it reads.

    Every result counts, even one that is dropped later, or is a view that only serializing will copy.
    """

    def __init__(self, folded_bytes: int) -> None:
        self._left = folded_bytes
        self._credited: dict[int, object] = {}

    def credit(self, stored: Array | Weight, array: Array) -> None:
        """Allow for a constant of the model's own, which was read as `array`."""
        if id(stored) not in self._credited:
            self._credited[id(stored)] = stored  # Keeps its id from being used again.
            self._left += _COPIES_OF_WEIGHTS * _bytes_of(array)

    def allows(self, amount: int) -> bool:
        return amount <= max(self._left, _FREE_BYTES)

    def take(self, amount: int) -> bool:
        """Count a new constant of this many bytes. False means that it must be left to the run."""
        is_allowed = self.allows(amount)
        if is_allowed and amount > _FREE_BYTES:
            self._left -= amount
        return is_allowed

    def take_arrays(self, arrays: Sequence[Array]) -> bool:
        return self.take(sum(map(_bytes_of, arrays)))


def _bytes_of(array: Array) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype == STRING else 0)


def _slice(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    index: list[Any] = [slice(None)] * x.ndim + [...]
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = i if axes is None else axes[i]
        index[axis] = onnx_slice(start, end, 1 if steps is None else int(steps[i]), x.shape[axis])
    return np.asarray(x[tuple(index)])


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return np.asarray(x / y)
    if not y.all():
        raise ValueError("division by zero")
    return np.asarray((x - np.fmod(x, y)) // y)


def _split(x: Array, sizes: Array | None = None, *, axis: int = 0, num_outputs: int = 0) -> list[Array]:
    return np.split(x, num_outputs if sizes is None else np.cumsum(sizes)[:-1], axis)


def _axes(axes: Array | None) -> tuple[int, ...] | None:
    return None if axes is None else tuple(axes.ravel().tolist())


# Their first input, or for Concat all, is only moved about.
_MOVES: dict[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Identity": lambda x: x,
    "Reshape": lambda x, shape, allowzero: x.reshape(shape),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes)),
    "Tile": np.tile,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _axes(axes) or ()),
}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to: x.astype(to),
    "Div": _divide,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *xs: reduce(np.maximum, xs),
    "Min": lambda *xs: reduce(np.minimum, xs),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": lambda x: 1 / x,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **_MOVES,
    **_ELEMENTWISE,
    "ConstantOfShape": lambda shape, value: np.full(shape, value.reshape(()), value.dtype),
}


def fold(step: Step, budget: FoldingBudget, backend: Backend) -> list[Array] | None:
    """The outputs of a step whose inputs are all constant, or None to leave it, and any failure, to the run."""
    arrays = [None if value is None else value.const for value in step.inputs]
    if step.op in _NEVER_FOLDED or any(v is not None and v.const is None for v in step.inputs):
        return None
    if not budget.allows(sum((value.size or 0) * value.dtype.itemsize for value in step.outputs)):
        return None
    results = _in_numpy(step, arrays) if step.op in _IN_NUMPY else backend.evaluate(step)
    return results if results is not None and budget.take_arrays(results) else None


def _in_numpy(step: Step, arrays: list[Array | None]) -> list[Array] | None:
    try:
        with np.errstate(all="ignore"):
            result = _IN_NUMPY[step.op](*arrays, **step.attrs)
    except (ValueError, IndexError, TypeError):
        return None
    results = result if isinstance(result, list) else [result]
    return [np.asarray(array, value.dtype) for array, value in zip(results, step.outputs, strict=True)]


def fold_partly(step: Step) -> list[tuple[int | None, ...]] | None:
    """The known elements of a step's outputs, for arithmetic on shapes of which some dimensions are known."""
    if not all(_is_small_integer(value) for value in step.outputs):
        return None
    if step.op not in _MOVES and step.op not in _ELEMENTWISE:
        return None
    data_count = len(step.inputs) if step.op == "Concat" or step.op in _ELEMENTWISE else 1
    data = [value for value in step.inputs[:data_count] if value is not None and _is_small_integer(value)]
    rest = step.inputs[data_count:]
    if len(data) < data_count or any(value is not None and value.const is None for value in rest):
        return None
    if all(value.const is None and value.partial is None for value in data):
        return None
    others = [None if value is None else value.const for value in rest]
    filled, known = zip(*map(_filled_and_known, data), strict=True)
    results = _in_numpy(step, [*filled, *others])
    masks = _in_numpy(step, [*known, *others]) if step.op in _MOVES else [reduce(np.logical_and, known)]
    if results is None or masks is None:
        return None
    return [
        tuple(int(e) if is_known else None for e, is_known in zip(result.flat, np.asarray(mask).flat, strict=True))
        for result, mask in zip(results, masks, strict=True)
    ]


def _is_small_integer(value: Value) -> bool:
    shape = value.static_shape
    return value.dtype.kind == "i" and shape is not None and math.prod(shape) <= MOST_PARTIAL


def _filled_and_known(value: Value) -> tuple[Array, Array]:
    elements, shape = value.elements(), value.static_shape or ()
    filled = np.array([1 if element is None else element for element in elements], value.dtype)
    return filled.reshape(shape), np.array([element is not None for element in elements], bool).reshape(shape)
