"""Works out the values of black and white for an image input, or finds that nothing shows them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modelport.errors import InputError, ModelportError
from modelport.formats.images import takes_images
from modelport.formats.package import Package
from modelport.formats.preparation import PixelRange, Preparation, range_text
from modelport.graph.dtypes import FLOAT32, INT8, Array, is_float, name_of
from modelport.graph.ir import Graph, Node, Ref, TensorSpec, constant_node, resource_name
from modelport.graph.onnx_nodes import plain_op
from modelport.graph.traversal import ordered
from modelport.graph.weights import Weight, prefetch
from modelport.limits import Limits

# These keep each pixel's value, or mix neighbours' values.
_KEEPING = frozenset(
    """Cast ConcatV2 ExpandDims Gather GatherV2 Identity MirrorPad Pack Pad Reshape ResizeArea ResizeBicubic
    ResizeBilinear ResizeNearestNeighbor ReverseV2 ScaleAndTranslate Slice Split SplitV Squeeze StopGradient
    StridedSlice Transpose Unpack""".split()  # noqa: SIM905
)
_SIZING = frozenset({"Rank", "Shape", "ShapeN", "Size"})
_MOST_NODES_FOLLOWED = 200
_MOST_CHANNELS = 4


class KnownRange(NamedTuple):
    levels: PixelRange
    """In the input's own numbers, also where it is quantized."""
    reason: str


def find_range(package: Package, spec: TensorSpec, limits: Limits, *, downloads: bool = True) -> KnownRange | None:
    """The range that is stated, else the one that the graph scales from, else the one of an integer type.

    Without `downloads`, a remote graph's numbers are not fetched for this.
    """
    stated, dtype = package.preparation, FLOAT32 if spec.dtype is None else spec.dtype
    if stated.pixel_range:
        return KnownRange(_as_levels(stated.pixel_range, spec), stated.reason)
    if is_float(dtype) and package.graph:
        try:
            how = _PixelWalk(package, limits, downloads).scaling_of(Ref.parse(spec.name))
        except ModelportError:  # Running such a graph says what is wrong with it.
            how = None
        return KnownRange((0, 255), f"the graph begins by {how}") if how else None
    if dtype.itemsize > 1 and spec.scale:  # Its levels are as many as calibration gave it.
        return None
    return KnownRange((-128, 127) if dtype == INT8 else (0, 255), f"the input is {name_of(dtype)}")


def as_recorded(package: Package, limits: Limits) -> Preparation:
    """What an export must state, since it may lose an input's scale, or fold the graph's scaling into a kernel."""
    ends = [end for s in package.signatures.values() for end in (*s.inputs.items(), *s.outputs.items())]
    scales = tuple(dict.fromkeys((key, spec.scale, spec.zero_point or 0) for key, spec in ends if spec.scale))
    stated = replace(package.preparation, scales=scales or package.preparation.scales)
    specs = [spec for s in package.signatures.values() for spec in s.inputs.values() if takes_images(spec)]
    specs = [spec for spec in specs if stated.pixel_range or (spec.dtype is not None and is_float(spec.dtype))]
    if stated.takes or not specs:
        return stated
    found = {known and known.levels for known in (find_range(package, spec, limits) for spec in specs)}
    return replace(stated, pixel_range=found.pop()) if len(found) == 1 else stated


def _as_levels(pixel_range: PixelRange, spec: TensorSpec) -> PixelRange:
    """For a quantized input, a range is in the real numbers that it stands for if it fits those, and else in levels."""
    if spec.dtype is None or spec.dtype.kind not in "iu":
        return pixel_range
    given, whole = np.array(pixel_range), np.iinfo(spec.dtype)
    if spec.scale:
        levels, slack = given / spec.scale + (spec.zero_point or 0), (whole.max - whole.min) / 50
        if whole.min - slack <= levels.min() and levels.max() <= whole.max + slack:
            return (
                Preparation(pixel_range=levels.clip(whole.min, whole.max).round(3).tolist()).pixel_range or pixel_range
            )
    if given.min() < whole.min or given.max() > whole.max or (spec.scale and np.ptp(given) < 16):
        scaled = f" with the scale {spec.scale:.4g}" if spec.scale else ""
        raise InputError(f"the input is {name_of(spec.dtype)}{scaled}, which cannot hold {range_text(pixel_range)}")
    return pixel_range


