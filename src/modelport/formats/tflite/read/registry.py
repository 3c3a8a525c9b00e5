"""The table of TFLite's ops, and how an operator's inputs and options reach an op's function.

An op is a function `(o, *inputs, **options)` that adds TensorFlow ops. An input with the default None may be omitted.
Its keywords are the options that it honours, under the schema's names. Any other option must have its default value.
A fused activation is applied to the result, unless the function takes it.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from modelport.formats.tflite.read.container import OperatorEntry
from modelport.formats.tflite.read.tensors import TensorEntry
from modelport.formats.tflite.schema import model_schema, options_table
from modelport.graph.building.builder import GraphBuilder, Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.dtypes import DType
from modelport.graph.ir import FunctionRef

F = TypeVar("F", bound=Callable[..., Any])
Reading: TypeAlias = Literal["real", "moved", "weighted", "stored"]
"""How an op takes quantized tensors.

- `real`: as the numbers that they stand for. Its results are rounded to their own tensors' levels.
- `moved`: likewise, but its results keep the levels of its first input, since LiteRT only copies or averages those.
- `weighted`: as `real`, and its int32 and int64 constants with a scale stand for real numbers too.
- `stored`: as their integers.
"""

ACTIVATION = "fused_activation_function"
_HINTS = frozenset({"asymmetric_quantize_inputs", "pot_scale_int16", "quantized_bias_type"})
"""These choose among LiteRT's integer kernels."""


class Operation(Protocol):
    """What an op's function may ask about its operator."""

    builder: GraphBuilder
    entry: OperatorEntry

    def op(self, op: str, /, *inputs: Any, **attrs: Any) -> Any:
        """Add a TensorFlow op, as `GraphBuilder.op` does. One that touches state keeps its place among the others."""

    def one(self, op: str, /, *inputs: Any, **attrs: Any) -> Tensor:
        """Add an op, and return its first output."""

    def result_type(self, index: int = 0) -> DType:
        """Return the dtype that the file gives an output."""

    def rounded(self, x: Tensor, like: TensorEntry) -> Tensor:
        """Return `x` as it is after being stored in this tensor."""

    def keep(self, state: TensorEntry | None, value: Tensor) -> None:
        """Store a value in a variable tensor, for the next run."""

    def function(self, field: str, arguments: Sequence[Tensor], *, is_condition: bool = False) -> FunctionRef:
        """Return the subgraph that this option names."""

    def handle(self, container: str, name: str) -> Tensor:
        """Return the handle of a resource variable."""


@dataclass(frozen=True)
class Translator:
    function: Callable[..., Any]
    reading: Reading
    ignoring: frozenset[str]

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    def check_inputs(self, operator: OperatorEntry) -> None:
        places = [p for p in self._parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        rest = next((p for p in self._parameters if p.kind is p.VAR_POSITIONAL), None)
        given, least = operator.inputs, sum(p.default is p.empty for p in places)
        if len(given) < least or (len(given) > len(places) and not rest):
            raise operator.record.fault("inputs", f"has {len(given)} tensors, which {operator.name} does not take")
        may_omit_rest = rest is None or "None" in str(rest.annotation)
        if None in given[:least] or (None in given and not may_omit_rest):
            raise operator.record.fault("inputs", f"omits a tensor that {operator.name} needs")

    def keywords(self, operator: OperatorEntry) -> tuple[dict[str, Any], str]:
        """Return the options that the function takes, and the fused activation that it leaves to its caller."""
        taken = [p.name for p in self._parameters if p.kind is p.KEYWORD_ONLY]
        table = None if operator.is_custom else options_table(operator.name)
        if table is None:
            return {}, "NONE"
        defaults, found = model_schema().defaults(table), operator.options
        if found is not None and found.kind != table and not self.ignoring >= defaults.keys():
            raise operator.record.fault("builtin_options", f"is a {found.kind}, but {operator.name} takes a {table}")
        if found is not None and found.is_newer:
            raise InexpressibleError("with an option that is newer than modelport")
        options = dict(found if found is not None and found.kind == table else defaults)
        for name, value in options.items():
            if model_schema().tables[table][name].enum and not isinstance(value, str):
                assert found is not None
                raise found.fault(name, f"is {value}, which has no meaning")
            is_handled = name in taken or name == ACTIVATION or name in _HINTS or name in self.ignoring
            if not is_handled and not np.array_equal(value, defaults[name]):
                raise InexpressibleError(f"with the option {name}")
        return {name: options[name] for name in taken}, "NONE" if ACTIVATION in taken else options.get(
            ACTIVATION, "NONE"
        )


_translators: dict[str, Translator] = {}


def translates(*names: str, reading: Reading = "real", ignoring: str = "") -> Callable[[F], F]:
    """Register a function for these ops. `ignoring` lists the options that cannot change the result."""

    def register(function: F) -> F:
        assert _translators.keys().isdisjoint(names), names
        _translators.update(dict.fromkeys(names, Translator(function, reading, frozenset(ignoring.split()))))
        return function

    return register


@cache
def translators() -> Mapping[str, Translator]:
    families = import_module("modelport.formats.tflite.read.ops")
    for module in pkgutil.iter_modules(families.__path__):
        import_module(f"{families.__name__}.{module.name}")
    return _translators


def scalar(x: Tensor) -> Tensor:
    """LiteRT takes a vector of one element wherever TensorFlow wants a scalar."""
    if x.const is not None and x.const.size == 1:
        return x if x.const.ndim == 0 else x.builder.constant(x.const.reshape(()))
    return x.reshape([])


def positive(o: Operation, **options: int) -> list[int]:
    """Return the values of options that must be above zero."""
    for name, value in options.items():
        if value <= 0:
            raise o.entry.record.fault(f"builtin_options.{name}", f"is {value}")
    return list(options.values())
