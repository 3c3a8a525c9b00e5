"""The TensorFlow ops that are one builtin op each, with the dtypes and ranks for which LiteRT has a kernel.

An op is a function `(e, *inputs)` that adds the operator. `rules.py` brings all other ops into these.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from modelport.formats.tflite.counterparts import ELEMENTWISE, MOVING, OTHERS, REDUCERS
from modelport.formats.tflite.schema import type_name
from modelport.formats.tflite.write.subgraph import LiteOperator, LiteSubgraph, LiteTensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.dtypes import FLOAT32, INT32, INT64, STRING, Array, DType, name_of
from modelport.graph.ir import Node, resource_name

F = TypeVar("F", bound=Callable[..., Any])

ERF = "ERF"
"""No builtin op. It stands in the subgraph until the GELUs that it is part of have been recognised."""

_FLOAT = "float32"
_NARROW = "float32 int32"
_NUMBERS = "float32 int32 int64"
_DATA = f"{_NUMBERS} int8 uint8"
_FLAGS = f"{_DATA} bool"
_TEXT = f"{_FLAGS} int16 string"
_ANY = f"{_TEXT} complex64 complex128 float16 float64 uint16 uint32 uint64 resource"


class Emission(Protocol):
    """What an op's function is given: its node, and the means to add operators."""

    node: Node
    attrs: Mapping[str, Any]
    """With the defaults."""
    outputs: list[LiteTensor]

    def emit(self, builtin: str, *inputs: Any, **options: Any) -> LiteOperator:
        """Add the operator that gives the node's outputs. An input may also be an array or Python's integers."""

    def step(self, builtin: str, *inputs: Any, dtype: DType, **options: Any) -> LiteTensor:
        """Add an operator before that one, and return its result."""

    def subgraph(self, attr: str, arguments: Sequence[LiteTensor]) -> LiteSubgraph:
        """Return the function that this attribute names."""

    def table_number(self, name: str) -> int: ...


@dataclass(frozen=True)
class BuiltinKernel:
    function: Callable[..., Any]
    dtypes: Collection[str]
    """Those of its data, which are the inputs of the type `T` or `Tparams`."""
    most_axes: int | None


KERNELS: dict[str, BuiltinKernel] = {}


def kernel(ops: str, dtypes: str, most_axes: int | None = None) -> Callable[[F], F]:
    def register(function: F) -> F:
        KERNELS.update(dict.fromkeys(ops.split(), BuiltinKernel(function, frozenset(dtypes.split()), most_axes)))
        return function

    return register


def _renamed(builtin: str, attrs: Sequence[str], e: Emission, *inputs: LiteTensor) -> None:
    e.emit(builtin, *inputs, **{name: e.attrs[name] for name in attrs})


_BUILTINS = {op: builtin for builtin, op in (ELEMENTWISE | OTHERS | MOVING | REDUCERS).items()} | {
    "AddN": "ADD_N",
    "BiasAdd": "ADD",
    "Div": "DIV",
    "Erf": ERF,
    "LookupTableImportV2": "HASHTABLE_IMPORT",
    "PadV2": "PADV2",
    "RFFT2D": "RFFT2D",
    "RealDiv": "DIV",
}

