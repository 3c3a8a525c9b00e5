"""The ways to call a model: its signatures, or without any, the inputs and outputs of its first subgraph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from modelport.formats.tflite.read.container import ModelEntry, SubgraphEntry
from modelport.formats.tflite.read.tensors import TensorEntry
from modelport.formats.tflite.schema import Record
from modelport.graph.building.builder import Tensor
from modelport.graph.building.names import Names
from modelport.graph.ir import DEFAULT_SIGNATURE, Signature, TensorSpec

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


@dataclass(frozen=True)
class EntryPoint:
    """A subgraph's own inputs and outputs, in its order, which is the one that metadata refers to."""

    subgraph: SubgraphEntry
    inputs: Mapping[str, TensorEntry]
    outputs: Mapping[str, TensorEntry]
    is_stale: bool = False
    """Whether the file's signature names other tensors than these."""

    def signature(self, tensors: Mapping[TensorEntry, Tensor]) -> Signature:
        inputs = {key: _spec(entry, tensors[entry], is_input=True) for key, entry in self.inputs.items()}
        outputs = {key: _spec(entry, tensors[entry], is_input=False) for key, entry in self.outputs.items()}
        return Signature(inputs, outputs)


def entry_points(container: ModelEntry) -> dict[str, EntryPoint]:
    found: dict[str, EntryPoint] = {}
    for record in container.record["signature_defs"]:
        name = record["signature_key"] or DEFAULT_SIGNATURE
        if name in found:
            raise record.fault("signature_key", f"is {name!r}, as an earlier one is")
        found[name] = _entry_point(record, record.member("subgraph_index", container.subgraphs, "subgraphs"))
    if found:
        return found
    main = container.subgraphs[0]
    return {DEFAULT_SIGNATURE: EntryPoint(main, _keyed(main.inputs, [], "input"), _keyed(main.outputs, [], "output"))}


def _entry_point(record: Record, subgraph: SubgraphEntry) -> EntryPoint:
    """Converters that changed the types at both ends left the signature on the tensors inside those conversions."""
    conversions = [op for op in subgraph.operators if op.name in _CONVERSIONS and op.inputs and op.outputs]
    outer: dict[str, dict[TensorEntry | None, TensorEntry | None]] = {
        "inputs": {op.outputs[0]: op.inputs[0] for op in conversions},
        "outputs": {op.inputs[0]: op.outputs[0] for op in conversions if op.outputs[0] in subgraph.outputs},
    }
    sides, is_stale = [], False
    for side, ends in (("inputs", subgraph.inputs), ("outputs", subgraph.outputs)):
        named = list(_named_tensors(record[side], subgraph))
        is_stale |= {tensor for _, tensor in named} != set(ends)
        if len(named) == len(ends) == 1:
            named = [(named[0][0], ends[0])]
        moved = [(key, tensor if tensor in ends else outer[side].get(tensor)) for key, tensor in named]
        sides.append(_keyed(ends, moved, side.removesuffix("s")))
    return EntryPoint(subgraph, sides[0], sides[1], is_stale)


def _named_tensors(entries: Sequence[Record], subgraph: SubgraphEntry) -> Iterator[tuple[str, TensorEntry | None]]:
    for entry in entries:
        index = entry["tensor_index"]  # A converter may have removed the tensor too.
        yield entry["name"] or "", subgraph.tensors[index] if index < len(subgraph.tensors) else None


def _keyed(
    ends: Sequence[TensorEntry], given: Sequence[tuple[str, TensorEntry | None]], role: str
) -> dict[str, TensorEntry]:
    """Key each end by the names `given` to it, or else by its own, or else by its position."""
    keys: dict[TensorEntry | None, list[str]] = {}
    for key, tensor in given:
        keys.setdefault(tensor, []).append(key)
    names, keyed = Names(), {}
    for position, tensor in enumerate(dict.fromkeys(ends)):
        for key in keys.get(tensor, [tensor.name])[: 1 if role == "input" else None]:
            keyed[names.fresh(key or f"{role}_{position}")] = tensor
    return keyed


def _spec(entry: TensorEntry, tensor: Tensor, *, is_input: bool) -> TensorSpec:
    # Converters leave out the shape of a result that they cannot work out.
    shape = entry.shape if is_input or entry.sizes or entry.record["has_rank"] else None
    if entry.params is None or not entry.is_quantized or entry.params.axis is not None:
        return TensorSpec(tensor.name, entry.dtype, shape)
    return TensorSpec(tensor.name, entry.dtype, shape, float(entry.params.scale), int(entry.params.zero_point))
