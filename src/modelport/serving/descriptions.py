"""Status and metadata, as TensorFlow Serving's protobuf messages, and as it prints them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from modelport.errors import printable
from modelport.graph.dtypes import tensorflow_name
from modelport.graph.ir import Signature, TensorSpec
from modelport.graph.tensor_proto import write_shape
from modelport.serving.messages import Message, new
from modelport.serving.versions import Status


def describe_status(statuses: Iterable[Status]) -> dict[str, Any]:
    return {
        "model_version_status": [
            {
                "version": str(status.number),
                "state": status.state,
                "status": {
                    "error_code": "UNKNOWN" if status.error and status.state == "END" else "OK",
                    "error_message": printable(status.error),
                },
            }
            for status in statuses
        ]
    }


def describe_metadata(name: str, version: int, signatures: Mapping[str, Signature]) -> dict[str, Any]:
    described = {
        key: {
            "inputs": {name: _tensor_info(spec) for name, spec in signature.inputs.items()},
            "outputs": {name: _tensor_info(spec) for name, spec in signature.outputs.items()},
            "method_name": signature.method,
            "defaults": {},
        }
        for key, signature in signatures.items()
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": described}},
    }


def signature_defs(signatures: Mapping[str, Signature]) -> Message:
    message = new("SignatureDefMap")
    for key, signature in signatures.items():
        definition = message.signature_def[key]
        definition.method_name = signature.method
        for infos, specs in ((definition.inputs, signature.inputs), (definition.outputs, signature.outputs)):
            for name, spec in specs.items():
                infos[name].CopyFrom(new("TensorInfo", name=spec.name, dtype=_tensor_info(spec)["dtype"]))
                write_shape(infos[name].tensor_shape, spec.shape)
    return message


def _tensor_info(spec: TensorSpec) -> dict[str, Any]:
    return {
        "dtype": "DT_INVALID" if spec.dtype is None else tensorflow_name(spec.dtype),
        "tensor_shape": {
            "dim": [{"size": str(-1 if size is None else size), "name": ""} for size in spec.shape or ()],
            "unknown_rank": spec.shape is None,
        },
        "name": spec.name,
    }
