"""The table of ops, and how a node's inputs and attributes reach an op's function.

An op is a function `(b, *inputs, **attributes)`. Its positional parameters follow TensorFlow's schema: each is a
Value, or a list of them for a list input. Its keywords are the attributes that it honours; defaults come from the
schema. It returns a value, a flat sequence of them, or None.

An attribute that the function does not take is an error, unless it has its default value, only repeats the inputs'
types and counts, or is named in `ignoring`. Errors need not name the node: lowering adds that.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from modelport.errors import FormatError, UnsupportedError, listing, printable
from modelport.graph.ir import UNSUPPORTED_OP, Graph, Node, Ref
from modelport.graph.onnx_nodes import is_onnx
from modelport.graph.passes.frames import FRAME_OPS
from modelport.graph.schemas import find_schema
from modelport.graph.traits import refusal
from modelport.graph.traversal import reachable
from modelport.steps.emitter import Emitter
from modelport.steps.values import Complex

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Op:
    function: Callable[..., Any]
    ignoring: frozenset[str]
    any_type: bool

    @cached_property
    def keywords(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def takes_any_keyword(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(self.function).parameters.values())


_ops: dict[str, Op] = {}
_complex_ops: dict[str, Op] = {}


def op(*names: str, ignoring: Iterable[str] = (), on_complex: bool = False, any_type: bool = False) -> Callable[[F], F]:
    """Register a function under these TensorFlow op names.

    `ignoring` lists attributes that cannot change the result. With `on_complex`, the function serves the nodes that
    have a Complex input or a complex type attribute, which never reach the ordinary one unless that declares
    `any_type`.
    """
    table = _complex_ops if on_complex else _ops

    def register(function: F) -> F:
        for name in names:
            if name in table:
                raise RuntimeError(f"{name} is registered twice")
            table[name] = Op(function, frozenset(ignoring), any_type)
        return function

    return register


@cache
def builtin_ops() -> Mapping[str, Op]:
    families = import_module("modelport.lowering.ops")
    for module in pkgutil.iter_modules(families.__path__):
        import_module(f"{families.__name__}.{module.name}")
    return _ops


def apply(b: Emitter, name: str, inputs: Sequence[Any], attrs: Mapping[str, Any], *, real: bool = False) -> Any:
    """Call the op's function. With `real`, the ordinary one is meant whatever the type attributes say."""
    entry = builtin_ops()[name]
    schema = find_schema(name)
    if not real and not entry.any_type and _involves_complex(inputs, attrs):
        if name not in _complex_ops:
            raise UnsupportedError("it is not supported on complex numbers")
        entry = _complex_ops[name]
    defaults = schema.defaults if schema else {}
    keywords = {key: value for key, value in defaults.items() if key in entry.keywords}
    for key, value in attrs.items():
        if key.startswith("_") or key in entry.ignoring:
            continue
        if key in entry.keywords or entry.takes_any_keyword:
            keywords[key] = value
        elif not (schema and key in schema.implied_attrs) and not _is_default(value, key, defaults):
            raise UnsupportedError(f"its attribute {printable(key)}={value!r} is not supported")
    missing = [key for key, p in entry.keywords.items() if key not in keywords and p.default is p.empty]
    if missing:
        raise FormatError(f"it lacks the attribute {listing(missing)}")
    return entry.function(b, *inputs, **keywords)


def _is_default(value: Any, key: str, defaults: Mapping[str, Any]) -> bool:
    if key not in defaults or isinstance(value, np.ndarray):
        return False
    if isinstance(value, float):
        return bool(np.float32(value) == np.float32(defaults[key]))
    return bool((tuple(value) if isinstance(value, list) else value) == defaults[key])


def _involves_complex(inputs: Sequence[Any], attrs: Mapping[str, Any]) -> bool:
    members = (member for group in inputs for member in (group if isinstance(group, list) else (group,)))
    return any(isinstance(member, Complex) for member in members) or any(
        isinstance(value, np.dtype) and value.kind == "c" for value in attrs.values()
    )


def unsupported(
    graph: Graph, fetches: Iterable[Ref], fed: Collection[Ref] = (), custom_ops: Collection[str] = ()
) -> dict[str, str]:
    """What these tensors and the initializers need but nobody defines, each with the reason and the remedy."""
    targets = [*(ref.node for ref in fetches if ref not in fed), *graph.initializers]
    return unsupported_among(reachable(graph, targets, set(fed)), custom_ops)


def unsupported_among(nodes: Iterable[Node], custom_ops: Collection[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for node in nodes:
        if node.op == UNSUPPORTED_OP:
            found.setdefault(node.attrs["what"], node.attrs["remedy"])
        elif is_onnx(node):  # Only ONNX Runtime knows, when it starts.
            continue
        elif node.op not in builtin_ops() and node.op not in custom_ops and node.op not in FRAME_OPS:
            remedy = f"Define it with @modelport.register_op({node.op!r})."
            found.setdefault(node.op, f"Node {node.name!r} uses it. {refusal(node.op) or remedy}")
    return dict(sorted(found.items()))


def unsupported_error(found: Mapping[str, str]) -> UnsupportedError:
    """Return one error for all that `unsupported` found. Its remedy has a paragraph for each."""
    paragraphs = [f"{what}: {why}" for what, why in found.items()] if len(found) > 1 else found.values()
    remedy = "\n  ".join("\n    ".join(map(printable, text.split("\n"))) for text in paragraphs)
    cause = f"the model needs what modelport does not run: {printable(', '.join(found))}"
    return UnsupportedError(cause, remedy=remedy)
