"""Optimizes a block for a session on this machine. The result may hold ONNX Runtime's private ops."""

from __future__ import annotations

from functools import cache, partial

import numpy as np
import onnx

from modelport.lowering.builder import Builder
from modelport.optimizer import broadcasts, planar, safeguard, simplify, transposes
from modelport.optimizer.nonfinite import guard_steps, guarded_max_pool
from modelport.optimizer.rewriter import rewrite
from modelport.optimizer.wide_kernels import neighbours_as_channels
from modelport.runtime.options import EngineOptions
from modelport.runtime.ort.blocked_kernels import block_size
from modelport.runtime.ort.blocked_layout import use_blocked_layout
from modelport.runtime.ort.providers import is_cpu_only
from modelport.runtime.ort.stock import run_once
from modelport.steps.values import IR_VERSION, OPSET, Block


def optimize_for_session(b: Builder, block: Block, options: EngineOptions) -> None:
    has_means = any(step.op == "ReduceMean" for step in block.walk())
    simplify(b, block, fuses_layer_norm=has_means and is_cpu_only(options) and _has_precise_layer_norm())
    if is_cpu_only(options):
        _optimize_for_cpu(b, block)
    guard_steps(b, block, {"MaxPool": guarded_max_pool})
    safeguard(b, block)


def _optimize_for_cpu(b: Builder, block: Block) -> None:
    rewrite(b, block, [planar.photo_as_grey_image])
    if any(step.op in ("Conv", "ConvTranspose") for step in block.walk()) and (size := block_size()):
        rewrite(b, block, planar.RULES)
        guard_steps(b, block, {"Conv": partial(neighbours_as_channels, size)})
        use_blocked_layout(b, block, size)
    rewrite(b, block, (*broadcasts.RULES, transposes.merge_reshapes))


@cache
def _has_precise_layer_norm() -> bool:
    """Older versions take the variance as a difference of two large numbers."""
    model = onnx.parser.parse_model(
        f"""<ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}]>
        trial (float[1, 64] x, float[64] gain) => (float[1, 64] y) {{ y = LayerNormalization (x, gain) }}"""
    )
    signs = np.resize(np.array([1, -1], np.float32), (1, 64))
    (y,) = run_once(model.SerializeToString(), {"x": signs + 10001, "gain": np.ones(64, np.float32)})
    return np.allclose(y, signs, atol=2e-3)
