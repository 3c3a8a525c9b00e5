"""Branches, loops, calls and variables."""

from __future__ import annotations

from typing import Any

from modelport.formats.tflite.read.registry import Operation, scalar, translates
from modelport.graph.building.builder import Tensor


@translates("IF", reading="stored", ignoring="then_subgraph_index else_subgraph_index")
def branch(o: Operation, condition: Tensor, *arguments: Tensor) -> Any:
    branches = {f"{side}_branch": o.function(f"{side}_subgraph_index", arguments) for side in ("then", "else")}
    return o.op("If", scalar(condition), arguments, Tout=[tensor.dtype for tensor in o.entry.outputs], **branches)


@translates("WHILE", reading="stored", ignoring="cond_subgraph_index body_subgraph_index")
def loop(o: Operation, *arguments: Tensor) -> Any:
    condition = o.function("cond_subgraph_index", arguments, is_condition=True)
    return o.op("While", arguments, cond=condition, body=o.function("body_subgraph_index", arguments))


@translates(
    "STABLEHLO_COMPOSITE",
    reading="stored",
    ignoring="name decomposition_subgraph_index composite_attributes composite_attributes_format version",
)
def composite(o: Operation, *arguments: Tensor) -> Any:
    """An accelerator may know it by name. Its subgraph computes the same."""
    function = o.function("decomposition_subgraph_index", arguments)
    return o.op("StatefulPartitionedCall", arguments, Tout=[tensor.dtype for tensor in o.entry.outputs], f=function)


@translates("CALL_ONCE", ignoring="init_subgraph_index")
def call_once(o: Operation) -> None:
    """Its subgraph is among the graph's initializers."""
    if o.entry.options is None or o.entry.options.kind != "CallOnceOptions":
        raise o.entry.record.fault("builtin_options", "is missing")


@translates("VAR_HANDLE")
def variable(o: Operation, *, container: str | None, shared_name: str | None) -> Tensor:
    return o.handle(container or "", shared_name or "")


@translates("READ_VARIABLE", reading="stored")
def read_variable(o: Operation, handle: Tensor) -> Tensor:
    return o.one("ReadVariableOp", handle, dtype=o.result_type())


@translates("ASSIGN_VARIABLE", reading="stored")
def assign_variable(o: Operation, handle: Tensor, value: Tensor) -> None:
    o.op("AssignVariableOp", handle, value)
