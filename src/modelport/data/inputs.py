"""Matches the names and arrays that a caller gives to the tensors of a model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelport.errors import InputError, UnsupportedError, closest, listing
from modelport.formats.package import Package
from modelport.graph.casting import cast_harmlessly
from modelport.graph.dtypes import FLOAT32, Array
from modelport.graph.ir import DEFAULT_SIGNATURE, Graph, Ref, Signature, TensorSpec, shape_text
from modelport.graph.schemas import find_schema
from modelport.graph.signatures import choose_signature
from modelport.graph.traversal import ordered, reachable
from modelport.graph.types import typed_nodes
from modelport.runtime.options import Request

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")


class UnknownTensorError(InputError):
    """No tensor at the top of the graph has this name."""


@dataclass(frozen=True)
class ResolvedCall:
    """One way of calling a model, with its names matched to tensors, so that later calls can skip that."""

    request: Request
    specs: tuple[tuple[str, TensorSpec], ...]
    output_names: tuple[str, ...]

    def convert(self, values: Iterable[Any]) -> list[Array]:
        return [as_input(name, spec, value) for (name, spec), value in zip(self.specs, values, strict=True)]


def runnable_graph(package: Package) -> Graph:
    """The package's graph. One that has none cannot be run, and the error says why."""
    if package.graph is None:
        raise UnsupportedError(f"this {package.format} model cannot be run: {package.why_not_runnable}")
    return package.graph


def from_table(package: Package, table: Any, signature_name: str | None) -> Any:
    """A DataFrame's columns for the inputs of their names. A model's only input may also take all of it."""
    keys = package.signatures[choose_signature(package.signatures, signature_name)].inputs
    names = list(table.column_names if hasattr(table, "column_names") else table.columns)
    if len(keys) == 1 and keys.keys().isdisjoint(names):
        return table
    if twice := [key for key in keys if names.count(key) > 1]:
        raise InputError(f"the table has several columns called {listing(twice)}")
    return {key: np.asarray(table[key]) for key in keys if key in names}


def resolve_call(
    package: Package, inputs: tuple[str, ...] | None, signature_name: str | None, outputs: tuple[str, ...] | None
) -> ResolvedCall:
    """Match names to tensors. `inputs` is None for a bare array, and `outputs` is None for the signature's own."""
    graph = runnable_graph(package)
    if package.signatures or signature_name is not None or outputs is None:
        signature = package.signatures[choose_signature(package.signatures, signature_name)]
    else:
        signature = Signature({}, {})
    if inputs is None:
        if len(signature.inputs) != 1:
            raise InputError(f"the model's inputs are {_describe(signature.inputs)}", remedy="Pass them as a dict.")
        inputs = tuple(signature.inputs)
    outputs = tuple(signature.outputs) if outputs is None else outputs
    if not outputs:
        raise InputError("no outputs were asked for", remedy="Name some with outputs=.")

    feeds = [find_tensor(graph, signature.inputs, name, "input", signature_name) for name in inputs]
    fetches = [find_tensor(graph, signature.outputs, name, "output", signature_name) for name in outputs]
    if len(set(feeds)) < len(feeds):
        twins = [name for name, ref in zip(inputs, feeds, strict=True) if feeds.count(ref) > 1]
        raise InputError(f"the inputs {listing(twins)} name the same tensor", remedy="Give it once.")
    declared = {Ref.parse(spec.name): (key, spec) for key, spec in signature.inputs.items()}
    _require_inputs(graph, set(feeds), fetches, declared)
    specs = [declared[ref][1] if ref in declared else spec_of(graph, ref) for ref in feeds]
    return ResolvedCall(Request(tuple(feeds), tuple(fetches)), tuple(zip(inputs, specs, strict=True)), outputs)


def _describe(specs: Mapping[str, TensorSpec]) -> str:
    return ", ".join(f"{key!r} ({spec})" for key, spec in specs.items()) or "none"


