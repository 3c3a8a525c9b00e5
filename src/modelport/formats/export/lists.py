"""Turns each TensorList and TensorArray into a tensor with a row for each element, for a target without lists.

Where the elements' sizes are not known beforehand, the tensor starts with no data and is filled out by the first write.
Elements of different sizes then make the run fail. A list that is only concatenated may have such elements: its tensor
holds all their rows, each flattened and followed by the index of its element.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from modelport.formats.export.refusals import Refusals
from modelport.formats.export.simplifying import without_identities
from modelport.graph.building.builder import Tensor
from modelport.graph.building.facts import NOTHING_KNOWN, InexpressibleError
from modelport.graph.building.names import Names
from modelport.graph.building.rewriter import Rewrite, RuleSet, rewrite_nodes
from modelport.graph.dtypes import FLOAT32, INT32, INT64, DType, zero_of
from modelport.graph.ir import Graph, Node, Ref, Shape
from modelport.graph.passes.flows import DisjointSets, Place, flows_through
from modelport.graph.schemas import find_schema
from modelport.graph.shapes import merged_shape
from modelport.graph.traversal import all_nodes, used_outputs
from modelport.graph.types import typed_nodes, with_types
from modelport.graph.weights import Weight
from modelport.limits import Limits
from modelport.runtime.inference import infer_facts

_LIST_ARGUMENTS = ("input_handle", "output_handle", "flow", "flow_in", "flow_out")
_READERS = ("Concat", "Gather", "GetItem", "Length", "PopBack", "Read", "Size", "Stack")
_RULES = RuleSet()


@dataclass
class _ListKind:
    """What the ops on one list say of it."""

    dtype: DType = INT32
    element_shape: Shape = None
    grows: bool = False
    readers: set[str] = field(default_factory=set)
    """Which of `_READERS` read it. A loop that was traced for training also fills lists that nothing reads."""

    @property
    def is_ragged(self) -> bool:
        return self.readers == {"Concat"} and None in (self.element_shape or (None,))[:1]

    def row_shape(self) -> list[int]:
        """The shape of an element without its first axis."""
        sizes = [size for size in (self.element_shape or ())[1:] if size is not None]
        if (
            not self.element_shape
            or len(sizes) < len(self.element_shape) - 1
            or self.dtype not in (FLOAT32, INT32, INT64)
        ):
            raise InexpressibleError("on elements of unknown shape, or that are not numbers")
        return sizes


def with_dense_lists(graph: Graph, limits: Limits, refusals: Refusals) -> Graph:
    if not any(node.op in _RULES for node in all_nodes(graph)):
        return graph
    lists = _Lists(graph, limits)

    def rewritten(scope: str, nodes: Mapping[str, Node]) -> dict[str, Node]:
        nodes, types = typed_nodes(nodes, graph.schemas)
        names, used = Names(nodes), used_outputs(nodes)

        def type_of(ref: Ref, old: DType | None) -> DType | None:
            kind = lists.kind((scope, ref))
            return old if kind is None else kind.dtype if kind.readers else INT32

        def begin(node: Node) -> Rewrite | None:
            dtypes = [type_of(ref, types.get(ref)) for ref in node.inputs]
            known = [(dtype, NOTHING_KNOWN) for dtype in dtypes if dtype is not None]
            return Rewrite(node, names, known, used.get(node.name, ())) if len(known) == len(dtypes) else None

        def apply(rule: Any, r: Rewrite, *inputs: Any) -> Any:
            kind = lists.kind((scope, next(_list_refs(r.node))))
            assert kind is not None
            if kind.readers:
                return rule(r, kind, *inputs)
            return [r.constant(0) for _ in range(1 + (r.node.op == "TensorArrayV3"))]

        def retyped(node: Node) -> Node:
            if "Tout" in node.attrs and isinstance(node.attrs["Tout"], tuple):
                results = tuple(type_of(Ref(node.name, i), old) for i, old in enumerate(node.attrs["Tout"]))
                return replace(node, attrs={**node.attrs, "Tout": results})
            if node.op == "Placeholder" and scope and "dtype" in node.attrs:
                return replace(node, attrs={"dtype": type_of(Ref(node.name), node.attrs["dtype"])})
            return node

        nodes = {name: retyped(node) for name, node in nodes.items()}
        return rewrite_nodes(nodes, {op: partial(apply, rule) for op, rule in _RULES.items()}, begin, refusals.add)

    functions = {name: replace(f, nodes=rewritten(name, f.nodes)) for name, f in graph.functions.items()}
    return with_types(replace(graph, nodes=rewritten("", graph.nodes), functions=functions))


def _list_refs(node: Node) -> Iterator[Ref]:
    """Yield the inputs and outputs of a list op that are the list. A TensorArray's contents travel in its flow."""
    schema = find_schema(node.op)
    assert schema is not None
    outputs = [Ref(node.name, index) for index in range(len(schema.outputs))]
    for argument, ref in (*zip(schema.inputs, node.inputs, strict=False), *zip(schema.outputs, outputs, strict=True)):
        if argument.name in _LIST_ARGUMENTS or (argument.name == "handle" and "TensorList" in node.op):
            yield ref


