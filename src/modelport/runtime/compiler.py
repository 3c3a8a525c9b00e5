"""From a trace to a program."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from modelport.graph.dtypes import Array
from modelport.graph.ir import Shape
from modelport.optimizer.loops import is_brief
from modelport.runtime.cache import CacheEntry
from modelport.runtime.options import EngineOptions
from modelport.runtime.ort.providers import is_cpu_only
from modelport.runtime.ort.session import RunControl, Session, SessionSpec
from modelport.runtime.ort.sharing import as_inputs, shared_tensor
from modelport.runtime.program import Program
from modelport.runtime.stages import Plan, Run, needs_python
from modelport.runtime.strings import StringPool
from modelport.runtime.tracing import Trace
from modelport.steps.folding import RANDOM_OPS
from modelport.steps.serializer import OnnxSerializer
from modelport.steps.values import HOST, Block, Step, Value, join_complex

_LEAST_SHARED_WORK = 2**15
"""Below this, waking another thread takes longer than the step."""
_MOST_QUICK_WORK, _WORK_OF_A_CALL = 2**17, 2**10
_MANY_STEPS = 4000
_GUESSED_SIZE = 256
_LANES = 8
"""How many products a matrix kernel computes in the time that other kernels take for one element."""


def as_entry(trace: Trace, options: EngineOptions) -> CacheEntry | None:
    """The trace as one session, if ONNX Runtime can take and give the caller's arrays as they are."""
    block = trace.block
    if not block.steps and not block.outputs:
        return CacheEntry(None, (), loops=False)
    plain = all(value.dtype.kind in "biuf" for value in (*block.inputs, *block.outputs))
    # ONNX Runtime would hand back the caller's own array, or its own constant.
    fixed = _fixed_results(block)
    computed = bool(block.outputs) and all(value.step is not None and value not in fixed for value in block.outputs)
    if not plain or not computed or trace.complex_inputs or any(trace.complex_outputs):
        return None
    if any(map(needs_python, block.steps)):
        return None
    return CacheEntry(
        _session_spec(block, StringPool(), _may_fold(fixed, options), options), trace.assigns, _loops(block)
    )


def in_stages(trace: Trace, options: EngineOptions, profile_folder: str | None = None) -> Program:
    """A program for any trace."""
    strings = StringPool()
    sessions: list[Session] = []
    may_fold = _may_fold(_fixed_results(trace.block), options)

    def make_session(block: Block) -> Session:
        sessions.append(Session(_session_spec(block, strings, may_fold, options), options, profile_folder))
        return sessions[-1]

    plan, complex_outputs = Plan(trace.block, make_session), trace.complex_outputs

    def compute(arrays: Sequence[Array], control: RunControl | None) -> list[Array]:
        flat = [part for a in arrays for part in ((a.real, a.imag) if a.dtype.kind == "c" else (a,))]
        parts = iter(plan.results(flat, Run(StringPool(strings), control)))
        # Copies, because a result may be a view of an input, a constant or another result.
        return [join_complex(next(parts), next(parts)) if pair else np.array(next(parts)) for pair in complex_outputs]

    return Program(compute, sessions, trace.assigns, _loops(trace.block))


def _loops(block: Block) -> bool:
    return any(step.op == "Loop" and not is_brief(step) for step in block.walk())


def _fixed_results(block: Block) -> set[Value]:
    """The results of steps that depend on constants alone, and that lowering did not fold."""
    fixed: set[Value] = set()
    for step in block.walk():
        is_plain = not step.blocks and step.op != HOST and step.op not in RANDOM_OPS
        if is_plain and all(value.const is not None or value in fixed for value in step.reads()):
            fixed.update(step.outputs)
    return fixed


def _may_fold(fixed: set[Value], options: EngineOptions) -> bool:
    sizes = (math.inf if value.size is None else value.size * value.dtype.itemsize for value in fixed)
    return sum(sizes) <= options.limits.folded_bytes


def _session_spec(block: Block, strings: StringPool, may_fold: bool, options: EngineOptions) -> SessionSpec:
    weights: dict[str, Array] = {}
    serializer = OnnxSerializer(strings.handles, lambda name, array: shared_tensor(name, array, weights))
    inputs, outputs = ([f"{s}{i}" for i in range(len(v))] for s, v in (("x", block.inputs), ("y", block.outputs)))
    model = serializer.model(block, inputs, outputs)
    fed = as_inputs(model, weights) if is_cpu_only(options) else {}  # A device would be sent them in each run.
    places = [(step.origin, step.complaint) for step in serializer.steps]
    is_random = any(step.op in RANDOM_OPS for step in serializer.steps)
    works = list(map(_work, serializer.steps))
    is_fixed = all(step.op != "Loop" and all(v.size is not None for v in step.outputs) for step in serializer.steps)
    is_quick = is_fixed and sum(works) + _WORK_OF_A_CALL * len(works) < _MOST_QUICK_WORK
    is_light = max(works, default=0) < _LEAST_SHARED_WORK
    is_long = is_fixed and len(works) > _MANY_STEPS and sum(works) < len(works) * _LEAST_SHARED_WORK // 4
    data = model.SerializeToString()
    return SessionSpec(data, places, weights, may_fold, is_random, is_light, is_quick, is_long, fed)


def _work(step: Step) -> int:
    """Roughly the operations of one step."""

    def count(shape: Shape) -> int:
        return math.prod(_GUESSED_SIZE if size is None else size for size in ((None, None) if shape is None else shape))

    work = max((count(value.shape) for value in (*step.outputs, *step.inputs[:1]) if value is not None), default=0)
    if step.op == "Gather":  # It reads only a part of its table.
        return count(step.outputs[0].shape)
    weights = step.inputs[1] if step.op.endswith(("MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU")) else None
    if weights is None or weights.shape is None:
        return work
    depth = weights.shape[-2:-1] if step.op.endswith(("MatMul", "Gemm")) else weights.shape[1:]
    return count(step.outputs[0].shape) * count(depth) // _LANES
