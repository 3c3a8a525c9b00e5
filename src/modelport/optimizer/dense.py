"""Keeps a dense layer's bias next to its product, where a runtime adds it at almost no cost."""

from __future__ import annotations

import math

import numpy as np

from modelport.optimizer.rewriter import Replacement, Rewriter, operands, rule, with_constant
from modelport.steps.values import Step


@rule("Add")
def bias_before_reshape(r: Rewriter, step: Step) -> Replacement:
    """An einsum splits its product into heads, and a tensordot restores its axes, before the bias is added."""
    found = with_constant(step)
    reshape = r.only_use_of(found[0], "Reshape") if found else None
    if found is None or reshape is None or not r.only_use_of(product := operands(reshape)[0], "MatMul"):
        return None
    shaped, bias = found
    sizes = [size or 0 for size in shaped.dims]
    for first in range(shaped.rank - max(bias.ndim, 1), -1, -1):
        if product.shape and math.prod(sizes[first:]) == product.shape[-1] != 0:
            return r.b.reshape(product + np.broadcast_to(bias, sizes[first:]).ravel(), operands(reshape)[1])
    return None


@rule("Mul")
def scale_into_weights(r: Rewriter, step: Step) -> Replacement:
    """A factor for each column after a dense layer, as ConvNeXt's layer scale is."""
    if (
        (found := with_constant(step)) is None
        or found[1].ndim != 1
        or not (np.isfinite(found[1]) & (found[1] != 0)).all()
    ):
        return None
    value, factors = found
    reshape = r.only_use_of(value, "Reshape")
    total = r.only_use_of(operands(reshape)[0] if reshape else value, "Add")
    biased = with_constant(total) if total else None
    product = r.only_use_of(biased[0], "MatMul") if biased else None
    if biased is None or product is None or (weights := operands(product)[1]).const is None:
        return None
    if weights.shape is None or weights.shape[1:] != factors.shape or value.dims[-1:] != factors.shape:
        return None
    result = r.b.emit("MatMul", product.inputs[0], weights * factors) + biased[1] * factors
    return r.b.reshape(result, operands(reshape)[1]) if reshape else result


RULES = (bias_before_reshape, scale_into_weights)
