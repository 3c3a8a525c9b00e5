"""Rewrites that make a lowered block faster. They change results by rounding at most, and never lower precision."""

from __future__ import annotations

from modelport.lowering.builder import Builder
from modelport.optimizer import (
    activations,
    convolutions,
    dense,
    normalizations,
    planar,
    quantized,
    transposes,
    unit_axes,
)
from modelport.optimizer.indices import simplify_indices
from modelport.optimizer.nonfinite import guard_steps, guarded_resize
from modelport.optimizer.recurrences import shorten_loops
from modelport.optimizer.rewriter import Rule, rewrite
from modelport.optimizer.signed_zeros import keep_signed_zeros
from modelport.optimizer.unsafe_fusions import prevent_unsafe_fusions
from modelport.steps.values import Block

# In rounds, because a pattern must be recognised whole before a piece of it is folded into something else.
ROUNDS: tuple[tuple[Rule, ...], ...] = (
    (*transposes.RULES, *unit_axes.RULES),
    activations.RULES,
    (*convolutions.RULES, *quantized.RULES, *dense.RULES, *transposes.LAST_RULES),
)


def optimize(b: Builder, block: Block) -> None:
    """Rewrite `block` in place, for any ONNX runtime. `b` is the builder that emitted it.

    A runtime with passes of its own runs those between `simplify` and `safeguard`.
    """
    simplify(b, block)
    rewrite(b, block, [planar.photo_as_grey_image])
    safeguard(b, block)


def simplify(b: Builder, block: Block, *, fuses_layer_norm: bool = False) -> None:
    """Apply the rewrites that save work on every device."""
    shorten_loops(b, block)
    simplify_indices(b, block)
    for rules in (normalizations.FUSING_RULES if fuses_layer_norm else normalizations.RULES, *ROUNDS):
        rewrite(b, block, rules)


def safeguard(b: Builder, block: Block) -> None:
    """Keep a runtime's kernels and fusions from changing results. This hides patterns, so it comes last."""
    guard_steps(b, block, {"Resize": guarded_resize})
    keep_signed_zeros(b, block)
    prevent_unsafe_fusions(b, block)
