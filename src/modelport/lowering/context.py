"""What op functions may ask of the walk over the graph: constants, variables, tables and calls."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modelport.graph.dtypes import Array, DType
from modelport.graph.ir import FunctionRef, Graph, Node, Ref, Shape
from modelport.graph.weights import Weight
from modelport.steps.values import Complex, Value


@dataclass(frozen=True)
class Resource:
    """A handle to a variable or table. Which one is settled while lowering, so it never reaches ONNX."""

    name: str
    dtype: DType | None = None
    """Of a variable's contents, as is `shape`."""
    shape: Shape = None
    is_ref: bool = False
    """A TF1 variable: it stands for its contents wherever an op does not ask for a ref."""


@dataclass(frozen=True)
class Unusable:
    """What has no form in ONNX. Loops and branches keep such things for gradients, and only reading one is an error."""

    what: str

    shape = ()


class LoweringContext(ABC):
    """The state of the model at the node that is being lowered. An op function finds it as `b.lowering`."""

    def __init__(self, graph: Graph, tables: dict[str, Any]) -> None:
        self.graph = graph
        self.tables = tables
        """The lookup tables, which outlive a run, by resource name."""
        self.variables: dict[str, Any] = {}
        """What each variable holds at this point of the run. One that is absent still has its saved value."""
        self.stream_numbers = itertools.count()
        """Each random node takes one, so that no two draw the same numbers."""

    @abstractmethod
    def constant(self, contents: Array | Weight, dtype: DType | None = None) -> Value | Complex:
        """The value of a constant that the model's file holds."""

    @abstractmethod
    def read_variable(self, handle: Resource) -> Any:
        """What the variable holds now."""

    @abstractmethod
    def call(self, reference: FunctionRef, arguments: Sequence[Any]) -> list[Any]:
        """Lower the body of one of the graph's functions in place, and return its results."""

    @abstractmethod
    def run(self, nodes: Mapping[str, Node], feeds: Mapping[Ref, Any], fetches: Sequence[Ref]) -> list[Any]:
        """Lower these nodes in place, and return the fetched values."""

    def has_value(self, name: str) -> bool:
        return name in self.variables or name in self.graph.variables

    def contents(self, value: Any) -> Any:
        """`value` itself, or what it holds now if it is a TF1 variable."""
        return self.read_variable(value) if isinstance(value, Resource) and value.is_ref else value
