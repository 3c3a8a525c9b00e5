"""Bitwise ops, which TF.js lacks, in integer arithmetic on the 32 bits that it holds."""

from __future__ import annotations

import numpy as np

from modelport.graph.building.builder import Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import INT32, UINT8, name_of

RULES = RuleSet()

_POWERS = (1 << np.arange(32)).astype(INT32)
"""The last is the sign's."""


def _bits(r: Rewrite, x: Tensor) -> Tensor:
    """Along a new last axis, lowest first."""
    wide = x.cast(INT32).expand(-1)
    return r.concat(wide // _POWERS[:-1] % 2, r.one("Less", wide, 0).cast(INT32), axis=-1)


@RULES.rule("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def combine(r: Rewrite, x: Tensor, y: Tensor) -> Tensor:
    a, b = _bits(r, x), _bits(r, y)
    bits = a * b if r.node.op == "BitwiseAnd" else r.one("Maximum", a, b) if r.node.op == "BitwiseOr" else (a + b) % 2
    return r.one("Sum", bits * _POWERS, -1).cast(x.dtype)


@RULES.rule("Invert")
def invert(r: Rewrite, x: Tensor) -> Tensor:
    if x.dtype.kind == "u" and x.dtype.itemsize >= INT32.itemsize:
        raise InexpressibleError(f"on {name_of(x.dtype)}, whose results int32 does not hold")
    return (-1 - x.cast(INT32)).cast(x.dtype)


@RULES.rule("PopulationCount")
def count_bits(r: Rewrite, x: Tensor) -> Tensor:
    # A wider number repeats its sign, and a narrower one lacks the upper bits.
    weights = (np.arange(32) < 8 * x.dtype.itemsize) + (np.arange(32) == 31) * max(8 * x.dtype.itemsize - 32, 0)
    return r.one("Sum", _bits(r, x) * weights.astype(INT32), -1).cast(UINT8)


@RULES.rule("LeftShift", "RightShift")
def shift(r: Rewrite, x: Tensor, places: Tensor) -> Tensor:
    def power(most: int, exponents: Tensor) -> Tensor:
        return r.one("GatherV2", _POWERS, r.one("Minimum", r.one("Maximum", exponents, 0), most), 0)

    wide, amounts, last = x.cast(INT32), places.cast(INT32), min(8 * x.dtype.itemsize, 32) - 1
    if r.node.op == "RightShift":
        result = wide // power(min(last, 30), amounts)
        return (result // power(1, amounts - 30) if last > 30 else result).cast(x.dtype)
    wraps = x.dtype == INT32 or x.dtype.itemsize < INT32.itemsize
    if not wraps and (places.const is None or places.const.max(initial=0) > 30):
        raise InexpressibleError(f"on {name_of(x.dtype)}, by an amount that may pass the 32 bits of TF.js")
    return (wide * power(last, amounts)).cast(x.dtype)