# Each row has ops, their dtypes, the most axes, and the attributes that are options under the same name.
for _ops, _dtypes, _axes, _attrs in (
    ("AddV2 BiasAdd Sub", _NUMBERS, 6, ""),
    ("Mul", f"{_NUMBERS} complex64", 6, ""),
    ("Div RealDiv", _NARROW, 5, ""),
    ("Maximum Minimum", _NUMBERS, 5, ""),
    ("FloorDiv SquaredDifference", _NARROW, 4, ""),
    ("FloorMod Greater GreaterEqual Less LessEqual", _NUMBERS, 4, ""),
    ("Equal NotEqual", f"{_NUMBERS} bool string", 4, ""),
    ("LogicalAnd LogicalOr", "bool", 4, ""),
    ("BitwiseXor RightShift", "int8 uint8 int16 uint16 int32 uint32", 4, ""),
    ("Ceil Cos Elu Erf Exp Floor Log LogSoftmax Relu Relu6 Round Rsqrt Sigmoid Sin Sqrt Square Tanh", _FLOAT, None, ""),
    ("Atan2 Pow Prelu", _FLOAT, 4, ""),
    ("Abs AddN Sign", _NARROW, None, ""),
    ("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum", _NARROW, None, ""),
    ("Neg Range ZerosLike", _NUMBERS, None, ""),
    ("LogicalNot", "bool", None, ""),
    ("LeakyRelu", _FLOAT, None, "alpha"),
    ("Max Mean Min Prod Sum", _NUMBERS, None, "keep_dims"),
    ("All Any", "bool", None, "keep_dims"),
    ("Cumsum", _NUMBERS, None, "exclusive reverse"),
    ("BroadcastArgs", "int32 int64", None, ""),
    ("Where", _FLAGS, None, ""),
    ("SelectV2", _FLAGS, 5, ""),
    ("BroadcastTo", _FLAGS, 8, ""),
    ("Transpose", _FLAGS, 6, ""),
    ("Pad PadV2", _NUMBERS, 5, ""),
    ("MirrorPad", _DATA, None, "mode"),
    ("Slice", _TEXT, 5, ""),
    ("StridedSlice", _TEXT, 5, "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"),
    ("Fill", f"{_NUMBERS} bool string", None, ""),
    ("GatherNd", _TEXT, None, ""),
    ("Tile", f"{_FLAGS} string", None, ""),
    ("ScatterNd", _DATA, None, ""),
    ("ReverseV2", _FLAGS, 8, ""),
    ("BatchToSpaceND SpaceToBatchND", _NUMBERS, 4, ""),
    ("DepthToSpace SpaceToDepth", _DATA, 4, "block_size"),
    ("OneHot", _FLAGS, None, "axis"),
    ("ExpandDims", _ANY, None, ""),
    ("Squeeze", _ANY, 8, "squeeze_dims"),
    ("Rank", _ANY, None, ""),
    ("Bitcast", f"{_DATA} int16 uint16 uint32 uint64 float64", None, ""),
    ("Bucketize", f"{_NUMBERS} float64", None, "boundaries"),
    ("ResizeBilinear ResizeNearestNeighbor", _FLOAT, 4, "align_corners half_pixel_centers"),
    ("ComplexAbs Imag Real", "complex64 complex128", None, ""),
    ("RFFT2D", _FLOAT, None, ""),
    ("LookupTableImportV2", _ANY, None, ""),
    ("RandomStandardNormal RandomUniform", "int32 int64", None, ""),
    ("Multinomial", _FLOAT, None, ""),
):
    for _op in _ops.split():
        _spelled = "".join(f"_{c}" if c.isupper() else c.upper() for c in _op).lstrip("_")
        _builtin = _BUILTINS.get(_op, _spelled)
        kernel(_op, _dtypes, _axes)(partial(_renamed, _builtin, _attrs.split()))


def _constant(x: LiteTensor, what: str) -> Array:
    if x.const is None:
        raise InexpressibleError(f"with computed {what}")
    return x.const


def _transposed(e: Emission, x: LiteTensor, order: Sequence[int]) -> LiteTensor:
    if x.const is None:
        return e.step("TRANSPOSE", x, order, dtype=x.dtype)
    return LiteTensor.of(x.name, x.const.transpose(order))


@kernel("Cast", f"{_FLAGS} int16 uint16 uint32 float16 float64 complex64")
def cast(e: Emission, x: LiteTensor) -> None:
    for dtype in (x.dtype, e.outputs[0].dtype):
        if name_of(dtype) not in KERNELS["Cast"].dtypes:
            raise InexpressibleError(f"on {name_of(dtype)}")
    e.emit("CAST", x)


@kernel("Shape", _ANY)
def shape(e: Emission, x: LiteTensor) -> None:
    e.emit("SHAPE", x, out_type=type_name(e.outputs[0].dtype))


@kernel("Reshape", _ANY)
def reshape(e: Emission, x: LiteTensor, sizes: LiteTensor) -> None:
    """A constant shape lets LiteRT plan its memory, and give the whole model to a delegate."""
    known = e.outputs[0].shape
    if known is not None and known.count(None) <= 1 and 0 not in known:
        sizes = LiteTensor.of(sizes.name, [-1 if size is None else size for size in known])
    e.emit("RESHAPE", x, sizes)


@kernel("ConcatV2", _FLAGS)
def concatenate(e: Emission, *inputs: LiteTensor) -> None:
    e.emit("CONCATENATION", *inputs[:-1], axis=_constant(inputs[-1], "axis").item())


@kernel("Pack", _DATA)
def pack(e: Emission, *inputs: LiteTensor) -> None:
    e.emit("PACK", *inputs, values_count=len(inputs), axis=e.attrs["axis"])


