"""Rules for the ops that TF.js runs, but not always as TensorFlow does."""

from __future__ import annotations

import numpy as np

from modelport.formats.tfjs.write.supported_ops import splits_characters
from modelport.graph.building.builder import Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import FLOAT32, INT32, is_float, zero_of

RULES = RuleSet()


@RULES.rule("ClipByValue")
def clip(r: Rewrite, x: Tensor, low: Tensor, high: Tensor) -> Tensor | None:
    are_numbers = all(bound.const is not None and bound.shape == () for bound in (low, high))
    if is_float(x.dtype) and are_numbers and low.constant("bounds") <= high.constant("bounds"):
        return None
    return r.one("Maximum", r.one("Minimum", x, high), low)


@RULES.rule("BatchMatMul", "BatchMatMulV2")
def batch_matmul(r: Rewrite, x: Tensor, y: Tensor) -> Tensor | None:
    """TF.js flattens both batches and repeats the shorter, which is broadcasting only along the leading axes."""
    batches = [None if side.shape is None else side.shape[:-2] for side in (x, y)]
    if any(batch is not None and set(batch) <= {1} for batch in batches):
        return None
    first, second = batches
    if first and second and len(first) == len(second) and first[1:] == second[1:] and None not in first[1:]:
        return None
    shapes = [r.one("Shape", side) for side in (x, y)]
    common = r.one("BroadcastArgs", *(shape.rows(0, -2) for shape in shapes))
    sides = zip((x, y), shapes, strict=True)
    return r.again(*(r.one("BroadcastTo", side, r.concat(common, shape.rows(-2))) for side, shape in sides))


@RULES.rule("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")
def reduction(r: Rewrite, x: Tensor, axes: Tensor) -> Tensor | None:
    if axes.shape == (0,):
        return x
    if r.node.op != "Mean" or is_float(x.dtype):
        return None
    total = r.one(
        "Sum", x.cast(INT32) if x.dtype.itemsize < INT32.itemsize else x, axes, keep_dims=r.attrs["keep_dims"]
    )
    count = r.one("Size", x) // r.one("Maximum", r.one("Size", total), 1)
    return r.one("Div", total, count.cast(total.dtype)).cast(x.dtype)


@RULES.rule("Pad", "PadV2", "MirrorPad")
def pad(r: Rewrite, x: Tensor, *_: Tensor) -> Tensor | None:
    return x if x.shape == () else None


@RULES.rule("ShapeN")
def shapes(r: Rewrite, tensors: list[Tensor]) -> list[Tensor]:
    """TF.js gives them as floats."""
    return [r.one("Shape", x, out_type=r.attrs["out_type"]) for x in tensors]


@RULES.rule("Range")
def float_range(r: Rewrite, start: Tensor, limit: Tensor, step: Tensor) -> Tensor | None:
    """TF.js adds the step again and again, so its rounding errors pile up."""
    if not is_float(start.dtype):
        return None
    count = r.one("Ceil", r.one("Abs", (limit - start) / step)).cast(INT32)
    return r.range(count).cast(start.dtype) * step + start


@RULES.rule(*(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)))
def suppression(
    r: Rewrite, boxes: Tensor, scores: Tensor, most: Tensor, overlap: Tensor, *rest: Tensor
) -> list[Tensor]:
    """TF.js also drops a box at exactly the allowed overlap, heeds that limit in soft mode, and does not pad."""
    # It takes no limit above one. Boxes without an area overlap nothing, which has the same effect.
    suppresses = r.one("Less", overlap, 1)
    if r.node.op.endswith("V5"):
        suppresses = r.one("LogicalOr", suppresses, r.one("Greater", rest[1], 0))
    boxes, overlap = boxes * suppresses.cast(boxes.dtype), r.one("Minimum", overlap * (1 + 2**-23) + 1e-30, 1)
    if r.node.op.endswith("V5"):
        overlap = r.select(r.one("Greater", rest[1], 0), 1, overlap)
        results = r.op(r.node.op, boxes, scores, most, overlap, *rest)[:2]
    else:
        results = [r.one(r.node.op.replace("V4", "V3"), boxes, scores, most, overlap, *rest)]
    count = r.one("Size", results[0])
    if r.attrs.get("pad_to_max_output_size"):
        results = [r.concat(part, r.one("Fill", [most - count], zero_of(part.dtype))) for part in results]
    return [*results, count]


