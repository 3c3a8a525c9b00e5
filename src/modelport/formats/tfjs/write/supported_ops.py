"""The ops that TF.js 4.22 runs, and the types and attributes with which it does not."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from modelport.graph.dtypes import STRING, Array, DType, is_float, name_of
from modelport.graph.ir import Node

# Its list also has BitwiseAnd and three ragged ops, but running them fails.
_RUNNABLE = """
    Abs Acos Acosh Add AddN AddV2 All Any ArgMax ArgMin Asin Asinh Atan Atan2 Atanh AvgPool AvgPool3D BatchMatMul
    BatchMatMulV2 BatchToSpaceND BiasAdd Bincount BroadcastArgs BroadcastTo Cast Ceil ClipByValue Complex
    ComplexAbs Concat ConcatV2 Const Conv1D Conv2D Conv2DBackpropInput Conv3D Cos Cosh CropAndResize Cumprod Cumsum
    DenseBincount DepthToSpace DepthwiseConv2d DepthwiseConv2dNative Dilation2D Div DivNoNan Einsum Elu EmptyTensorList
    EnsureShape Enter Equal Erf EuclideanNorm Exit Exp ExpandDims Expm1 FFT FakeQuantWithMinMaxVars Fill Floor FloorDiv
    FloorMod FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 FusedDepthwiseConv2dNative Gather GatherNd GatherV2
    Greater GreaterEqual HashTable HashTableV2 IFFT IRFFT Identity IdentityN If Imag ImageProjectiveTransformV3
    InitializeTable InitializeTableV2 IsFinite IsInf IsNan LRN LeakyRelu Less LessEqual LinSpace ListDiff Log Log1p
    LogSoftmax LogicalAnd LogicalNot LogicalOr LookupTableFind LookupTableFindV2 LookupTableImport LookupTableImportV2
    LookupTableSize LookupTableSizeV2 LoopCond LowerBound MatMul MatrixBandPart Max MaxPool MaxPool3D MaxPoolWithArgmax
    Maximum Mean Merge Min Minimum MirrorPad Mod Mul Multinomial Neg NextIteration NoOp NonMaxSuppressionV2
    NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 NotEqual OneHot Ones OnesLike Pack Pad PadV2
    Placeholder PlaceholderWithDefault Pow Prelu Print Prod RFFT RandomStandardNormal RandomUniform RandomUniformInt
    Range Rank Real RealDiv Reciprocal Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor Reverse ReverseV2 Round
    Rsqrt ScatterNd Select SelectV2 Selu Shape ShapeN Sigmoid Sign Sin Sinh Size Slice Snapshot Softmax Softplus
    SpaceToBatchND SparseFillEmptyRows SparseReshape SparseSegmentMean SparseSegmentSum SparseToDense Split SplitV Sqrt
    Square SquaredDifference Squeeze StatelessIf StatelessWhile StaticRegexReplace StopGradient StridedSlice
    StringNGrams StringSplit StringToHashBucketFast Sub Sum Switch Tan Tanh TensorArrayCloseV3 TensorArrayConcatV3
    TensorArrayGatherV3 TensorArrayReadV3 TensorArrayScatterV3 TensorArraySizeV3 TensorArraySplitV3 TensorArrayV3
    TensorArrayWriteV3 TensorListConcat TensorListConcatV2 TensorListFromTensor TensorListGather TensorListGetItem
    TensorListLength TensorListPopBack TensorListPushBack TensorListReserve TensorListResize TensorListScatter
    TensorListScatterV2 TensorListSetItem TensorListSplit TensorListStack TensorScatterUpdate Tile TopKV2 Transpose
    TruncatedNormal Unique UniqueV2 Unpack UpperBound Where While Zeros ZerosLike _FusedConv2D _FusedMatMul
"""
_ON_ANY_TYPE = """
    Const Placeholder PlaceholderWithDefault Identity Reshape ExpandDims Squeeze ConcatV2 Pack Shape Size Rank
    If StatelessIf While StatelessWhile Enter Exit Merge NextIteration Switch
"""
_ON_STRINGS = """
    Concat Equal Fill GatherNd InitializeTableV2 LookupTableFindV2 LookupTableImportV2 NotEqual Slice SparseToDense
    StaticRegexReplace StridedSlice StringNGrams StringSplit StringToHashBucketFast Tile Unique Unpack
