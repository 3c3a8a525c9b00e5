"""Class names from the text files that hold them."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from modelport.errors import FormatError
from modelport.graph.ir import Signature

# `str.splitlines` would also break at characters that a name may hold, and shift every later class.
_LINE_END = re.compile(r"\r{0,2}\n|\r")
_YAML_ITEM = re.compile(
    r"\s*(?:-|(?P<number>\d{1,9}):)\s+"
    r"""(?:'(?P<single>(?:[^']|'')*+)'|(?P<double>"(?:[^"\\]|\\.)*+"))?"""
)


class LabelList(NamedTuple):
    names: list[str]
    doubt: str = ""
    """What had to be assumed, if anything."""


def class_counts(signatures: Iterable[Signature]) -> set[int]:
    """The numbers of classes that the outputs' shapes allow."""
    shapes = (spec.shape for signature in signatures for spec in signature.outputs.values())
    return {shape[-1] for shape in shapes if shape and shape[-1] is not None}


def from_lines(text: str, counts: Collection[int]) -> LabelList:
    """A name on each line. A blank line is a class without a name only where `counts` shows it to be one."""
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


def from_yaml(text: str) -> LabelList:
    """The `names:` block as Ultralytics writes it. Any other YAML in that block is refused, not guessed at."""
    names: list[str] = []
    inside = False
    for number, line in enumerate(_LINE_END.split(text), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not line[0].isspace() and line[0] != "-":
            key, _, rest = line.partition(":")
            inside = key.rstrip() == "names"
            if inside and _without_comment(rest):
                raise FormatError(f"line {number} must be `names:` alone, with a name on each line below it")
        elif inside:
            try:
                names.append(_yaml_name(line, len(names)))
            except ValueError:
                raise FormatError(f"line {number} must be `{len(names)}: NAME`") from None
    return LabelList(names)


def _yaml_name(line: str, position: int) -> str:
    item = _YAML_ITEM.match(line)
    if item is None or int(item["number"] or position) != position:
        raise ValueError
    rest = _without_comment(" " + line[item.end() :])
    if item["single"] is None and item["double"] is None:
        if not rest or rest[0] in "'\"[{&*!|>":
            raise ValueError
        return rest
    if rest:
        raise ValueError
    return str(json.loads(item["double"])) if item["double"] else item["single"].replace("''", "'")


def _without_comment(text: str) -> str:
    return re.split(r"\s#", text, maxsplit=1)[0].strip()
