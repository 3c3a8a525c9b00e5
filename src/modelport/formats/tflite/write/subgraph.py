"""A TFLite subgraph on its way to a file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modelport.graph.dtypes import INT32, Array, DType
from modelport.graph.ir import Shape
from modelport.graph.quantization import QuantParams


@dataclass(eq=False)
class LiteTensor:
    name: str
    dtype: DType
    shape: Shape
    const: Array | None = None
    params: QuantParams | None = None
    held_shape: Shape = None
    """For a variable's handle, the shape of its values."""

    @classmethod
    def of(cls, name: str, value: Any, dtype: DType | None = None) -> LiteTensor:
        """Return a constant. Python's integers are int32."""
        array = np.asarray(value, INT32 if dtype is None and not isinstance(value, np.ndarray | np.generic) else dtype)
        return cls(name, array.dtype, array.shape, array)


@dataclass(eq=False)
class LiteOperator:
    builtin: str
    inputs: list[LiteTensor | None]
    outputs: list[LiteTensor]
    options: dict[str, Any] = field(default_factory=dict)
    """By the schema's names. One that holds the index of a subgraph holds the subgraph itself here."""


@dataclass(eq=False)
class LiteSubgraph:
    name: str
    inputs: list[LiteTensor] = field(default_factory=list)
    outputs: list[LiteTensor] = field(default_factory=list)
    operators: list[LiteOperator] = field(default_factory=list)

    def callees(self) -> list[LiteSubgraph]:
        return [value for op in self.operators for value in op.options.values() if isinstance(value, LiteSubgraph)]

    def drop_dead_operators(self) -> None:
        """Keep the operators whose results are read, and those that may change state."""
        needed, kept = set[LiteTensor | None](self.outputs), []
        for operator in reversed(self.operators):
            if not operator.outputs or operator.builtin in ("IF", "WHILE") or not needed.isdisjoint(operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        self.operators = kept[::-1]
