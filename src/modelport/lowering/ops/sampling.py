"""Random numbers.

Stateless ops, `tf.random.Generator` and stateful ops with a seed give TensorFlow's own numbers, from the Philox
generator. Stateful ops without a seed draw afresh in every process.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from modelport.errors import UnsupportedError
from modelport.graph.dtypes import FLOAT64, INT32, INT64, Array, DType, is_float, name_of
from modelport.lowering.builder import Builder
from modelport.lowering.context import Resource
from modelport.lowering.helpers.indexing import with_rank
from modelport.lowering.helpers.philox import BLOCKS_PER_RESERVATION, UINT64, Stream
from modelport.lowering.registry import op
from modelport.steps.blocks import Iteration, repeat
from modelport.steps.values import Complex, TensorType, Value

Draw = Callable[..., Value]
"""Takes a Stream, a count, a dtype and the op's further inputs, and gives a vector."""

_PHILOX, _AUTOMATIC = 1, 3


def _keyed(b: Builder, key: Value, counter: Value, algorithm: Value) -> Stream:
    _require_philox(b, algorithm)
    return Stream(b, b.emit("Gather", key, 0), b.emit("Gather", counter, 0), b.emit("Gather", counter, 1))


def _require_philox(b: Builder, algorithm: Value) -> None:
    b.require(b.equal(algorithm, _PHILOX) | b.equal(algorithm, _AUTOMATIC), "only the Philox generator is supported")


def _shaped(draw: Draw, stream: Stream, shape: Value, dtype: DType, *rest: Value) -> Value:
    b, sizes = stream.b, stream.b.vector(shape)
    b.require(sizes >= 0, "its dimensions must not be negative")
    return b.reshape(draw(stream, b.emit("ReduceProd", sizes, keepdims=0), dtype, *rest), sizes)


def _stateful(draw: Draw, b: Builder, shape: Value, *rest: Value, dtype: DType, seed: int, seed2: int) -> Value:
    count = b.emit("ReduceProd", b.vector(shape), keepdims=0)
    return _shaped(draw, Stream.continued(b, seed, seed2, count * BLOCKS_PER_RESERVATION), shape, dtype, *rest)


def _stateless(draw: Draw, b: Builder, shape: Value, seed: Value, *rest: Value, dtype: DType) -> Value:
    return _shaped(draw, Stream.seeded(b, seed), shape, dtype, *rest)


def _stateless_v2(draw: Draw, b: Builder, shape: Value, *inputs: Value, dtype: DType) -> Value:
    return _shaped(draw, _keyed(b, *inputs[:3]), shape, dtype, *inputs[3:])


def _any_integers(stream: Stream, count: Value, dtype: DType) -> Value:
    return stream.b.cast(stream.integers(count, dtype), dtype)


def _integers_between(stream: Stream, count: Value, dtype: DType, low: Value, high: Value) -> Value:
    b = stream.b
    b.require((low < high) | b.equal(count, 0), "minval must be below maxval")
    start, stop = (b.cast(b.cast(bound, INT64), UINT64) for bound in (low, high))
    span = stop - start + b.cast(b.equal(low, high), UINT64)  # A modulus of 0 would end the process.
    return b.cast(start + b.emit("Mod", stream.integers(count, dtype), span), dtype)


_DISTRIBUTIONS: dict[str, tuple[Draw, str | None]] = {
    "StatelessRandomUniform": (Stream.uniform, "RandomUniform"),
    "StatelessRandomNormal": (Stream.normal, "RandomStandardNormal"),
    "StatelessTruncatedNormal": (Stream.truncated_normal, "TruncatedNormal"),
    "StatelessRandomUniformInt": (_integers_between, None),
    "StatelessRandomUniformFullInt": (_any_integers, None),
}
for _name, (_draw, _stateful_name) in _DISTRIBUTIONS.items():
    op(_name)(partial(_stateless, _draw))
    op(f"{_name}V2")(partial(_stateless_v2, _draw))
    if _stateful_name:
        op(_stateful_name)(partial(_stateful, _draw))


@op("RandomUniformInt")
def random_integers(b: Builder, shape: Value, low: Value, high: Value, *, seed: int, seed2: int) -> Value:
    return _stateful(_integers_between, b, shape, low, high, dtype=low.dtype, seed=seed, seed2=seed2)


