"""Parses the text files that hold class names, and says whether a list of them fits a model."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from modelport.errors import FormatError, printable
from modelport.graph.dtypes import is_float
from modelport.graph.ir import Signature, TensorSpec
from modelport.limits import Limits

# `str.splitlines` would also break at characters that a name may hold, and shift every later class.
_LINE_END = re.compile(r"\r{0,2}\n|\r")


class LabelList(NamedTuple):
    """Class names, as one file gives them."""

    names: list[str]
    doubt: str = ""
    """What had to be assumed, if anything."""
    about: Mapping[str, Any] = MappingProxyType({})
    """The file's other fields."""


def class_counts(signatures: Iterable[Signature]) -> set[int]:
    """The numbers of classes that the outputs' shapes allow."""
    shapes = (spec.shape for signature in signatures for spec in signature.outputs.values())
    return {shape[-1] for shape in shapes if shape and shape[-1] is not None}


def misfit(count: int, outputs: Collection[TensorSpec]) -> str | None:
    """Why `count` class names fit none of the outputs, where their types show that.

    Only a row of scores states a number of classes. A detector's or a segmenter's outputs, or class ids, may go with
    any number.
    """
    widths = set()
    for spec in outputs:
        if not spec.shape or spec.dtype is None or not (is_float(spec.dtype) or spec.scale):
            return None
        *leading, width = spec.shape
        # Among several outputs, a first axis above 1 may count detections.
        is_batch = len(outputs) == 1 or leading[:1] in ([None], [1])
        if width is None or not is_batch or any(size != 1 for size in leading[1:]):
            return None
        widths.add(width)
    # One score decides between two classes.
    if not widths or count in widths or (count == 2 and 1 in widths):
        return None
    return f"it names {count:,} classes, but the model has {' or '.join(f'{width:,}' for width in sorted(widths))}"


def from_lines(text: str, counts: Collection[int]) -> LabelList:
    """The name on each line. A blank line is a class without a name only where `counts` shows it to be one."""
    if "\0" in text:  # Without its byte order mark, UTF-16 passes for UTF-8.
        raise FormatError("it holds NUL characters, as UTF-16 text does", remedy="Save it as UTF-8.")
    lines = [line.strip() for line in _LINE_END.split(text.rstrip())]
    names = [line for line in lines if line]
    numbered = [name.split(maxsplit=1) for name in names]
    if all(len(pair) == 2 and pair[0] == str(number) for number, pair in enumerate(numbered)):
        # Teachable Machine writes `0 Cat`. In `0 fingers`, `1 finger`, `2 fingers` the numbers belong to the names.
        bare = [name for _, name in numbered]
        return LabelList(bare if len(set(bare)) == len(bare) else names)
    if len(names) == len(lines) or len(names) in counts:
        return LabelList(names)
    if len(lines) in counts:
        return LabelList(lines)
    blank = lines.index("") + 1
    return LabelList(names, f"line {blank} is blank, and was skipped: if it stands for a class, give it a name")


def from_yaml(text: str, limits: Limits) -> LabelList:
    """The `names` in an Ultralytics metadata.yaml: a list, or a mapping from each class's number."""
    import yaml

    text = _LINE_END.sub("\n", text)
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):  # Composing recurses, and parsing does not.
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            limits.enforce("nesting", depth, "the nesting of the YAML")
        # Nodes hold text, so `no` and `1.10` stay as they are written. No object is made, and no alias is expanded.
        root = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        where = f" at line {mark.line + 1}" if mark else ""
        raise FormatError(f"it is not valid YAML{where}: {printable(str(problem))}") from None
    fields = root.value if isinstance(root, yaml.MappingNode) else []
    names = next((value for key, value in reversed(fields) if key.value == "names"), None)
    if names is None or names.value == "":
        return LabelList([])
    members: list[Any] = names.value if isinstance(names, yaml.SequenceNode) else [None]
    if isinstance(names, yaml.MappingNode):
        numbered = {key.value: value for key, value in names.value if isinstance(key, yaml.ScalarNode)}
        members = [numbered.get(str(number)) for number in range(len(names.value))]
    if not all(isinstance(member, yaml.ScalarNode) for member in members):
        raise FormatError("`names` must be a list of names, or a mapping to names from the numbers 0, 1, 2 and so on")
    limits.enforce("json_bytes", sum(len(member.value) for member in members), "the length of the names")
    about = {key.value: value.value for key, value in fields if isinstance(key.value, str)}
    return LabelList([member.value for member in members], about=about)
