"""What TensorFlow's op registry says of each op. `scripts/generate_schemas.py` writes the table."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from modelport.errors import FormatError
from modelport.graph import dtypes
from modelport.graph.dtypes import DType

T = TypeVar("T")
MOST_OUTPUTS = 1 << 20


@dataclass(frozen=True)
class Argument:
    """An input or output. It is a list of tensors when it has a `count_attr` or a `type_list_attr`."""

    name: str
    dtype: DType | None = None
    type_attr: str = ""
    count_attr: str = ""
    type_list_attr: str = ""
    is_ref: bool = False

    @property
    def is_list(self) -> bool:
        return bool(self.count_attr or self.type_list_attr)

    def length(self, attrs: Mapping[str, Any]) -> int | None:
        """How many tensors it stands for, or None when `attrs` does not say."""
        if not self.is_list:
            return 1
        value = attrs.get(self.count_attr or self.type_list_attr)
        if self.type_list_attr:
            return len(value) if isinstance(value, tuple | list) else None
        return value if isinstance(value, int) and 0 <= value <= MOST_OUTPUTS else None


@dataclass(frozen=True)
class OpSchema:
    name: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    attr_types: Mapping[str, str]
    """In TensorFlow's words: `int`, `list(int)`, `type`, `shape`, `func`, ..."""
    defaults: Mapping[str, Any]
    stateful: bool = False

    @cached_property
    def implied_attrs(self) -> frozenset[str]:
        """The attributes that only repeat the inputs' types and counts."""
        names = (n for a in self.inputs for n in (a.type_attr, a.count_attr, a.type_list_attr))
        return frozenset(filter(None, names))

    def group_inputs(self, flat: Sequence[T], attrs: Mapping[str, Any]) -> list[T | list[T]]:
        """One entry per declared input: a tensor, or a list of them."""
        lengths = [argument.length(attrs) for argument in self.inputs]
        lists = [index for index, argument in enumerate(self.inputs) if argument.is_list]
        counted_by = {self.inputs[i].count_attr or self.inputs[i].type_list_attr for i in lists}
        if len(counted_by) == 1:  # The inputs themselves settle it, whatever the attribute says.
            for index in lists:
                lengths[index] = max(len(flat) - len(lengths) + len(lists), 0) // len(lists)
        expected = sum(length or 0 for length in lengths)
        if expected != len(flat):
            raise FormatError(f"{self.name} takes {expected} inputs, but has {len(flat)}")
        groups: list[T | list[T]] = []
        start = 0
        for argument, length in zip(self.inputs, lengths, strict=True):
            stop = start + (length or 0)
            groups.append(list(flat[start:stop]) if argument.is_list else flat[start])
            start = stop
        return groups

    def attrs_from_inputs(self, types: Sequence[DType | None], attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The type and count attributes that inputs of these types imply."""
        implied: dict[str, Any] = {}
        for argument, group in zip(self.inputs, self.group_inputs(types, attrs), strict=True):
            members = group if isinstance(group, list) else [group]
            known = [dtype for dtype in members if dtype is not None]
            if argument.count_attr:
                implied[argument.count_attr] = len(members)
            if argument.type_list_attr and len(known) == len(members):
                implied[argument.type_list_attr] = tuple(known)
            if argument.type_attr and known:
                implied.setdefault(argument.type_attr, known[0])
        return implied

    def output_types(self, attrs: Mapping[str, Any]) -> list[DType | None]:
        """One entry per flat output; None where `attrs` lacks the type."""
        attrs = {**self.defaults, **attrs}
        types: list[DType | None] = []
        for argument in self.outputs:
            if argument.type_list_attr:
                types += attrs.get(argument.type_list_attr, ())
            else:
                dtype = attrs.get(argument.type_attr) if argument.type_attr else argument.dtype
                types += [dtype] * (argument.length(attrs) or 0)
        return types

    def flat_output(self, name: str, position: int, attrs: Mapping[str, Any]) -> int:
        """The flat index of what a function body calls `node:name:position`."""
        attrs = {**self.defaults, **attrs}
        start = 0
        for argument in self.outputs:
            if argument.name == name:
                return start + position
            start += argument.length(attrs) or 0
        raise FormatError(f"{self.name} has no output called {name!r}")


@cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(Path(__file__).with_name("schemas.json").read_bytes())
    return table


def find_schema(op: str) -> OpSchema | None:
    return _schema(op) if op in _table() else None


@cache
def _schema(op: str) -> OpSchema:
    inputs, outputs, attrs, stateful = _table()[op]
    types = {name: entry[0] for name, entry in attrs.items()}
    defaults = {name: _default(*entry) for name, entry in attrs.items() if len(entry) > 1}
    return OpSchema(op, _arguments(inputs, types), _arguments(outputs, types), types, defaults, stateful)


def _arguments(texts: list[str], attr_types: Mapping[str, str]) -> tuple[Argument, ...]:
    """From `name:T`, `name:N*T`, `name:DT_INT32` and, for a ref, `name:&T`."""
    arguments = []
    for text in texts:
        name, spelling = text.split(":")
        count, _, kind = spelling.removeprefix("&").rpartition("*")
        arguments.append(
            Argument(
                name,
                dtype=None if kind in attr_types else dtypes.from_tensorflow(kind),
                type_attr=kind if attr_types.get(kind) == "type" else "",
                count_attr=count,
                type_list_attr=kind if attr_types.get(kind) == "list(type)" else "",
                is_ref=spelling.startswith("&"),
            )
        )
    return tuple(arguments)


def _default(kind: str, value: Any) -> Any:
    if kind.startswith("list("):
        return tuple(_default(kind[5:-1], item) for item in value)
    if kind == "type":
        return dtypes.from_tensorflow(value)
    if kind == "float":
        return float(value)
    return tuple(value) if isinstance(value, list) else value
