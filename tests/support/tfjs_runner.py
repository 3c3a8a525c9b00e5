"""Runs written graph models in the real TF.js, many in one Node process."""

import json
import subprocess
from base64 import b64decode, b64encode

import numpy as np

from support.needs import ROOT, node_modules


def as_tfjs_holds(array):
    array = np.asarray(array, object if isinstance(array, bytes) else None)
    return array.astype({"b": bool, "O": object, "i": np.int32, "u": np.int32}.get(array.dtype.kind, np.float32))


def job(folder, inputs, outputs, backends=("cpu",)):
    tensors = {key: _encode(as_tfjs_holds(array)) for key, array in inputs.items()}
    return {"folder": str(folder), "inputs": tensors, "outputs": list(outputs), "backends": list(backends)}


def run_jobs(scratch, jobs):
    """For each job and backend, the output arrays or TF.js's error message."""
    node_modules()
    places = sorted((backend, index) for index, job in enumerate(jobs) for backend in job["backends"])
    results = [{} for _ in jobs]
    while places:
        (scratch / "jobs.json").write_text(
            json.dumps([{**jobs[index], "backend": backend} for backend, index in places])
        )
        command = ["node", ROOT / "tests/node/run_graphs.js", scratch / "jobs.json"]
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=300).stdout.splitlines()
        assert lines
        for result in map(json.loads, lines):
            backend, index = places.pop(0)
            results[index][backend] = result.get("error") or list(map(_decode, result["outputs"]))
    return results


def _encode(array):
    if array.dtype == object:
        return {"dtype": "string", "shape": array.shape, "data": [item.decode() for item in array.flat]}
    return {"dtype": array.dtype.name, "shape": array.shape, "data": b64encode(array.tobytes()).decode()}


def _decode(tensor):
    if tensor["dtype"] == "string":
        return np.array([item.encode() for item in tensor["data"]], object).reshape(tensor["shape"])
    return np.frombuffer(b64decode(tensor["data"]), tensor["dtype"]).reshape(tensor["shape"])
