"""A model's variables: those that ops open by name, and the tensors that hold a recurrent op's state."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modelport.formats.tflite.read.constants import Constants
from modelport.formats.tflite.read.container import OperatorEntry, SubgraphEntry
from modelport.formats.tflite.read.tensors import TensorEntry
from modelport.graph.building.builder import GraphBuilder, Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.names import Names
from modelport.graph.dtypes import FLOAT32, DType
from modelport.graph.weights import Weight


class Variables:
    """Finds each variable's type and first value, which the op that opens it does not state."""

    def __init__(self, subgraphs: Sequence[SubgraphEntry], constants: Constants) -> None:
        calls = [op.options for s in subgraphs for op in s.operators if op.name == "CALL_ONCE" and op.options]
        called = (call.member("init_subgraph_index", subgraphs, "subgraphs") for call in calls if _is_call(call))
        self.initializers: list[SubgraphEntry] = list(dict.fromkeys(called))
        """The subgraphs that run once, before any other."""
        self.first_values: dict[str, Weight] = {}
        self.first_assignments: set[OperatorEntry] = set()
        """The operators that `first_values` replaces. A saved copy can then start from other values."""
        self._constants = constants
        self._names = Names()
        self._resources: dict[tuple[str, str] | TensorEntry, str] = {}
        self._dtypes: dict[str, DType] = {}
        for subgraph in dict.fromkeys((*self.initializers, *subgraphs)):
            self._survey(subgraph)

    def handle(self, builder: GraphBuilder, container: str, name: str) -> Tensor:
        resource = self._resource((container, name), name)
        if resource not in self._dtypes:
            raise InexpressibleError("of a variable that is never given a value")
        return self._open(builder, resource)

    def of_tensor(self, builder: GraphBuilder, tensor: TensorEntry) -> Tensor:
        """Return the handle of a variable tensor, which starts as zeros."""
        resource = self._resource(tensor, tensor.name)
        if resource not in self._dtypes:
            zeros = np.zeros(tensor.sizes, FLOAT32)
            first = tensor.params.quantize(zeros, tensor.dtype) if tensor.params else zeros.astype(tensor.dtype)
            self._dtypes[resource], self.first_values[resource] = tensor.dtype, Weight.of(resource, first)
        return self._open(builder, resource)

    def _open(self, builder: GraphBuilder, resource: str) -> Tensor:
        shape = self.first_values[resource].shape if resource in self.first_values else None
        return builder.one("VarHandleOp", dtype=self._dtypes[resource], shape=shape, shared_name=resource)

    def _resource(self, key: tuple[str, str] | TensorEntry, wish: str) -> str:
        if key not in self._resources:
            self._resources[key] = self._names.fresh(wish or "variable")
        return self._resources[key]

    def _survey(self, subgraph: SubgraphEntry) -> None:
        handles: dict[TensorEntry | None, str] = {}
        for operator in subgraph.operators:
            options = operator.options
            handle, value = [*operator.inputs, *operator.outputs, None, None][:2]
            if operator.name == "VAR_HANDLE" and options and options.kind == "VarHandleOptions" and handle:
                name = options["shared_name"] or ""
                handles[handle] = self._resource((options["container"] or "", name), name)
            elif operator.name in ("ASSIGN_VARIABLE", "READ_VARIABLE") and handle in handles and value:
                resource = handles[handle]
                is_first = resource not in self._dtypes and subgraph in self.initializers
                self._dtypes.setdefault(resource, value.dtype)
                if is_first and value.data is not None and not operator.outputs:
                    self.first_values[resource] = self._constants.as_weight(value)
                    self.first_assignments.add(operator)


def _is_call(options: object) -> bool:
    return getattr(options, "kind", None) == "CallOnceOptions"
