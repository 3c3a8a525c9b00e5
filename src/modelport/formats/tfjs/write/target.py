"""TF.js as a target of the export stages."""

from __future__ import annotations

from modelport.formats.export.rules import convolution, einsum, indexing, simpler_ops
from modelport.formats.export.target import FusedKernel, Target
from modelport.formats.tfjs.write.rules import (
    bits,
    bounds,
    complex_numbers,
    corrections,
    kernel_faults,
    missing_ops,
    numbers,
    text,
    windows,
)
from modelport.formats.tfjs.write.supported_ops import RUNNABLE_OPS, find_problem

_ACTIVATIONS = ("Relu", "Relu6", "Prelu")

TFJS = Target(
    ops=RUNNABLE_OPS,
    problem=find_problem,
    rules=(
        missing_ops.RULES,
        bits.RULES,
        text.RULES,
        bounds.RULES,
        windows.AS_PATCHES,
        # TF.js lacks these ops, except FakeQuantWithMinMaxVars, which it lists but which passes its input through.
        simpler_ops.RULES,
        # Its Einsum knows no ellipsis or capitals, and multiplies out every axis in memory.
        einsum.RULES,
        # Only the plainest convolutions and pools are right on all of its backends.
        convolution.LAYOUT,
        windows.CHANNELS_LAST,
        convolution.WINDOWS,
        convolution.GROUPS,
        complex_numbers.RULES,
        corrections.RULES,
        # It confuses the axes of a slice that both steps and changes the rank, takes MatrixBandPart's lower width for
        # the upper one too, aligns Select's vector condition with the last axis, and ignores OneHot's axis. Its wasm
        # backend gets batch_dims wrong and garbles a OneHot of floats.
        indexing.RULES,
        numbers.DIVISION,
        numbers.WIDTHS,
        kernel_faults.TYPES,
        kernel_faults.EMPTY_INPUTS,
    ),
    fused_kernels={
        "Conv2D": FusedKernel("_FusedConv2D", (*_ACTIVATIONS, "LeakyRelu")),
        # This op has no attribute for a leaky slope.
        "DepthwiseConv2dNative": FusedKernel("FusedDepthwiseConv2dNative", _ACTIVATIONS),
        "MatMul": FusedKernel("_FusedMatMul", (*_ACTIVATIONS, "LeakyRelu")),
    },
)
