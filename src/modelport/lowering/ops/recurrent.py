"""A recurrent layer's loop as ONNX's own LSTM, GRU or RNN. `keras/scan.py` defines the op by the loop it replaces."""

from __future__ import annotations

from typing import Any

import numpy as np

from modelport.lowering.builder import Builder
from modelport.lowering.helpers.recurrence import Activation, emit_recurrence
from modelport.lowering.registry import op
from modelport.steps.values import Value

_OPS = {1: "RNN", 3: "GRU", 4: "LSTM"}
_ACTIVATIONS: dict[str, Activation] = {
    "hardsigmoid": ("HardSigmoid", 1 / 6, 0.5),
    "linear": ("Affine", 1.0, 0.0),
    "oldhardsigmoid": ("HardSigmoid", 0.2, 0.5),
    "relu": ("Relu",),
    "sigmoid": ("Sigmoid",),
    "softsign": ("Softsign",),
    "tanh": ("Tanh",),
}


@op("_Recurrence")
def recurrence(
    b: Builder,
    x: Value,
    kernel: Value,
    recurrent_kernel: Value,
    bias: Value,
    *rest: Value,
    gate_count: int,
    activation: str,
    gate: str,
    keep_steps: bool,
    reset_after: bool = False,
) -> Any:
    """`rest` is the initial states and perhaps a mask. Gives the last states and perhaps every step's first."""
    names = {1: [activation], 3: [gate, activation], 4: [gate, activation, activation]}[gate_count]
    is_finite = all(
        weight.const is None or np.isfinite(weight.const).all() for weight in (kernel, recurrent_kernel, bias)
    )
    if not is_finite or not all(name in _ACTIVATIONS for name in names):
        return NotImplemented
    state_count = 2 if gate_count == 4 else 1
    units = recurrent_kernel.known_dim(0)

    def reordered(weight: Value) -> Value:
        """Keras has an LSTM's gates as input, forget, cell, output, and ONNX as input, output, forget, cell."""
        if gate_count != 4:
            return weight
        return b.concat([b.slice(weight, 0, place * units, (place + 1) * units) for place in (0, 3, 1, 2)], 0)

    weights = [reordered(b.transpose(weight, [1, 0])) for weight in (kernel, recurrent_kernel)]
    weights.append(
        b.flatten(bias) if reset_after else b.concat([reordered(bias), b.zeros([gate_count * units], bias.dtype)], 0)
    )
    b.require(b.dim(x, 0) > 0, "a recurrent layer needs at least one time step")
    states, mask = rest[:state_count], next(iter(rest[state_count:]), None)
    activations = [_ACTIVATIONS[name] for name in names]
    steps, finals = emit_recurrence(b, _OPS[gate_count], x, weights, states, mask, activations, reset_after=reset_after)
    return [*finals, steps] if keep_steps else finals
