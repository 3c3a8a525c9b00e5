"""Ops that TensorFlow has since renamed or replaced, in today's spelling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from modelport.graph.ir import Node, Ref

# Up to this GraphDef version, a placeholder's empty shape meant any shape and not a scalar.
LAST_VERSION_WITHOUT_SCALAR_SHAPES = 21
# Every resource that bears this name is one of its own.
ANONYMOUS_RESOURCE = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

_TABLE_OPS = """HashTable MutableHashTable MutableHashTableOfTensors InitializeTable InitializeTableFromTextFile
    LookupTableExport LookupTableFind LookupTableImport LookupTableInsert LookupTableSize"""
_TENSOR_ARRAY_OPS = ("", "Close", "Concat", "Gather", "Read", "Scatter", "Size", "Split", "Write")
_BATCHED_OPS = """Cholesky FFT FFT2D FFT3D IFFT IFFT2D IFFT3D MatrixBandPart MatrixDeterminant MatrixDiag MatrixDiagPart
    MatrixInverse MatrixSetDiag MatrixSolve MatrixSolveLs MatrixTriangularSolve SelfAdjointEig SelfAdjointEigV2 Svd"""
_REF_OPS = ("Enter", "Exit", "Identity", "Merge", "NextIteration", "Switch")
# Apple's fork for M1 Macs saves its own names. With further inputs they are fused ops, which nothing describes.
_APPLE_OPS = {
    "MLCMatMul": ("MatMul", ("transpose_a", "transpose_b")),
    "MLCConv2D": ("Conv2D", ("strides", "padding", "explicit_paddings", "data_format", "dilations")),
}

RENAMED = {
    "Inv": "Reciprocal",
    "InvGrad": "ReciprocalGrad",
    "XlaIf": "If",
    "XlaWhile": "While",
    "PlaceholderV2": "Placeholder",
    "Variable": "VariableV2",
    **{op: f"{op}V2" for op in _TABLE_OPS.split()},
    **{f"TensorArray{op}{version}": f"TensorArray{op}V3" for op in _TENSOR_ARRAY_OPS for version in ("", "V2")},
    **{f"Batch{op}": op for op in _BATCHED_OPS.split()},
    **{f"Ref{op}": op for op in _REF_OPS},
}


def modernised(node: Node, version: int) -> Iterator[Node]:
    """The nodes that stand for `node` in a graph of this version. The last has its name."""
    attrs = node.attrs
    vague = node.op == "Variable" or (node.op == "Placeholder" and version <= LAST_VERSION_WITHOUT_SCALAR_SHAPES)
    if vague and attrs.get("shape") == ():
        node = replace(node, attrs={**attrs, "shape": None})
    if attrs.get("shared_name") == ANONYMOUS_RESOURCE:
        node = replace(node, attrs={**attrs, "shared_name": ""})
    if node.op in RENAMED:
        yield replace(node, op=RENAMED[node.op])
    elif node.op in _APPLE_OPS and len(node.inputs) == 2 and not attrs.get("fused_ops"):
        op, kept = _APPLE_OPS[node.op]
        yield replace(node, op=op, attrs={key: attrs[key] for key in kept if key in attrs})
    elif node.op == "Concat":
        yield replace(node, op="ConcatV2", inputs=(*node.inputs[1:], *node.inputs[:1]))
    elif node.op == "TopK" and isinstance(attrs.get("k"), int):
        yield (k := _constant(node, "k", np.array(attrs["k"]).astype(np.int32)))
        yield replace(
            node, op="TopKV2", inputs=(*node.inputs, Ref(k.name)), attrs={"sorted": attrs.get("sorted", True)}
        )
    elif node.op == "BatchFunction":  # Batching on a server changes when a request is computed, not its result.
        yield replace(node, op="PartitionedCall", attrs={key: attrs[key] for key in ("f", "Tout") if key in attrs})
    elif node.op == "BatchNormWithGlobalNormalization" and _is_whole_batch_norm(node):
        yield from _batch_norm(node)
    else:
        yield node


def _constant(beside: Node, role: str, value: np.ndarray) -> Node:
    # The control input puts the constant in the same loop or branch as the node that reads it.
    anchor = tuple(ref.node for ref in beside.inputs[:1])
    return Node(f"{beside.name}/modernised/{role}", "Const", (), {"value": value, "dtype": value.dtype}, anchor)


def _is_whole_batch_norm(node: Node) -> bool:
    kinds = {"T": np.dtype, "variance_epsilon": float, "scale_after_normalization": bool}
    return len(node.inputs) == 5 and all(isinstance(node.attrs.get(key), kind) for key, kind in kinds.items())


def _batch_norm(node: Node) -> list[Node]:
    x, mean, variance, beta, gamma = node.inputs
    nodes = [_constant(node, "epsilon", np.array(node.attrs["variance_epsilon"], node.attrs["T"]))]
    epsilon = Ref(nodes[0].name)

    def step(op: str, *inputs: Ref) -> Ref:
        nodes.append(Node(f"{node.name}/modernised/{op}_{len(nodes)}", op, inputs))
        return Ref(nodes[-1].name)

    scale = step("Rsqrt", step("AddV2", variance, epsilon))
    if node.attrs["scale_after_normalization"]:
        scale = step("Mul", scale, gamma)
    scaled = step("Mul", step("Sub", x, mean), scale)
    return [*nodes, Node(node.name, "AddV2", (scaled, beta), {}, node.control)]
