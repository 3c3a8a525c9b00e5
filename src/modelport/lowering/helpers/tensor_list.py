"""A TensorList or TensorArray while lowering.

Every list has a general form, which allows any element shapes and any order of reads and writes but copies on
each write. Lists that come from a tensor, and lists that a loop only writes, also have a dense form that costs
linear time. Both are lowered; readers take the dense one where it serves, and the other is then dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from modelport.errors import InputError, UnsupportedError
from modelport.graph.dtypes import INT64, DType, name_of
from modelport.graph.ir import Shape
from modelport.graph.shapes import common_shape, merged_shape
from modelport.lowering.builder import Builder
from modelport.lowering.helpers.indexing import explained
from modelport.steps.values import Value

_MOST_AXES = 8
_UNWRITTEN = [-1] + [0] * _MOST_AXES + [0]
_SHAPES_DIFFER = "the list's elements cannot be stacked, because their shapes differ"

Journal = tuple[tuple[Value, Value], ...]
"""The index and the item of each write."""


@dataclass(frozen=True, eq=False)
class TensorList:
    b: Builder = field(repr=False)
    count: Value
    data: Value
    """Every element that was ever written, flat and in the order of writing."""
    table: Value
    """For each position: where its element starts in `data`, or -1; its shape, padded with ones; and its rank."""
    declared: Value | None = None
    """The element shape that the graph promises, with -1 for an open dimension."""
    written: tuple[Shape, ...] = ()
    """What holds of the shape of every element written so far; empty if none was."""
    grows: bool = False
    dense: Value | None = None
    """The elements, stacked. Unless `uniform`, computing it fails where their shapes differ."""
    uniform: bool = False
    journal: Journal | None = None
    """In a loop's body: the writes of this iteration, as long as nothing else has changed the list."""
    origin: TensorList | None = field(default=None, repr=False)
    """The list that `journal` starts from."""
    recall: Callable[[Value, Journal], Value | None] | None = field(default=None, repr=False)
    """In a loop's body: takes an index and `journal`, and gives that element if the loop holds it."""

    shape = ()

    @classmethod
    def blank(cls, b: Builder, dtype: DType, count: Value, declared: Value | None, grows: bool = False) -> TensorList:
        count = b.reshape(b.cast(count, INT64), [])
        return cls(b, count, b.zeros([0], dtype), _unwritten(b, count), declared, grows=grows)

    @classmethod
    def of(cls, b: Builder, stacked: Value, declared: Value | None = None, grows: bool = False) -> TensorList:
        """The slices of a tensor along its first axis."""
        count, shape = b.dim(stacked, 0), b.slice(b.shape(stacked), 0, 1)
        starts = b.unsqueeze(b.arange(count) * _product(b, shape), 1)
        table = b.concat([starts, b.expand(_padded(b, shape), [count, _MOST_AXES + 1])], 1)
        written = (None if stacked.shape is None else stacked.shape[1:],)
        return cls(b, count, b.flatten(stacked), table, declared, written, grows, stacked, uniform=True)

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    def parts(self) -> list[Value]:
        return [self.count, self.data, self.table]

    def with_parts(self, parts: Sequence[Value], written: tuple[Shape, ...]) -> TensorList:
        count, data, table = parts
        return TensorList(self.b, count, data, table, self.declared, written, self.grows)

    def also_written(self, *shapes: Shape) -> tuple[Shape, ...]:
        written = self.written
        for shape in shapes:
            written = (common_shape(written[0], shape) if written else shape,)
        return written

    def element_shape(self, hint: Value | None = None) -> Shape:
        shape = self.written[0] if self.written else None
        for promise in self._promises(hint):
            shape = merged_shape(shape, tuple(None if size == -1 else size for size in promise.elements()))
        return shape

    def _promises(self, hint: Value | None) -> list[Value]:
        """A scalar, in place of a shape, stands for an unknown rank."""
        return [v for v in (self.declared, hint) if v is not None and v.size is not None and v.rank == 1]

    def _rank(self, hint: Value | None) -> int | Value:
        b, shape = self.b, self.element_shape(hint)
        too_many = f"a list's elements may have at most {_MOST_AXES} axes"
        if shape is None:
            rank = b.emit("ReduceMax", b.vector([0, b.slice(self.table, 1, -1)]), keepdims=0)
            b.require(rank <= _MOST_AXES, too_many)
            return rank
        if len(shape) > _MOST_AXES:
            raise UnsupportedError(too_many)
        return len(shape)

    def _usual_shape(self, hint: Value | None) -> Value:
        """The shape of unwritten elements, which read as zeros: the promised one, or else the others'."""
        b, rank = self.b, self._rank(hint)
        rows = b.concat([self.table, b.const([_UNWRITTEN])], 0)
        shape = b.emit("ReduceMax", b.slice(rows, 1, 1, 1 + rank), [0], keepdims=0)
        for promise in self._promises(hint):
            shape = b.where(promise < 0, shape, b.cast(promise, INT64))
        known = self.element_shape(hint)
        return shape if known is None else b.partly_known(shape, known)

    def resized(self, count: Value) -> TensorList:
        b, count = self.b, self.b.cast(count, INT64)
        table = b.concat([b.slice(self.table, 0, 0, count), _unwritten(b, b.maximum(count - self.count, 0))], 0)
        return self.with_parts([count, self.data, table], self.written)

    def set(self, index: Value, item: Value, grow: bool = False) -> TensorList:
        b = self.b
        if not isinstance(item, Value) or item.dtype != self.dtype:
            raise InputError(f"a list of {name_of(self.dtype)} cannot take {item!r}")
        index = _position(b, b.reshape(index, []))
        room = self.resized(b.maximum(self.count, index + 1)) if grow or self.grows else self
        row = b.vector([b.size(self.data), _padded(b, b.shape(item))])
        table = b.emit("ScatterND", room.table, b.reshape(index, [1, 1]), b.unsqueeze(row, 0))
        data = b.concat([self.data, b.flatten(item)], 0)
        changed = self.with_parts([room.count, data, table], self.also_written(item.shape))
        journal = None if self.journal is None else (*self.journal, (index, item))
        return replace(changed, journal=journal, origin=self.origin, recall=self.recall)

    def scatter(self, indices: Value, items: Value, grow: bool = False) -> TensorList:
        b, indices = self.b, _position(self.b, indices)
        count = self.count
        if grow or self.grows:
            count = b.emit("ReduceMax", b.vector([count, indices + 1]), keepdims=0)
        added = TensorList.of(b, items)
        rows = added.table + b.vector([b.size(self.data), *_UNWRITTEN[1:]])
        table = b.emit("Gather", b.concat([self.resized(count).table, rows], 0), _sources(b, count, indices))
        parts = [count, b.concat([self.data, added.data], 0), table]
        changed = self.with_parts(parts, self.also_written(*added.written))
        return self.with_dense_writes(changed, indices, items, uniform=not self.written)

    def with_dense_writes(self, changed: TensorList, indices: Value, items: Value, uniform: bool) -> TensorList:
        """`changed`, which is this list after `items` were written at `indices` in turn, with a dense form."""
        b, sources = self.b, _sources(self.b, changed.count, indices)
        shape = changed.element_shape()
        one_shape = shape is not None and None not in shape
        if items.shape is None or shape is None:
            return changed
        if None in items.shape[1:]:  # A loop that never ran has not learnt the shape of its items.
            usual = self.with_parts(self.parts(), changed.written)._usual_shape(None)
            tail = b.where(b.size(indices) > 0, b.slice(b.shape(items), 0, 1), usual)
            items = b.with_shape(b.reshape(items, [b.size(indices), tail]), items.shape)
        if self.written:
            dense = b.emit("Gather", b.concat([self.resized(changed.count).stacked(), items], 0), sources)
        else:
            zero = b.zeros([1, b.slice(b.shape(items), 0, 1)], self.dtype)
            dense = b.emit("Gather", b.concat([zero, items], 0), b.maximum(sources - changed.count + 1, 0))
        return replace(changed, dense=dense, uniform=uniform or one_shape)

    def get(self, index: Value, hint: Value | None = None) -> Value:
        b, index = self.b, _position(self.b, self.b.reshape(index, []))
        if self.dense is not None and self.uniform:
            return b.emit("Gather", self.dense, index)
        if self.recall and self.journal is not None and (recalled := self.recall(index, self.journal)) is not None:
            b.require(index < self.count, "an index is outside the list")
            return recalled
        row = b.emit("Gather", self.table, index)
        start = b.emit("Gather", row, 0)
        if self.element_shape(hint) is None:
            b.require(start >= 0, "an element that was never written, and whose shape is not known, cannot be read")
            shape = b.slice(row, 0, 1, 1 + b.emit("Gather", row, -1))
        else:
            shape = b.where(start < 0, self._usual_shape(hint), b.slice(row, 0, 1, 1 + self._rank(hint)))
        size = _product(b, shape)
        stored = b.where(start < 0, 0, size)
        flat = b.concat([b.slice(self.data, 0, start, start + stored), b.zeros([size - stored], self.dtype)], 0)
        return b.with_shape(b.reshape(flat, shape), self.element_shape(hint))

    def gather(self, indices: Value, hint: Value | None = None) -> Value:
        b, indices = self.b, _position(self.b, indices)
        if self.dense is not None:
            return b.emit("Gather", self.dense, indices)
        table = b.emit("Gather", self.table, indices)
        return self.with_parts([b.size(indices), self.data, table], self.written).stacked(hint)

    def stacked(self, hint: Value | None = None) -> Value:
        if self.dense is not None:
            return self.dense
        b, shape = self.b, self._usual_shape(hint)
        starts = b.slice(self.table, 1, 0, 1)
        if (known := self.element_shape()) is None or None in known:
            starts += _zero_if(b, b.equal(b.slice(self.table, 1, 1), _padded(b, shape)) | (starts < 0))
        positions = b.where(starts < 0, b.size(self.data), starts + b.arange(_product(b, shape)))
        flat = b.emit("Gather", b.concat([self.data, b.zeros([1], self.dtype)], 0), positions)
        return b.reshape(flat, [self.count, shape])

    def concatenated(self, hint: Value | None = None) -> tuple[Value, Value]:
        """The elements joined along their first axis, and the length of each."""
        b = self.b
        if self.dense is not None and self.uniform:
            length = b.dim(self.dense, 1)
            joined = b.reshape(self.dense, [self.count * length, b.slice(b.shape(self.dense), 0, 2)])
            return joined, b.expand(length, [self.count])
        starts, lengths = (b.emit("Gather", self.table, column, axis=1) for column in (0, 1))
        b.require(starts >= 0, "a list with unwritten elements cannot be concatenated")
        tail = b.slice(self._usual_shape(hint), 0, 1)
        alike = b.equal(b.slice(self.table, 1, 2, 1 + self._rank(hint)), tail)
        b.require(alike, "the list's elements cannot be concatenated, because their shapes differ")
        length = b.emit("ReduceSum", b.vector([0, lengths]), keepdims=0)
        total = length * _product(b, tail)
        offsets = b.emit("CumSum", lengths * _product(b, tail), 0, exclusive=1)
        # Where an element begins, the distance between the result and `data` changes by a known amount.
        distances = starts - offsets
        changes = distances - b.slice(b.vector([0, distances]), 0, 0, -1)
        marks = b.emit("ScatterElements", b.zeros([total + 1], INT64), offsets, changes, reduction="add")
        positions = b.arange(total) + b.slice(b.emit("CumSum", marks, 0), 0, 0, -1)
        return b.reshape(b.emit("Gather", self.data, positions), [length, tail]), lengths

    def split(self, tensor: Value, lengths: Value) -> TensorList:
        """A list like this one, of the pieces of `tensor` along its first axis."""
        b, lengths = self.b, self.b.cast(lengths, INT64)
        total = b.emit("ReduceSum", b.vector([0, lengths]), keepdims=0)
        b.require(b.equal(total, b.dim(tensor, 0)), "the lengths must add up to the tensor's first dimension")
        count, tail = b.size(lengths), b.slice(b.shape(tensor), 0, 1)
        starts = b.emit("CumSum", lengths * _product(b, tail), 0, exclusive=1)
        rest = b.expand(b.slice(_padded(b, b.shape(tensor)), 0, 1), [count, _MOST_AXES])
        table = b.concat([b.unsqueeze(starts, 1), b.unsqueeze(lengths, 1), rest], 1)
        written = None if tensor.shape is None else (None, *tensor.shape[1:])
        return self.with_parts([count, b.flatten(tensor), table], (written,))


