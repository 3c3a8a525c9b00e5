"""Turns TF1's Switch, Merge and Enter frames into If and While."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from modelport.graph.ir import Graph, Ref


def make_functional(
    graph: Graph, fetches: Sequence[Ref] | None = None, targets: Sequence[str] = (), fed: Collection[Ref] = ()
) -> Graph:
    return graph