class _PixelWalk:
    """Follows pixels from an input through the arithmetic with constants that comes before any other."""

    def __init__(self, package: Package, limits: Limits, downloads: bool) -> None:
        from modelport.formats.export.preparing import flatten

        assert package.graph is not None
        self._graph = flatten(package.graph, package.signatures, limits, keeps_asserts=False)
        self._limits, self._downloads = limits, downloads
        self._readers: dict[str, list[Node]] = defaultdict(list)
        for node in self._graph.nodes.values():
            for name in {ref.node for ref in node.inputs}:
                self._readers[name].append(node)

    def scaling_of(self, pixels: Ref) -> str | None:
        """Say how the graph brings 0 to 255 near zero, if it does so on every path from the input."""
        pending, found = [(pixels.node, np.ones(1), np.zeros(1))], None
        for count, (name, gain, offset) in enumerate(pending):
            if how := _recognised(gain, offset):
                found = how
                continue
            # A call's name lives on as an IdentityN that nothing reads.
            readers = [
                n for n in self._readers[name] if n.op not in _SIZING and (n.op != "IdentityN" or self._readers[n.name])
            ]
            if count > _MOST_NODES_FOLLOWED:
                return None
            for node in readers:
                if (step := self._affine(node, name)) is None or len({1, gain.size, offset.size, *map(len, step)}) > 2:
                    return None
                pending.append((node.name, gain * step[0], offset * step[0] + step[1]))
        return found

    def _affine(self, node: Node, source: str) -> tuple[Array, Array] | None:
        """Return the factor and the offset that `node` applies to `source`, if that is all it does."""
        op = plain_op(node)
        one, zero, leads = np.ones(1), np.zeros(1), node.inputs[0].node == source
        if op in _KEEPING or (op == "IdentityN" and len(node.inputs) == 1):
            return one, zero
        if op.startswith("FusedBatchNorm") and not node.attrs.get("is_training", True):
            mean = self._constant(node.inputs[3])
            return None if mean is None or not _recognised(one, -mean) else (one, -mean)
        if op not in ("Add", "AddV2", "BiasAdd", "Div", "Mul", "RealDiv", "Sub") or len(node.inputs) != 2:
            return None
        if (value := self._constant(node.inputs[leads])) is None:
            return None
        if op in ("Div", "RealDiv"):
            return (1 / value, zero) if leads and value.all() else None
        if op == "Sub":
            return (one, -value) if leads else (-one, value)
        return (value, zero) if op == "Mul" else (one, value)

    def _constant(self, ref: Ref) -> Array | None:
        """Return the few numbers that a tensor holds in every run. They may be computed from small weights."""
        needed = ordered(self._graph.nodes, [ref.node])
        if len(needed) > _MOST_NODES_FOLLOWED or any(node.op == "Placeholder" for node in needed):
            return None
        nodes = {node.name: self._with_array(node) for node in needed}
        value = nodes[ref.node].attrs.get("value")
        if not isinstance(value, np.ndarray):
            from modelport.runtime.inference import infer_facts

            fact = infer_facts(Graph(nodes), self._limits).get(ref)
            value = fact.const if fact else None
        is_usable = value is not None and 0 < value.size <= _MOST_CHANNELS and value.dtype.kind in "fiu"
        return value.ravel().astype(float) if is_usable and value is not None else None

    def _with_array(self, node: Node) -> Node:
        """Return a small weight or variable as a plain constant."""
        value = node.attrs.get("value")
        if node.op in ("VarHandleOp", "VariableV2"):
            value = self._graph.variables.get(resource_name(node))
        elif node.op == "ReadVariableOp":
            return Node(node.name, "Identity", node.inputs)
        if (
            not isinstance(value, Weight)
            or value.size > _MOST_CHANNELS
            or (value.fetch_together and not self._downloads)
        ):
            return node
        prefetch([value])
        return constant_node(node.name, value.read())


def _recognised(gain: Array, offset: Array) -> str | None:
    """Say how `pixel * gain + offset` shows that pixels run up to 255. No other usual range is treated so."""
    with np.errstate(all="ignore"):
        divisors, centres = 1 / np.abs(gain), -offset / gain
    if ((divisors > 126.5) & (divisors < 256.5)).all():
        return f"dividing by {divisors.mean():.4g}"
    return f"subtracting {', '.join(f'{x:.4g}' for x in centres)}" if ((centres > 30) & (centres < 225)).all() else None