def find_tensor(
    graph: Graph, specs: Mapping[str, TensorSpec], name: str, role: str, signature: str | None = None
) -> Ref:
    """The tensor that `name` means: a key of `specs`, a node's name, or `node:1`. Errors call it a `role`."""
    if name in specs:
        return Ref.parse(specs[name].name)
    ref = Ref(name) if name in graph.nodes else Ref.parse(str(name))
    if (own := f"{signature}/{ref.node}") in graph.nodes and signature not in (None, DEFAULT_SIGNATURE):
        ref = Ref(own, ref.output)  # See `open_calls`.
    if ref.node not in graph.nodes:
        bodies = (node for node in reachable(graph, graph.nodes) if graph.nodes.get(node.name) is not node)
        if any(node.name == ref.node for node in bodies):
            raise UnknownTensorError(f"{name!r} is inside a loop or a branch, so it has no one value to be an {role}")
        # A layer's name is a part of the names of its nodes, of which the last is its result.
        scope = re.compile(rf"(^|/){re.escape(ref.node)}(_\d+)*/")
        computed = (x for x in ordered(graph.nodes, graph.nodes) if x.inputs and x.op != "ReadVariableOp")
        scoped = [x.name for x in computed if scope.search(x.name)]
        raise UnknownTensorError(
            f"the model has no {role} {name!r}. Its {role}s are {_describe(specs)}; "
            f"the closest node names are {listing(scoped[:-6:-1]) if scoped else closest(str(name), graph.nodes)}"
        )
    node = graph.nodes[ref.node]
    schema = find_schema(node.op)
    if schema and not any(output.is_list for output in schema.outputs) and ref.output >= len(schema.outputs):
        raise InputError(f"node {node.name!r} ({node.op}) has no output {ref.output}")
    return ref


def _require_inputs(
    graph: Graph, fed: set[Ref], fetches: list[Ref], declared: Mapping[Ref, tuple[str, TensorSpec]]
) -> None:
    needed = ordered(graph.nodes, [ref.node for ref in fetches if ref not in fed], fed)
    unfed = [Ref(node.name) for node in needed if node.op in PLACEHOLDERS]
    if unfed:
        missing = dict(declared.get(ref) or (ref.node, spec_of(graph, ref)) for ref in unfed)
        raise InputError(f"missing input{'s' * (len(missing) > 1)}: {_describe(missing)}")


def spec_of(graph: Graph, ref: Ref) -> TensorSpec:
    node = graph.nodes[ref.node]
    if node.op.startswith("Placeholder"):
        return TensorSpec(str(ref), node.attrs.get("dtype"), node.attrs.get("shape"))
    if graph.onnx_header:
        from modelport.runtime.ort.as_is import infer_types

        return TensorSpec(str(ref), infer_types(graph).get(ref.node, (None, None))[0], None)
    return TensorSpec(str(ref), typed_nodes(graph.nodes, graph.schemas)[1].get(ref), None)


def as_input(name: str, spec: TensorSpec, value: Any) -> Array:
    """`value` as an array of the input's type, or an InputError if its values or its shape do not fit."""
    ready = type(value) is np.ndarray and value.dtype == spec.dtype and value.dtype.kind != "O"
    array: Array = value if ready else cast_harmlessly(value, spec.dtype, f"input {name!r}")
    shape = spec.shape
    if shape is None or shape == array.shape:
        return array
    if not _fits(array.shape, shape):
        if array.ndim == 1 and shape[1:] == (1,) and _fits((*array.shape, 1), shape):  # A table's column.
            return array[:, None]
        unbatched = shape[:1] in ((1,), (None,)) and _fits(array.shape, shape[1:])
        raise InputError(
            f"input {name!r} must have shape {shape_text(shape)}, but has {shape_text(array.shape)}",
            remedy="Add the batch dimension: x[None]" if unbatched else "",
        )
    return array


def dequantized(arrays: Mapping[str, Array], specs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    """The outputs as the real numbers that they stand for."""
    scaled = {key: (spec.scale, spec.zero_point or 0) for key, spec in specs.items() if spec.scale and key in arrays}
    return {**arrays, **{key: (arrays[key].astype(FLOAT32) - zero) * scale for key, (scale, zero) in scaled.items()}}


def _fits(actual: tuple[int, ...], declared: tuple[int | None, ...]) -> bool:
    return len(actual) == len(declared) and all(d is None or d == a for a, d in zip(actual, declared, strict=True))
