"""Respells what TensorFlow runs only on a GPU, under XLA or with oneDNN, so that a written graph runs anywhere."""

from __future__ import annotations

from typing import Any

from modelport.formats.export.refusals import Refusals
from modelport.formats.export.rewriting import rewrite_graph
from modelport.formats.export.rules import convolution
from modelport.formats.export.rules.simpler_ops import max_pool
from modelport.graph.building.builder import Tensor
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.composites import XLA, recurrent
from modelport.graph.composites.xla_common import padded
from modelport.graph.ir import Graph
from modelport.limits import Limits

_GPU_ONLY = RuleSet(XLA | recurrent.CUDNN)
_LAYOUT = RuleSet({op: rule for op, rule in convolution.LAYOUT.items() if not op.startswith(("Bias", "FusedBatch"))})
_FIXED_WINDOWS = RuleSet(
    MaxPoolV2=lambda r, *inputs: max_pool(r, *inputs) if r.attrs["data_format"] == "NCHW" else None
)
_DILATIONS = RuleSet()


@_DILATIONS.rule("Conv3D", "Conv3DBackpropInputV2", "Conv2DBackpropInput", "DepthwiseConv2dNative")
def without_dilations(r: Rewrite, first: Tensor, kernel: Tensor, *rest: Tensor) -> Tensor | None:
    """These kernels refuse dilations or ignore them, so the filter gets zeros between its elements."""
    rates = r.attrs["dilations"]
    if set(rates) == {1}:
        return None
    sizes: list[Any] = [kernel.size(axis) for axis in range(len(rates))]
    config = [(0, 0, rate - 1) for rate in (*rates[1:-1], 1, 1)]
    return r.again(first, padded(r, kernel, sizes, 0, config), *rest, dilations=(1,) * len(rates))


def for_any_processor(graph: Graph, target: str, limits: Limits) -> Graph:
    refusals = Refusals(f"On a CPU, {target}")
    graph = rewrite_graph(graph, [_GPU_ONLY, _FIXED_WINDOWS, _LAYOUT, _DILATIONS, convolution.GROUPS], limits, refusals)
    refusals.raise_if_any()
    return graph
