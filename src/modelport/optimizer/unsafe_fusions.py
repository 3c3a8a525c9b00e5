"""Respells the patterns that ONNX Runtime's own optimizer would fuse into something else than they mean.

Turning those fusions off would help `run`, but not an export, which others open with the default options.
"""

from __future__ import annotations

from collections import Counter

from modelport.lowering.builder import Builder
from modelport.optimizer.rewriter import operands
from modelport.steps.values import Block, Step, Value

_REMOVABLE = ("Add", "Cast", "Div", "Expand", "Identity", "Mul", "Sub", "Transpose")
"""ONNX Runtime drops these where they do nothing, or moves them, and then fuses what lay on either side."""


def prevent_unsafe_fusions(b: Builder, block: Block) -> None:
    steps, block.steps = block.steps, []
    uses = Counter(value for step in steps for value in step.inputs)
    factors = {value for step in steps if step.op == "MatMul" for value in step.inputs}
    for step in steps:
        for inner in step.blocks:
            prevent_unsafe_fusions(b, inner)
        if step.op == "Gather" and not step.effect and _source(operands(step)[1], "Range"):
            block.steps += _keep_gather(b, step)
        elif step.op in ("MaxPool", "AveragePool") and (padding := _source(operands(step)[0], "Pad")):
            _keep_padding(b, padding)
        block.steps.append(step)
        if step.op in ("Mul", "Div") and uses[step.outputs[0]] > 1 and step.outputs[0] in factors:
            block.steps += _keep_scaling(step)


def _source(value: Value, op: str) -> Step | None:
    """The step of this op that makes `value`, but for removable steps in between."""
    while (step := value.step) is not None and step.op in _REMOVABLE:
        computed = [x for x in operands(step)[: 1 if step.op == "Expand" else None] if x.const is None]
        if len(computed) != 1:
            return None
        value = computed[0]
    return step if step is not None and step.op == op else None


def _keep_gather(b: Builder, gather: Step) -> list[Step]:
    """A Gather of a Range becomes a Slice, which stops at the end in place of failing. A Reshape hides the Range."""
    indices = operands(gather)[1]
    if indices.shape is None or indices.rank != 1:
        return []
    b.origin = gather.origin
    with b.inner_block() as added:
        gather.inputs[1] = b.flatten(indices)
    return added.steps


def _keep_padding(b: Builder, padding: Step) -> None:
    """Older versions make zeros before a pool its own padding, which it ignores. They skip a Pad that names axes."""
    x, amounts, *rest = padding.inputs
    if len(rest) < 2 and amounts is not None and amounts.const is not None:
        padding.inputs = [x, amounts, rest[0] if rest else None, b.vector(range(amounts.const.size // 2))]


def _keep_scaling(scaling: Step) -> list[Step]:
    """A scalar factor is moved into one product, and removed though others need it. A Sum of one term hides it."""
    (result,) = scaling.outputs
    if result.dtype.kind != "f" or not any(x.const is not None and x.const.size == 1 for x in operands(scaling)):
        return []
    scaling.outputs = [scaled := Value(result.emitter, result.dtype, result.shape)]
    scaled.step, result.step = scaling, Step("Sum", [scaled], [result], {}, scaling.origin)
    return [result.step]
