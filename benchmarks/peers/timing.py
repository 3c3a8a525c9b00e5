"""Times the runtimes in turns, so that a slow spell of the machine falls on all of them."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Collection, Sequence

import numpy as np
from cases import TOLERANCE

from peers.jobs import Job
from peers.runners import IN_PROCESS, TFJS, Call, tfjs_wasm

ROUNDS = 5
SECONDS_PER_TURN = 0.06


def measure(job: Job, peers: Collection[str], threads: int) -> dict[str, float]:
    """The median seconds per call of modelport and of each peer that runs the job and agrees with it."""
    calls: dict[str, Call] = {"modelport": IN_PROCESS["modelport"](job, threads)}
    expected = calls["modelport"]()
    for name in (name for name in IN_PROCESS if name in peers):
        try:
            call = IN_PROCESS[name](job, threads)
            _require_agreement(job, call(), expected)
            calls[name] = call
        except Exception as error:
            _leave_out(job, name, error)
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(ROUNDS):
        for name, call in calls.items():
            samples[name] += _turn(call)
        if turn == ROUNDS // 2 and TFJS in peers:
            try:
                repeat = int(np.clip(0.1 / statistics.median(samples["modelport"]), 3, 60))
                results, seconds = tfjs_wasm(job, repeat)
                _require_agreement(job, results, expected)
                samples[TFJS] = seconds[len(seconds) // 3 :]  # The first ones warm up the compiler.
            except Exception as error:
                _leave_out(job, TFJS, error)
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def _turn(call: Call) -> list[float]:
    seconds: list[float] = []
    while sum(seconds) < SECONDS_PER_TURN:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def _require_agreement(job: Job, results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    for key, result, wanted in zip(job.outputs, results, expected, strict=True):
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
            limit = job.case.spec.get("tolerance", TOLERANCE) * scale
            same = np.shape(result) == wanted.shape and np.allclose(result, wanted, 0, limit, equal_nan=True)
        else:
            same = np.array_equal(result, wanted)
        if not same:
            raise ValueError(f"its output {key!r} differs from modelport's")


def _leave_out(job: Job, name: str, error: Exception) -> None:
    print(f"  {job.case.name}: {name} is left out: {' '.join(str(error).split())[:150]}", file=sys.stderr)
