"""CTC beam search, which prunes in TensorFlow's order and so keeps the same paths."""

from __future__ import annotations

import heapq
import itertools
from dataclasses import dataclass, field

import numpy as np

from modelport.graph.dtypes import Array

_NEVER = -np.inf


@dataclass(eq=False, slots=True)
class _Prefix:
    """A sequence of labels, with the log probability that the steps so far spell it."""

    parent: _Prefix | None
    label: int
    total: float = _NEVER
    ends_blank: float = _NEVER
    ends_label: float = _NEVER
    old_total: float = _NEVER
    old_blank: float = _NEVER
    children: dict[int, _Prefix] = field(default_factory=dict)

    def before(self, label: int) -> float:
        """The probability from which `label` extends it. A repeat needs a blank in between."""
        return self.old_blank if label == self.label else self.old_total

    def labels(self) -> list[int]:
        labels, prefix = [], self
        while prefix.parent:
            labels.append(prefix.label)
            prefix = prefix.parent
        return labels[::-1]


def best_paths(logits: Array, width: int) -> list[tuple[list[int], float]]:
    """The labels and the log probability of each path in the beam, best first. The last class is the blank."""
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    beam = [_Prefix(None, -1, total=0.0, ends_blank=0.0)]
    for scores in shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)):
        _stay(beam, scores)
        beam = _extended(beam, scores[:-1], width)
    return [(prefix.labels(), prefix.total) for prefix in beam]


def _stay(beam: list[_Prefix], scores: Array) -> None:
    for prefix in beam:
        prefix.old_total, prefix.old_blank = prefix.total, prefix.ends_blank
    for prefix in beam:
        if prefix.parent:
            if prefix.parent.total > _NEVER:
                prefix.ends_label = np.logaddexp(prefix.ends_label, prefix.parent.before(prefix.label))
            prefix.ends_label += scores[prefix.label]
        prefix.ends_blank = prefix.old_total + scores[-1]
        prefix.total = np.logaddexp(prefix.ends_blank, prefix.ends_label)


def _extended(beam: list[_Prefix], scores: Array, width: int) -> list[_Prefix]:
    numbers = itertools.count(0, -1)
    heap = sorted((prefix.total, next(numbers), prefix) for prefix in beam)

    def bar() -> float:
        return heap[0][0] if len(heap) == width else _NEVER

    for prefix in beam:
        if not prefix.old_total > bar():
            continue
        for label in sorted({*np.flatnonzero(scores + prefix.old_total > bar()).tolist(), *prefix.children}):
            child = prefix.children.get(label) or _Prefix(prefix, label)
            if child.total > _NEVER:
                continue
            if (total := scores[label] + prefix.before(label)) > bar():
                child.total = child.ends_label = total
                prefix.children[label] = child
                heapq.heappush(heap, (total, next(numbers), child))
                if len(heap) > width:
                    dropped = heapq.heappop(heap)[2]
                    dropped.total = dropped.ends_blank = dropped.ends_label = _NEVER
            else:
                child.old_total = child.old_blank = _NEVER
    return [prefix for _, _, prefix in sorted(heap, reverse=True)]
