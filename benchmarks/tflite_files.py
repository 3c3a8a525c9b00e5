"""Compares modelport with LiteRT on one thread, and the files that it writes with those of TensorFlow's converter.

python benchmarks/tflite_files.py [--seconds 1] [--only run|write] [NAME_PATTERN...]

Needs the corpus, ai-edge-litert and TensorFlow. The two sides take turns, so that a busy machine slows both.
"""

import argparse
import os
import statistics
import sys
import tempfile
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter
from layers import CORPUS, median_milliseconds

import modelport
from modelport.storage import open_source


def in_litert(data, inputs):
    """Return a call that feeds the first subgraph by position, which is the fastest way from Python."""
    interpreter = Interpreter(model_content=data, num_threads=1)  # XNNPACK is on by default.
    feeds = list(zip((detail["index"] for detail in interpreter.get_input_details()), inputs, strict=True))
    fetches = [detail["index"] for detail in interpreter.get_output_details()]
    for index, value in feeds:
        interpreter.resize_tensor_input(index, value.shape)
    interpreter.allocate_tensors()

    def call():
        for index, value in feeds:
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in fetches]

    call()
    return call


def running(job):
    """Return the file's kind, and the calls of modelport and of LiteRT."""
    model, source = job.model(threads=1), open_source(job.case.model)
    data = bytes(source.store.read(source.name))
    if len(model.signatures) > 1:
        theirs = partial(
            Interpreter(model_content=data, num_threads=1).get_signature_runner(job.signature), **job.inputs
        )
    else:
        theirs = in_litert(data, [job.inputs[key] for key in model.signatures[job.signature].inputs])
    stored = model.summary()["quantization"]
    kind = "float" if all("float" in name for name in stored) else "8-bit"
    kind = "other" if "dynamic" in job.case.name or "int16" in job.case.name else kind
    return kind, [partial(model.run, job.inputs, signature=job.signature), theirs]


def writing(job):
    """Return LiteRT's calls on modelport's file and on the one from TensorFlow's converter."""
    theirs, ours = job.tflite(), job.export("ours.tflite", "tflite")
    order = job.model().signatures[job.signature].inputs
    return "CNN", [
        in_litert(ours.read_bytes(), [job.inputs[key] for key in order]),
        in_litert(theirs.read_bytes(), list(job.inputs.values())),
    ]


def compare(title, jobs, make_calls, seconds):
    print(f"{title:44}{'ours, ms':>10}{'theirs':>10}{'ratio':>7}")
    ratios = {}
    for job in jobs:
        try:
            kind, calls = make_calls(job)
        except (RuntimeError, ValueError, modelport.UnsupportedError) as error:
            print(f"{job.case.name:44}left out: {' '.join(str(error).split())[:70]}")
            continue
        ours, theirs = median_milliseconds(calls, seconds)
        for group in (f"{kind} models", f"{kind} models above 0.1 ms")[: 1 + (theirs > 0.1)]:
            ratios.setdefault(group, []).append(ours / theirs)
        print(f"{job.case.name:44}{ours:10.3f}{theirs:10.3f}{ours / theirs:7.2f}", flush=True)
    for kind, found in ratios.items():
        print(f"Geometric mean of {len(found)} {kind}: {statistics.geometric_mean(found):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seconds", type=float, default=1, help="for each model")
    parser.add_argument("--only", choices=["run", "write"])
    parser.add_argument("--work", type=Path, help="keeps the converted files between runs")
    arguments = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.path.append(str(CORPUS))
    from cases import all_cases
    from peers.jobs import Job

    with tempfile.TemporaryDirectory() as scratch:

        def jobs(group):
            chosen = (
                case for case in all_cases(CORPUS / group) if any(fnmatch(case.name, p) for p in arguments.patterns)
            )
            return (Job.of(case, arguments.work or Path(scratch)) for case in chosen)

        if arguments.only != "write":
            compare("modelport against LiteRT", jobs("tflite"), running, arguments.seconds)
        if arguments.only != "run":
            cnns = (job for job in jobs("cases") if job.is_cnn)
            compare("modelport's file against the converter's", cnns, writing, arguments.seconds)


if __name__ == "__main__":
    main()
