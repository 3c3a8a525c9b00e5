"""Rewrites that make a lowered block faster. They change results by rounding at most, and never lower precision."""

from __future__ import annotations

from modelport.engine.tuning import activations, convolutions, normalizations, transposes
from modelport.engine.tuning.rewriter import Rule, rewrite
from modelport.ops.values import Block

# In rounds, because a pattern must be recognised whole before a piece of it is folded into something else.
ROUNDS: tuple[tuple[Rule, ...], ...] = (
    (*normalizations.RULES,),
    (*transposes.RULES,),
    (*activations.RULES,),
    (*convolutions.RULES, *transposes.LAST_RULES),
)


def tune(block: Block, *, for_onnx_runtime: bool = False) -> None:
    """Rewrite `block` in place. Only `for_onnx_runtime`, on this machine's CPU, does it leave standard ONNX."""
    for rules in ROUNDS:
        rewrite(block, rules)
    if for_onnx_runtime:
        from modelport.engine.tuning.blocked import use_blocked_layout

        use_blocked_layout(block)