class _Lists:
    """Finds the tensors that are one list as it changes, in all of a graph's bodies."""

    def __init__(self, graph: Graph, limits: Limits) -> None:
        scopes = {"": graph.nodes} | {name: function.nodes for name, function in graph.functions.items()}
        self._groups, self._kinds = DisjointSets(), dict[Place, _ListKind]()
        for scope, nodes in scopes.items():
            for node in nodes.values():
                places = [(scope, ref) for ref in _list_refs(node)] if node.op in _RULES else []
                for first, second in (*flows_through(scope, node, graph.functions), *zip(places, places[1:])):  # noqa: B905, RUF007
                    self._groups.join(first, second)
        shapes = {ref: fact.shape for ref, fact in infer_facts(graph, limits).items()}
        for scope, nodes in scopes.items():
            users = [name for name, node in nodes.items() if node.op in _RULES]
            direct = without_identities(nodes, users)
            for name in users:
                kind = self._kinds.setdefault(self._groups.find((scope, next(_list_refs(nodes[name])))), _ListKind())
                _learn(kind, direct[name], direct, {} if scope else shapes)
                if nodes[name].op == "TensorArrayV3":  # Its handle means nothing, so it becomes an unused number.
                    self._kinds[self._groups.find((scope, Ref(name)))] = _ListKind()

    def kind(self, place: Place) -> _ListKind | None:
        return self._kinds.get(self._groups.find(place))


def _learn(kind: _ListKind, node: Node, nodes: Mapping[str, Node], shapes: Mapping[Ref, Shape]) -> None:
    attrs, schema = node.attrs, find_schema(node.op)
    assert schema is not None
    kind.dtype = attrs.get("element_dtype", attrs.get("dtype", kind.dtype))
    kind.readers.update(word for word in _READERS if word in node.op)
    kind.grows |= bool(attrs.get("dynamic_size") or attrs.get("resize_if_index_out_of_bounds"))
    found: list[Shape] = [attrs.get("element_shape")]
    for argument, ref in zip(schema.inputs, node.inputs, strict=False):
        if argument.name == "element_shape" and nodes[ref.node].op == "Const":
            value = nodes[ref.node].attrs["value"]
            sizes = value.read() if isinstance(value, Weight) else value
            found.append(tuple(None if size < 0 else size for size in sizes.tolist()) if sizes.ndim == 1 else None)
    if "Stack" in node.op or "Gather" in node.op:
        found.append((shape := shapes.get(Ref(node.name))) and shape[1:])
    if "Concat" in node.op:
        tails = attrs.get("element_shape_except0"), (shape := shapes.get(Ref(node.name))) and shape[1:]
        found += [(None, *tail) for tail in tails if tail is not None]
    for shape in found:
        kind.element_shape = merged_shape(kind.element_shape, shape)


def _length(r: Rewrite, items: Tensor) -> Tensor:
    return r.one("Shape", items).item(0)


def _blank(r: Rewrite, kind: _ListKind, count: Any) -> Tensor:
    if kind.is_ragged:
        return r.constant(np.zeros((0, math.prod(kind.row_shape()) + 1), kind.dtype))
    if kind.element_shape is None:
        raise InexpressibleError("with elements of unknown rank, which input_shapes= may settle")
    if kind.dtype.names:
        raise InexpressibleError("of lists")
    return r.one("Fill", [count, *(size or 0 for size in kind.element_shape)], zero_of(kind.dtype))


def _written(r: Rewrite, kind: _ListKind, items: Tensor, index: Tensor, item: Tensor, grows: bool) -> Tensor:
    if kind.is_ragged:
        others = r.one("Where", r.one("NotEqual", _row_indices(r, items), index)).reshape([-1])
        rows = r.one("PadV2", item.reshape([-1, math.prod(kind.row_shape())]), [[0, 0], [0, 1]], index.cast(kind.dtype))
        return r.concat(_elements(r, items, others), rows)
    old = _length(r, items)
    count = r.one("Maximum", old, index + 1) if grows else old
    shape = r.concat([count], r.one("Shape", item))
    if grows or kind.element_shape is None or None in kind.element_shape:
        filled = old * r.one("Minimum", r.one("Size", items), 1)
        zeros = r.one("Fill", [(count - filled) * r.one("Size", item)], zero_of(kind.dtype))
        items = r.concat(items.reshape([-1]), zeros).reshape(shape)
    before = r.one("StridedSlice", items, [0], [index], [1])
    after = r.one("StridedSlice", items, [index + 1], [0], [1], end_mask=1)
    return r.concat(before, item.expand(0), after).reshape(shape)  # An index outside the list makes this fail.


