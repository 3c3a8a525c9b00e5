"""Decoding the output of a model trained with CTC, and comparing sequences of labels."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelport.errors import InputError
from modelport.graph.dtypes import FLOAT32, INT64, Array
from modelport.lowering.builder import Builder
from modelport.lowering.helpers.indexing import with_rank
from modelport.lowering.numpy_kernels.beam_search import best_paths
from modelport.lowering.registry import op
from modelport.steps.emitter import enforce_size
from modelport.steps.values import TensorType, Value


def _checked(b: Builder, logits: Value, lengths: Value) -> tuple[Value, Value]:
    logits, lengths = with_rank(b, logits, 3, "its logits"), b.cast(with_rank(b, lengths, 1, "its lengths"), INT64)
    b.require(b.dim(logits, 0) > 0, "it needs at least one time step")
    b.require(b.equal(b.dim(logits, 1), b.dim(lengths, 0)), "it needs one length for each sequence")
    b.require(lengths <= b.dim(logits, 0), "a length is above the number of time steps")
    return logits, lengths


@op("CTCGreedyDecoder")
def greedy(b: Builder, logits: Value, lengths: Value, *, merge_repeated: bool, blank_index: int) -> list[Value]:
    logits, lengths = _checked(b, logits, lengths)
    classes, by_row = b.dim(logits, 2), b.transpose(logits, [1, 0, 2])
    blank = classes + blank_index if blank_index < 0 else b.const(blank_index)
    b.require((blank >= 0) & (blank < classes), "its blank_index is not among the classes")
    best: Value = b.op("ArgMax", by_row, b.const(2))
    live = b.arange(b.dim(logits, 0)) < b.unsqueeze(lengths, 1)
    kept = live & ~b.equal(best, blank)
    if merge_repeated:
        kept &= ~b.equal(best, b.emit("Pad", b.slice(best, 1, 0, -1), b.vector([0, 1, 0, 0]), -1))
    places, counts = b.op("Where", kept), b.emit("CumSum", b.cast(kept, INT64), 1)
    indices = b.concat([b.slice(places, 1, 0, 1), b.unsqueeze(b.emit("GatherND", counts, places) - 1, 1)], 1)
    longest = b.emit("ReduceMax", b.vector([0, b.flatten(counts)]), keepdims=0)
    cost = -b.op("Sum", b.where(live, b.op("Max", by_row, b.const(2)), 0), b.const(1), keep_dims=True)
    return [indices, b.emit("GatherND", best, places), b.vector([b.dim(logits, 1), longest]), cost]


def _as_sparse(rows: Sequence[Sequence[int]]) -> tuple[Any, ...]:
    indices = [(number, place) for number, row in enumerate(rows) for place in range(len(row))]
    return np.reshape(indices, (-1, 2)), [*itertools.chain(*rows)], [len(rows), max(map(len, rows), default=0)]


@op("CTCBeamSearchDecoder")
def beam_search(
    b: Builder, logits: Value, lengths: Value, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> list[Value]:
    logits, lengths = _checked(b, logits, lengths)

    def decode(logits: Array, lengths: Array) -> list[Any]:
        beams = [best_paths(logits[: max(length, 0), row], beam_width) for row, length in enumerate(lengths)]
        if any(len(beam) < top_paths for beam in beams):
            raise InputError(f"the beam holds fewer than the {top_paths} paths that it asks for")
        paths = [[beam[rank][0] for beam in beams] for rank in range(top_paths)]
        if merge_repeated:
            paths = [[[label for label, _ in itertools.groupby(row)] for row in rows] for rows in paths]
        scores = np.reshape([score for beam in beams for _, score in beam[:top_paths]], (len(beams), top_paths))
        return [*itertools.chain(*zip(*map(_as_sparse, paths), strict=True)), scores]

    sparse = [TensorType(INT64, shape) for shape in ((None, 2), (None,), (2,)) for _ in range(top_paths)]
    return b.host(decode, [logits, lengths], [*sparse, TensorType(logits.dtype, (logits.dims[1], top_paths))])


def _levenshtein(first: Sequence[Any], second: Sequence[Any]) -> int:
    steps, others = np.arange(len(second) + 1), np.array(second, object)
    row = steps
    for item in first:
        costs = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + (others != np.array(item, object)))])
        row = np.minimum.accumulate(costs - steps) + steps
    return int(row[-1])


@op("EditDistance")
def edit_distance(b: Builder, *inputs: Value, normalize: bool) -> list[Value]:
    """The inputs are two sparse tensors, the hypotheses and the truths, whose last axis is the sequence."""
    limits = b.limits

    def compare(*arrays: Array) -> Array:
        shape = np.maximum(arrays[2], arrays[5])[:-1].tolist()
        enforce_size(limits, int(np.prod(shape, dtype=object)), FLOAT32)
        sequences: dict[tuple[int, ...], tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        for side, (indices, values) in enumerate((arrays[:2], arrays[3:5])):
            if (
                indices.shape != (len(values), len(shape) + 1)
                or ((indices[:, :-1] < 0) | (indices[:, :-1] >= shape)).any()
            ):
                raise InputError("its indices do not fit its values and its shape")
            for index, value in zip(indices.tolist(), values.tolist(), strict=True):
                sequences[tuple(index[:-1])][side].append(value)
        distances = np.zeros(shape, FLOAT32)
        for place, (hypothesis, truth) in sequences.items():
            distance = _levenshtein(hypothesis, truth)
            distances[place] = distance if not normalize else distance / len(truth) if truth else np.inf
        return distances

    rank = inputs[2].size
    return b.host(compare, inputs, [TensorType(FLOAT32, None if rank is None else (None,) * (rank - 1))])
