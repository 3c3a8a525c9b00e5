"""Lets a loop read the list that it writes in linear time, as a decoder does that feeds on its own last results.

If each iteration writes the next place, and reads at fixed distances from it, the loop carries those few items. The
list is then only written, which has a linear form.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modelport.graph.dtypes import INT64
from modelport.lowering.helpers.tensor_list import Journal, TensorList
from modelport.steps.values import Value

Slots = Mapping[int | str, Any]
"""What a loop carries, by position or by variable."""

_MOST_ITEMS = 64


@dataclass(frozen=True)
class RecentItems:
    counter: int | str
    """The slot of the variable that the indices follow."""
    stride: int
    offset: int
    """An iteration writes at the counter plus this."""
    depth: int

    @classmethod
    def plan(
        cls, entering: Slots, leaving: Slots, first: TensorList, slot: int | str, reads: Sequence[Value]
    ) -> RecentItems | None:
        """From one lowering of the body, in which the list in `slot` is read at `reads` and is only written."""
        (place, _), *others = leaving[slot].journal
        base, offset = _as_sum(place)
        counter = next((key for key, value in entering.items() if value is base), None)
        if others or counter is None or not isinstance(leaving[counter], Value) or first.element_shape() is None:
            return None
        following, stride = _as_sum(leaving[counter])
        sums = list(map(_as_sum, reads))
        if following is not base or abs(stride) != 1 or any(own is not base for own, _ in sums):
            return None
        depth = max(0, *((offset - distance) * stride for _, distance in sums))
        return cls(counter, stride, offset, depth) if depth <= _MOST_ITEMS else None

    def first_items(self, carried: Slots, slot: int | str) -> list[Value]:
        """The items before the first write, latest first. One outside the list is never read, so any will do."""
        items: TensorList = carried[slot]
        b = items.b
        start = b.reshape(b.cast(carried[self.counter], INT64), []) + self.offset
        return [_near(items, start - age * self.stride) for age in range(1, self.depth + 1)]

    def read(
        self, first: TensorList, counter: Value, recent: Sequence[Value], index: Value, writes: Journal
    ) -> Value | None:
        base, distance = _as_sum(index)
        age = (self.offset - distance) * self.stride
        if base is not counter or age > self.depth:
            return None
        if age > 0:
            return recent[age - 1]
        if writes and not age:
            return writes[0][1]
        # The loop has not been there yet. A list that grows may be longer by now than it was at first.
        return _near(first, index) if first.grows else first.get(index)


def _near(items: TensorList, index: Value) -> Value:
    """The item at `index`, or an unwritten one if that is outside."""
    b = items.b
    return items.resized(items.count + 1).get(b.where((index < 0) | (index > items.count), items.count, index))


def _as_sum(index: Value) -> tuple[Value, int]:
    """`index` as another integer plus a constant."""
    total = 0
    while (step := index.step) and step.op in ("Add", "Sub", "Cast", "Reshape", "Identity"):
        first, second = step.inputs[0], step.inputs[-1]
        assert first is not None and second is not None
        if step.op == "Add" and first.const is not None:
            first, second = second, first
        if first.dtype.kind not in "iu" or first.size != 1 or min(first.dtype.itemsize, index.dtype.itemsize) < 4:
            break
        if step.op in ("Add", "Sub"):
            if second.const is None:
                break
            total += second.const.item() * (1 if step.op == "Add" else -1)
        index = first
    return index, total
