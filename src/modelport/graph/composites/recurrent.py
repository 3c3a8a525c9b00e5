"""TensorFlow's fused recurrent ops: the block cells of version 1, and cuDNN's, which only a GPU has kernels for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from modelport.graph.building.builder import Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.loops import over_time
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import INT8, INT32

BLOCKS, CUDNN = RuleSet(), RuleSet()

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


def _split(r: Rewrite, x: Tensor, count: int) -> list[Tensor]:
    parts: list[Tensor] = r.op("Split", 1, x, num_split=count)
    return parts


@BLOCKS.rule("LSTMBlockCell")
def lstm_cell(r: Rewrite, x: Tensor, state: Tensor, h: Tensor, *parameters: Tensor) -> list[Tensor]:
    weights, peep_input, peep_forget, peep_output, bias = parameters
    order = "ifco" if r.node.op.endswith("V2") else "icfo"
    gates = dict(zip(order, _split(r, r.one("MatMul", r.concat(x, h, axis=1), weights) + bias, 4), strict=True))

    def opened(gate: Tensor, seen: Tensor, peephole: Tensor) -> Tensor:
        return r.one("Sigmoid", gate + seen * peephole if r.attrs["use_peephole"] else gate)

    admit = opened(gates["i"], state, peep_input)
    keep = opened(gates["f"] + r.attrs.get("forget_bias", 0.0), state, peep_forget)
    candidate = r.one("Tanh", gates["c"])
    state = candidate * admit + state * keep
    if (clip := r.attrs["cell_clip"]) > 0:
        state = r.one("ClipByValue", state, -clip, clip)
    show, squashed = opened(gates["o"], state, peep_output), r.one("Tanh", state)
    return [admit, state, keep, show, candidate, squashed, squashed * show]


@BLOCKS.rule("BlockLSTM", "BlockLSTMV2")
def block_lstm(r: Rewrite, length: Tensor, x: Tensor, state: Tensor, h: Tensor, *parameters: Tensor) -> list[Tensor]:
    """Steps from `length` on are zero."""
    kept = sorted(set(r.used_outputs)) or range(7)

    def step(items: list[Tensor], weights: list[Tensor], old: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = lstm_cell(r, *items, *old, *weights)
        return [results[1], results[6]], [results[index] for index in kept]

    steps = length.cast(INT32)
    _, stacks = over_time(step, steps, [x], parameters, [state, h], [h] * len(kept))
    shape, pads = [steps, h.size(0), h.size(1)], [[0, x.size(0) - steps], [0, 0], [0, 0]]
    padded = {index: r.one("Pad", stack.reshape(shape), pads) for index, stack in zip(kept, stacks, strict=True)}
    return [padded.get(index, padded[kept[0]]) for index in range(7)]


@BLOCKS.rule("GRUBlockCell")
def gru_cell(r: Rewrite, x: Tensor, h: Tensor, *parameters: Tensor) -> list[Tensor]:
    gate_weights, weights, gate_bias, bias = parameters
    sums = r.one("MatMul", r.concat(x, h, axis=1), gate_weights) + gate_bias
    reset, update = (r.one("Sigmoid", gate) for gate in _split(r, sums, 2))
    candidate = r.one("Tanh", r.one("MatMul", r.concat(x, h * reset, axis=1), weights) + bias)
    return [reset, update, candidate, update * (h - candidate) + candidate]


def _directions(r: Rewrite) -> int:
    return 2 if r.attrs["direction"] == "bidirectional" else 1


def _parameter_shapes(r: Rewrite, layers: int, units: int, width: int) -> list[tuple[int, ...]]:
    """What cuDNN's flat buffer holds: each pass's input and state matrices, and then each pass's two biases."""
    if r.attrs.get("num_proj"):
        raise InexpressibleError("with a projection")
    if r.attrs["input_mode"] == "skip_input" or (r.attrs["input_mode"] == "auto_select" and width == units):
        raise InexpressibleError("that skips the input's matrix")
    rows, directions = _GATES[r.attrs["rnn_mode"]] * units, _directions(r)
    widths = [units * directions if layer else width for layer in range(layers) for _ in range(directions)]
    return [*((rows, columns) for own in widths for columns in (own, units)), *[(rows,)] * (2 * len(widths))]


def _stated_shapes(r: Rewrite, sizes: Sequence[Tensor]) -> list[tuple[int, ...]]:
    layers, units, width = (int(size.constant("sizes").item()) for size in sizes)
    return _parameter_shapes(r, layers, units, width)


def _ends(shapes: Sequence[tuple[int, ...]]) -> list[int]:
    return [0, *accumulate(shape[0] * (shape[1:] or (1,))[0] for shape in shapes)]


