"""Runs a written graph model in TF.js, where Node and the package `@tensorflow/tfjs` are installed."""

from __future__ import annotations

import json
import shutil
import subprocess
import weakref
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from modelport.errors import UnsupportedError, printable
from modelport.formats.base import TargetRuntime
from modelport.formats.package import Package
from modelport.graph.dtypes import STRING, Array, DType

_HELD_AS = {"b": "bool", "c": "complex64", "i": "int32", "u": "int32"}


def start(package: Package, path: Path) -> TargetRuntime | None:
    if (node := shutil.which("node")) is None:
        return None
    command = [node, str(Path(__file__).with_suffix(".js")), str(path)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    requests, answers = process.stdin, process.stdout
    assert requests and answers

    def run(signature: str, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        outputs = package.signatures[signature].outputs
        request = {"inputs": {key: _encoded(array) for key, array in inputs.items()}, "outputs": list(outputs)}
        with suppress(BrokenPipeError):  # There is then no answer either.
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
        answer = json.loads(answers.readline() or '{"error": "Node ended without an answer"}')
        if "error" in answer:
            cause = f"TF.js cannot run the written model, so it was discarded: {printable(answer['error'][:500])}"
            raise UnsupportedError(cause, remedy="Fix the inputs' sizes with --input-shape, or write another format.")
        return {
            key: _decoded(tensor, outputs[key].dtype) for key, tensor in zip(outputs, answer["outputs"], strict=True)
        }

    weakref.finalize(run, _stop, process)
    version = answers.readline()
    return TargetRuntime(f"TF.js {printable(json.loads(version))}", run) if version else None


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()


def _encoded(array: Array) -> dict[str, Any]:
    if array.dtype == STRING:
        return {"dtype": "string", "shape": array.shape, "data": [b64encode(item).decode() for item in array.flat]}
    held = array.astype(_HELD_AS.get(array.dtype.kind, "float32"))
    return {"dtype": held.dtype.name, "shape": held.shape, "data": b64encode(held.tobytes()).decode()}


def _decoded(tensor: Mapping[str, Any], dtype: DType | None) -> Array:
    if tensor["dtype"] == "string":
        return np.array(list(map(b64decode, tensor["data"])), STRING).reshape(tensor["shape"])
    array = np.frombuffer(b64decode(tensor["data"]), tensor["dtype"]).reshape(tensor["shape"])
    return array if dtype is None else array.astype(dtype)
