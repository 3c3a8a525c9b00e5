"""Where a run's time goes, under the model's own node names."""

from __future__ import annotations

import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from modelport.graph.dtypes import Array
from modelport.runtime.compiler import in_stages
from modelport.runtime.engine import Engine
from modelport.runtime.options import Request
from modelport.runtime.ort.as_is import compile_as_is
from modelport.runtime.ort.passes import optimize_for_session
from modelport.runtime.program import Program
from modelport.runtime.variants import Feed, Variants, taking_all_inputs
from modelport.steps.values import HOST

RUNS = 3
"""The fastest counts, since the first also allocates."""


@dataclass(frozen=True)
class Timing:
    node: str
    """Ops that are fused count under the node that does most of the work, such as the convolution."""
    kernels: tuple[str, ...]
    """What it ran as: ONNX Runtime's ops, or NumPy."""
    calls: int
    seconds: float


def profile(engine: Engine, request: Request, arrays: Sequence[Array], timeout: float | None = None) -> list[Timing]:
    """The time of each node in one run, the slowest first. Variables have their first values, and keep them."""
    engine.initialize(timeout)
    samples: dict[tuple[str, str, object], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:

        def build(feeds: Sequence[Feed], deferring: bool) -> Program:
            trace = engine.trace(request, feeds, deferring=deferring)
            optimize_for_session(trace.builder, trace.block, engine.options)
            for step in trace.block.walk():
                if step.function is not None:
                    step.function = _timed(step.function, samples[step.origin, HOST, step])
            return taking_all_inputs(in_stages(trace, engine.options, scratch), feeds, len(feeds))

        if engine.graph.onnx_header:
            program = compile_as_is(engine.graph, request, [x.dtype for x in arrays], engine.options, scratch)
        else:
            program = Variants(most_exact=1).program(arrays, build)
        for _ in range(RUNS):
            program.run(arrays, timeout)
        for session in program.sessions:
            for origin, kernel, name, seconds in session.kernel_times():
                samples[origin, kernel, (session, name)].append(seconds)
    return _by_node(samples)


def _timed(function: Callable[..., Any], durations: list[float]) -> Callable[..., Any]:
    def timed(*arrays: Array) -> Any:
        start = time.perf_counter()
        results = function(*arrays)
        durations.append(time.perf_counter() - start)
        return results

    return timed


def _by_node(samples: dict[tuple[str, str, object], list[float]]) -> list[Timing]:
    seconds: dict[str, float] = defaultdict(float)
    calls: Counter[str] = Counter()
    kernels: dict[str, dict[str, None]] = defaultdict(dict)
    for (node, kernel, _), durations in samples.items():
        if count := -(-len(durations) // RUNS):
            seconds[node] += min(sum(durations[i : i + count]) for i in range(0, len(durations) - count + 1, count))
            calls[node] = max(calls[node], count)
            kernels[node][kernel] = None
    timings = [Timing(node, tuple(kernels[node]), calls[node], total) for node, total in seconds.items()]
    return sorted(timings, key=lambda timing: timing.seconds, reverse=True)