@_RULES.rule("TensorListReserve")
def reserve(r: Rewrite, kind: _ListKind, element_shape: Tensor, count: Tensor) -> Tensor:
    return _blank(r, kind, count)


@_RULES.rule("EmptyTensorList")
def empty(r: Rewrite, kind: _ListKind, element_shape: Tensor, most: Tensor) -> Tensor:
    return _blank(r, kind, 0)


@_RULES.rule("TensorArrayV3")
def array(r: Rewrite, kind: _ListKind, count: Tensor) -> list[Tensor]:
    # An array that is only ever scattered into needs no rank here.
    return [
        r.constant(0),
        _blank(r, kind if kind.is_ragged else replace(kind, element_shape=kind.element_shape or ()), count),
    ]


@_RULES.rule("TensorListFromTensor", "TensorListStack")
def unchanged(r: Rewrite, kind: _ListKind, items: Tensor, element_shape: Tensor) -> Tensor:
    if kind.is_ragged:
        raise InexpressibleError("for a list that is concatenated")
    return items


@_RULES.rule("TensorListSetItem")
def set_item(r: Rewrite, kind: _ListKind, items: Tensor, index: Tensor, item: Tensor) -> Tensor:
    return _written(r, kind, items, index, item, kind.grows)


@_RULES.rule("TensorListPushBack")
def push_back(r: Rewrite, kind: _ListKind, items: Tensor, item: Tensor) -> Tensor:
    index = r.one("Max", r.concat(_row_indices(r, items), [-1]), 0) + 1 if kind.is_ragged else _length(r, items)
    return _written(r, kind, items, index, item, grows=True)


@_RULES.rule("TensorArrayWriteV3")
def write(r: Rewrite, kind: _ListKind, handle: Tensor, index: Tensor, item: Tensor, items: Tensor) -> Tensor:
    return _written(r, kind, items, index, item, kind.grows)


@_RULES.rule("TensorArrayScatterV3")
def scatter(r: Rewrite, kind: _ListKind, handle: Tensor, indices: Tensor, rows: Tensor, items: Tensor) -> Tensor:
    """No element is written twice, so the new ones can be added to the zeros in their places."""
    if kind.grows or kind.is_ragged:
        raise InexpressibleError("into an array that grows, or that is concatenated")
    shape = r.concat([_length(r, items)], r.one("Shape", rows).rows(1))
    scattered, old = r.one("ScatterNd", indices.expand(1), rows, shape), items.reshape([-1])
    missing = r.one("Size", scattered) - r.one("Size", old)
    return scattered + r.concat(old, r.one("Fill", [missing], zero_of(kind.dtype))).reshape(shape)


@_RULES.rule("TensorListGetItem", "TensorListGather")
def get(r: Rewrite, kind: _ListKind, items: Tensor, indices: Tensor, element_shape: Tensor) -> Tensor:
    return _elements(r, items, indices)


@_RULES.rule("TensorArrayReadV3", "TensorArrayGatherV3")
def read(r: Rewrite, kind: _ListKind, handle: Tensor, indices: Tensor, items: Tensor) -> Tensor:
    return _elements(r, items, indices)


def _elements(r: Rewrite, items: Tensor, indices: Tensor) -> Tensor:
    return r.one("GatherV2", items, indices, np.int32(0))


@_RULES.rule("TensorListLength", "TensorArraySizeV3")
def length(r: Rewrite, kind: _ListKind, *inputs: Tensor) -> Tensor:
    return _length(r, inputs[-1])


@_RULES.rule("TensorListConcat", "TensorListConcatV2", "TensorArrayConcatV3")
def concatenate(r: Rewrite, kind: _ListKind, *inputs: Tensor) -> Tensor:
    if any(r.used_outputs):
        raise InexpressibleError("with its lengths in use")
    items = inputs[r.node.op == "TensorArrayConcatV3"]
    if not kind.is_ragged:
        shape = r.one("Shape", items)
        return items.reshape(r.concat([shape.item(0) * shape.item(1)], shape.rows(2)))
    _, order = r.op("TopKV2", -_row_indices(r, items), _length(r, items))  # Equal indices keep their order.
    rows = r.one("StridedSlice", _elements(r, items, order), [0, 0], [0, -1], [1, 1], end_mask=1)
    return rows.reshape([-1, *kind.row_shape()])


def _row_indices(r: Rewrite, items: Tensor) -> Tensor:
    last = r.one("StridedSlice", items, [0, -1], [0, 0], [1, 1], end_mask=3)
    return last.reshape([-1]).cast(INT32)
