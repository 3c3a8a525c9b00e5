"""From a trace to a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from modelport.engine.options import EngineOptions
from modelport.engine.program import Program
from modelport.engine.session import Session, session_options
from modelport.engine.stages import Plan, Run, needs_python, open_session
from modelport.engine.strings import StringPool
from modelport.engine.tracing import Trace
from modelport.graph.dtypes import Array
from modelport.ops.values import Block, join_complex

if TYPE_CHECKING:
    import onnxruntime


def is_one_session(trace: Trace, complex_inputs: bool) -> bool:
    """Whether ONNX Runtime can take and give the caller's arrays as they are."""
    block = trace.block
    plain = all(value.dtype.kind in "biuf" for value in (*block.inputs, *block.outputs))
    # ONNX Runtime would hand back the caller's own array, or its own constant.
    computed = bool(block.outputs) and all(value.step is not None for value in block.outputs)
    real = not complex_inputs and not any(trace.complex_outputs)
    return plain and computed and real and not any(map(needs_python, block.steps))


def compile_trace(
    trace: Trace,
    complex_inputs: bool,
    options: EngineOptions,
    settings: Callable[[EngineOptions], onnxruntime.SessionOptions] = session_options,
) -> Program:
    strings = StringPool()
    sessions: list[Session] = []
    loops = any(step.op == "Loop" for step in trace.block.walk())

    def make_session(block: Block) -> Session:
        sessions.append(open_session(block, strings, options, settings(options)))
        return sessions[-1]

    if is_one_session(trace, complex_inputs):
        return Program(make_session(trace.block).run, sessions, trace.assigns, loops)
    plan, complex_outputs = Plan(trace.block, make_session), trace.complex_outputs

    def compute(arrays: Sequence[Array], control: onnxruntime.RunOptions | None) -> list[Array]:
        flat = [part for a in arrays for part in ((a.real, a.imag) if a.dtype.kind == "c" else (a,))]
        parts = iter(plan.run(flat, {}, Run(StringPool(strings), control)))
        # Copies, because a result may be a view of an input, a constant or another result.
        return [join_complex(next(parts), next(parts)) if pair else np.array(next(parts)) for pair in complex_outputs]

    return Program(compute, sessions, trace.assigns, loops)
