"""Loops that only count up to a constant, as recurrent layers and `map_fn` do once shapes are known."""

from __future__ import annotations

from dataclasses import replace

from modelport.graph.dtypes import INT64
from modelport.lowering.builder import Builder
from modelport.optimizer.facts import constant_list
from modelport.optimizer.rewriter import operands
from modelport.steps.values import HOST, Block, Guarantee, Step, Value

_MOST_UNROLLED_STEPS = 512
_MOST_BRIEF_STEPS = 4096
_MOST_TERMS = 8


def count_loops(b: Builder, block: Block) -> None:
    """Gives such loops their number of iterations, in place of their counters and their condition."""
    for step in list(block.walk()):
        if step.op == "Loop" and step.inputs[0] is None and constant_list(step, 1) == [True]:
            counters = counters_of(step)
            if (count := _iterations(step.attrs["body"].outputs[0], counters)) is not None:
                _set_count(b, step, count, counters)


def counters_of(loop: Step) -> dict[Value, Value]:
    """For each variable that starts at 0 and grows by 1, from its next value to its present one."""
    body: Block = loop.attrs["body"]
    found = {}
    for position, (present, following) in enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False), 2):
        step = following.step
        if step is None or step.op != "Add" or step.inputs[0] is not present or following.dtype.kind != "i":
            continue
        if (present.shape, constant_list(loop, position), constant_list(step, 1)) == ((), [0], [1]):
            found[following] = present
    return found


def limits_of(condition: Value, counters: dict[Value, Value]) -> list[Value] | None:
    """What the counters must stay below, if that is all that the condition asks."""
    limits, terms = [], [condition]
    for term in terms:
        step = term.step
        if step is None or len(terms) > _MOST_TERMS:
            return None
        if step.op == "And":
            terms += operands(step)
        elif step.op == "Less" and step.inputs[0] in counters and operands(step)[1].size == 1:
            limits.append(operands(step)[1])
        else:
            return None
    return limits


def _iterations(condition: Value, counters: dict[Value, Value]) -> int | None:
    limits = limits_of(condition, counters)
    if not limits or any(limit.const is None for limit in limits):
        return None
    return max(min(int(limit.known("limit").item()) for limit in limits), 1)


def _set_count(b: Builder, loop: Step, count: int, counters: dict[Value, Value]) -> None:
    body: Block = loop.attrs["body"]
    number, going = body.inputs[:2]
    loop.inputs[0], body.outputs[0] = b.const(count, INT64), going
    number.guarantee = Guarantee((0, count - 1))
    for present in counters.values():
        body.inputs[body.inputs.index(present)] = b.value(present.dtype, ())
        present.step = Step("Cast", [number], [present], {"to": present.dtype}, loop.origin)
        body.steps.insert(0, present.step)
    for stack in loop.outputs[len(body.inputs) - 2 :]:
        b.with_shape(stack, None if stack.shape is None else (count, *stack.shape[1:]))


def _total_steps(loop: Step) -> int | None:
    count, steps = constant_list(loop, 0), list(loop.attrs["body"].walk())
    return None if not count or any(step.op == "Loop" for step in steps) else count[0] * max(len(steps), 1)


def is_brief(loop: Step) -> bool:
    """Whether it is sure to take no more steps than a large model without loops."""
    total = _total_steps(loop)
    return total is not None and total <= _MOST_BRIEF_STEPS


def unroll_python_loops(b: Builder, block: Block) -> bool:
    """Spells out short loops around NumPy steps, so that their iterations share sessions. True if there was one."""
    steps, block.steps = block.steps, []
    unrolled = False
    for step in steps:
        if step.op == "Loop" and _is_worth_unrolling(step):
            with b.inner_block() as iterations:
                _unroll(b, step)
            block.steps += iterations.steps
            unrolled = True
        else:
            block.steps.append(step)
    return unrolled


def _is_worth_unrolling(loop: Step) -> bool:
    body: Block = loop.attrs["body"]
    always_goes_on = constant_list(loop, 1) == [True] and body.outputs[0] is body.inputs[1]
    return (
        always_goes_on
        and 0 < (_total_steps(loop) or 0) <= _MOST_UNROLLED_STEPS
        and any(step.op == HOST for step in body.steps)
        # ONNX Runtime would keep a rearranged copy of the weights for each iteration.
        and not any(step.blocks or step.op in ("Conv", "ConvTranspose", "Gemm", "MatMul") for step in body.steps)
        and all(value.static_shape is not None for value in body.outputs[len(body.inputs) - 1 :])
    )


def _unroll(b: Builder, loop: Step) -> None:
    body: Block = loop.attrs["body"]
    count, going, *carried = operands(loop)
    scans = []

    def copy(value: Value) -> Value:
        twin = b.value(*value.type)
        twin.partial, twin.guarantee = value.partial, value.guarantee
        return twin

    for number in range(count.known("count").item()):
        own = dict(zip(body.inputs, [b.const(number, INT64), going, *carried], strict=True))
        for step in body.steps:
            own.update((value, copy(value)) for value in step.outputs)
            inputs = [None if value is None else own.get(value, value) for value in step.inputs]
            b.append(
                replace(step, inputs=inputs, outputs=[own[value] for value in step.outputs], attrs=dict(step.attrs))
            )
        results = [own.get(value, value) for value in body.outputs[1:]]
        carried = results[: len(carried)]
        scans.append(results[len(carried) :])
    for last, output in zip(carried, loop.outputs, strict=False):
        b.append(Step("Identity", [last], [output], {}, loop.origin))
    for parts, output in zip(zip(*scans, strict=True), loop.outputs[len(carried) :], strict=True):
        rows: list[Value | None] = []
        for part in parts:
            rows.append(row := b.value(part.dtype, (1, *part.dims)))
            b.append(Step("Unsqueeze", [part, b.const([0])], [row], {}, loop.origin))
        output.shape = (len(parts), *parts[0].dims)
        b.append(Step("Concat", rows, [output], {"axis": 0}, loop.origin))
