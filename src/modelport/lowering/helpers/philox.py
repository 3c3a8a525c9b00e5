"""TensorFlow's Philox 4x32-10 generator, and its ways of turning bits into numbers, in ONNX ops.

A stateless op so gives TensorFlow's very numbers. Words of 32 bits are held in uint64, where their products fit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from modelport import forking
from modelport.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from modelport.lowering.builder import Builder
from modelport.lowering.helpers.numerics import type_info
from modelport.steps.values import TensorType, Value

UINT64: DType = np.dtype(np.uint64)
BLOCKS_PER_RESERVATION = 256
"""How far a counter moves on for each number that may take several tries."""

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_WORD = 2**32
_TRIES = 16
"""Normal numbers drawn for each group of truncated ones. Too few are in range once in 10^14 groups."""


class _Counter:
    """How far a seeded op has got. It lasts as a table does, but is not the model's state, so nothing resets it."""

    mutable = is_changed = False

    def __init__(self, name: str) -> None:
        self.name = name
        self._blocks = 0
        self._lock = forking.Lock()

    def advance(self, blocks: Array) -> int:
        with self._lock:
            start, self._blocks = self._blocks, (self._blocks + int(blocks)) % 2**63
        return start


def _random_start(seed: int, b: Builder, blocks: Value) -> Value:
    """An ONNX file keeps no counter, but its own generator also repeats from one session to the next."""
    return b.squeeze(b.cast(b.emit("RandomUniform", shape=[1], high=2.0**62, seed=float(seed)), INT64), 0)


