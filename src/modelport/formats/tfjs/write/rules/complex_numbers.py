"""Rules that compute on the parts of complex tensors. TF.js has few kernels for those, and they broadcast wrongly."""

from __future__ import annotations

import numpy as np

from modelport.graph.building.builder import Tensor
from modelport.graph.building.rewriter import Rewrite, RuleSet

RULES = RuleSet()


def _parts(r: Rewrite, z: Tensor) -> tuple[Tensor, Tensor]:
    dtype = np.finfo(z.dtype).dtype
    return r.one("Real", z, Tout=dtype), r.one("Imag", z, Tout=dtype)


@RULES.rule("GatherV2", "Mean", "Neg", "Pad", "ReverseV2", "Slice", "StridedSlice", "Sum", "Tile", "Transpose")
def on_each_part(r: Rewrite, z: Tensor, *rest: Tensor) -> Tensor | None:
    if z.dtype.kind != "c":
        return None
    typed = "Tparams" if r.node.op == "GatherV2" else "T"
    return r.one("Complex", *(r.again(part, *rest, **{typed: part.dtype}) for part in _parts(r, z)), Tout=z.dtype)


@RULES.rule("Add", "AddV2", "Mul", "Sub")
def arithmetic(r: Rewrite, x: Tensor, y: Tensor) -> Tensor | None:
    if x.dtype.kind != "c":
        return None
    (a, b), (c, d), op = _parts(r, x), _parts(r, y), r.node.op
    parts = (a * c - b * d, a * d + b * c) if op == "Mul" else (r.one(op, a, c), r.one(op, b, d))
    return r.one("Complex", *parts, Tout=x.dtype)


@RULES.rule("Exp")
def exponential(r: Rewrite, z: Tensor) -> Tensor | None:
    if z.dtype.kind != "c":
        return None
    real, angle = _parts(r, z)
    size = r.one("Exp", real)
    return r.one("Complex", size * r.one("Cos", angle), size * r.one("Sin", angle), Tout=z.dtype)