@kernel("Unpack", f"{_NARROW} int8 uint8 bool")
def unpack(e: Emission, x: LiteTensor) -> None:
    e.emit("UNPACK", x, num=len(e.outputs), axis=e.attrs["axis"])


@kernel("Split SplitV", _DATA)
def split(e: Emission, *inputs: LiteTensor) -> None:
    e.emit("SPLIT" if e.node.op == "Split" else "SPLIT_V", *inputs, num_splits=len(e.outputs))


@kernel("GatherV2", _TEXT)
def gather(e: Emission, x: LiteTensor, indices: LiteTensor, axis: LiteTensor) -> None:
    e.emit("GATHER", x, indices, axis=_constant(axis, "axis").item(), batch_dims=e.attrs["batch_dims"])


@kernel("ArgMax ArgMin", _NARROW)
def arg_extreme(e: Emission, x: LiteTensor, axis: LiteTensor) -> None:
    if e.outputs[0].dtype not in (INT32, INT64):
        raise InexpressibleError(f"giving {e.outputs[0].dtype}")
    e.emit(f"ARG_{e.node.op[3:].upper()}", x, axis, output_type=type_name(e.outputs[0].dtype))


@kernel("TopKV2", _DATA)
def top_k(e: Emission, x: LiteTensor, count: LiteTensor) -> None:
    if e.outputs[1].dtype != INT32:
        raise InexpressibleError(f"giving {e.outputs[1].dtype} indices")
    e.emit("TOPK_V2", x, count)


@kernel("Unique", _DATA)
def unique(e: Emission, x: LiteTensor) -> None:
    e.emit("UNIQUE", x, idx_out_type=type_name(e.outputs[1].dtype))


@kernel("SparseToDense", _DATA, 4)
def sparse_to_dense(e: Emission, *inputs: LiteTensor) -> None:
    e.emit("SPARSE_TO_DENSE", *inputs)


@kernel("Softmax", _FLOAT)
def softmax(e: Emission, x: LiteTensor) -> None:
    e.emit("SOFTMAX", x, beta=1.0)


@kernel("LRN", _FLOAT)
def local_response(e: Emission, x: LiteTensor) -> None:
    options = {name: e.attrs[name] for name in ("bias", "alpha", "beta")}
    e.emit("LOCAL_RESPONSE_NORMALIZATION", x, radius=e.attrs["depth_radius"], **options)


@kernel("NonMaxSuppressionV4", _FLOAT)
def suppress(e: Emission, *inputs: LiteTensor) -> None:
    e.emit("NON_MAX_SUPPRESSION_V4", *inputs)


def _window(e: Emission, *attrs: str) -> dict[str, Any]:
    """Return the options for the padding, the strides and these further attributes."""
    spellings = {"strides": "stride_{}", "dilations": "dilation_{}_factor"}
    options = {"padding": e.attrs["padding"]}
    for attr in ("strides", *attrs):
        sizes = e.attrs[attr][1:-1]
        options |= {spellings[attr].format(axis): size for axis, size in zip("dhw"[-len(sizes) :], sizes, strict=True)}
    return options


def _activation(e: Emission) -> dict[str, str]:
    return {"fused_activation_function": (*e.attrs.get("fused_ops", ("",)), "NONE")[1].upper()}


@kernel("Conv2D _FusedConv2D DepthwiseConv2dNative _FusedDepthwiseConv2D", _FLOAT)
def conv_2d(e: Emission, x: LiteTensor, weights: LiteTensor, bias: LiteTensor | None = None) -> None:
    sizes = [size for size in weights.shape or () if size is not None]
    if len(sizes) != 4:
        raise InexpressibleError("with a kernel of unknown shape")
    height, width, inner, last = sizes
    options = _window(e, "dilations") | _activation(e)
    if "Depthwise" not in e.node.op:
        e.emit("CONV_2D", x, _transposed(e, weights, [3, 0, 1, 2]), bias or np.zeros(last, FLOAT32), **options)
        return
    sizes = [1, height, width, inner * last]
    if weights.const is None:
        weights = e.step("RESHAPE", weights, sizes, dtype=FLOAT32)
    else:
        weights = LiteTensor.of(weights.name, weights.const.reshape(sizes))
    e.emit("DEPTHWISE_CONV_2D", x, weights, bias or np.zeros(sizes[3], FLOAT32), depth_multiplier=last, **options)


