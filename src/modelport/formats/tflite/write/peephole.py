"""Joins short runs of operators into the builtin ops that LiteRT and its delegates have single kernels for."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from modelport.formats.tflite.write.kernels import ERF
from modelport.formats.tflite.write.subgraph import LiteOperator, LiteSubgraph, LiteTensor
from modelport.graph.dtypes import FLOAT32

_ACTIVATION = "fused_activation_function"
_TAKE_ACTIVATIONS = frozenset(
    {
        "ADD",
        "AVERAGE_POOL_2D",
        "CONV_2D",
        "CONV_3D",
        "DEPTHWISE_CONV_2D",
        "FULLY_CONNECTED",
        "MAX_POOL_2D",
        "MUL",
        "SUB",
    }
    | {"TRANSPOSE_CONV"}
)
_BIAS_PLACES = {"CONV_2D": 2, "CONV_3D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}
_CLAMPS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_MOST_FACTORS = 4
_ERF_IS_ONE = 4.0
_ERF_SERIES = (1.41891197e-07, -5.66898938e-06, 8.7639656e-05, -0.000619789056, -0.00019182748, 0.102769055, 1.12837927)
"""A fit of atanh(erf(x)) / x up to `_ERF_IS_ONE`, in powers of x squared from the highest."""


def fuse_operators(subgraph: LiteSubgraph) -> None:
    # Activations are recognised whole before a piece of one is fused into something else.
    for rewrite in (_Peephole.name_clamp, _Peephole.name_gate, _Peephole.absorb):
        peephole = _Peephole(subgraph)
        for operator in subgraph.operators:
            if operator.outputs and operator.outputs[0].dtype == FLOAT32:
                rewrite(peephole, operator)
        subgraph.drop_dead_operators()
    subgraph.operators = [part for op in subgraph.operators for part in (_erf(op) if op.builtin == ERF else [op])]


def _become(operator: LiteOperator, other: LiteOperator) -> None:
    operator.builtin, operator.inputs, operator.options = other.builtin, list(other.inputs), dict(other.options)


def _close(number: float, wanted: float) -> bool:
    return math.isclose(number, wanted, rel_tol=1e-6)


class _Peephole:
    """A rewrite changes the last operator of a run in place, which leaves the earlier ones without readers."""

    def __init__(self, subgraph: LiteSubgraph) -> None:
        self._makers = {op.outputs[0]: op for op in subgraph.operators if len(op.outputs) == 1}
        self._uses = Counter([*subgraph.outputs, *(x for op in subgraph.operators for x in op.inputs)])

    def _only_use_of(self, x: LiteTensor | None, *builtins: str) -> LiteOperator | None:
        maker = self._makers.get(x) if x and self._uses[x] == 1 else None
        is_plain = maker and maker.builtin in builtins and maker.options.get(_ACTIVATION, "NONE") == "NONE"
        return maker if is_plain else None

    @staticmethod
    def _with_number(operator: LiteOperator | None) -> tuple[LiteTensor, float] | None:
        """Return a binary operator's variable operand and the number in its other, which for DIV is the second."""
        if operator is None or len(operator.inputs) != 2:
            return None
        for x, other in (operator.inputs, operator.inputs[::-1])[: 1 if operator.builtin == "DIV" else 2]:
            if x and other and other.const is not None and other.const.size == 1:
                return (x, other.const.item()) if other.const.ndim <= len(x.shape or ()) else None
        return None

    def _bounds(self, operator: LiteOperator | None) -> tuple[LiteTensor | None, float, float] | None:
        if operator and operator.builtin in _CLAMPS:
            return operator.inputs[0], *_CLAMPS[operator.builtin]
        if operator and operator.builtin in ("MAXIMUM", "MINIMUM") and (found := self._with_number(operator)):
            return (found[0], found[1], math.inf) if operator.builtin == "MAXIMUM" else (found[0], -math.inf, found[1])
        return None

    def name_clamp(self, operator: LiteOperator) -> None:
        if (outer := self._bounds(operator)) is None:
            return
        inner = self._bounds(self._only_use_of(outer[0], "MAXIMUM", "MINIMUM", *_CLAMPS))
        both = [(inner[0], max(inner[1], outer[1]), min(inner[2], outer[2]))] if inner else []
        for x, *bounds in (*both, outer):
            if builtin := next((name for name, own in _CLAMPS.items() if own == tuple(bounds)), None):
                return _become(operator, LiteOperator(builtin, [x], []))

    def _factors(self, operator: LiteOperator) -> tuple[float, list[LiteTensor | None]]:
        """Return a tree of products as one number and the tensors that it is multiplied by."""
        number, factors, pending = 1.0, list[LiteTensor | None](), [operator]
        for product in pending:
            found = self._with_number(product)
            if found and found[1]:
                number *= found[1] if product.builtin == "MUL" else 1 / found[1]
            elif product.builtin == "DIV":
                return math.nan, []
            for x in found[:1] if found and found[1] else product.inputs:
                inner = self._only_use_of(x, "MUL", "DIV") if len(pending) < _MOST_FACTORS else None
                pending.append(inner) if inner else factors.append(x)
        return number, factors

    def name_gate(self, operator: LiteOperator) -> None:
        """Recognise `x * relu6(x + 3) / 6` and `x * (1 + erf(x / sqrt(2))) / 2`, however the products are grouped."""
        number, factors = self._factors(operator) if operator.builtin in ("MUL", "DIV") else (0, [])
        for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
            relu = self._only_use_of(gate, "RELU6")
            if relu and _close(number, 1 / 6) and self._with_number(self._only_use_of(relu.inputs[0], "ADD")) == (x, 3):
                return _become(operator, LiteOperator("HARD_SWISH", [x], []))
            erf, sign = self._erf_beside_one(gate)
            scaling = self._only_use_of(erf.inputs[0], "MUL", "DIV") if erf and _close(number, 0.5) else None
            scale, sources = self._factors(scaling) if scaling else (0, [])
            if len(sources) == 1 and (negation := self._only_use_of(sources[0], "NEG")):
                scale, sources = -scale, negation.inputs
            if sources == [x] and _close(sign * scale, math.sqrt(0.5)):
                return _become(operator, LiteOperator("GELU", [x], [], {"approximate": False}))

    def _erf_beside_one(self, x: LiteTensor | None) -> tuple[LiteOperator | None, int]:
        """Return the erf in `1 + erf` or `1 - erf`, and its sign."""
        total = self._only_use_of(x, "ADD", "SUB")
        found = self._with_number(total)
        if total is None or found is None or found[1] != 1 or (total.builtin == "SUB" and total.inputs[0] is found[0]):
            return None, 0
        return self._only_use_of(found[0], ERF), 1 if total.builtin == "ADD" else -1

    def absorb(self, operator: LiteOperator) -> None:
        """Move an activation or a bias into the operator before it."""
        if operator.builtin in _CLAMPS and (maker := self._only_use_of(operator.inputs[0], *_TAKE_ACTIVATIONS)):
            activation = operator.builtin
            _become(operator, maker)
            operator.options[_ACTIVATION] = activation
        for x, bias in (operator.inputs, operator.inputs[::-1]) if operator.builtin == "ADD" else ():
            layer = self._only_use_of(x, *_BIAS_PLACES)
            if not (x and x.shape and layer and bias and bias.const is not None and bias.const.ndim <= len(x.shape)):
                continue
            place = _BIAS_PLACES[layer.builtin]
            old = [*layer.inputs, None][place]
            if bias.const.shape[-1:] == x.shape[-1:] == (bias.const.size,) and not (old and old.const is None):
                total = bias.const.ravel() + (old.const if old else FLOAT32.type(0))
                _become(operator, layer)
                operator.inputs[place:] = [LiteTensor.of(bias.name, total)]
                return


def _erf(operator: LiteOperator) -> list[LiteOperator]:
    """Spell erf as tanh of an odd polynomial, which has its digits near zero too."""
    (x,), (result,) = operator.inputs, operator.outputs
    operators: list[LiteOperator] = []

    def step(builtin: str, *inputs: LiteTensor | float | None) -> LiteTensor:
        tensors = [LiteTensor.of(result.name, np.float32(x)) if isinstance(x, float) else x for x in inputs]
        operators.append(
            LiteOperator(builtin, tensors, [LiteTensor(f"{result.name}/{builtin}", FLOAT32, result.shape)])
        )
        return operators[-1].outputs[0]

    x = step("MINIMUM", step("MAXIMUM", x, -_ERF_IS_ONE), _ERF_IS_ONE)
    square = step("MUL", x, x)
    series: LiteTensor | float = _ERF_SERIES[0]
    for coefficient in _ERF_SERIES[1:]:
        series = step("ADD", step("MUL", square, series), coefficient)
    step("TANH", step("MUL", x, series))
    operators[-1].outputs = [result]
    return operators
