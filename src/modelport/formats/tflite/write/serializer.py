"""Subgraphs as the bytes of a TFLite model."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from modelport.formats.flatbuffer import serialize
from modelport.formats.tflite.names import MODEL_IDENTIFIER
from modelport.formats.tflite.schema import VERSION, model_schema, options_table, type_name
from modelport.formats.tflite.write.subgraph import LiteOperator, LiteSubgraph, LiteTensor
from modelport.graph.building.names import Names
from modelport.graph.dtypes import STRING, UINT8, Array

_LAST_NARROW_CODE = 127


def serialize_model(signatures: Mapping[str, LiteSubgraph], metadata: Mapping[str, bytes], description: str) -> bytes:
    """Each signature's keys are the names of its subgraph's inputs and outputs."""
    subgraphs = list(signatures.values())
    for subgraph in subgraphs:
        subgraphs += [callee for callee in dict.fromkeys(subgraph.callees()) if callee not in subgraphs]
    tables = _Tables(subgraphs)
    written = [tables.subgraph(subgraph) for subgraph in subgraphs]
    definitions = []
    for index, (name, subgraph) in enumerate(signatures.items()):
        ends = {
            side: [{"name": x.name, "tensor_index": i} for x, i in zip(tensors, written[index][side], strict=True)]
            for side, tensors in (("inputs", subgraph.inputs), ("outputs", subgraph.outputs))
        }
        definitions.append({**ends, "signature_key": name, "subgraph_index": index})
    entries = [{"name": name, "buffer": tables.buffer(np.frombuffer(data, UINT8))} for name, data in metadata.items()]
    model = {
        "version": VERSION,
        "operator_codes": [_operator_code(*code) for code in tables.codes],
        "subgraphs": written,
        "description": description,
        "buffers": tables.buffers,
        "metadata": entries,
        "signature_defs": definitions,
    }
    return serialize(model_schema().pack("Model", model), MODEL_IDENTIFIER)


class _Tables:
    """The tables that subgraphs share. Equal constants share a buffer, and the first buffer is the empty one."""

    def __init__(self, subgraphs: Sequence[LiteSubgraph]) -> None:
        self.buffers: list[dict[str, Any]] = [{}]
        self.codes: dict[tuple[str, int], int] = {}
        self._subgraphs = {subgraph: index for index, subgraph in enumerate(subgraphs)}
        self._buffers: dict[bytes, int] = {}

    def buffer(self, data: Array) -> int:
        index = self._buffers.setdefault(hashlib.sha256(data.data).digest(), len(self.buffers))
        if index == len(self.buffers):
            self.buffers.append({"data": data})
        return index

    def subgraph(self, subgraph: LiteSubgraph) -> dict[str, Any]:
        inner = (x for operator in subgraph.operators for x in (*operator.inputs, *operator.outputs) if x)
        indices = {x: index for index, x in enumerate(dict.fromkeys([*subgraph.inputs, *subgraph.outputs, *inner]))}
        names = Names()
        return {
            "name": subgraph.name,
            "tensors": [self._tensor(x, names.fresh(x.name)) for x in indices],
            "inputs": [indices[x] for x in subgraph.inputs],
            "outputs": [indices[x] for x in subgraph.outputs],
            "operators": [self._operator(operator, indices) for operator in subgraph.operators],
        }

    def _tensor(self, x: LiteTensor, name: str) -> dict[str, Any]:
        shape = x.shape or ()
        tensor: dict[str, Any] = {
            "name": name,
            "type": type_name(x.dtype),
            "shape": [1 if size is None else size for size in shape],
            "shape_signature": [-1 if size is None else size for size in shape] if None in shape else None,
            "has_rank": x.shape is not None,
            "buffer": self.buffer(_encoded(x.const))
            if x.const is not None and (x.const.size or x.dtype == STRING)
            else 0,
        }
        if x.params:
            scale, zero_point = x.params.scale.reshape(-1), x.params.zero_point.reshape(-1)
            tensor["quantization"] = {"scale": scale, "zero_point": zero_point, "quantized_dimension": x.params.axis}
        return tensor

    def _operator(self, operator: LiteOperator, indices: Mapping[LiteTensor, int]) -> dict[str, Any]:
        code = operator.builtin, _version(operator)
        written: dict[str, Any] = {
            "opcode_index": self.codes.setdefault(code, len(self.codes)),
            "inputs": [indices[x] if x else -1 for x in operator.inputs],
            "outputs": [indices[x] for x in operator.outputs],
        }
        if table := options_table(operator.builtin):
            options = operator.options.items()
            numbered = {key: self._subgraphs[x] if isinstance(x, LiteSubgraph) else x for key, x in options}
            written |= {"builtin_options_type": table, "builtin_options": numbered}
        return written


def _encoded(values: Array) -> Array:
    if values.dtype != STRING:
        return np.ascontiguousarray(values).reshape(-1).view(UINT8)
    strings = values.ravel().tolist()
    offsets = accumulate(map(len, strings), initial=4 * (len(strings) + 2))
    return np.frombuffer(np.array([len(strings), *offsets], "<i4").tobytes() + b"".join(strings), UINT8)


def _operator_code(builtin: str, version: int) -> dict[str, Any]:
    number = model_schema().enums["BuiltinOperator"].index(builtin)
    return {"deprecated_builtin_code": min(number, _LAST_NARROW_CODE), "builtin_code": builtin, "version": version}


def _version(operator: LiteOperator) -> int:
    """Return the version that has the options in use, so that an older runtime refuses what it would get wrong."""
    builtin, options, inputs = operator.builtin, operator.options, operator.inputs
    if builtin == "DEQUANTIZE":
        return 5 if inputs[0] and inputs[0].params else 3
    if builtin == "TRANSPOSE_CONV":
        return 4 if options.get("fused_activation_function") else 3 if len(inputs) > 3 else 1
    if builtin.startswith("RESIZE"):
        return 3 if options["half_pixel_centers"] or (options["align_corners"] and "NEAREST" in builtin) else 1
    if builtin == "DEPTHWISE_CONV_2D":
        return 2 if max(options["dilation_h_factor"], options["dilation_w_factor"]) > 1 else 1
    for option, version in (("keep_num_dims", 5), ("batch_dims", 5), ("ellipsis_mask", 6), ("new_axis_mask", 6)):
        if options.get(option):
            return version
    return 2 if builtin == "BROADCAST_TO" else 1
