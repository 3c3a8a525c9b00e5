"""Fused recurrent ops. Their states are variable tensors, which last from one run to the next."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from modelport.formats.tflite.read.activations import activate
from modelport.formats.tflite.read.registry import Operation, positive, translates
from modelport.formats.tflite.read.tensors import TensorEntry
from modelport.graph.building.builder import Tensor
from modelport.graph.dtypes import INT32

Weights: TypeAlias = Mapping[str, Tensor]
Cell: TypeAlias = Callable[[Tensor, Sequence[Tensor], Weights], list[Tensor]]
"""Takes one step's projected input, the states and the weights. Gives the new states, of which the first is output."""

_GATES = "ifco"
_LSTM_WEIGHTS = [
    *(f"{role}_{gate}" for role in ("kernel", "recurrent") for gate in _GATES),
    *(f"peephole_{gate}" for gate in "ifo"),
    *(f"bias_{gate}" for gate in _GATES),
    *("projection", "projection_bias"),
]
"""The names of an LSTM's inputs after the data, in their order."""
_NORM_EPSILON = 1e-8


def _named(names: Sequence[str], tensors: Sequence[Tensor | None]) -> dict[str, Tensor]:
    return {name: x for name, x in zip(names, tensors, strict=False) if x is not None}


def _times(x: Tensor, kernel: Tensor) -> Tensor:
    return x.builder.one("BatchMatMulV2", x, kernel, adj_y=True)


def _clipped(x: Tensor, bound: float) -> Tensor:
    return x.builder.one("Minimum", x.builder.one("Maximum", x, -bound), bound) if bound > 0 else x


def _run(
    o: Operation,
    cell: Cell,
    projected: Tensor,
    weights: Weights,
    places: Sequence[int],
    inputs: Sequence[Tensor | None],
    time_axis: int | None,
    *,
    backward: bool = False,
) -> Tensor:
    """Run the cell over time, from the states at these `places` of the inputs, and store the last ones there."""
    entries, data = [o.entry.inputs[place] for place in places], o.entry.inputs[0]
    states = [x for place in places if (x := inputs[place])]

    def step(x: Tensor, old: Sequence[Tensor], weights: Weights) -> list[Tensor]:
        return [o.rounded(new, entry) for new, entry in zip(cell(x, old, weights), entries, strict=True) if entry]

    if time_axis is None:
        outputs = (states := step(projected, states, weights))[0]
    elif data and data.shape and data.shape[time_axis] == 1:  # A streaming model needs no loop.
        states = step(o.one("Squeeze", projected, squeeze_dims=[time_axis]), states, weights)
        outputs = states[0].expand(time_axis)
    else:
        order = [1, 0, 2] if time_axis else [0, 1, 2]
        steps, states = _scan(o, step, projected.transpose(order), weights, states, backward)
        outputs = steps.transpose(order)
    for entry, state in zip(entries, states, strict=True):
        o.keep(entry, state)
    return outputs


def _scan(
    o: Operation, step: Cell, sequence: Tensor, weights: Weights, states: Sequence[Tensor], backward: bool
) -> tuple[Tensor, list[Tensor]]:
    builder, count = o.builder, o.builder.tensor(sequence.size(0), INT32)
    element_shape = [states[0].known_size(0), states[0].known_size(1)]
    outputs = o.one("TensorListReserve", element_shape, count, element_dtype=sequence.dtype)
    variables = [builder.constant(0), count, sequence, outputs, *states, *weights.values()]

    def body(done: Tensor, count: Tensor, sequence: Tensor, outputs: Tensor, *rest: Tensor) -> list[Tensor]:
        index, inner = count - 1 - done if backward else done, rest[len(states) :]
        x = builder.one("GatherV2", sequence, index, 0)
        new = step(x, rest[: len(states)], dict(zip(weights, inner, strict=True)))
        return [done + 1, count, sequence, builder.one("TensorListSetItem", outputs, index, new[0]), *new, *inner]

    condition = builder.function("more_steps", variables, lambda done, count, *_: [builder.one("Less", done, count)])
    results = builder.op("While", variables, cond=condition, body=builder.function("step", variables, body))
    stacked = o.one("TensorListStack", results[3], element_shape, element_dtype=sequence.dtype)
    return stacked, results[4 : 4 + len(states)]


