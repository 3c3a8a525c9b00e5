"""The loop over time steps that every recurrent layer and op is written with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from modelport.graph.building.builder import Size, Tensor
from modelport.graph.dtypes import INT32

Step = Callable[[list[Tensor], list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
"""Takes one item of each sequence, the weights and the states. Gives the new states and the step's outputs."""


def over_time(
    step: Step,
    steps: Size,
    sequences: Sequence[Tensor],
    weights: Sequence[Tensor],
    states: Sequence[Tensor],
    outputs: Sequence[Tensor],
) -> tuple[list[Tensor], list[Tensor]]:
    """The last states, and each output stacked over time. `outputs` has a tensor with the type and shape of each."""
    builder = states[0].builder
    count = builder.tensor(steps, INT32)
    shapes: list[Any] = [
        builder.one("Shape", x) if x.shape is None else [-1 if size is None else size for size in x.shape]
        for x in outputs
    ]
    lists = [
        builder.one("TensorListReserve", shape, count, element_dtype=x.dtype)
        for x, shape in zip(outputs, shapes, strict=True)
    ]
    groups = [sequences, weights, states, lists]
    variables = [builder.constant(0, INT32), count, *(member for group in groups for member in group)]

    def body(time: Tensor, count: Tensor, *rest: Tensor) -> list[Tensor]:
        remaining = iter(rest)
        sequences, weights, old, lists = (list(islice(remaining, len(group))) for group in groups)
        new, results = step([builder.one("GatherV2", sequence, time, 0) for sequence in sequences], weights, old)
        lists = [builder.one("TensorListSetItem", items, time, x) for items, x in zip(lists, results, strict=True)]
        return [time + 1, count, *sequences, *weights, *new, *lists]

    def condition(time: Tensor, count: Tensor, *_: Tensor) -> list[Tensor]:
        return [builder.one("Less", time, count)]

    results = builder.op(
        "StatelessWhile",
        variables,
        cond=builder.function("recurrence_condition", variables, condition, varying=True),
        body=builder.function("recurrence_step", variables, body, varying=True),
    )[2 + len(sequences) + len(weights) :]
    stacks = zip(results[len(states) :], shapes, outputs, strict=True)
    stacked = [builder.one("TensorListStack", items, shape, element_dtype=x.dtype) for items, shape, x in stacks]
    return results[: len(states)], stacked
