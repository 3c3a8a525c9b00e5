"""Makes changed copies of a package, with other weights, input shapes, labels or preparation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from modelport.errors import InputError, listing
from modelport.formats.labels import misfit
from modelport.formats.package import GIVEN_ARRAYS, Package
from modelport.graph.casting import cast_harmlessly
from modelport.graph.dtypes import Array
from modelport.graph.ir import Node, Ref, map_nodes, shape_text
from modelport.graph.weights import Weight, WeightPart, find_weight


def weights_package(arrays: Mapping[str, Any]) -> Package:
    if unnamed := [name for name in arrays if not isinstance(name, str)]:
        raise InputError(f"a weight's name must be a str, unlike {listing(unnamed)}")
    weights = {name: Weight.of(name, cast_harmlessly(a, None, f"weight {name!r}")) for name, a in arrays.items()}
    return Package(format=GIVEN_ARRAYS, weights=weights)


def with_choices(package: Package, labels: Sequence[str] | None = None, **preparation: Any) -> Package:
    """`package` with the user's labels and fields of `Preparation`. What is None stays as the model has it."""
    if labels is not None:
        if isinstance(labels, str) or not all(isinstance(label, str) for label in labels):
            raise InputError("labels must be a list of names")
        outputs = [spec for signature in package.signatures.values() for spec in signature.outputs.values()]
        if problem := misfit(len(labels), outputs):
            raise InputError(f"the list of labels does not fit: {problem}")
        package = replace(package, labels=list(labels))
    return replace(package, preparation=package.preparation.overridden(**preparation))


def replace_weights(package: Package, arrays: Mapping[str, Any]) -> Package:
    changes: dict[Weight, Weight] = {}
    for name, value in arrays.items():
        old = find_weight(package.weights, name)
        array = cast_harmlessly(value, old.dtype, f"weight {name!r}")
        if array.shape != old.shape:
            raise InputError(f"weight {name!r} has shape {shape_text(old.shape)}, not {shape_text(array.shape)}")
        changes[old] = Weight.of(name, array.copy())
    for part in package.graph.variables.values() if package.graph else ():
        if isinstance(part, WeightPart) and part.whole in changes:
            changes[part] = WeightPart.cut(changes[part.whole], part.region)
    return swap_weights(package, changes)


def assign_variables(package: Package, values: Mapping[str, Array]) -> Package:
    """`package` with its variables, by resource name, starting from `values`."""
    assert package.graph is not None
    old = package.graph.variables
    new = {name: Weight.of(old[name].name if name in old else name, value) for name, value in values.items()}
    # Two variables may be restored from one weight, so the graph's variables are set by name.
    weights = {old[name]: weight for name, weight in new.items() if name in old}
    wholes: dict[Weight, Array] = {}
    for name, value in values.items():
        if isinstance(part := old.get(name), WeightPart):
            if part.whole not in wholes:
                wholes[part.whole] = part.whole.read().copy()
            wholes[part.whole][part.region] = value
    weights.update((whole, Weight.of(whole.name, array)) for whole, array in wholes.items())
    return replace(
        package,
        graph=replace(package.graph, variables={**old, **new}),
        weights={name: weights.get(weight, weight) for name, weight in package.weights.items()},
    )


def swap_weights(package: Package, changes: Mapping[Weight, Weight]) -> Package:
    """`package` with each weight in `changes` replaced, wherever it or its graph holds that weight."""

    def swapped(values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: changes.get(value, value) if isinstance(value, Weight) else value for key, value in values.items()}

    def swap_attributes(node: Node) -> Node:
        is_changed = any(isinstance(value, Weight) and value in changes for value in node.attrs.values())
        return replace(node, attrs=swapped(node.attrs)) if is_changed else node

    graph = package.graph
    if graph is not None:
        graph = map_nodes(graph, swap_attributes)
        graph = replace(graph, variables=swapped(graph.variables), assets=swapped(graph.assets))
    return replace(package, graph=graph, weights=swapped(package.weights))


def with_input_shapes(package: Package, shapes: Mapping[str, Sequence[int | None]]) -> Package:
    """`package` with these inputs' shapes made more definite, in its signatures and placeholders alike."""
    assert package.graph is not None
    keys = {key: spec for signature in package.signatures.values() for key, spec in signature.inputs.items()}
    if unknown := [key for key in shapes if key not in keys]:
        raise InputError(f"input_shapes names {listing(unknown)}, but the inputs are {listing(keys)}")
    nodes, signatures = dict(package.graph.nodes), {}
    for name, signature in package.signatures.items():
        inputs = dict(signature.inputs)
        for key in inputs.keys() & shapes.keys():
            shape = _refined(key, inputs[key].shape, shapes[key])
            inputs[key] = replace(inputs[key], shape=shape)
            node = nodes[Ref.parse(inputs[key].name).node]
            if node.op.startswith("Placeholder"):
                nodes[node.name] = replace(node, attrs={**node.attrs, "shape": shape})
        signatures[name] = replace(signature, inputs=inputs)
    return replace(package, graph=replace(package.graph, nodes=nodes), signatures=signatures)


def _refined(key: str, declared: Sequence[int | None] | None, given: Sequence[int | None]) -> tuple[int | None, ...]:
    shape = tuple(None if size is None or size < 0 else int(size) for size in given)
    if declared is None:
        return shape
    pairs = list(zip(declared, shape, strict=False))
    if len(declared) != len(shape) or any(None not in (old, new) and old != new for old, new in pairs):
        raise InputError(
            f"input {key!r} has shape {shape_text(tuple(declared))}, which {shape_text(shape)} does not fit"
        )
    return tuple(new if old is None else old for old, new in pairs)
