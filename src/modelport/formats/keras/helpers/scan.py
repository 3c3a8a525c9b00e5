"""Runs a cell over time: a call of a function that holds the loop, marked with the op that does the same faster."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

from modelport.formats.keras.helpers.cells import Cell
from modelport.formats.keras.helpers.tensors import dims, select, with_rank
from modelport.graph.building.builder import Tensor
from modelport.graph.building.loops import over_time
from modelport.graph.ir import EQUIVALENT_ATTR, FunctionRef

NATIVE_OP = "_Recurrence"


def scan(
    cell: Cell, x: Tensor, mask: Tensor | None, states: Sequence[Tensor], *, keep_steps: bool
) -> tuple[Tensor | None, list[Tensor]]:
    """The first state after every step, if it is to be kept, and the last states. A masked step changes no state."""
    builder = x.builder
    groups = [cell.weights, cell.dropout, states, [mask] if mask else []]
    arguments = [x, *(member for group in groups for member in group)]

    def whole(x: Tensor, *rest: Tensor) -> list[Tensor]:
        remaining = iter(rest)
        weights, factors, states, masks = (list(islice(remaining, len(group))) for group in groups)
        projected, needed = cell.prepare(x, weights, factors)
        return _loop(
            cell, [projected, *(with_rank(mask, projected.rank) for mask in masks)], needed, states, keep_steps
        )

    native = cell.native_attrs()
    marks: dict[str, Any] = (
        {EQUIVALENT_ATTR: FunctionRef(NATIVE_OP, native | {"keep_steps": keep_steps})} if native else {}
    )
    function = builder.function("recurrence", arguments, whole)
    results = builder.op("PartitionedCall", arguments, Tout=[x.dtype] * (len(states) + keep_steps), f=function, **marks)
    shapes = [dims(state) for state in states] + [(dims(x)[0], *dims(states[0]))]
    results = [builder.with_shape(result, shape) for result, shape in zip(results, shapes, strict=False)]
    return results.pop() if keep_steps else None, results


def _loop(
    cell: Cell, sequences: list[Tensor], weights: list[Tensor], states: Sequence[Tensor], keep_steps: bool
) -> list[Tensor]:
    def step(items: list[Tensor], weights: list[Tensor], old: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        projected, *mask = items
        new = cell.step(projected, old, weights)
        if mask:
            new = [select(mask[0], *pair) for pair in zip(new, old, strict=True)]
        return new, new[:keep_steps]

    finals, stacks = over_time(step, sequences[0].size(0), sequences, weights, states, states[:keep_steps])
    return finals + stacks