def unless_alike(b: Builder, shapes: Value) -> Value:
    """0, or a failed run if the rows of `shapes` differ."""
    return _zero_if(b, b.equal(shapes, b.slice(shapes, 0, 0, 1)))


def _zero_if(b: Builder, alike: Value) -> Value:
    """Unlike `require`, this check goes away when nothing reads the stack that it is added to."""
    zeros = explained(b.emit("Gather", b.const([0]), b.cast(~alike, INT64)), _SHAPES_DIFFER)
    return b.emit("ReduceSum", b.vector([0, zeros]), keepdims=0)


def _unwritten(b: Builder, count: Value) -> Value:
    return b.expand(b.const(_UNWRITTEN), [count, len(_UNWRITTEN)])


def _padded(b: Builder, shape: Value) -> Value:
    """A row of the table, but for its start."""
    return b.vector([b.slice(b.vector([shape, *[1] * _MOST_AXES]), 0, 0, _MOST_AXES), b.size(shape)])


def _product(b: Builder, shape: Value) -> Value:
    if shape.const is not None:
        return b.const(shape.const.prod(), INT64)
    return b.emit("ReduceProd", b.vector([1, shape]), keepdims=0)


def _position(b: Builder, index: Value) -> Value:
    """As int64. A negative index, which ONNX would count from the end, becomes one that is out of range."""
    return index if index.dtype == INT64 else b.cast(b.cast(index, np.dtype(np.uint32)), INT64)


def _sources(b: Builder, count: Value, indices: Value) -> Value:
    """For each position: itself, or if it is among `indices`, `count` plus the last place where it is."""
    writers = b.arange(b.size(indices)) + count
    return b.emit("ScatterElements", b.arange(count), indices, writers, reduction="max")
