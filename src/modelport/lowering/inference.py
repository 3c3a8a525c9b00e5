"""Shape inference, by lowering into a block that is never run. `runtime.inference` gives it ready to use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from modelport.errors import ModelportError
from modelport.graph.dtypes import Array, DType
from modelport.graph.ir import Ref, Shape
from modelport.graph.traversal import called_functions, enforce_expansion, ordered
from modelport.graph.types import typed_nodes
from modelport.graph.weights import Weight
from modelport.lowering.context import Resource
from modelport.lowering.walk import Lowering, MissingOpError
from modelport.steps.values import Complex, Value

_MOST_ELEMENTS_READ = 1024
"""Weights this small may be shapes and axes, which TF.js stores like any other."""


@dataclass(frozen=True)
class InferredTensor:
    """What is known of a tensor whatever the inputs are. `const` is its contents, if those are known too."""

    dtype: DType
    shape: Shape
    const: Array | None = None
    is_tensor: bool = True
    """False for what only has a tensor's type, such as the flow of a TensorArray."""


class Inference(Lowering):
    """A lowering that only wants types and shapes. It takes variables and large or remote weights as unknown."""

    reads_weights = True

    def unknown(self, dtype: DType, shape: Shape) -> Value | Complex | None:
        """A tensor of which only this is known. A handle or a list has no such form, and gives None."""
        if dtype.names:
            return None
        if dtype.kind == "c":
            return Complex(*(self.builder.value(np.finfo(dtype).dtype, shape) for _ in "ri"))
        return self.builder.value(dtype, shape)

    def constant(self, contents: Array | Weight, dtype: DType | None = None) -> Any:
        if isinstance(contents, Weight):
            cheap = self.reads_weights and contents.size <= _MOST_ELEMENTS_READ and contents.fetch_together is None
            if not cheap:
                return self.unknown(contents.dtype if dtype is None else dtype, contents.shape)
        return super().constant(contents, dtype)

    def read_variable(self, handle: Resource) -> Any:
        declared = self.variables.get(handle.name, self.graph.variables.get(handle.name, handle))
        return self.unknown(declared.dtype, declared.shape)

    def facts(self) -> dict[Ref, InferredTensor]:
        """What is known of each top-level tensor of the graph. A tensor that cannot be lowered has no shape."""
        graph = self.graph
        types = typed_nodes(graph.nodes, graph.schemas)[1]
        values: dict[Ref, Any] = {}
        for node in ordered(graph.nodes, graph.nodes):
            inputs = [values.get(ref) for ref in node.inputs]
            outputs: list[Any] = []
            if node.op.startswith("Placeholder") and Ref(node.name) in types:
                outputs = [self.unknown(types[Ref(node.name)], node.attrs.get("shape"))]
            elif all(value is not None for value in inputs):
                try:
                    if any(called_functions(node)):
                        enforce_expansion(graph, [node], self.builder.limits)
                    outputs = self.lower(node, inputs)
                except (ModelportError, MissingOpError):
                    outputs = []
            while (ref := Ref(node.name, len(outputs))) in types:
                outputs.append(self.unknown(types[ref], None))
            values.update((Ref(node.name, index), value) for index, value in enumerate(outputs))
        facts = {ref: InferredTensor(dtype, None) for ref, dtype in types.items()}
        for ref, found in values.items():
            value = self.contents(found)
            if isinstance(value, Value | Complex):
                facts[ref] = InferredTensor(value.dtype, value.shape, value.const if isinstance(value, Value) else None)
            elif value is not None and ref in facts:
                facts[ref] = InferredTensor(facts[ref].dtype, None, is_tensor=False)
        return facts
