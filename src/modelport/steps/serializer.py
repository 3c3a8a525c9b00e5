"""Blocks of steps as ONNX protobuf messages."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from modelport.errors import UnsupportedError
from modelport.graph.dtypes import INT64, STRING, Array, DType, name_of
from modelport.graph.ir import Shape
from modelport.steps.values import HOST, IR_VERSION, ML_DOMAIN, ML_OPSET, OPSET, Block, Step, Value

_UNREADABLE = re.compile(r"[^A-Za-z0-9_./-]")


def element_type(dtype: DType) -> int:
    if dtype.names or dtype.kind == "c":
        raise UnsupportedError(f"tensors of type {name_of(dtype)} are not supported here")
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def type_proto(dtype: DType, shape: Shape) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(element_type(dtype), shape)


def attribute(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, np.dtype):
        value = element_type(value)
    elif isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif isinstance(value, tuple | list) and not value:
        return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS)
    return helper.make_attribute(name, value)


class OnnxSerializer:
    """Writes one model. Every constant becomes an initializer of the outermost graph.

    With `handles`, strings are written as the int64 handles that it gives. `place` may take over a constant,
    by returning a tensor that refers to data held elsewhere.
    """

    def __init__(
        self,
        handles: Callable[[Array], Array] | None = None,
        place: Callable[[str, Array], onnx.TensorProto | None] | None = None,
    ) -> None:
        self.steps: list[Step] = []
        """By the number that ends the names of a step's node and of its outputs (`conv1/Relu__12_0`)."""
        self._handles = handles
        self._place = place
        self._names: dict[Value, str] = {}
        self._small_constants: dict[tuple[Any, ...], str] = {}
        self._initializers: list[onnx.TensorProto] = []
        self._domains = {"": OPSET}
        self._count = 0

    def model(self, block: Block, input_names: list[str], output_names: list[str]) -> onnx.ModelProto:
        self._names.update(zip(block.inputs, input_names, strict=True))
        graph = self._graph(block, output_names)
        graph.initializer.extend(self._initializers)
        opsets = [helper.make_opsetid(domain, version) for domain, version in self._domains.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="modelport")

    def _fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}.{self._count}"

    def _graph(self, block: Block, output_names: list[str]) -> onnx.GraphProto:
        made_here = {value for step in block.steps for value in step.outputs}
        copies = []
        for value, name in zip(block.outputs, output_names, strict=True):
            if value in made_here and value not in self._names:
                self._names[value] = name
            elif self._names.get(value) != name:
                copies.append((value, name))
        nodes = [self._node(step) for step in block.steps]
        nodes += [helper.make_node("Identity", [self._name(value)], [name]) for value, name in copies]
        inputs = [self._info(self._names[value], value) for value in block.inputs]
        outputs = [self._info(name, value) for value, name in zip(block.outputs, output_names, strict=True)]
        return helper.make_graph(nodes, self._fresh("graph"), inputs, outputs)

    def _info(self, name: str, value: Value) -> onnx.ValueInfoProto:
        dtype = INT64 if self._handles and value.dtype == STRING else value.dtype
        return helper.make_value_info(name, type_proto(dtype, value.shape))

    def _node(self, step: Step) -> onnx.NodeProto:
        assert step.op != HOST
        name = f"{_UNREADABLE.sub('_', step.origin[-80:])}__{len(self.steps)}"
        self.steps.append(step)
        node = onnx.NodeProto(op_type=step.op, name=name)
        if step.domain:
            node.domain = step.domain
            self._domains[step.domain] = ML_OPSET if step.domain == ML_DOMAIN else 1
        node.input.extend("" if value is None else self._name(value) for value in step.inputs)
        node.output.extend(self._names.setdefault(value, f"{name}_{i}") for i, value in enumerate(step.outputs))
        for key, value in step.attrs.items():
            node.attribute.append(attribute(key, self._subgraph(value) if isinstance(value, Block) else value))
        return node

    def _subgraph(self, block: Block) -> onnx.GraphProto:
        self._names.update((value, self._fresh("argument")) for value in block.inputs)
        return self._graph(block, [self._fresh("result") for _ in block.outputs])

    def _name(self, value: Value) -> str:
        if value not in self._names:
            assert value.const is not None, f"{value} is used outside the block that makes it"
            self._names[value] = self._constant(value.const)
        return self._names[value]

    def _constant(self, array: Array) -> str:
        if self._handles and array.dtype == STRING:
            array = self._handles(array)
        small = array.size <= 16 and array.dtype != STRING
        key = (array.dtype, array.shape, array.tobytes()) if small else None
        if key in self._small_constants:
            return self._small_constants[key]
        name = self._fresh("constant")
        if key:
            self._small_constants[key] = name
        placed = self._place(name, array) if self._place and not small else None
        self._initializers.append(tensor_proto(name, array) if placed is None else placed)
        return name


def tensor_proto(name: str, array: Array) -> onnx.TensorProto:
    if array.dtype == STRING:
        return onnx.TensorProto(
            name=name, data_type=onnx.TensorProto.STRING, dims=array.shape, string_data=array.ravel().tolist()
        )
    return onnx.TensorProto(name=name, data_type=element_type(array.dtype), dims=array.shape, raw_data=array.tobytes())


def node_proto(op: str, inputs: list[str], outputs: list[str], attrs: Mapping[str, Any]) -> onnx.NodeProto:
    node = onnx.NodeProto(op_type=op, input=inputs, output=outputs)
    node.attribute.extend(attribute(key, value) for key, value in attrs.items())
    return node
