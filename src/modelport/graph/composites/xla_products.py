"""XLA's convolutions and matrix products."""

from __future__ import annotations

import string

import numpy as np

from modelport.graph.building.builder import Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.composites.xla_common import dimension_numbers, numbers, padded

RULES = RuleSet(XlaEinsum=lambda r, x, y: r.one("Einsum", [x, y], equation=r.attrs["equation"]))


@RULES.rule("XlaDot", "XlaDotV2")
def dot(r: Rewrite, x: Tensor, y: Tensor) -> Tensor:
    axes, dtype = dimension_numbers(r, "Dot"), r.attrs.get("preferred_element_type", x.dtype)
    left, right = list(string.ascii_letters[: x.rank]), list(string.ascii_letters[x.rank : x.rank + y.rank])
    for own, other in zip(
        [*axes.lhs_batch, *axes.lhs_contracting], [*axes.rhs_batch, *axes.rhs_contracting], strict=True
    ):
        right[other] = left[own]
    free = [label for label in left + right if (label in left) != (label in right)]
    result = [left[axis] for axis in axes.lhs_batch] + free
    equation = "{},{}->{}".format(*map("".join, (left, right, result)))
    return r.one("Einsum", [x.cast(dtype), y.cast(dtype)], equation=equation)


@RULES.rule("XlaConv", "XlaConvV2")
def convolution(r: Rewrite, x: Tensor, kernel: Tensor, *options: Tensor) -> Tensor:
    """The number of feature groups follows from the shapes."""
    axes, dtype = dimension_numbers(r, "Convolution"), r.attrs.get("preferred_element_type", x.dtype)
    strides, pads, spreads, rates = (numbers(option, "windows") for option in options[:4])
    if r.attrs.get("batch_group_count", 1) != 1:
        raise InexpressibleError("with batch groups")
    if (rank := len(axes.input_spatial)) > 3:
        raise InexpressibleError(f"in {rank} dimensions")
    order = [axes.input_batch, *axes.input_spatial, axes.input_feature]
    config = [(0, 0, 0), *((*pair, spread - 1) for pair, spread in zip(pads, spreads, strict=True)), (0, 0, 0)]
    sizes = [x.size(axis) for axis in order] if set(spreads) != {1} else []
    images = padded(r, x.cast(dtype).transpose(order), sizes, 0, config)
    filters = kernel.cast(dtype).transpose([*axes.kernel_spatial, axes.kernel_input, axes.kernel_output])
    added = range(1, 3 - rank)
    for _ in added:
        images, filters = images.expand(1), filters.expand(0)
    strides, rates = ([1, *(1 for _ in added), *steps, 1] for steps in (strides, rates))
    op = "Conv3D" if rank == 3 else "Conv2D"
    result = r.one(op, images, filters, strides=strides, dilations=rates, padding="VALID")
    if added:
        result = r.one("Squeeze", result, squeeze_dims=list(added))
    return result.transpose(np.argsort([axes.output_batch, *axes.output_spatial, axes.output_feature]).tolist())


@RULES.rule("XlaSvd")
def singular_values(r: Rewrite, x: Tensor) -> list[Tensor]:
    return list(r.op("Svd", x, full_matrices=True))


@RULES.rule("XlaSelfAdjointEig")
def eigenvalues(r: Rewrite, x: Tensor) -> list[Tensor]:
    if not r.attrs["lower"]:
        x = r.one("ConjugateTranspose", x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return list(r.op("SelfAdjointEigV2", x))
