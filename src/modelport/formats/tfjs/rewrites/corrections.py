"""Ops that TF.js runs, but not always as TensorFlow does."""

from __future__ import annotations

import math

import numpy as np

from modelport.formats.tfjs.rewrites.context import Rewrite, Stage, Tensor
from modelport.graph.dtypes import FLOAT32, INT32, STRING, is_float

STAGE = Stage()

_INT32_RANGE = np.iinfo(INT32).min, np.iinfo(INT32).max


@STAGE.rule("Select")
def select(r: Rewrite, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """TensorFlow aligns a vector condition with the first axis, TF.js with the last."""
    if condition.shape is None or len(condition.shape) == 1:
        if condition.shape is not None and yes.shape is not None:
            condition = condition.reshape([-1] + [1] * (yes.rank - 1))
        else:
            ones = r.op("Fill", [r.op("Rank", yes) - r.op("Rank", condition)], 1)
            condition = condition.reshape(r.concat(r.op("Shape", condition), ones))
    return r.select(condition, yes, no)


@STAGE.rule("ClipByValue")
def clip(r: Rewrite, x: Tensor, low: Tensor, high: Tensor) -> Tensor | None:
    are_numbers = all(bound.const is not None and bound.shape == () for bound in (low, high))
    if is_float(x.dtype) and are_numbers and low.constant("bounds") <= high.constant("bounds"):
        return None
    return r.op("Maximum", r.op("Minimum", x, high), low)


@STAGE.rule("OneHot")
def one_hot(r: Rewrite, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    """TF.js ignores the axis and refuses a depth of 1, and its wasm backend garbles float results."""
    axis, classes = r.attrs["axis"], r.range(depth)
    if axis != -1:
        classes = classes.reshape([-1] + [1] * (indices.rank - axis))
    hot = r.op("Equal", indices.cast(INT32).expand(axis), classes)
    is_plain = on.const is not None and off.const is not None and on.const == 1 and off.const == 0
    return hot.cast(on.dtype) if is_plain else r.select(hot, on, off)


@STAGE.rule("BatchMatMul", "BatchMatMulV2")
def batch_matmul(r: Rewrite, x: Tensor, y: Tensor) -> Tensor | None:
    """TF.js flattens both batches and repeats the shorter, which is broadcasting only along the leading axes."""
    batches = [None if side.shape is None else side.shape[:-2] for side in (x, y)]
    if any(batch is not None and set(batch) <= {1} for batch in batches):
        return None
    first, second = batches
    if first and second and len(first) == len(second) and first[1:] == second[1:] and None not in first[1:]:
        return None
    shapes = [r.op("Shape", side) for side in (x, y)]
    common = r.op("BroadcastArgs", *(shape.rows(0, -2) for shape in shapes))
    sides = zip((x, y), shapes, strict=True)
    return r.again(*(r.op("BroadcastTo", side, r.concat(common, shape.rows(-2))) for side, shape in sides))


@STAGE.rule("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")
def reduction(r: Rewrite, x: Tensor, axes: Tensor) -> Tensor | None:
    if axes.shape == (0,):
        return x
    if r.node.op != "Mean" or is_float(x.dtype):
        return None
    total = r.op("Sum", x, axes, keep_dims=r.attrs["keep_dims"])
    count = r.op("Size", x) // r.op("Maximum", r.op("Size", total), 1)
    return r.op("Div", total, count.cast(x.dtype))


@STAGE.rule("Gather", "GatherV2")
def gather(r: Rewrite, x: Tensor, indices: Tensor, axis: Tensor | None = None) -> Tensor | None:
    batch_dims = r.attrs.get("batch_dims", 0)
    if x.dtype == STRING and not batch_dims and (axis is None or axis.constant("axis") == 0):
        rows = r.op("GatherNd", x, indices.reshape([-1, 1]))
        return rows.reshape(r.concat(r.op("Shape", indices), r.op("Shape", x).rows(1)))
    if not batch_dims or axis is None:
        return None
    return _batched_gather(
        r, x, indices, int(axis.constant("axis")) % x.rank, batch_dims + indices.rank * (batch_dims < 0)
    )


def _batched_gather(r: Rewrite, x: Tensor, indices: Tensor, axis: int, batch_dims: int) -> Tensor:
    """The wasm backend gets batch_dims wrong, so the batches are laid end to end."""
    sizes, others = x.sizes(), [index for index in range(batch_dims, x.rank) if index != axis]
    batches = math.prod(sizes[:batch_dims])  # type: ignore[arg-type]
    rows = x.transpose([*range(batch_dims), axis, *others]).reshape(
        [batches * sizes[axis], *(sizes[i] for i in others)]
    )
    starts = (r.range(batches) * sizes[axis]).reshape([*sizes[:batch_dims], *[1] * (indices.rank - batch_dims)])
    order = list(range(indices.rank + len(others)))
    before_axis = slice(indices.rank, indices.rank + axis - batch_dims)
    order[batch_dims : before_axis.stop] = order[before_axis] + order[batch_dims : indices.rank]
    return r.op("GatherV2", rows, indices.cast(INT32) + starts, 0).transpose(order)


@STAGE.rule("StridedSlice")
def strided_slice(r: Rewrite, x: Tensor, *bounds: Tensor) -> Tensor | None:
    """Converters from ONNX write "to the end" as the largest int64."""
    if bounds[0].dtype == INT32:
        return None
    return r.again(x, *(b if b.const is None else r.tensor(np.clip(b.const, *_INT32_RANGE)) for b in bounds))


@STAGE.rule("Pad", "PadV2", "MirrorPad")
def pad(r: Rewrite, x: Tensor, *_: Tensor) -> Tensor | None:
    return x if x.shape == () else None


@STAGE.rule("ShapeN")
def shapes(r: Rewrite, tensors: list[Tensor]) -> list[Tensor]:
    """TF.js gives them as floats."""
    return [r.op("Shape", x, out_type=r.attrs["out_type"]) for x in tensors]


@STAGE.rule("Range")
def float_range(r: Rewrite, start: Tensor, limit: Tensor, step: Tensor) -> Tensor | None:
    """TF.js adds the step again and again, so its rounding errors pile up."""
    if not is_float(start.dtype):
        return None
    count = r.op("Ceil", r.op("Abs", (limit - start) / step)).cast(INT32)
    return r.range(count).cast(start.dtype) * step + start


@STAGE.rule("NonMaxSuppressionV5")
def soft_suppression(r: Rewrite, boxes: Tensor, scores: Tensor, most: Tensor, *rest: Tensor) -> list[Tensor] | None:
    """TF.js neither pads nor counts."""
    if not r.attrs["pad_to_max_output_size"] and 2 not in r.used_outputs:
        return None
    indices = r.again(boxes, scores, most, *rest, pad_to_max_output_size=False)
    results, count = [indices, indices.output(1, scores.dtype)], r.op("Size", indices)
    if r.attrs["pad_to_max_output_size"]:
        results = [r.concat(part, r.op("Fill", [most - count], np.zeros((), part.dtype))) for part in results]
    return [*results, count]


def _fitted(r: Rewrite, x: Tensor, rank: int, length: int) -> Tensor:
    """`x` with its last axis cut or padded to `length`."""
    padded = r.op("Pad", x, [[0, 0]] * (rank - 1) + [[0, length]])
    return r.op("Slice", padded, [0] * rank, [-1] * (rank - 1) + [length])


@STAGE.rule("RFFT")
def rfft(r: Rewrite, x: Tensor, length: Tensor) -> Tensor | None:
    """TF.js ignores the length."""
    size = int(length.constant("length")[0])
    return None if x.shape and x.shape[-1] == size else r.again(_fitted(r, x, x.rank, size), length)


@STAGE.rule("IRFFT")
def irfft(r: Rewrite, spectrum: Tensor, length: Tensor) -> Tensor:
    """TF.js ignores the length, and keeps the shape only at ranks 2 and 3. So the spectrum is mirrored here."""
    size, rank = int(length.constant("length")[0]), spectrum.rank
    bins = np.arange(size, dtype=INT32)
    real, imaginary = (
        r.op("GatherV2", _fitted(r, r.op(op, spectrum), rank, size // 2 + 1), np.minimum(bins, size - bins), rank - 1)
        for op in ("Real", "Imag")
    )
    return r.op("Real", r.op("IFFT", r.op("Complex", real, imaginary * np.where(bins > size // 2, -1, 1))))


@STAGE.rule("RandomUniformInt")
def random_integers(r: Rewrite, shape: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """TF.js looks for the bounds among the attributes."""
    offsets = (r.op("RandomUniform", shape, dtype=FLOAT32) * (high - low).cast(FLOAT32)).cast(low.dtype)
    return r.op("Minimum", low + offsets, high - 1)


@STAGE.rule("Multinomial")
def multinomial(r: Rewrite, logits: Tensor, count: Tensor) -> Tensor:
    """With no seed, TF.js draws the same samples on every run. The largest of logits plus Gumbel noise is a sample."""
    uniform = r.op("RandomUniform", [logits.size(0), count, logits.size(1)], dtype=logits.dtype)
    noisy = logits.expand(1) - r.op("Log", -r.op("Log", r.op("ClipByValue", uniform, 1e-20, 1 - 2**-24)))
    return r.op("ArgMax", noisy, 2, output_type=r.attrs["output_dtype"])


@STAGE.rule("LookupTableFindV2")
def lookup(r: Rewrite, table: Tensor, keys: Tensor, default: Tensor) -> Tensor:
    """TF.js flattens the keys, and fails when there are none: hence the spare key."""
    spare = np.array([b"" if keys.dtype == STRING else 0], keys.dtype)
    found = r.again(table, r.concat(keys.reshape([-1]), spare), default).rows(0, -1)
    return found.reshape(r.op("Shape", keys))
