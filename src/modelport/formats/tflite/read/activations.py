"""The activations that TFLite fuses into other ops."""

from __future__ import annotations

import math

from modelport.graph.building.builder import Tensor
from modelport.graph.building.facts import InexpressibleError

BOUNDS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def activate(x: Tensor, activation: str) -> Tensor:
    op = x.builder.one
    if activation == "NONE":
        return x
    if activation in ("RELU", "RELU6", "TANH"):
        return op(activation.capitalize(), x)
    if activation not in BOUNDS:
        raise InexpressibleError(f"with the activation {activation}")
    low, high = BOUNDS[activation]
    return op("Minimum", op("Maximum", x, low), high)


def clamp(x: Tensor, activation: str) -> Tensor:
    """Apply the activation of an op that is not recurrent. LiteRT's kernels for those disagree on any but a clamp."""
    if activation != "NONE" and activation not in BOUNDS:
        raise InexpressibleError(f"with the fused activation {activation}")
    return activate(x, activation)
