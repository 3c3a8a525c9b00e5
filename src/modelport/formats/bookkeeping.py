"""What a TensorFlow checkpoint stores beside the model's weights."""

from __future__ import annotations

from collections.abc import Mapping

from modelport.graph.dtypes import STRING
from modelport.graph.weights import Weight

_SUFFIXES = ("_CHECKPOINTABLE_OBJECT_GRAPH", "/.ATTRIBUTES/OBJECT_CONFIG_JSON")


def without_bookkeeping(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """Less the serialized Python objects, which mean nothing outside a checkpoint."""
    return {name: w for name, w in weights.items() if not (w.dtype == STRING and name.endswith(_SUFFIXES))}