@op("StatelessRandomGetKeyCounter")
def key_and_counter(b: Builder, seed: Value) -> list[Value]:
    stream = Stream.seeded(b, seed)
    return [b.flatten(stream.key), b.concat([b.flatten(stream.low), b.flatten(stream.high)], 0)]


@op("StatelessRandomGetAlg")
def algorithm(b: Builder) -> Value:
    return b.const(_PHILOX, INT32)


@op("StatelessRandomGetKeyCounterAlg")
def key_counter_and_algorithm(b: Builder, seed: Value) -> list[Value]:
    return [*key_and_counter(b, seed), algorithm(b)]


@op("RngReadAndSkip")
def read_and_skip(b: Builder, handle: Resource, algorithm: Value, count: Value) -> Value:
    """The variable of a `tf.random.Generator` holds the counter, then the key."""
    state: Value = b.op("ReadVariableOp", handle, dtype=INT64)
    words = b.cast(state, UINT64)
    moved = _keyed(b, b.slice(words, 0, 2), words, algorithm).skipped(count * BLOCKS_PER_RESERVATION)
    b.op("AssignVariableOp", handle, b.vector([moved.low, moved.high, b.slice(state, 0, 2)]))
    return b.slice(state, 0, 0, 3)


@op("Multinomial", "StatelessMultinomial")
def multinomial(
    b: Builder, logits: Value, count: Value, *given: Value, output_dtype: DType, seed: int = 0, seed2: int = 0
) -> Value:
    if not is_float(logits.dtype):
        raise UnsupportedError(f"logits of {name_of(logits.dtype)} are not supported")
    logits, count = b.cast(with_rank(b, logits, 2, "its logits"), FLOAT64), b.cast(count, INT64)
    rows, classes = b.dim(logits, 0), b.dim(logits, 1)
    b.require(count >= 0, "num_samples must not be negative")
    b.require(classes > 0, "it needs at least one class")
    finite = b.emit("Abs", logits) < np.inf
    peak = b.emit("ReduceMax", b.where(finite, logits, -np.inf), b.vector([1]))
    totals = b.emit("CumSum", b.where(finite, b.emit("Exp", logits - peak), 0), 1)
    reserved = rows * ((count + 3) / 4 * 8) * BLOCKS_PER_RESERVATION
    stream = Stream.seeded(b, *given) if given else Stream.continued(b, seed, seed2, reserved)
    targets = b.reshape(stream.uniform(rows * count, FLOAT64), [rows, count]) * b.slice(totals, 1, -1)

    def halve(_: Value, carried: list[Value]) -> Iteration:
        """One step of a binary search for how many totals are at most the target."""
        found, step = carried
        further = b.minimum(found + step, classes)
        passed = b.emit("GatherElements", totals, further - 1, axis=1) <= targets
        return Iteration([b.where(passed, further, found), (step + 1) / 2], again=step > 1)

    found = repeat(b, [b.zeros([rows, count], INT64), classes], halve)[0][0]
    return b.cast(found, output_dtype)


@op("RandomShuffle", "StatelessShuffle", any_type=True)
def shuffle(b: Builder, x: Value | Complex, *source: Value, seed: int = 0, seed2: int = 0) -> Value | Complex:
    if x.shape == ():
        return x
    count = b.dim(x.real if isinstance(x, Complex) else x, 0)
    if count.const == 0:
        return x
    if source or seed or seed2:
        stream = _keyed(b, *source) if source else Stream.continued(b, seed, seed2, (count + 2) / 4)
        draws = stream.integers(count, INT32)
        (order,) = b.host(_swapped_in_turn, [draws], [TensorType(INT64, draws.shape)])
        if order.step and not source:
            order.step.in_onnx = _sorted_by
    else:
        order = _sorted_by(b, Stream.fresh(b).uniform(count, FLOAT64))
    shuffled: Value | Complex = b.op("Gather", x, order)
    return shuffled


def _sorted_by(b: Builder, draws: Value) -> Value:
    return b.emit_many("TopK", 2, b.cast(draws, FLOAT64), b.shape(draws))[1]


def _swapped_in_turn(draws: Array) -> list[int]:
    """TensorFlow's Fisher-Yates shuffle. Each swap depends on those before it, which would take ONNX quadratic time."""
    order = list(range(len(draws)))
    for place, draw in enumerate(draws.tolist()):
        other = place + draw % (len(order) - place)
        order[place], order[other] = order[other], order[place]
    return order
