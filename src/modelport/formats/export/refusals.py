"""The one error that lists everything that a target cannot express."""

from __future__ import annotations

from modelport.errors import UnsupportedError, listing, printable
from modelport.graph.ir import UNSUPPORTED_OP, Node


class Refusals:
    """Collects the nodes that cannot be written, so that a user learns of all of them at once."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._nodes: dict[str, list[str]] = {}
        self._noted: set[tuple[str, str]] = set()

    def add(self, node: Node, reason: str = "") -> None:
        """Note a node, with words that follow its op's name. Only its first reason is kept, as later ones follow."""
        if (node.name, node.op) not in self._noted:
            what = node.attrs.get("what") if node.op == UNSUPPORTED_OP else node.op
            self._nodes.setdefault(f"{what} {reason}".rstrip(), []).append(node.name)
            self._noted.add((node.name, node.op))

    def __contains__(self, node: Node) -> bool:
        return (node.name, node.op) in self._noted

    def raise_if_any(self) -> None:
        if found := sorted(self._nodes.items()):
            lines = "".join(f"\n  {printable(what)} (at {listing(names, 3)})" for what, names in found)
            raise UnsupportedError(
                f"{self._target} cannot express these ops, so nothing was written:{lines}",
                place=f"node {found[0][1][0]!r}",
                remedy="Export another signature, or another format.",
            )