@kernel("Conv2DBackpropInput", _FLOAT)
def transpose_conv(e: Emission, sizes: LiteTensor, weights: LiteTensor, x: LiteTensor) -> None:
    e.emit("TRANSPOSE_CONV", sizes, _transposed(e, weights, [2, 0, 1, 3]), x, **_window(e))


@kernel("Conv3D", _FLOAT)
def conv_3d(e: Emission, x: LiteTensor, weights: LiteTensor) -> None:
    e.emit("CONV_3D", x, weights, None, **_window(e, "dilations"))


@kernel("AvgPool MaxPool", _FLOAT)
def pool(e: Emission, x: LiteTensor) -> None:
    _, height, width, _ = e.attrs["ksize"]
    builtin = "MAX_POOL_2D" if e.node.op == "MaxPool" else "AVERAGE_POOL_2D"
    e.emit(builtin, x, filter_height=height, filter_width=width, **_window(e))


@kernel("MatMul _FusedMatMul BatchMatMulV2", _FLOAT, 5)
def multiply_matrices(e: Emission, x: LiteTensor, y: LiteTensor, bias: LiteTensor | None = None) -> None:
    flips_x, flips_y = (e.attrs.get(f"adj_{a}") or e.attrs.get(f"transpose_{b}", False) for a, b in ("xa", "yb"))
    if y.const is None or y.const.ndim != 2 or not y.const.size or flips_x:
        e.emit("BATCH_MATMUL", x, y, adj_x=flips_x, adj_y=flips_y)
        return
    keeps_axes = e.node.op == "BatchMatMulV2"
    weights = y if flips_y else _transposed(e, y, [1, 0])
    e.emit("FULLY_CONNECTED", x, weights, bias, keep_num_dims=keeps_axes, **_activation(e))


@kernel("If", _ANY)
def branch(e: Emission, condition: LiteTensor, *arguments: LiteTensor) -> None:
    if condition.dtype != bool:
        condition = e.step("CAST", condition, dtype=np.dtype(bool))
    sides = {f"{side}_subgraph_index": e.subgraph(f"{side}_branch", arguments) for side in ("then", "else")}
    e.emit("IF", condition, *arguments, **sides)


@kernel("While", _ANY)
def loop(e: Emission, *arguments: LiteTensor) -> None:
    parts = {f"{part}_subgraph_index": e.subgraph(part, arguments) for part in ("cond", "body")}
    if parts["cond_subgraph_index"].outputs[0].dtype != bool:
        raise InexpressibleError("with a condition that is not a truth value")
    e.emit("WHILE", *arguments, **parts)


@kernel("VarHandleOp", _ANY)
def variable(e: Emission) -> None:
    shape = e.outputs[0].held_shape = e.attrs["shape"]
    if e.attrs["dtype"] == STRING or shape is None or None in shape:
        raise InexpressibleError("of strings, or whose shape may change")
    e.emit("VAR_HANDLE", container="", shared_name=resource_name(e.node))


@kernel("ReadVariableOp", _ANY)
def read(e: Emission, handle: LiteTensor) -> None:
    """LiteRT takes the result's shape from the file, unless that is empty."""
    e.outputs[0].shape = handle.held_shape
    e.emit("READ_VARIABLE", handle)


@kernel("AssignVariableOp", _ANY)
def assign(e: Emission, handle: LiteTensor, value: LiteTensor) -> None:
    """A read would silently keep to the old shape, so a value of another size must fail here."""
    if handle.held_shape is not None and handle.held_shape != value.shape:
        value = e.step("RESHAPE", value, handle.held_shape, dtype=value.dtype)
    e.emit("ASSIGN_VARIABLE", handle, value)


@kernel("HashTableV2", _ANY)
def table(e: Emission) -> None:
    keys, values = e.attrs["key_dtype"], e.attrs["value_dtype"]
    if {keys, values} != {STRING, INT64}:
        raise InexpressibleError(f"from {name_of(keys)} to {name_of(values)}")
    number = e.table_number(resource_name(e.node))
    e.emit("HASHTABLE", table_id=number, key_dtype=type_name(keys), value_dtype=type_name(values))


@kernel("LookupTableFindV2", _ANY)
def find(e: Emission, table: LiteTensor, keys: LiteTensor, default: LiteTensor) -> None:
    if default.shape not in ((), (1,)):
        raise InexpressibleError("with several default values")
    e.emit("HASHTABLE_FIND", table, keys, default)
