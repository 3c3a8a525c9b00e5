"""Assignments to what freezing has made a constant, which TensorFlow itself refuses to import.

Most are a batch norm's updates in its training branch. Those are dropped, since a frozen model does not learn.
Any other constant that is assigned becomes a variable again, so that what reads it sees the new value.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from modelport.graph.ir import Graph, Node
from modelport.graph.traversal import ordered, predecessors
from modelport.graph.weights import Weight

_REF_ASSIGNMENTS = {"Assign": "Identity", "AssignAdd": "AddV2", "AssignSub": "Sub"}
_RESOURCE_ASSIGNMENTS = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
_CARRIERS = ("Identity", "Switch", "Enter", "ReadVariableOp")


def settle_assignments(graph: Graph) -> Graph:
    assignments = [n for n in graph.nodes.values() if n.op in _REF_ASSIGNMENTS or n.op in _RESOURCE_ASSIGNMENTS]
    if not assignments:
        return graph
    order = ordered(graph.nodes, graph.nodes)
    constants = _constants_behind(order)
    targets = {n.name: constants[n.inputs[0].node] for n in assignments if n.inputs and n.inputs[0].node in constants}
    if not targets:
        return graph
    live = _still_variables(order, constants, targets)
    nodes, variables = dict(graph.nodes), dict(graph.variables)
    for node in order:
        if node.name in live:
            value = node.attrs["value"]
            variables[node.name] = value if isinstance(value, Weight) else Weight.of(node.name, np.asarray(value))
            nodes[node.name] = Node(node.name, "VariableV2", (), {"dtype": value.dtype, "shape": value.shape})
        elif node.op == "ReadVariableOp" and node.name in constants:
            nodes[node.name] = Node(node.name, "Identity", node.inputs, {}, node.control)
        elif node.name in targets:
            op = node.op.removesuffix("VariableOp")
            if targets[node.name] in live:
                nodes[node.name] = replace(node, op=op, attrs={"validate_shape": False} if op == "Assign" else {})
            else:
                nodes[node.name] = replace(
                    node, op=_REF_ASSIGNMENTS[op], inputs=node.inputs[op == "Assign" :], attrs={}
                )
    return replace(graph, nodes=nodes, variables=variables)


def _constants_behind(order: list[Node]) -> dict[str, str]:
    """For each node that is a constant or only passes one on, that constant."""
    constants = {}
    for node in order:
        if node.op == "Const":
            constants[node.name] = node.name
        elif node.op in _CARRIERS and node.inputs and node.inputs[0].node in constants:
            constants[node.name] = constants[node.inputs[0].node]
    return constants


def _still_variables(order: list[Node], constants: Mapping[str, str], targets: Mapping[str, str]) -> set[str]:
    """The constants that are assigned in every run, or read after an assignment within one."""
    bits = {name: 1 << number for number, name in enumerate(dict.fromkeys(targets.values()))}
    assigned_before: dict[str, int] = {}
    in_branch: set[str] = set()
    live: set[str] = set()
    for node in order:
        earlier = 0
        for name in predecessors(node):
            earlier |= assigned_before.get(name, 0)
        if node.op == "Switch" or (node.op != "Merge" and not in_branch.isdisjoint(predecessors(node))):
            in_branch.add(node.name)
        read = (constants[ref.node] for ref in node.inputs if constants.get(ref.node) in bits)
        live.update(name for name in read if earlier & bits[name])
        if node.name in targets and node.name not in in_branch:
            live.add(targets[node.name])
        assigned_before[node.name] = earlier | bits.get(targets.get(node.name, ""), 0)
    return live