def _unpacked(parameters: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    spans = pairwise(_ends(shapes))
    return [parameters.rows(start, stop).reshape(shape) for (start, stop), shape in zip(spans, shapes, strict=True)]


@CUDNN.rule("CudnnRNNParamsSize")
def parameter_count(r: Rewrite, *sizes: Tensor) -> Tensor:
    return r.constant([_ends(_stated_shapes(r, sizes))[-1]], r.attrs["S"])


@CUDNN.rule("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def packed_parameters(r: Rewrite, *inputs: Any) -> Tensor:
    return r.concat(*(part.reshape([-1]) for group in inputs[3:] for part in group))


@CUDNN.rule("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2")
def canonical_parameters(r: Rewrite, *inputs: Tensor) -> list[Tensor]:
    gates, shapes = _GATES[r.attrs["rnn_mode"]], _stated_shapes(r, inputs[:3])
    return _unpacked(inputs[3], [(shape[0] // gates, *shape[1:]) for shape in shapes for _ in range(gates)])


def _cudnn_step(
    r: Rewrite, items: list[Tensor], weights: list[Tensor], old: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    (given, *live), (matrix, bias), mode = items, weights, r.attrs["rnn_mode"]
    remembered = r.one("MatMul", old[0], matrix) + bias
    if mode == "lstm":
        admit, keep, candidate, show = _split(r, given + remembered, 4)
        cell = r.one("Sigmoid", keep) * old[1] + r.one("Sigmoid", admit) * r.one("Tanh", candidate)
        new = [r.one("Sigmoid", show) * r.one("Tanh", cell), cell]
    elif mode == "gru":
        x, h = _split(r, given, 3), _split(r, remembered, 3)
        reset, update = r.one("Sigmoid", x[0] + h[0]), r.one("Sigmoid", x[1] + h[1])
        new = [update * old[0] + (1 - update) * r.one("Tanh", x[2] + reset * h[2])]
    else:
        new = [r.one("Relu" if mode == "rnn_relu" else "Tanh", given + remembered)]
    if live:
        new = [r.select(live[0], *pair) for pair in zip(new, old, strict=True)]
    return new, new[:1]


@CUDNN.rule("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def cudnn_rnn(r: Rewrite, x: Tensor, h: Tensor, c: Tensor, parameters: Tensor, *lengths: Tensor) -> list[Tensor]:
    """Past the end of its sequence, a row keeps its states and gives zeros."""
    is_time_major, directions = r.attrs.get("time_major", True), _directions(r)
    passes, units = h.known_size(0 if is_time_major else 1), h.known_size(2)
    if r.attrs["dropout"] and r.attrs["is_training"] and passes > directions:
        raise InexpressibleError("with dropout between its layers")
    parts = _unpacked(parameters, _parameter_shapes(r, passes // directions, units, x.known_size(2)))
    steps, batch = (x.size(axis) for axis in ((0, 1) if is_time_major else (1, 0)))
    x = x if is_time_major else x.transpose([1, 0, 2])
    # Whatever its shape says, cuDNN reads the memory of a state as one matrix for each pass.
    firsts = [state.reshape([passes, batch, units]) for state in ((h, c) if r.attrs["rnn_mode"] == "lstm" else (h,))]
    live = [r.one("Less", r.range(steps).expand(1), length).expand(2) for length in lengths]
    lasts, outputs = [], []
    for number in range(passes):

        def ordered(sequence: Tensor, is_backward: bool = bool(number % directions)) -> Tensor:
            return r.one("ReverseV2", sequence, [0]) if is_backward else sequence

        matrices, biases = parts[2 * number :], parts[2 * (passes + number) :]
        given = r.one("BatchMatMulV2", ordered(x), matrices[0].transpose([1, 0])) + biases[0]
        states = [first.item(number) for first in firsts]
        weights, sequences = [matrices[1].transpose([1, 0]), biases[1]], [given, *map(ordered, live)]
        last, (stack,) = over_time(partial(_cudnn_step, r), steps, sequences, weights, states, states[:1])
        lasts.append(last)
        outputs.append(r.select(live[0], ordered(stack), 0) if live else ordered(stack))
        if len(outputs) == directions:
            x, outputs = r.concat(*outputs, axis=2) if directions > 1 else outputs[0], []
    finals = [r.one("Pack", column).reshape(r.one("Shape", h)) for column in zip(*lasts, strict=True)]
    nothing = r.constant([], x.dtype)
    results = [x if is_time_major else x.transpose([1, 0, 2]), *[*finals, nothing][:2], nothing]
    return results if r.node.op == "CudnnRNN" else [*results, r.constant([], INT8)]


RULES = RuleSet(BLOCKS | CUDNN)
