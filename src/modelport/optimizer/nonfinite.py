"""Guards the ONNX Runtime kernels that agree with TensorFlow only on finite numbers.

One pass over the input chooses between the kernel and a slower form that is right for any numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

from modelport.graph.dtypes import FLOAT32
from modelport.lowering.builder import Builder
from modelport.lowering.helpers.indexing import quotient, sizes_of
from modelport.lowering.ops.pooling import without_nans
from modelport.lowering.ops.resizing import interpolate
from modelport.optimizer.rewriter import operands
from modelport.steps.blocks import choose
from modelport.steps.values import Block, Step, Value

_MOST_WEIGHT = 1e18

Kernel: TypeAlias = Callable[[Value], Value]
Guard: TypeAlias = Callable[[Builder, Step, Value, Kernel], Value | None]
"""A guard computes a step on its first input, by the kernel where that is right. None leaves the step alone."""


def guarded_resize(b: Builder, step: Step, x: Value, kernel: Kernel, lanes: int = 1) -> Value:
    """A Resize of `x`, whose channels are in blocks of `lanes`.

    Where a bilinear output lies exactly on a row or column of the input, or before the first, TensorFlow reads that one
    alone. ONNX Runtime also reads the next and gives it a weight of zero, which would spread a NaN or an infinity.
    """
    if step.attrs.get("mode") != "linear":
        return kernel(x)

    def exact() -> list[Value]:
        batch, channels, *sizes = sizes_of(b, x)
        factors = operands(step)[1].known("scales")[2:]
        lengths = [b.const(size * int(factor)) for size, factor in zip(sizes, factors, strict=True)]
        images = b.reshape(x, [batch * quotient(channels, lanes), *sizes, lanes])
        half_pixels = step.attrs["coordinate_transformation_mode"] == "half_pixel"
        return [b.reshape(interpolate(b, images, lengths, False, half_pixels), [batch, channels, *lengths])]

    return choose(b, is_finite(b, x), lambda: [kernel(x)], exact)[0]


def guarded_max_pool(b: Builder, step: Step, x: Value, kernel: Kernel) -> Value:
    """A MaxPool of `x`. TensorFlow passes over a NaN, while ONNX Runtime forgets what it had found before one."""
    if x.dtype.kind != "f":
        return kernel(x)
    return choose(b, is_finite(b, x), lambda: [kernel(x)], lambda: [kernel(without_nans(b, x))])[0]


def is_finite(b: Builder, x: Value) -> Value:
    """A scalar that is false if `x` holds an infinity or a NaN, and true for ordinary numbers.

    A sum of squares is finite only if every number is below 2e19. A convolution of such numbers with modest weights
    cannot overflow, so its input, which is often much smaller, can be checked in place of its result.
    """
    if (step := x.step) and step.op == "Conv" and x.dtype == FLOAT32:
        source, *parameters = operands(step)
        is_smaller = (source.size or math.inf) < (x.size or 0)
        if is_smaller and all(p.const is not None and abs(p.const).sum() < _MOST_WEIGHT for p in parameters):
            x = source
    return b.emit("ReduceSumSquare", x, keepdims=0) < math.inf


def guard_steps(b: Builder, block: Block, guards: Mapping[str, Guard]) -> None:
    """Put each standard step of `block` behind the guard for its op, in place."""
    steps, block.steps = block.steps, []
    for step in steps:
        for inner in step.blocks:
            guard_steps(b, inner, guards)
        block.steps += _guarded(b, step, guards[step.op]) if step.op in guards and not step.domain else [step]


def _guarded(b: Builder, step: Step, guard: Guard) -> list[Step]:
    b.origin = step.origin
    with b.inner_block() as block:
        result = guard(b, step, operands(step)[0], lambda x: b.emit(step.op, x, *step.inputs[1:], **step.attrs))
    if result is None or result.step is None:
        return [step]
    result.step.outputs, step.outputs[0].step = step.outputs, result.step
    return block.steps
