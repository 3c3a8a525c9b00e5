"""Recognises a classifier's outputs, and ranks its classes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from modelport.graph.dtypes import STRING, Array, is_float
from modelport.graph.ir import FunctionRef, Graph, Node, Ref
from modelport.graph.onnx_nodes import plain_op
from modelport.graph.quantization import is_conversion

_SUM_TOLERANCE = 1e-2
_NAMES_BESIDE = {"scores": ("classes",), "probabilities": ("all_classes", "classes")}
"""Where TensorFlow's classify signatures and Estimators put the names that go with an output."""
_PASSING = frozenset({"Cast", "ExpandDims", "Identity", "IdentityN", "Reshape", "Squeeze"})
_MOST_STEPS_BACK = 50


class Scores(NamedTuple):
    """One example's score for each class."""

    values: Array
    names: Sequence[str] | None
    are_probabilities: bool

    def ranked(self, top: int | None = None) -> list[tuple[str, float]]:
        """The best classes first. A score has the fewest digits that give it back."""
        order = np.argsort(-self.values.astype(np.float64), kind="stable")[:top].tolist()
        scores = self.values[order].astype(str).astype(float) if is_float(self.values.dtype) else self.values[order]
        return [(self.names[i] if self.names else f"class {i}", x) for i, x in zip(order, scores.tolist(), strict=True)]

    def rows(self, top: int) -> list[Sequence[str]]:
        return [(label, format(score, ".2%" if self.are_probabilities else ".6g")) for label, score in self.ranked(top)]


def class_scores(
    name: str, example: Mapping[str, Array], labels: Sequence[str] | None, activation: str | None, is_stated: bool
) -> Scores | None:
    """Return output `name` as scores, if its labels, its last `activation`, its sum or the user show it to be those."""
    array = example[name]
    is_numeric = is_float(array.dtype) or array.dtype.kind in "iu"
    if not (is_numeric and array.size and (array.size == array.shape[-1] if array.ndim else activation)):
        return None
    values = array.reshape(-1).astype(array.dtype if array.dtype.kind in "fiu" else np.float32)
    is_share = is_float(array.dtype) and bool(((values >= 0) & (values <= 1)).all())
    if activation == "Sigmoid" and is_share and values.size == 1 and len(labels or "01") == 2:
        # One score decides between two classes. Among other outputs it may be any flag.
        return Scores(np.append(1 - values, values), labels, True) if labels or len(example) == 1 else None
    names = _names(name, example, labels)
    is_distribution = values.size > 1 and values.min() >= 0 and abs(values.sum(dtype=np.float64) - 1) < _SUM_TOLERANCE
    is_likelihood = bool(is_distribution) or (is_share and activation is not None and values.size > 1)
    return Scores(values, names, is_likelihood) if names or is_likelihood or is_stated else None


def _names(name: str, example: Mapping[str, Array], labels: Sequence[str] | None) -> Sequence[str] | None:
    if labels is not None and len(labels) == example[name].size:
        return labels
    for key in _NAMES_BESIDE.get(name, ()):
        classes = example.get(key)
        if classes is not None and classes.dtype == STRING and classes.shape == example[name].shape:
            return [label.decode(errors="backslashreplace") for label in classes.flat]
    return None


def agreed(found: Collection[Scores]) -> Scores | None:
    """The scores that stand for a whole model, unless several outputs fit and point to different classes."""
    named = [scores for scores in found if scores.names] or list(found)
    fitting = [scores for scores in named if scores.are_probabilities] or named
    is_one = len(fitting) == 1 or (all(s.names for s in fitting) and len({s.ranked(1)[0][0] for s in fitting}) == 1)
    return fitting[0] if is_one else None


def may_name_classes(outputs: Collection[str]) -> bool:
    """Whether outputs of these names may hold the names of the classes beside their scores."""
    return any(key in outputs for name in outputs for key in _NAMES_BESIDE.get(name, ()))


def last_activation(graph: Graph, ref: Ref) -> str | None:
    """Return "ArgMax", "Sigmoid" or "Softmax" if the tensor is that op's result, perhaps reshaped or quantized."""
    nodes: Mapping[str, Node] = graph.nodes
    for _ in range(_MOST_STEPS_BACK):
        if (node := nodes.get(ref.node)) is None or plain_op(node) in ("ArgMax", "Sigmoid", "Softmax"):
            return plain_op(node) if node else None
        callee = node.attrs.get("f")
        function = graph.functions.get(callee.name) if isinstance(callee, FunctionRef) else None
        if function and not is_conversion(function) and ref.output < len(function.outputs):
            nodes, ref = function.nodes, function.outputs[ref.output]
        elif (function or plain_op(node) in _PASSING) and ref.output < len(node.inputs):
            ref = node.inputs[ref.output]
        else:
            break
    return None
