"""Shape inference on the backend that runs models. Formats and tasks get it from here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from modelport.errors import ModelportError, UnsupportedError
from modelport.graph.building.facts import TensorFacts
from modelport.graph.dtypes import FLOAT32, Array, DType
from modelport.graph.ir import Graph, Node, Ref, Shape, TensorSpec
from modelport.graph.passes.frames import make_functional
from modelport.graph.traversal import enforce_expansion, ordered
from modelport.graph.weights import Weight
from modelport.limits import Limits
from modelport.lowering.custom import CustomOp, registered_ops
from modelport.lowering.inference import Inference, InferredTensor
from modelport.lowering.walk import MissingOpError
from modelport.runtime.ort.as_is import infer_types
from modelport.runtime.ort.backend import BACKEND
from modelport.steps.values import NotKnownError, Value


def infer_facts(
    graph: Graph, limits: Limits | None = None, custom_ops: Mapping[str, CustomOp] | None = None
) -> dict[Ref, InferredTensor]:
    """What is known of the top-level tensors whatever the inputs are. It never fails.

    Tensors inside TF1 loops and conditionals, and those of unknown type, have no entry.
    """
    if graph.onnx_header:
        return {Ref(name): InferredTensor(*fact) for name, fact in infer_types(graph).items()}
    with suppress(ModelportError):
        graph = make_functional(graph)  # Failing that, frame ops are just more ops of which nothing is known.
    return Inference(graph, limits or Limits(), BACKEND, custom_ops).facts()


class _RecordingInference(Inference):
    reads_weights = False

    def __init__(self, graph: Graph, limits: Limits) -> None:
        super().__init__(graph, limits, BACKEND, registered_ops)
        self.nodes: list[Node] = []

    def lower(self, node: Node, inputs: Sequence[Any]) -> list[Any]:
        self.nodes.append(node)
        return super().lower(node, inputs)

    def constant(self, contents: Array | Weight, dtype: DType | None = None) -> Any:
        # A local flag or axis is read, since it may decide a branch.
        self.reads_weights = contents.dtype.kind in "biu"
        return super().constant(contents, dtype)


def lowered_ops(graph: Graph, inputs: Iterable[TensorSpec], fetches: Sequence[Ref], limits: Limits) -> list[Node]:
    """The nodes that a run may reach, which leaves out branches that are never taken. A graph's faults are errors."""
    specs = {Ref.parse(spec.name): spec for spec in inputs}
    enforce_expansion(graph, ordered(graph.nodes, [ref.node for ref in fetches if ref not in specs], specs), limits)
    inference = _RecordingInference(make_functional(graph, fetches, (), specs), limits)
    feeds = {ref: inference.unknown(spec.dtype or FLOAT32, spec.shape) for ref, spec in specs.items()}
    try:
        inference.run(inference.graph.nodes, feeds, fetches)
    except MissingOpError as error:
        raise UnsupportedError(f"the op {error} is not defined") from None
    return inference.nodes


@dataclass(frozen=True)
class _LoweredFacts:
    shape: Shape
    value: Any
    """What lowering made of the tensor, or None for a list or a resource whose origin is not known."""

    @property
    def const(self) -> Array | None:
        return self.value.const if isinstance(self.value, Value) else None


class BuilderInference:
    """The `ShapeInference` of a builder whose functions and variables are those of `graph`. It reads no weight."""

    def __init__(self, graph: Graph, limits: Limits) -> None:
        self._lowering = Inference(graph, limits, BACKEND, registered_ops)
        self._lowering.reads_weights = False

    def defines(self, op: str) -> bool:
        return op in registered_ops

    def unknown(self, dtype: DType, shape: Shape) -> TensorFacts:
        return _LoweredFacts(shape, self._lowering.unknown(dtype, shape))

    def outputs(
        self, node: Node, inputs: Sequence[TensorFacts], types: Sequence[DType] | None
    ) -> list[tuple[DType, TensorFacts]] | None:
        arguments = [facts.value if isinstance(facts, _LoweredFacts) else None for facts in inputs]
        if any(argument is None for argument in arguments):
            return None
        try:
            values = self._lowering.lower(node, arguments)
        except (MissingOpError, NotKnownError):  # The run will know more, or list what is missing.
            if types is None:
                return None
            values = [self._lowering.unknown(dtype, None) for dtype in types]
        except UnsupportedError:
            return None
        return [
            (dtype, _LoweredFacts(() if dtype.names else value.shape, value))
            for dtype, value in zip(types or [value.dtype for value in values], values, strict=False)
        ]