@RULES.rule("Cumsum", "Cumprod")
def running_total(r: Rewrite, x: Tensor, axis: Tensor) -> Tensor | None:
    """TF.js misreads a negative axis."""
    if axis.const is not None and axis.const >= 0:
        return None
    return r.again(x, axis.cast(INT32) % r.one("Rank", x))


@RULES.rule("DenseBincount")
def dense_bincount(r: Rewrite, *inputs: Tensor) -> Tensor | None:
    """TF.js ignores binary_output for a vector."""
    return r.one("Minimum", r.again(*inputs), 1) if r.attrs["binary_output"] else None


@RULES.rule("TensorListReserve")
def reserve(r: Rewrite, element_shape: Tensor, length: Tensor) -> Tensor:
    """TF.js starts it empty, so a list that is not filled to its end would come out short."""
    return r.one("TensorListResize", r.again(element_shape, length), length)


def _fitted(r: Rewrite, x: Tensor, rank: int, length: int) -> Tensor:
    """Return `x` with its last axis cut or padded to `length`."""
    padded = r.one("Pad", x, [[0, 0]] * (rank - 1) + [[0, length]])
    return r.one("Slice", padded, [0] * rank, [-1] * (rank - 1) + [length])


@RULES.rule("RFFT")
def rfft(r: Rewrite, x: Tensor, length: Tensor) -> Tensor | None:
    """TF.js ignores the length."""
    size = int(length.constant("length")[0])
    return None if x.shape and x.shape[-1] == size else r.again(_fitted(r, x, x.rank, size), length)


@RULES.rule("IRFFT")
def irfft(r: Rewrite, spectrum: Tensor, length: Tensor) -> Tensor:
    """TF.js ignores the length, and keeps the shape only at ranks 2 and 3. So the spectrum is mirrored here."""
    size, rank = int(length.constant("length")[0]), spectrum.rank
    bins = np.arange(size, dtype=INT32)
    real, imaginary = (
        r.one("GatherV2", _fitted(r, r.one(op, spectrum), rank, size // 2 + 1), np.minimum(bins, size - bins), rank - 1)
        for op in ("Real", "Imag")
    )
    return r.one("Real", r.one("IFFT", r.one("Complex", real, imaginary * np.where(bins > size // 2, -1, 1))))


@RULES.rule("RandomUniformInt")
def random_integers(r: Rewrite, shape: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """TF.js looks for the bounds among the attributes."""
    offsets = (r.one("RandomUniform", shape, dtype=FLOAT32) * (high - low).cast(FLOAT32)).cast(low.dtype)
    return r.one("Minimum", low + offsets, high - 1)


@RULES.rule("Multinomial")
def multinomial(r: Rewrite, logits: Tensor, count: Tensor) -> Tensor:
    """With no seed, TF.js draws the same samples on every run. The largest of logits plus Gumbel noise is a sample."""
    uniform = r.one("RandomUniform", [logits.size(0), count, logits.size(1)], dtype=logits.dtype)
    noisy = logits.expand(1) - r.one("Log", -r.one("Log", r.one("ClipByValue", uniform, 1e-20, 1 - 2**-24)))
    return r.one("ArgMax", noisy, 2, output_type=r.attrs["output_dtype"])


@RULES.rule("StringSplit")
def split_strings(r: Rewrite, strings: Tensor, delimiter: Tensor) -> None:
    if splits_characters(delimiter.const):
        raise InexpressibleError("into bytes, which TF.js garbles unless they are whole characters")


@RULES.rule("LookupTableFindV2")
def lookup(r: Rewrite, table: Tensor, keys: Tensor, default: Tensor) -> Tensor:
    """TF.js flattens the keys, and fails when there are none: hence the spare key."""
    spare = zero_of(keys.dtype).reshape(1)
    found = r.again(table, r.concat(keys.reshape([-1]), spare), default).rows(0, -1)
    return found.reshape(r.one("Shape", keys))


@RULES.rule("LowerBound", "UpperBound")
def search(r: Rewrite, ordered: Tensor, values: Tensor) -> Tensor | None:
    """TF.js fails on an input without columns, so each gets a spare one."""
    if all(x.shape and x.shape[1] for x in (ordered, values)):
        return None
    highest = np.inf if is_float(values.dtype) else min(np.iinfo(values.dtype).max, 2**31 - 1)
    found = r.again(*(r.one("PadV2", x, [[0, 0], [0, 1]], highest) for x in (ordered, values)))
    return r.one(
        "Minimum", r.one("Slice", found, [0, 0], r.one("Shape", values)), r.tensor(ordered.size(1)).cast(found.dtype)
    )
