"""The string ops of a default `TextVectorization`, in those that TF.js has."""

from __future__ import annotations

import re
import string

from modelport.graph.building.builder import Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.rewriter import Rewrite, RuleSet

RULES = RuleSet()


def _escaped(letter: str) -> str:
    """TF.js lower-cases a pattern, which leaves this spelling as it is."""
    return f"\\x{ord(letter):02x}"


@RULES.rule("StringLower")
def lower(r: Rewrite, x: Tensor) -> Tensor:
    if r.attrs["encoding"]:
        raise InexpressibleError("beyond ASCII")
    for letter in string.ascii_uppercase:
        x = r.one("StaticRegexReplace", x, pattern=_escaped(letter), rewrite=letter.lower(), replace_global=True)
    return x


@RULES.rule("StaticRegexReplace")
def replace(r: Rewrite, x: Tensor) -> Tensor | None:
    """A set of characters is spelled out, so that neither its capitals nor its punctuation are misread."""
    members = re.fullmatch(r"\[(?!\^)((?:\\[^\w\s]|[^\\\[\]])+)\](\+?)", r.attrs["pattern"])
    if members is None or not members[1].isascii():
        return None
    spelled = re.sub(r"(?s)\\(.)|([^-])", lambda found: _escaped(found[1] or found[2]), members[1])
    return r.again(x, pattern=f"[{spelled}]{members[2]}")


@RULES.rule("StringSplitV2")
def split(r: Rewrite, x: Tensor, separator: Tensor) -> list[Tensor]:
    if separator.constant("separators").item() or r.attrs["maxsplit"] > 0:
        raise InexpressibleError("other than at all white space")
    return list(r.op("StringSplit", x, string.whitespace, skip_empty=True))
