"""Ops that are defined by other ops of TensorFlow. One rule then serves both running and every export.

A rule adds no op that is itself a composite.
"""

from modelport.graph.building.rewriter import RuleSet
from modelport.graph.composites import gradients, recurrent, updates, xla_indexing, xla_products, xla_reductions

XLA = RuleSet(xla_indexing.RULES | xla_products.RULES | xla_reductions.RULES)
COMPOSITES = RuleSet(gradients.RULES | recurrent.RULES | updates.RULES | XLA)
