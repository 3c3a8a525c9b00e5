"""How an ONNX graph lies in the IR. It is never lowered: ONNX Runtime gets its nodes back as they were.

Each ONNX value is the only output of a node of its name, so it is named, fed and cut like any other tensor. Inputs and
initializers are Placeholder and Const. A node with several results has an Identity for each.
"""

from __future__ import annotations

from modelport.graph.ir import Node

ONNX_PREFIX = "onnx::"
ONNX_NODE_ATTR = "_proto"
"""The serialized NodeProto. The node's inputs are its own, and then the values that its branches and loops capture."""
ONNX_OUTPUTS_ATTR = "_outputs"
"""The names of its results."""


def is_onnx(node: Node) -> bool:
    return ONNX_NODE_ATTR in node.attrs


def plain_op(node: Node) -> str:
    """The op's name, for the simple ops that TensorFlow and ONNX call alike."""
    return node.op.removeprefix(ONNX_PREFIX)
