"""Element types and awkward numbers for the op tests."""

import numpy as np
import tensorflow as tf

from support.ops import fed, graph_case, random

BFLOAT16 = tf.bfloat16.as_numpy_dtype
FLOATS = (np.float32, np.float64, np.float16, BFLOAT16)
SIGNED = (np.int8, np.int16, np.int32, np.int64)
UNSIGNED = (np.uint8, np.uint16, np.uint32, np.uint64)
INTEGERS = (*SIGNED, *UNSIGNED)
NUMBERS = (*FLOATS, *INTEGERS)
# One of each kind that takes its own way through an op that only moves elements.
MOVABLE = (np.float32, BFLOAT16, np.int16, np.int64, np.uint64, bool, bytes)
EDGES = (0, 1, -1, 0.5, -2.5, np.inf, -np.inf, np.nan)


def sample(*shape, dtype=np.float32, seed=0):
    """An input of any type. Integers span their whole range, and strings hold NULs and invalid UTF-8."""
    if dtype is bytes:
        numbers = random(*shape, dtype=np.int32, low=0, high=999, seed=seed).array
        return fed(np.array([b"\xff\0%d" % number for number in numbers.flat], object).reshape(shape))
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return fed(np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True))
    return random(*shape, dtype=dtype, seed=seed)


def extremes(dtype):
    """The ends of an integer type, and numbers that differ only in the sign bit of their lower half."""
    limits = np.iinfo(dtype)
    half = 1 << (limits.bits // 2 - 1)
    numbers = [limits.min, limits.min + 1, -half - 1, -3, -1, 0, 1, 2, half + 1, limits.max - 1, limits.max]
    return np.array([number for number in dict.fromkeys(numbers) if number >= limits.min], dtype)


def pairs(first, second, dtype=None):
    """`x` and `y` that hold every combination."""
    x, y = np.meshgrid(np.array(first, dtype), np.array(second, dtype))
    return {"x": fed(x.ravel()), "y": fed(y.ravel())}


def pointwise(op, *, tolerance=None, **inputs):
    """A case that holds each element to the tolerance by itself, however small it is beside the others."""
    count = len(next(iter(inputs.values())).array)
    function = getattr(tf.raw_ops, op)
    return graph_case(op, lambda **given: tf.unstack(function(**given), count), tolerance=tolerance, **inputs)
