"""A recurrent layer's loop as ONNX's own LSTM, GRU or RNN. `layers/scan.py` defines the op by the loop it replaces."""

from __future__ import annotations

from typing import Any

from modelport.graph.dtypes import INT32, INT64
from modelport.ops.builder import Builder
from modelport.ops.registry import op
from modelport.ops.values import Value

_OPS = {1: "RNN", 3: "GRU", 4: "LSTM"}
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "hardsigmoid": ("HardSigmoid", 1 / 6, 0.5),
    "linear": ("Affine", 1.0, 0.0),
    "oldhardsigmoid": ("HardSigmoid", 0.2, 0.5),
    "relu": ("Relu",),
    "sigmoid": ("Sigmoid",),
    "softsign": ("Softsign",),
    "tanh": ("Tanh",),
}
"""ONNX's name, with its alpha and beta if it takes them."""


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
    if not all(name in _ACTIVATIONS for name in names):
        return NotImplemented
    state_count = 2 if gate_count == 4 else 1
    states, masks = rest[:state_count], rest[state_count:]
    units = recurrent_kernel.known_dim(0)
    attrs: dict[str, Any] = {"hidden_size": units, "activations": [_ACTIVATIONS[name][0] for name in names]}
    if scaled := [_ACTIVATIONS[name] for name in names if len(_ACTIVATIONS[name]) > 1]:
        attrs |= {"activation_alpha": [entry[1] for entry in scaled], "activation_beta": [entry[2] for entry in scaled]}
    if gate_count == 3:
        attrs["linear_before_reset"] = int(reset_after)

    def reordered(weight: Value) -> Value:
        """Keras has an LSTM's gates as input, forget, cell, output, and ONNX as input, output, forget, cell."""
        if gate_count != 4:
            return weight
        return b.concat([b.slice(weight, 0, place * units, (place + 1) * units) for place in (0, 3, 1, 2)], 0)

    weights = [b.unsqueeze(reordered(b.transpose(weight, [1, 0])), 0) for weight in (kernel, recurrent_kernel)]
    biases = (
        b.flatten(bias) if reset_after else b.concat([reordered(bias), b.zeros([gate_count * units], bias.dtype)], 0)
    )

    def run(x: Value, lengths: Value | None) -> tuple[Value, list[Value]]:
        initial = [b.unsqueeze(state, 0) for state in states]
        inputs = [x, *weights, b.unsqueeze(biases, 0), lengths, *initial]
        steps, *finals = b.emit_many(_OPS[gate_count], 1 + state_count, *inputs, **attrs)
        return b.squeeze(steps, 1), [b.squeeze(final, 0) for final in finals]

    if not masks:
        steps, finals = run(x, None)
        return [*finals, steps][: state_count + keep_steps]

    # ONNX can only stop a sequence early, so each row's real steps are moved to its front, and the results back.
    (mask,) = masks
    counts = b.emit("CumSum", b.cast(mask, INT64), b.const(0, INT64))
    lengths = b.emit("Gather", counts, -1, axis=0)
    times = b.expand(b.unsqueeze(b.arange(b.dim(mask, 0)), 1), b.shape(mask))
    destinations = b.where(mask, counts - 1, lengths + times - counts)
    steps, finals = run(
        _at_times(b, x, b.emit("ScatterElements", times, destinations, times, axis=0)), b.cast(lengths, INT32)
    )
    started = b.unsqueeze(lengths > 0, 1)
    finals = [b.where(started, final, state) for final, state in zip(finals, states, strict=True)]
    return [*finals, _at_times(b, b.concat([b.unsqueeze(states[0], 0), steps], 0), counts)] if keep_steps else finals


def _at_times(b: Builder, x: Value, times: Value) -> Value:
    """`x[times[t, row], row]` for every `t` and `row`."""
    rows = b.dim(x, 1)
    return b.emit("Gather", b.reshape(x, [-1, b.dim(x, 2)]), times * rows + b.arange(rows), axis=0)
