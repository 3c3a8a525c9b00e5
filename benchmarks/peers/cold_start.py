"""From the start of a process to its first answer, and its peak memory."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from peers.jobs import Job

ROUNDS = 9
# VmHWM, because the kernel's own count for a child starts from this large parent's.
_FRAME = """
import sys, numpy as np
path, x = sys.argv[1], np.load(sys.argv[2])
{body}
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(float(np.max(y)), peak, flush=True)
"""
_MODELPORT = "import modelport; (y,) = modelport.load(path).run(x).values()"
_TENSORFLOW = """import tensorflow as tf
model = tf.saved_model.load(path)
(y,) = model.signatures["serving_default"](tf.constant(x)).values()"""
_OPENVINO = 'import openvino as ov; y = ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]'
_ONNX_RUNTIME = """import onnxruntime
session = onnxruntime.InferenceSession(path)
(y,) = session.run(None, {session.get_inputs()[0].name: x})"""
_LITERT = """from ai_edge_litert.interpreter import Interpreter
model = Interpreter(path); model.allocate_tensors()
model.set_tensor(model.get_input_details()[0]["index"], x); model.invoke()
y = model.get_tensor(model.get_output_details()[0]["index"])"""
WARM, EMPTY = "modelport, warm cache", "modelport, empty cache"


def measure(job: Job) -> dict[str, tuple[float, float]]:
    """Median seconds and megabytes, for a SavedModel with one input and one output."""
    peers = {
        "OpenVINO": (_OPENVINO, job.case.model),
        "TensorFlow": (_TENSORFLOW, job.case.model),
        "ONNX Runtime, converted beforehand": (_ONNX_RUNTIME, job.onnx()),
        "LiteRT, converted beforehand": (_LITERT, job.tflite()),
    }
    (x,) = job.inputs.values()
    return first_answers(job.case.model, x, peers)


def first_answers(model: Path, x: np.ndarray, peers: dict[str, tuple[str, Path]]) -> dict[str, tuple[float, float]]:
    """Median seconds and megabytes of modelport and of each peer: its code, which sets `y`, and its model file."""
    starts = {WARM: (_MODELPORT, model), EMPTY: (_MODELPORT, model), **peers}
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in starts}
    answers = []
    with tempfile.TemporaryDirectory() as scratch:
        np.save(inputs := Path(scratch, "x.npy"), x)
        for turn in range(ROUNDS + 1):  # The first fills modelport's cache and the system's.
            for name, (body, path) in starts.items():
                environment = os.environ | {"MODELPORT_CACHE": f"{scratch}/{turn if name == EMPTY else 'warm'}"}
                command = [sys.executable, "-c", _FRAME.format(body=body), path, inputs]
                start = time.perf_counter()
                with subprocess.Popen(
                    command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                ) as child:
                    assert child.stdout is not None
                    answer, kilobytes = map(float, child.stdout.readline().split())
                    samples[name].append((time.perf_counter() - start, kilobytes / 1024))
                answers.append(answer)
    if np.ptp(answers) > 1e-4:
        raise ValueError(f"the runtimes disagree: {answers}")
    return {
        name: (statistics.median(s for s, _ in runs[1:]), statistics.median(m for _, m in runs[1:]))
        for name, runs in samples.items()
    }