def _lstm(
    o: Operation, x: Tensor, given: Weights, aux: Tensor | None, activation: str, cell_clip: float, proj_clip: float
) -> tuple[Cell, Tensor, Weights]:
    """Return the cell, the input of all its gates at every step, and the weights that it needs for a step."""
    builder = o.builder
    gates = _GATES if "kernel_i" in given else _GATES[1:]  # Without its own weights, i is 1 - f.
    is_normalized = "norm_f" in given
    is_diagonal = given["recurrent_f"].rank == 1

    def stacked(role: str) -> Tensor:
        return builder.one("ConcatV2", [given[f"{role}_{gate}"] for gate in gates], 0)

    projected = _times(x, stacked("kernel"))
    if aux and "aux_f" in given:
        projected += _times(aux, stacked("aux"))
    if not is_normalized:
        projected += stacked("bias")
    roles = ("peephole", "projection", *(("norm", "bias") if is_normalized else ()))
    needed = {name: weight for name, weight in given.items() if name.startswith(roles)}

    def cell(x: Tensor, states: Sequence[Tensor], w: Weights) -> list[Tensor]:
        h, c = states
        x += builder.one("Tile", h, [1, len(gates)]) * w["recurrent"] if is_diagonal else _times(h, w["recurrent"])
        sums = dict(zip(gates, builder.op("Split", 1, x, num_split=len(gates)), strict=True))

        def gate(name: str, c: Tensor) -> Tensor:
            total: Tensor = sums[name] + c * w[f"peephole_{name}"] if f"peephole_{name}" in w else sums[name]
            if is_normalized:
                centred = total - builder.one("Mean", total, 1, keep_dims=True)
                variance = builder.one("Mean", centred * centred, 1, keep_dims=True)
                total = centred * builder.one("Rsqrt", variance + _NORM_EPSILON) * w[f"norm_{name}"] + w[f"bias_{name}"]
            return activate(total, activation) if name == "c" else builder.one("Sigmoid", total)

        forget = gate("f", c)
        c = _clipped(forget * c + (gate("i", c) if "i" in gates else 1 - forget) * gate("c", c), cell_clip)
        h = gate("o", c) * activate(c, activation)
        if "projection" in w:
            h = _times(h, w["projection"])
            h = _clipped(h + w["projection_bias"] if "projection_bias" in w else h, proj_clip)
        return [h, c]

    return cell, projected, {"recurrent": stacked("recurrent"), **needed}


def _lstm_weights(inputs: Sequence[Tensor | None]) -> dict[str, Tensor]:
    return _named(_LSTM_WEIGHTS, inputs[1:18]) | _named([f"norm_{gate}" for gate in _GATES], inputs[20:])


@translates("LSTM", reading="weighted")
def lstm_step(
    o: Operation,
    x: Tensor,
    *rest: Tensor | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    kernel_type: str,
) -> Tensor | list[Tensor]:
    if kernel_type == "BASIC":
        return _basic_lstm(o, x, *(tensor for tensor in rest if tensor))
    parts = _lstm(o, x, _lstm_weights([x, *rest]), None, fused_activation_function, cell_clip, proj_clip)
    return _run(o, *parts, (18, 19), [x, *rest], None)


def _basic_lstm(o: Operation, x: Tensor, h: Tensor, kernel: Tensor, bias: Tensor, c: Tensor) -> list[Tensor]:
    """The old cell gives its two scratch tensors too, and copies its results into its inputs for the next run."""
    joined = o.one("ConcatV2", [x, h], -1)
    sums = _times(joined, kernel) + bias
    entering, new, forget, output = o.op("Split", -1, sums, num_split=4)
    c = o.one("Sigmoid", entering) * o.one("Tanh", new) + o.one("Sigmoid", forget) * c
    h = o.one("Sigmoid", output) * o.one("Tanh", c)
    for entry, state in ((o.entry.inputs[1], h), (o.entry.inputs[4], c)):
        if entry and entry.record["is_variable"]:
            o.keep(entry, state)
    return [h, c, joined, sums]


@translates("UNIDIRECTIONAL_SEQUENCE_LSTM", reading="weighted", ignoring="diagonal_recurrent_tensors")
def lstm(
    o: Operation,
    x: Tensor,
    *rest: Tensor | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
) -> Tensor:
    parts = _lstm(o, x, _lstm_weights([x, *rest]), None, fused_activation_function, cell_clip, proj_clip)
    return _run(o, *parts, (18, 19), [x, *rest], int(not time_major))


