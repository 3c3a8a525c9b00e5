"""TFLite as a target of the export stages."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from modelport.formats.export.rules import convolution, einsum, indexing, simpler_ops
from modelport.formats.export.target import FusedKernel, Target
from modelport.formats.tflite.schema import DTYPES
from modelport.formats.tflite.write import rules
from modelport.formats.tflite.write.kernels import KERNELS
from modelport.graph.building.builder import Tensor
from modelport.graph.building.rewriter import Rewrite, RewriteRule
from modelport.graph.dtypes import FLOAT32, INT32, INT64, DType, name_of
from modelport.graph.ir import Node
from modelport.graph.schemas import find_schema
from modelport.graph.traits import is_stateful

_STRUCTURAL = frozenset({"Const", "Identity", "IdentityN", "Placeholder", "PlaceholderWithDefault"})
_WIDER = {"bool": INT32, "float16": FLOAT32, "bfloat16": FLOAT32, "uint32": INT64} | dict.fromkeys(
    ("int8", "uint8", "int16", "uint16"), INT32
)
_TAKES_INT64_INDICES = frozenset({"GatherV2", "GatherNd", "OneHot", "SparseToDense"})
_ACTIVATIONS = ("Relu", "Relu6")


def _data_attrs(op: str) -> tuple[str, ...]:
    return ("Tidx",) if op == "Range" else ("T", "Tparams", "Treal")


def _data_type(node: Node) -> DType | None:
    return next((node.attrs[name] for name in _data_attrs(node.op) if name in node.attrs), None)


def _with_kernel_types(r: Rewrite, *inputs: Any) -> list[Tensor] | None:
    """Compute in a wider type where LiteRT lacks a kernel, and give shapes, axes and counts as int32.

    Its kernels for 8 and 16 bits are no use for arithmetic, since they take their inputs to be quantized.
    """
    op, schema, dtype = r.node.op, find_schema(r.node.op), _data_type(r.node)
    assert schema is not None
    name = "" if dtype is None else name_of(dtype)
    wide = _WIDER.get(name) if name not in KERNELS[op].dtypes and op != "Bitcast" else None

    def fitted(x: Tensor, type_attr: str) -> Tensor:
        if type_attr in _data_attrs(op):
            return x if wide is None else x.cast(wide)
        if (
            not type_attr
            or x.dtype.kind not in "iu"
            or x.dtype == INT32
            or (x.dtype == INT64 and op in _TAKES_INT64_INDICES)
        ):
            return x
        limits = np.iinfo(INT32)  # "To the end" may be written as the largest int64.
        return r.one("Maximum", r.one("Minimum", x.cast(INT64), limits.max), limits.min).cast(INT32)

    changed = [
        [fitted(x, argument.type_attr) for x in given] if argument.is_list else fitted(given, argument.type_attr)
        for argument, given in zip(schema.inputs, inputs, strict=True)
    ]
    if not r.nodes:
        return None
    attrs = {
        key: value for key, value in r.node.attrs.items() if key in schema.attr_types.keys() - schema.implied_attrs
    }
    results = r.op(op, *changed, **attrs)
    listed = results if isinstance(results, list) else [results]
    return [x.cast(old) for x, old in zip(listed, schema.output_types(r.node.attrs), strict=True) if old is not None]


def _find_problem(node: Node, types: Sequence[DType], used_outputs: Collection[int]) -> str | None:
    data = _data_type(node) if node.op not in ("If", "While", *_STRUCTURAL) else None
    lacking = [dtype for dtype in types if dtype not in DTYPES.values() or name_of(dtype) == "variant"]
    if data is not None and name_of(data) not in KERNELS[node.op].dtypes:
        lacking.append(data)
    return f"on {name_of(lacking[0])}" if lacking else None


def _without(table: dict[str, RewriteRule], ops: str) -> dict[str, RewriteRule]:
    return {op: rule for op, rule in table.items() if op not in ops.split()}


TFLITE = Target(
    ops=KERNELS.keys() | _STRUCTURAL,
    problem=_find_problem,
    rules=(
        _without(simpler_ops.RULES, "Bucketize RFFT2D")
        | dict.fromkeys(("SparseSegmentMean", "SparseSegmentSum"), simpler_ops.segment_reduction),
        einsum.RULES,
        convolution.LAYOUT,
        convolution.WINDOWS,
        convolution.GROUPS,
        _without(indexing.RULES, "Gather GatherV2 OneHot"),
        rules.COMPOSITE,
        rules.FITTING,
        {op: _with_kernel_types for op in KERNELS if find_schema(op) and not is_stateful(op) and op != "Cast"},
    ),
    fused_kernels={
        "Conv2D": FusedKernel("_FusedConv2D", _ACTIVATIONS),
        "DepthwiseConv2dNative": FusedKernel("_FusedDepthwiseConv2D", _ACTIVATIONS),
        "MatMul": FusedKernel("_FusedMatMul", _ACTIVATIONS),
    },
)
