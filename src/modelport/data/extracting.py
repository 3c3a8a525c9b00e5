"""Matches the names that a user gives to `extract` to tensors, with their types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from modelport.data.inputs import find_tensor, runnable_graph
from modelport.data.tensors import opened
from modelport.errors import InputError, listing
from modelport.formats.extraction import cut
from modelport.formats.package import Package
from modelport.graph.ir import Ref, Signature, TensorSpec
from modelport.graph.signatures import choose_signature
from modelport.runtime.options import EngineOptions

TensorNames: TypeAlias = str | Sequence[str] | Mapping[str, str]


def extract(
    package: Package,
    options: EngineOptions,
    inputs: TensorNames | None,
    outputs: TensorNames | None,
    signature: str | None,
) -> Package:
    from modelport.runtime.inference import infer_facts

    package = opened(package, options.limits)
    graph, whole = runnable_graph(package), Signature({}, {})
    if package.signatures or signature is not None or outputs is None:
        whole = package.signatures[choose_signature(package.signatures, signature)]
    facts = infer_facts(graph, options.limits, options.ops)

    def specs_of(names: TensorNames, declared: Mapping[str, TensorSpec], role: str) -> dict[str, TensorSpec]:
        keyed = (
            names
            if isinstance(names, Mapping)
            else {name: name for name in ([names] if isinstance(names, str) else names)}
        )
        own = {Ref.parse(spec.name): spec for spec in (*whole.inputs.values(), *whole.outputs.values())}
        specs = {}
        for key, name in keyed.items():
            if not (isinstance(key, str) and key):
                raise InputError(f"a key must be a name, not {key!r}")
            ref = find_tensor(graph, declared, name, role, signature)
            fact, spec = facts.get(ref), own.get(ref)
            if fact and (fact.dtype.names or not fact.is_tensor):
                raise InputError(f"{name!r} is a list, variable or table, not a tensor, so it cannot be an {role}")
            if spec is None or spec.dtype is None:
                spec = TensorSpec(str(ref), fact.dtype, fact.shape) if fact else TensorSpec(str(ref), None, None)
            if spec.dtype is None and role == "input":
                raise InputError(f"the type of {name!r} is not known, as inside a loop, so it cannot be an input")
            specs[key] = spec
        return specs

    starts = None if inputs is None else specs_of(inputs, whole.inputs, "input")
    ends = whole.outputs if outputs is None else specs_of(outputs, whole.outputs, "output")
    if not ends:
        raise InputError("no outputs were asked for")
    fed = [spec.name for spec in (starts or {}).values()]
    if twins := [key for key, spec in (starts or {}).items() if fed.count(spec.name) > 1]:
        raise InputError(f"the inputs {listing(twins)} name the same tensor", remedy="Give it once.")
    return cut(package, whole, starts, ends)