@translates("BIDIRECTIONAL_SEQUENCE_LSTM", reading="weighted")
def bidirectional_lstm(
    o: Operation,
    x: Tensor,
    *rest: Tensor | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    merge_outputs: bool,
) -> list[Tensor]:
    inputs, outputs = [x, *rest], []
    for side in (0, 1):
        weights = _named(_LSTM_WEIGHTS, inputs[1 + 17 * side :])
        weights |= _named([f"aux_{gate}" for gate in _GATES], inputs[40 + 4 * side :])
        # Without weights of its own, the auxiliary input is the backward half's data.
        data = inputs[39] if side and "aux_f" not in weights else None
        parts = _lstm(o, data or x, weights, inputs[39], fused_activation_function, cell_clip, proj_clip)
        outputs.append(
            _run(o, *parts, (35 + 2 * side, 36 + 2 * side), inputs, int(not time_major), backward=bool(side))
        )
    return [o.one("ConcatV2", outputs, 2)] if merge_outputs else outputs


def _rnn(activation: str, projected: Tensor, recurrent: Tensor) -> tuple[Cell, Tensor, Weights]:
    def cell(x: Tensor, states: Sequence[Tensor], weights: Weights) -> list[Tensor]:
        return [activate(x + _times(states[0], weights["recurrent"]), activation)]

    return cell, projected, {"recurrent": recurrent}


@translates("RNN", reading="weighted")
def rnn_step(
    o: Operation,
    x: Tensor,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor,
    state: Tensor,
    *,
    fused_activation_function: str,
) -> Tensor:
    parts = _rnn(fused_activation_function, _times(x, kernel) + bias, recurrent)
    return _run(o, *parts, [4], [x, kernel, recurrent, bias, state], None)


@translates("UNIDIRECTIONAL_SEQUENCE_RNN", reading="weighted")
def rnn(
    o: Operation,
    x: Tensor,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor,
    state: Tensor,
    *,
    fused_activation_function: str,
    time_major: bool,
) -> Tensor:
    parts = _rnn(fused_activation_function, _times(x, kernel) + bias, recurrent)
    return _run(o, *parts, [4], [x, kernel, recurrent, bias, state], int(not time_major))


@translates("BIDIRECTIONAL_SEQUENCE_RNN", reading="weighted")
def bidirectional_rnn(
    o: Operation, x: Tensor, *rest: Tensor | None, fused_activation_function: str, time_major: bool, merge_outputs: bool
) -> list[Tensor]:
    inputs, outputs = [x, *rest], []
    for side in (0, 1):
        weights = _named(["kernel", "recurrent", "bias"], inputs[1 + 4 * side :])
        aux, aux_kernel = inputs[9], inputs[10 + side]
        projected = _times(aux if side and aux and not aux_kernel else x, weights["kernel"]) + weights["bias"]
        if aux and aux_kernel:
            projected += _times(aux, aux_kernel)
        parts = _rnn(fused_activation_function, projected, weights["recurrent"])
        outputs.append(_run(o, *parts, [4 + 4 * side], inputs, int(not time_major), backward=bool(side)))
    return [o.one("ConcatV2", outputs, 2)] if merge_outputs else outputs


@translates("SVDF", reading="weighted")
def svdf(
    o: Operation,
    x: Tensor,
    features: Tensor,
    times: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    *,
    rank: int,
    fused_activation_function: str,
) -> Tensor:
    """Each filter remembers its last few values, and weighs them by age. A unit is the sum of `rank` filters."""
    entry: TensorEntry | None = o.entry.inputs[4]
    if state is None or entry is None:
        raise o.entry.record.fault("inputs", "omits the state")
    filters, length = times.known_size(0), times.known_size(1)
    kept = o.one("Slice", state.reshape([-1, filters, length]), [0, 0, 1], [-1, -1, -1])
    memory = o.rounded(o.one("ConcatV2", [kept, _times(x, features).expand(2)], 2), entry)
    o.keep(entry, memory.reshape([-1, filters * length]))
    (rank,) = positive(o, rank=rank)
    units = o.one("Sum", (memory * times).reshape([-1, filters // rank, rank * length]), 2)
    # The integer kernel leaves the activation to the range of its result.
    return activate(units + bias if bias else units, "NONE" if entry.is_quantized else fused_activation_function)