"""
_ON_FLOATS_ONLY = "AvgPool Conv2D Conv2DBackpropInput DepthToSpace DepthwiseConv2dNative Elu Selu Sqrt"
_ON_COMPLEX = "Add AddV2 Cast Complex ComplexAbs FFT IFFT Imag Mul RFFT Real Sub Transpose"

RUNNABLE_OPS = frozenset(_RUNNABLE.split())
_STRING_OPS = frozenset((_ON_ANY_TYPE + _ON_STRINGS).split())
_COMPLEX_OPS = frozenset((_ON_ANY_TYPE + _ON_COMPLEX).split())
_FLOAT_OPS = frozenset(_ON_FLOATS_ONLY.split())
_FIRST_OUTPUT_ONLY = frozenset(
    {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "TensorArrayConcatV3", "TensorListConcat"}
    | {"TensorListConcatV2", "TensorListPopBack"}
)
_TEXT_ATTRS = {"StaticRegexReplace": ("pattern", "rewrite"), "StringNGrams": ("separator", "left_pad", "right_pad")}
# Where RE2 and JavaScript part ways: flags, named classes, any character, white space, and groups in a replacement.
_UNPORTABLE_PATTERNS = ("(?", "[[:", "[^", ".", "\\p", "\\s", "\\z", "\\x{")
_UNPORTABLE_REWRITES = ("\\", "$")
_MOST_BUCKETS = 2**31


def find_problem(node: Node, types: Sequence[DType], used_outputs: Collection[int]) -> str | None:
    """Say why TF.js would fail on a node of one of its ops, or compute it differently."""
    return _type_problem(node.op, types) or _attribute_problem(node, used_outputs)


def _type_problem(op: str, types: Sequence[DType]) -> str | None:
    if op in _FLOAT_OPS and types and not is_float(types[-1]):
        return f"on {name_of(types[-1])}"
    for dtype in types:
        holds_anything = op.startswith(("TensorList", "TensorArray"))
        if dtype == STRING and op not in _STRING_OPS and not holds_anything:
            return "on strings"
        if dtype.kind == "c" and op not in _COMPLEX_OPS:
            return "on complex numbers"
        if name_of(dtype).startswith(("q", "uint64")):
            return f"on {name_of(dtype)}"
    return None


def _attribute_problem(node: Node, used: Collection[int]) -> str | None:
    if node.op in _FIRST_OUTPUT_ONLY and any(used):
        return "with more than its first output in use"
    if node.op == "StringToHashBucketFast" and node.attrs["num_buckets"] > _MOST_BUCKETS:
        return "with more buckets than int32 holds"
    if node.op == "Const" and node.attrs["value"].dtype == STRING:
        is_text = all(item.decode(errors="replace").encode() == item for item in node.attrs["value"].flat)
        return None if is_text else "with strings that are not UTF-8"
    if node.op == "ImageProjectiveTransformV3":
        return "(TF.js samples other pixels)"
    if node.op == "CropAndResize" and node.attrs.get("method") == "nearest":
        return "to the nearest pixel (TF.js takes others)"
    if node.attrs.get("bad_indices_policy") == "IGNORE":
        return "that ignores bad indices"
    if mangled_text(node):
        return "with capitals or non-ASCII text in its attributes"
    if has_unportable_pattern(node):
        return "with a regular expression that JavaScript reads differently"
    return None


def splits_characters(delimiter: Array | None) -> bool:
    """Whether StringSplit may leave bytes that are not UTF-8, which TF.js replaces whenever it moves strings."""
    return delimiter is None or not all(item and item.isascii() for item in delimiter.flat)


def mangled_text(node: Node) -> bool:
    """TF.js reads string attributes as Latin-1, and lower-cases them."""
    texts = [node.attrs.get(name, "") for name in _TEXT_ATTRS.get(node.op, ())]
    return any(not text.isascii() or text != text.lower() for text in texts)


def has_unportable_pattern(node: Node) -> bool:
    if node.op != "StaticRegexReplace":
        return False
    pattern, rewrite = (
        node.attrs.get("pattern", "").replace("\\\\", "").replace("\\.", ""),
        node.attrs.get("rewrite", ""),
    )
    return any(part in pattern for part in _UNPORTABLE_PATTERNS) or any(c in rewrite for c in _UNPORTABLE_REWRITES)
