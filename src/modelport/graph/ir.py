"""Graphs, nodes, functions and signatures. Nothing here changes once made: passes return new graphs.

An attribute's value is a bool, int, float, str (bytes decoded as UTF-8 with `surrogateescape`), NumPy dtype,
shape (a tuple with None for an unknown dimension, or None for an unknown rank), array or `Weight`,
`FunctionRef`, or a tuple of one of these. The op's schema says which. Defaults may be left out, and so may
the type and count attributes that follow from the inputs.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from modelport.graph.dtypes import Array, DType, name_of
from modelport.graph.schemas import OpSchema
from modelport.graph.weights import Weight

Shape: TypeAlias = tuple[int | None, ...] | None

DEFAULT_SIGNATURE = "serving_default"
PREDICT_METHOD = "tensorflow/serving/predict"

CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
BRANCH_OPS = frozenset({"If", "StatelessIf"})
CASE_OPS = frozenset({"Case", "StatelessCase"})
LOOP_OPS = frozenset({"While", "StatelessWhile"})

UNSUPPORTED_OP = "_Unsupported"
"""Stands for what a reader could not express, so that it fails only when an output needs it.

Its attributes are `what` ("layer PixelShuffle") and `remedy` (a sentence).
"""

EQUIVALENT_ATTR = "_equivalent"
"""On a call or an Identity: a `FunctionRef` naming a registered op that computes the same from the same inputs, faster.

Writers drop it, like every attribute that starts with an underscore, and keep the function's plain ops.
"""

KEEPS_REFS_ATTR = "_keeps_refs"
"""On a node made from TF1 control flow: a ref variable passes through it as the variable, not as its value."""


class Ref(NamedTuple):
    """One output of a node, by its flat position."""

    node: str
    output: int = 0

    @classmethod
    def parse(cls, name: str) -> Ref:
        """From `node` or `node:1`."""
        node, colon, output = name.rpartition(":")
        numbered = colon and output.isascii() and output.isdigit() and len(output) < 10
        # One string for each name: in a large graph, comparing copies of it misses the processor's cache.
        return cls(sys.intern(node), int(output)) if numbered else cls(sys.intern(str(name)))

    def __str__(self) -> str:
        return f"{self.node}:{self.output}"


@dataclass(frozen=True, slots=True)
class FunctionRef:
    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    control: tuple[str, ...] = ()
    """Nodes that must run first."""


@dataclass(frozen=True, eq=False)
class Function:
    """A body for calls, branches and loops. Call sites use call ops: a node's op never names a function."""

    name: str
    nodes: Mapping[str, Node]
    inputs: tuple[str, ...]
    """Placeholder nodes in `nodes`, in argument order."""
    outputs: tuple[Ref, ...]
    control_outputs: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: Mapping[str, Node]
    """In any order. A `Const` holds an array or a `Weight` as `value`, and is cast to its `dtype` if that differs."""
    functions: Mapping[str, Function] = field(default_factory=dict)
    variables: Mapping[str, Weight] = field(default_factory=dict)
    """Each saved variable's first value, by `resource_name` of its VarHandleOp or VariableV2."""
    initializers: tuple[str, ...] = ()
    """Nodes that run once, in this order, before anything else: they fill tables and unsaved variables."""
    assets: Mapping[str, Weight] = field(default_factory=dict)
    """The model's own files as uint8 vectors, by the name that its string constants hold. Ops read no others."""
    schemas: Mapping[str, OpSchema] = field(default_factory=dict)
    """What the file says of ops that TensorFlow's registry lacks."""
    onnx_header: bytes = b""
    """For a graph that was read from ONNX (see `onnx_nodes.py`), the serialized model without its graph."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output of a signature."""

    name: str
    """The tensor in the graph, as `node:0`."""
    dtype: DType | None
    """None only for an output whose type the file does not give."""
    shape: Shape
    """A tuple with None for each free dimension, or None if the rank is unknown."""
    scale: float | None = None
    """For a quantized tensor, the size of a step: the number `q` stands for `scale * (q - zero_point)`."""
    zero_point: int | None = None

    def __str__(self) -> str:
        return f"{'unknown' if self.dtype is None else name_of(self.dtype)} {shape_text(self.shape)}"


@dataclass(frozen=True)
class Signature:
    """One way to call a model: its inputs and its outputs by key, and TensorFlow Serving's name for the method."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    method: str = PREDICT_METHOD


def shape_text(shape: Shape) -> str:
    if shape is None:
        return "[any rank]"
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def resource_name(node: Node) -> str:
    """What identifies the variable or table that `node` opens."""
    name: str = node.attrs.get("shared_name") or node.name
    container = node.attrs.get("container")
    return f"{container}/{name}" if container else name


def constant_node(name: str, value: Array) -> Node:
    return Node(name, "Const", attrs={"value": value, "dtype": value.dtype})


def map_bodies(graph: Graph, change: Callable[[Mapping[str, Node]], Mapping[str, Node]]) -> Graph:
    """Return `graph` with `change` applied to its own nodes and to those of each function."""
    functions = {name: replace(function, nodes=change(function.nodes)) for name, function in graph.functions.items()}
    return replace(graph, nodes=change(graph.nodes), functions=functions)


def map_nodes(graph: Graph, change: Callable[[Node], Node]) -> Graph:
    """Return `graph` with `change` applied to every node, those in functions too. Names must stay."""
    return map_bodies(graph, lambda nodes: {name: change(node) for name, node in nodes.items()})
