"""Small ops that are one or two others under another name."""

from __future__ import annotations

from modelport.graph.building.builder import Tensor
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import FLOAT64, INT32

RULES = RuleSet(
    AccumulateNV2=lambda r, terms: r.one("AddN", terms),
    ParallelConcat=lambda r, parts: r.concat(*parts) if parts[1:] else parts[0],
    InplaceAdd=lambda r, x, rows, v: r.one("TensorScatterAdd", x, _wrapped(x, rows), v),
    InplaceSub=lambda r, x, rows, v: r.one("TensorScatterSub", x, _wrapped(x, rows), v),
    InplaceUpdate=lambda r, x, rows, v: r.one("TensorScatterUpdate", x, _wrapped(x, rows), v),
)


def _wrapped(x: Tensor, rows: Tensor) -> Tensor:
    """TensorFlow takes any row number modulo the number of rows."""
    return (rows % x.builder.one("Maximum", x.size(0), 1)).reshape([-1, 1])


@RULES.rule("TridiagonalMatMul")
def tridiagonal_product(r: Rewrite, above: Tensor, main: Tensor, below: Tensor, x: Tensor) -> Tensor:
    def shifted(diagonal: Tensor, up: int) -> Tensor:
        """Each row's neighbour times its entry. The entry that lies outside the matrix is never read."""
        column, axis = diagonal.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2]), x.rank - 2
        rows = r.range(x.size(-2) - 1)
        products = r.one("GatherV2", column, rows + (1 - up), axis) * r.one("GatherV2", x, rows + up, axis)
        return r.one("Pad", products, [[0, 0]] * axis + [[1 - up, up], [0, 0]])

    return main.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2]) * x + shifted(above, 1) + shifted(below, 0)


@RULES.rule("HistogramFixedWidth")
def histogram(r: Rewrite, values: Tensor, bounds: Tensor, count: Tensor) -> Tensor:
    low, high = (bounds.item(index) for index in (0, 1))
    holds = r.one("LogicalAnd", r.one("Less", low, high), r.one("Greater", count, 0))
    checked = r.op("Assert", holds, [r.constant("its range must rise, and it needs at least one bin")])
    offsets = r.one("Maximum", values.reshape([-1]), low, after=[checked]).cast(FLOAT64) - low.cast(FLOAT64)
    width = (high.cast(FLOAT64) - low.cast(FLOAT64)) / count.cast(FLOAT64)
    bins = r.one("Minimum", offsets / width, (count - 1).cast(FLOAT64)).cast(INT32)
    return r.one("UnsortedSegmentSum", r.one("OnesLike", bins), bins, count).cast(r.attrs["dtype"])
