"""Keeps images in ONNX Runtime's channel-blocked layout, [N, C / block, H, W, block], between convolutions.

ONNX Runtime converts to that layout itself, but converts back around every op that its own pass does not know:
PReLU, channel padding, squeeze-and-excite, odd channel counts. This pass emits its blocked ops directly instead.
They are not standard ONNX, so `block_size` first makes sure that they compute what is assumed here.

A blocked value keeps the shape [N, C, H, W], with C rounded up to whole blocks. The spare channels are copies of
the last real one, and every step here keeps them so. Zeros would not stay zeros, since zero times infinity is NaN,
and the next convolution would then spread that to outputs which should be finite.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modelport.graph.dtypes import FLOAT32, Array
from modelport.lowering.builder import Builder
from modelport.optimizer.activations import bounds_of
from modelport.optimizer.convolutions import constant_parameters, may_copy
from modelport.optimizer.nonfinite import guarded_max_pool, guarded_resize
from modelport.optimizer.rewriter import operands, per_channel, with_constant, with_scalar
from modelport.runtime.ort import blocked_kernels
from modelport.runtime.ort.blocked_kernels import DOMAIN, blocked_weights, shared_among_copies, with_copies
from modelport.steps.dead_code import drop_dead_code
from modelport.steps.values import Block, Step, Value

_POINTWISE = (
    *("Abs", "Clip", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "LeakyRelu", "Neg", "Reciprocal", "Relu", "Selu"),
    *("Sigmoid", "Tanh"),
)
_MOST_REPEATED = 1 << 13
"""Up to this many elements, a constant of the full size is cheaper than reshaping to broadcast."""
_ALIGNMENT = 4
"""ReorderInput wants a multiple of this many channels."""


def use_blocked_layout(b: Builder, block: Block, size: int) -> None:
    if any(step.op == "Conv" for step in block.walk()):
        _convert(b, block, size)
        drop_dead_code(block)


def _convert(b: Builder, block: Block, size: int) -> None:
    for step in block.steps:
        for inner in step.blocks:
            _convert(b, inner, size)
    with b.inner_block() as result:
        converter = _Converter(b, block, size)
        for step in block.steps:
            converter.take(step)
    block.steps = result.steps


def _is_image(value: Value) -> bool:
    shape = value.shape or ()
    return value.dtype == FLOAT32 and len(shape) == 4 and shape[1] is not None and 0 not in shape


def _channels_last_source(x: Value) -> Value | None:
    step = x.step
    return step.inputs[0] if step and step.op == "Transpose" and list(step.attrs["perm"]) == [0, 3, 1, 2] else None


class _Converter:
    """Every converted value also gets a step that restores it. Most of those end up as dead code."""

    def __init__(self, b: Builder, block: Block, size: int) -> None:
        self.b, self.size = b, size
        self.twins: dict[Value, Value] = {}
        """The blocked form of each value that has one."""
        self.native: set[Value] = set()
        """The values that are computed in blocked form."""
        self.hard_sigmoids: dict[Value, Value] = {}
        """The input of each gate that hard swish could have."""
        self.uses = Counter([*block.outputs, *(value for step in block.steps for value in step.reads())])

    def take(self, step: Step) -> None:
        self.b.origin = step.origin
        result: Value | Sequence[Value] | None = None
        if step.op == "Transpose" and step.inputs[0] in self.native and list(step.attrs["perm"]) == [0, 2, 3, 1]:
            self.restore(self.twins[operands(step)[0]], step.outputs[0], channels_last=True)
            return
        if not step.effect and not step.domain and step.outputs and all(map(_is_image, step.outputs)):
            if step.op == "Conv":
                result = self.convolution(step)
            elif step.op in _HANDLERS and any(value in self.native for value in step.inputs):
                result = _HANDLERS[step.op](self, step)
        if result is None:
            self.b.append(step)
            return
        for old, new in zip(step.outputs, [result] if isinstance(result, Value) else result, strict=True):
            self.twins[old] = new
            self.native.add(old)
            self.restore(new, old, channels_last=False)

    def restore(self, blocked: Value, plain: Value, channels_last: bool) -> None:
        attrs = {"channels": plain.dims[3 if channels_last else 1], "channels_last": int(channels_last)}
        self.b.append(Step("ReorderOutput", [blocked], [plain], attrs, self.b.origin, domain=DOMAIN))

    def whole(self, channels: int | None) -> int:
        assert channels is not None
        return -(-channels // self.size) * self.size

    def kernel(self, op: str, inputs: Sequence[Value | None], like: Value, /, **attrs: Any) -> Value:
        batch, channels, height, width = like.dims
        result = self.b.value(FLOAT32, (batch, self.whole(channels), height, width))
        self.b.append(Step(op, list(inputs), [result], attrs, self.b.origin, domain=DOMAIN))
        return result

    def blocked(self, x: Value) -> Value:
        if x not in self.twins:
            self.twins[x] = self.reordered(x, self.size, "edge")
        return self.twins[x]

    def reordered(self, x: Value, multiple: int, mode: str) -> Value:
        """`x` in blocks. Its channels are padded to this multiple in this mode, and any that remain are zeros."""
        transposed = _channels_last_source(x) is not None
        source = operands(x.step)[0] if x.step and transposed else x
        if spare := -x.known_dim(1) % multiple:
            source = self.b.emit("Pad", source, [0, spare], None, self.b.vector([3 if transposed else 1]), mode=mode)
        return self.kernel("ReorderInput", [source], x, channels_last=int(transposed))

    def unblock_axes(self, x: Value) -> Value | None:
        """As [N, C / block, H, W * block], on which ONNX's own ops can work. It needs the sizes known."""
        _, channels, height, width = x.dims
        if channels is None or height is None or width is None:
            return None
        return self.b.reshape(x, [x.dims[0] or -1, channels // self.size, height, width * self.size])

    def reblock_axes(self, x: Value, like: Value) -> Value:
        batch, channels, height, width = like.dims
        assert height is not None and width is not None
        return self.b.reshape(x, [batch or -1, self.whole(channels), height, width])

    def convolution(self, step: Step) -> Value | None:
        parameters = constant_parameters(step)
        if parameters is None or not _is_image(parameters[0]) or not may_copy(self.b, parameters[1]):
            return None
        x, weights, bias = parameters
        groups, channels, attrs = step.attrs.get("group", 1), x.known_dim(1), dict(step.attrs)
        if groups == 1 and channels < self.size and x not in self.native:
            source, weights = x, blocked_weights(weights, self.size, inputs_too=False)
        elif groups == 1 and x not in self.twins:  # Zeros are cheaper than copies, and no other step sees these.
            source = self.reordered(x, _ALIGNMENT, "constant")
            weights = blocked_weights(weights, self.size, inputs_too=True)
        elif groups == 1 or not (weights.shape[1] % self.size or len(weights) // groups % self.size):
            source = self.blocked(x)
            weights = blocked_weights(shared_among_copies(weights, self.size), self.size, inputs_too=True)
        elif groups == channels == len(weights):
            source, weights = self.blocked(x), blocked_weights(weights, self.size, inputs_too=False)
            attrs["group"] = len(weights)
        else:
            return None
        inputs = [source, self.b.const(weights), self.b.const(with_copies(bias, self.size))]
        return self.kernel("Conv", inputs, step.outputs[0], **attrs)

    def channelwise(self, op: str, x: Value, amounts: Array) -> Value:
        """A blocked image plus, or times, one number for each channel."""
        b, (_, channels, height, width) = self.b, x.dims
        lanes = with_copies(amounts, self.size).reshape(-1, 1, 1, self.size)
        if height is None or width is None:
            factor, offset = (amounts, 0 * amounts) if op == "Mul" else (np.ones_like(amounts), amounts)
            weights = blocked_weights(factor.reshape(-1, 1, 1, 1), self.size, inputs_too=False)
            return self.kernel(
                "Conv", [x, b.const(weights), b.const(with_copies(offset, self.size))], x, group=channels
            )
        if lanes.size * height * width <= _MOST_REPEATED:
            return b.emit(op, x, np.tile(lanes, (1, height, width, 1)).reshape(1, -1, height, width))
        rows = np.tile(lanes, (1, 1, width, 1)).reshape(1, -1, 1, width * self.size)
        return self.reblock_axes(b.emit(op, self.unblock_axes(x), rows), x)

    def open_convolution(self, value: Value, users: int = 1) -> Step | None:
        """The convolution that makes `value` for so many users and has no activation yet."""
        step = self.twins[value].step if value in self.native and self.uses[value] == users else None
        return step if step and step.op == "Conv" and step.domain and "activation" not in step.attrs else None

    def extended(self, convolution: Step, like: Value, *inputs: Value, **attrs: Any) -> Value:
        self.b.origin = convolution.origin
        return self.kernel("Conv", [*convolution.inputs, *inputs], like, **convolution.attrs, **attrs)

    def pointwise(self, step: Step) -> Value | None:
        x = operands(step)[0]
        if x not in self.native:
            return None
        convolution, settings = self.open_convolution(x), blocked_kernels.fused_activation(step)
        if step.op == "HardSigmoid" and step.attrs == {"alpha": 1 / 6, "beta": 0.5}:
            self.hard_sigmoids[step.outputs[0]] = x
        if convolution is not None and settings is not None:
            return self.extended(convolution, x, **settings)
        if step.op == "Clip" and bounds_of(step) is None:
            return None
        return self.b.emit(step.op, self.twins[x], *step.inputs[1:], **step.attrs)

    def arithmetic(self, step: Step) -> Value | None:
        if len(step.inputs) != 2:
            return None
        if found := with_constant(step):
            return self.with_constant(step, *found)
        first, second = operands(step)
        result, op = step.outputs[0], "Add" if step.op == "Sum" else step.op
        if op == "Mul" and (fused := self.hard_swish(first, second) or self.hard_swish(second, first)):
            return fused[0]
        if op == "Div" or not _is_image(first) or not _is_image(second) or first.dims[1] != second.dims[1]:
            return None
        if first.const is not None or second.const is not None:
            return None
        if first.dims[2:] == second.dims[2:] and None not in first.dims[2:]:
            same_batch = first.dims[0] == second.dims[0] and first.dims[0] is not None
            for made, other in ((second, first), (first, second)) if op == "Add" and same_batch else ():
                if (convolution := self.open_convolution(made)) is not None and len(convolution.inputs) == 3:
                    return self.extended(convolution, result, self.blocked(other))
            return self.b.emit(op, self.blocked(first), self.blocked(second))
        return self.broadcasting(op, first, second, result)

    def hard_swish(self, x: Value, gate: Value) -> list[Value]:
        """`x * gate` inside the convolution that makes x, or nothing if it is not that."""
        if (
            self.hard_sigmoids.get(gate) is not x
            or self.uses[gate] != 1
            or not blocked_kernels.fuses_hard_swish(self.size)
        ):
            return []
        convolution = self.open_convolution(x, users=2)
        return [self.extended(convolution, x, activation="HardSwish")] if convolution else []

    def broadcasting(self, op: str, first: Value, second: Value, result: Value) -> Value | None:
        """Sizes differ, as in squeeze-and-excite, or are unknown and so might."""
        b = self.b
        if None in (*first.dims[2:], *second.dims[2:]):
            first, second = (self.blocked(x) for x in (first, second))
            blocks = self.whole(result.dims[1]) // self.size
            views = [b.reshape(x, [b.dim(x, 0), blocks, b.dim(x, 2), b.dim(x, 3), self.size]) for x in (first, second)]
            y = b.emit(op, *views)
            return b.reshape(y, [b.dim(y, 0), blocks * self.size, b.dim(y, 2), b.dim(y, 3)])
        rows = []
        for x in (first, second):
            row = self.unblock_axes(self.blocked(x))
            assert row is not None
            # Whole rows on both sides: ONNX Runtime broadcasts short runs slowly.
            repeats = result.known_dim(3) // x.known_dim(3)
            rows.append(row if repeats == 1 else b.emit("Tile", row, [1, 1, 1, repeats]))
        return self.reblock_axes(b.emit(op, *rows), result)

    def with_constant(self, step: Step, x: Value, constant: Array) -> Value | None:
        op = "Add" if step.op == "Sum" else step.op
        if not np.isfinite(constant).all() or (op == "Div" and not constant.all()):
            return None
        if scalar := with_scalar(step):
            return self.b.emit(op, self.twins[x], scalar[1])
        amount = per_channel(constant, x)
        if amount is None or op in ("Max", "Min"):
            return None
        amount = {"Sub": np.negative, "Div": np.reciprocal}.get(op, np.positive)(amount)
        scales = op in ("Mul", "Div")
        earlier = self.open_convolution(x)
        if earlier is not None and len(earlier.inputs) == 3 and not scales:
            source, weights, bias = operands(earlier)
            inputs = [source, weights, bias + with_copies(amount, self.size)]
            return self.extended(replace(earlier, inputs=list(inputs)), x)
        return self.channelwise("Mul" if scales else "Add", self.twins[x], amount)

    def prelu(self, step: Step) -> Value | None:
        x, slopes = operands(step)
        slope = None if slopes.const is None else per_channel(slopes.const, x)
        if slope is None:
            return None
        b, blocked = self.b, self.twins[x]
        # ONNX Runtime's PRelu branches on every element; these forms are vectorised.
        if (slope <= 1).all() and slope.all():  # A slope of zero would make NaN of infinity.
            return b.maximum(blocked, self.channelwise("Mul", blocked, slope))
        # A depthwise convolution of one tap scales the negative part, and adds the positive one as it goes.
        weights = blocked_weights(slope.reshape(-1, 1, 1, 1), self.size, inputs_too=False)
        inputs = [b.minimum(blocked, 0), b.const(weights), b.const(np.zeros(len(weights), FLOAT32))]
        return self.kernel("Conv", [*inputs, b.emit("Relu", blocked)], x, group=len(weights))

    def depth_to_space(self, step: Step) -> Value | None:
        x, factor, channels = operands(step)[0], step.attrs["blocksize"], step.outputs[0].known_dim(1)
        batch, _, height, width = x.dims
        if height is None or width is None or channels % self.size or step.attrs.get("mode", "DCR") != "DCR":
            return None
        axes = [batch or -1, factor, factor, channels // self.size, height, width, self.size]
        interleaved = self.b.transpose(self.b.reshape(self.twins[x], axes), [0, 3, 4, 1, 5, 2, 6])
        return self.reblock_axes(interleaved, step.outputs[0])

    def pool(self, step: Step) -> Value | None:
        if len(step.outputs) > 1 or step.attrs.get("ceil_mode") or max(step.attrs.get("dilations", [1])) > 1:
            return None

        def pooled(x: Value) -> Value:
            return self.kernel(step.op, [x], step.outputs[0], **step.attrs)

        x = self.twins[operands(step)[0]]
        return guarded_max_pool(self.b, step, x, pooled) if step.op == "MaxPool" else pooled(x)

    def concat(self, step: Step) -> Value | None:
        parts = operands(step)
        if step.attrs["axis"] % 4 != 1 or not all(map(_is_image, parts)) or any(x.const is not None for x in parts):
            return None
        if any(part.known_dim(1) % self.size for part in parts[:-1]):
            return None
        return self.b.concat([self.blocked(part) for part in parts], 1)

    def split(self, step: Step) -> list[Value] | None:
        counts = [part.known_dim(1) for part in step.outputs]
        if step.attrs.get("axis", 0) % 4 != 1 or any(count % self.size for count in counts[:-1]):
            return None
        sizes = self.b.vector([self.whole(count) for count in counts])
        return self.b.emit_many("Split", len(counts), self.twins[operands(step)[0]], sizes, axis=1)

    def slice(self, step: Step) -> Value | None:
        x, *bounds = operands(step)
        arrays = [value.const.tolist() for value in bounds if value.const is not None]
        if len(arrays) != len(bounds) or len(arrays) != 3 or None in x.dims[2:] or x not in self.native:
            return None
        spans = {axis % 4: range(x.dims[axis] or 0)[start:stop] for start, stop, axis in zip(*arrays, strict=True)}
        if 0 in spans:
            return None
        # A cut inside a block would leave the dropped channels where the copies belong.
        if 1 in spans and any(end % self.size for end in {spans[1].start, spans[1].stop} - {x.dims[1]}):
            return None
        rows = self.unblock_axes(self.twins[x])
        scales = {1: 1 / self.size, 2: 1, 3: self.size}
        starts = [int(span.start * scales[axis]) for axis, span in spans.items()]
        stops = [int(np.ceil(span.stop * scales[axis])) for axis, span in spans.items()]
        return self.reblock_axes(
            self.b.emit("Slice", rows, *map(self.b.vector, (starts, stops, [*spans]))), step.outputs[0]
        )

    def pad(self, step: Step) -> Value | None:
        x, amounts, *rest = step.inputs
        assert x is not None and amounts is not None
        fill = rest[0] if rest else None
        if amounts.const is None or len(rest) > 1 or step.attrs.get("mode", "constant") != "constant":
            return None
        (_, before, top, left), (_, after, bottom, right) = margins = amounts.const.reshape(2, 4)
        channels, result, blocked = x.known_dim(1), step.outputs[0], self.twins[x]
        if margins[:, 0].any() or (margins < 0).any() or before % self.size or None in x.dims[2:]:
            return None
        if after and channels % self.size:
            if top or left or bottom or right or before:
                return None
            return self.pad_inside_block(x, fill, result)
        added = (self.whole(result.dims[1]) - self.whole(channels) - before) // self.size
        pads = [0, before // self.size, top, left * self.size, 0, added, bottom, right * self.size]
        return self.reblock_axes(self.b.emit("Pad", self.unblock_axes(blocked), self.b.vector(pads), fill), result)

    def pad_inside_block(self, x: Value, fill: Value | None, result: Value) -> Value:
        """Appends channels to a last block that is not full. Its copies are cut off, as no arithmetic clears a NaN."""
        b, (full, used) = self.b, divmod(x.known_dim(1), self.size)
        lanes = b.reshape(self.twins[x], [x.dims[0] or -1, full + 1, x.known_dim(2) * x.known_dim(3), self.size])
        last = b.emit("Slice", lanes, *map(b.vector, ([full, 0], [full + 1, used], [1, 3])))
        added = self.whole(result.dims[1]) // self.size - full - 1
        filled = b.emit("Pad", last, b.vector([0, 0, 0, 0, 0, added, 0, self.size - used]), fill)
        return self.reblock_axes(b.concat([b.slice(lanes, 1, 0, full), filled], 1) if full else filled, result)

    def resize(self, step: Step) -> Value | None:
        x, result = operands(step)[0], step.outputs[0]
        mode = step.attrs.get("mode", "nearest")
        mapping = step.attrs.get("coordinate_transformation_mode", "half_pixel")
        scales = step.inputs[2].const if len(step.inputs) > 2 and step.inputs[2] is not None else None
        if scales is None and None not in (*x.dims[1:], *result.dims[1:]) and x.dims[0] == result.dims[0]:
            scales = np.array([1, *(new / old for new, old in zip(result.dims[1:], x.dims[1:], strict=True))])  # type: ignore[operator]
        if scales is None or (scales % 1).any() or (scales[:2] != 1).any() or "axes" in step.attrs:
            return None
        repeats = mode == "nearest" and mapping == "asymmetric" and step.attrs.get("nearest_mode") == "floor"
        if not repeats and (mode != "linear" or mapping not in ("asymmetric", "half_pixel")):
            return None
        attrs = {"scales": scales.astype(int).tolist(), "mode": mode, "coordinate_transformation_mode": mapping}
        return guarded_resize(
            self.b, step, self.twins[x], lambda y: self.kernel("Upsample", [y], result, **attrs), self.size
        )


_HANDLERS: dict[str, Callable[[_Converter, Step], Value | Sequence[Value] | None]] = {
    **dict.fromkeys(_POINTWISE, _Converter.pointwise),
    **dict.fromkeys(("Add", "Sum", "Sub", "Mul", "Div", "Max", "Min"), _Converter.arithmetic),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalAveragePool"), _Converter.pool),
    "Concat": _Converter.concat,
    "DepthToSpace": _Converter.depth_to_space,
    "Pad": _Converter.pad,
    "PRelu": _Converter.prelu,
    "Resize": _Converter.resize,
    "Slice": _Converter.slice,
    "Split": _Converter.split,
}