@dataclass(frozen=True)
class Stream:
    """A key and a counter of 128 bits, as uint64 scalars."""

    b: Builder
    key: Value
    low: Value
    high: Value

    @classmethod
    def fresh(cls, b: Builder) -> Stream:
        """One that differs on every run."""
        noise = b.cast(b.emit("RandomUniform", shape=[2], high=float(_WORD)), UINT64)
        key = b.emit("Gather", noise, 0) * _WORD + b.emit("Gather", noise, 1)
        return cls(b, key, b.const(0, UINT64), b.const(next(b.lowering.stream_numbers), UINT64))

    @classmethod
    def continued(cls, b: Builder, seed: int, seed2: int, blocks: Value) -> Stream:
        """That of a stateful op. With a seed, each run takes `blocks` from where the last one stopped."""
        if not seed and not seed2:
            return cls.fresh(b)
        name = f"random/{seed}/{seed2}/{b.origin}"
        counter = b.lowering.tables.setdefault(name, _Counter(name))
        (start,) = b.host(counter.advance, [blocks], [TensorType(INT64, ())], effect=True)
        start.step.in_onnx = partial(_random_start, (seed * 31 + seed2) % 2**23)
        return cls(b, b.const(seed % 2**64, UINT64), b.cast(start, UINT64), b.const(seed2 % 2**64, UINT64))

    @classmethod
    def seeded(cls, b: Builder, seed: Value) -> Stream:
        b.require(b.equal(b.size(seed), 2), "its seed must be two numbers")
        low, high = (b.cast(b.cast(b.emit("Gather", seed, index), INT64), UINT64) for index in (0, 1))
        words = cls(b, b.const(_SCRAMBLING_KEY, UINT64), low, high)._block(b.const(0, INT64))
        return cls(b, words[0] + words[1] * _WORD, b.const(0, UINT64), words[2] + words[3] * _WORD)

    def skipped(self, blocks: Value) -> Stream:
        low = self.low + self.b.cast(blocks, UINT64)
        return Stream(self.b, self.key, low, self.high + self.b.cast(low < self.low, UINT64))

    def integers(self, count: Value, dtype: DType) -> Value:
        """A vector of uint64 with as many random bits as `dtype` has, or at least 32."""
        if dtype.itemsize < UINT64.itemsize:
            return self._first(count, self._block(self.b.arange((count + 3) / 4)))
        words = self._block(self.b.arange((count + 1) / 2))
        return self._first(count, [words[0] + words[1] * _WORD, words[2] + words[3] * _WORD])

    def uniform(self, count: Value, dtype: DType) -> Value:
        blocks = self.b.arange((count + _per_block(dtype) - 1) / _per_block(dtype))
        return self.b.cast(self._first(count, self._fractions(blocks, dtype)), dtype)

    def normal(self, count: Value, dtype: DType) -> Value:
        blocks = self.b.arange((count + _per_block(dtype) - 1) / _per_block(dtype))
        return self.b.cast(self._first(count, self._normals(blocks, dtype)), dtype)

    def truncated_normal(self, count: Value, dtype: DType) -> Value:
        """Each group of results has its own run of blocks, and takes the first numbers there that are below 2."""
        b, group = self.b, _per_block(dtype)
        groups = (count + group - 1) / group
        starts = b.unsqueeze(b.arange(groups) * (BLOCKS_PER_RESERVATION * group // 4), 1)
        tries = b.reshape(self._stacked(self._normals(starts + b.arange(_TRIES // group), dtype)), [groups, _TRIES])
        _, accepted = b.emit_many("TopK", 2, b.cast(b.emit("Abs", tries) < 2, INT32), b.vector([group]))
        return b.cast(self._first(count, [b.emit("GatherElements", tries, accepted, axis=1)]), dtype)

    def _block(self, offsets: Value) -> list[Value]:
        """The four words at each of these distances from the counter."""
        b, counter = self.b, self.skipped(offsets)
        words, keys = [*self._halves(counter.low), *self._halves(counter.high)], self._halves(self.key)
        for _ in range(_ROUNDS):
            low0, high0 = self._halves(words[0] * _MULTIPLIERS[0])
            low1, high1 = self._halves(words[2] * _MULTIPLIERS[1])
            first = b.emit("BitwiseXor", b.emit("BitwiseXor", high1, words[1]), keys[0])
            third = b.emit("BitwiseXor", b.emit("BitwiseXor", high0, words[3]), keys[1])
            words = [first, low1, third, low0]
            keys = [self._low_bits(key + step, 32) for key, step in zip(keys, _KEY_STEPS, strict=True)]
        return words

    def _halves(self, x: Value) -> list[Value]:
        return [self._low_bits(x, 32), self.b.emit("BitShift", x, 32, direction="RIGHT")]

    def _low_bits(self, x: Value, count: int) -> Value:
        return self.b.emit("BitwiseAnd", x, 2**count - 1)

    def _fractions(self, offsets: Value, dtype: DType) -> list[Value]:
        """Numbers in [0, 1) that `dtype` holds exactly, as float32 or float64."""
        words, bits = self._block(offsets), type_info(dtype).nmant
        if dtype == FLOAT64:
            words = [words[0] * _WORD + words[1], words[2] * _WORD + words[3]]
        return [self.b.cast(self._low_bits(word, bits), _computing_type(dtype)) * 2.0**-bits for word in words]

    def _normals(self, offsets: Value, dtype: DType) -> list[Value]:
        """By the Box-Muller transform."""
        b, fractions = self.b, self._fractions(offsets, _computing_type(dtype))
        normals = []
        for first, second in zip(fractions[::2], fractions[1::2], strict=True):
            radius, angle = b.emit("Sqrt", -2 * b.emit("Log", b.maximum(first, 1e-7))), second * math.tau
            normals += [radius * b.emit("Sin", angle), radius * b.emit("Cos", angle)]
        return normals

    def _stacked(self, columns: list[Value]) -> Value:
        return self.b.concat([self.b.unsqueeze(column, -1) for column in columns], -1)

    def _first(self, count: Value, columns: list[Value]) -> Value:
        return self.b.slice(self.b.flatten(self._stacked(columns)), 0, 0, count)


def _per_block(dtype: DType) -> int:
    return 2 if dtype == FLOAT64 else 4


def _computing_type(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32
