"""What the ops of older `jax2tf` share: dimension numbers, XLA's padding, and computations on scalars."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from modelport.errors import FormatError
from modelport.graph.building.builder import Size, Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.names import Names
from modelport.graph.building.rewriter import Rewrite
from modelport.graph.ir import CALL_OPS, FunctionRef, Ref
from modelport.graph.schemas import find_schema
from modelport.graph.traversal import ordered
from modelport.limits import Limits

_MESSAGES = {
    "Convolution": """7:input_batch:int64 8:input_feature:int64 11:input_spatial:*int64 3:kernel_input:int64
        4:kernel_output:int64 6:kernel_spatial:*int64 9:output_batch:int64 10:output_feature:int64
        12:output_spatial:*int64""",
    "Dot": "1:lhs_contracting:*int64 2:rhs_contracting:*int64 3:lhs_batch:*int64 4:rhs_batch:*int64",
    # A scatter's numbers mirror a gather's, field for field.
    "Slices": "1:window:*int64 2:collapsed:*int64 3:indexed:*int64 4:index_vector:int64 5:batching:*int64",
}
_ELEMENTWISE = """Abs Add AddV2 Bitcast BitwiseAnd BitwiseOr BitwiseXor Cast Const Equal Exp Greater GreaterEqual
    Identity IdentityN IsFinite IsNan Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul Neg
    NotEqual PreventGradient SelectV2 StopGradient Sub"""


@cache
def _classes() -> dict[str, Any]:
    from modelport.graph.protos import message_classes

    return message_classes("modelport.xla", _MESSAGES)


def dimension_numbers(r: Rewrite, kind: str) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _classes()[kind].FromString(r.attrs["dimension_numbers"].encode("utf-8", "surrogateescape"))
    except DecodeError:
        raise FormatError("its dimension numbers are damaged") from None


def numbers(x: Tensor, what: str) -> Any:
    """A constant input, as a list or a number."""
    return x.constant(what).tolist()


def padded(r: Rewrite, x: Tensor, sizes: Sequence[Size], fill: Any, config: Sequence[Sequence[int]]) -> Tensor:
    """`config` has each axis's padding before, after and between the elements. A negative one cuts elements off."""
    rank, sizes = len(config), list(sizes)
    before, after, between = np.array(config, np.int32).reshape(rank, 3).T
    for axis in np.flatnonzero(between).tolist():
        gaps = [[0, int(between[axis]) if other == axis + 1 else 0] for other in range(rank + 1)]
        sizes[axis] *= int(between[axis]) + 1
        x = r.one("PadV2", x.expand(axis + 1), gaps, fill).reshape(sizes)
    after = after - between  # The last element has a gap after it too.
    if (edges := np.maximum([before, after], 0).T).any():
        x = r.one("PadV2", x, edges, fill)
    if (cuts := np.minimum([before, after], 0)).any():
        to_the_end = sum(1 << axis for axis in range(rank) if not cuts[1, axis])
        x = r.one("StridedSlice", x, -cuts[0], cuts[1], [1] * rank, end_mask=to_the_end)
    return x


def applied(r: Rewrite, computation: FunctionRef, arguments: Sequence[Tensor], depth: int = 0) -> list[Tensor]:
    """A function of scalars, applied to each element of whole tensors."""
    Limits().enforce("nesting", depth, "the depth of calls")
    function = r.callee(computation)
    values = dict(zip(map(Ref, function.inputs), arguments, strict=True))
    for node in ordered(function.nodes, (ref.node for ref in function.outputs if ref not in values), set(values)):
        inputs, schema = [values[ref] for ref in node.inputs], find_schema(node.op)
        if node.op in CALL_OPS:
            results = applied(r, node.attrs["f"], inputs, depth + 1)
        elif node.op in ("BroadcastTo", "EnsureShape", "Reshape"):  # From a scalar to a scalar.
            results = inputs[:1]
        elif node.op in _ELEMENTWISE.split() and schema:
            made = r.op(node.op, *schema.group_inputs(inputs, node.attrs), **node.attrs)
            results = made if isinstance(made, list) else [made]
        elif node.op == "NoOp":
            continue
        else:
            raise InexpressibleError(f"whose computation uses {node.op}")
        values.update((Ref(node.name, index), result) for index, result in enumerate(results))
    return [values[ref] for ref in function.outputs]


def single_op(r: Rewrite, computation: FunctionRef) -> str | None:
    """The one op that combines the two arguments, or "Update" if the result is the second. None for anything else."""
    probe = Rewrite(r.node, Names(), [], library=r.library)
    arguments = [probe.placeholder("argument", r.inputs()[0].dtype, ()) for _ in r.callee(computation).inputs]
    if len(arguments) != 2:
        return None

    def source(ref: Ref) -> Ref:
        while probe.nodes[ref.node].op in ("Identity", "IdentityN"):
            ref = probe.nodes[ref.node].inputs[ref.output]
        return ref

    result = source(applied(probe, computation, arguments)[0].ref)
    if result == arguments[1].ref:
        return "Update"
    node = probe.nodes[result.node]
    return node.op.removesuffix("V2") if set(map(source, node.inputs)) == {x.ref for x in arguments} else None
