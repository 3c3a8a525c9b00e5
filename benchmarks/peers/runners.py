"""For each runtime, a function that opens a job and gives a call with as little overhead as that runtime allows."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

import numpy as np

from peers import zoo
from peers.converters import apart
from peers.jobs import Job

Call = Callable[[], Sequence[np.ndarray]]


def modelport(job: Job, threads: int) -> Call:
    model = job.model(threads)
    return lambda: list(model.run(job.inputs, job.signature).values())


def tensorflow(job: Job, threads: int) -> Call:
    """A session's callable: Grappler's optimized graph, without `tf.function`'s cost per call."""
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=-1, use_per_session_threads=False
    )
    os.environ["TF_OVERRIDE_GLOBAL_THREADPOOL"] = "1"  # Or the first session's thread count would bind all others.
    session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        try:
            if any("Table" in op for op in job.ops) and job.case.spec["format"] == "savedmodel":
                raise RuntimeError("its tables need their initializer")
            path, inputs, outputs = job.plain_graph()
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        except RuntimeError:  # State and tables are better served by a SavedModel.
            own = job.case.spec["format"] == "savedmodel"
            path = job.case.model if own else job.export("saved_model", "savedmodel")
            meta = tf.compat.v1.saved_model.load(session, job.case.spec.get("tags", ["serve"]), str(path))
            signature = meta.signature_def[job.signature]
            inputs = [signature.inputs[key].name for key in job.inputs]
            outputs = [signature.outputs[key].name for key in job.outputs]
    call = session.make_callable(outputs, inputs)
    return lambda: call(*job.inputs.values())


def tf2onnx(job: Job, threads: int) -> Call:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 4
    session = onnxruntime.InferenceSession(job.onnx(), settings)
    feeds = {f"{key}:0": value for key, value in job.inputs.items()}
    return lambda: session.run(None, feeds)


def own_op(job: Job, threads: int) -> Call:
    """A graph of ONNX Runtime's own recurrent ops and what they cannot do without, written by hand."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    path = job.made("own.onnx", lambda path: apart(zoo.write_own_ops, path, job.case.name))
    session = onnxruntime.InferenceSession(path, settings)
    return lambda: session.run(None, job.inputs)


def openvino(job: Job, threads: int) -> Call:
    import openvino as ov

    path, inputs, outputs = job.plain_graph()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
    compiled = ov.Core().compile_model(str(path), "CPU", settings)
    request, ports = compiled.create_infer_request(), [compiled.output(name) for name in outputs]
    feeds = dict(zip(inputs, job.inputs.values(), strict=True))

    def call() -> list[np.ndarray]:
        results = request.infer(feeds, share_inputs=True)
        return [results[port] for port in ports]

    return call


def litert(job: Job, threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(job.tflite()), num_threads=threads)  # XNNPACK is on by default.
    interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> list[np.ndarray]:
        for index, value in zip(inputs, job.inputs.values(), strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return call


def tfjs_wasm(job: Job, repeat: int) -> tuple[list[np.ndarray], list[float]]:
    """The outputs and the seconds of each run, timed inside Node, where the wasm backend has one thread."""
    from record.record import run_tfjs

    if "Conv3D" in job.ops:
        raise RuntimeError("it needs half a minute for one run of a 3-D network")
    if job.case.spec["format"] == "tfjs-graph":  # As it was shipped.
        specs = job.model().signatures[job.signature]
        inputs = {specs.inputs[key].name.removesuffix(":0"): value for key, value in job.inputs.items()}
        path, outputs = job.case.model, [specs.outputs[key].name.removesuffix(":0") for key in job.outputs]
    else:
        path, inputs, outputs = job.export("tfjs", "tfjs") / "model.json", job.inputs, job.outputs
    results, milliseconds = run_tfjs(path, "tfjs-graph", inputs, outputs, "wasm", repeat)
    return results, [each / 1000 for each in milliseconds]


OWN_OP = "ONNX Runtime's own op"
IN_PROCESS: dict[str, Callable[[Job, int], Call]] = {
    "modelport": modelport,
    "OpenVINO": openvino,
    "LiteRT": litert,
    "tf2onnx": tf2onnx,
    "TensorFlow": tensorflow,
    OWN_OP: own_op,
}
TFJS = "TF.js wasm"
