"""The little language in which a model says which features fill an embedding."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from modelport.errors import FormatError, UnsupportedError, listing
from modelport.formats.saft.numerals import integer_or, parse_integer
from modelport.limits import Limits

TINY_DETECTOR, UNICODE_DETECTOR = "tiny-script-detector", "approx-unicode-script-detector"
SCRIPT_COUNTS = {TINY_DETECTOR: 12, UNICODE_DETECTOR: 198}
"""One more than the highest id that each detector gives."""

_NGRAMS, _SCRIPTS = "continuous-bag-of-ngrams", "continuous-bag-of-relevant-scripts"
_TOKEN = re.compile(
    r'\s+|#[^\n]*|(?P<number>[0-9+-][0-9.]*)|"(?P<string>[^"]*)"|(?P<name>[A-Za-z_/][\w/-]*)|(?P<mark>.)', re.ASCII
)
_END = "the end"


@dataclass(frozen=True)
class Ngrams:
    size: int
    id_count: int
    is_weighted: bool
    """Whether an id counts by its share of the text. Otherwise each distinct id counts as 1."""


@dataclass(frozen=True)
class Scripts:
    detector: str
    id_count: int
    """Characters whose script has this id, or a higher one, are dropped."""
    is_weighted: bool


Feature: TypeAlias = Ngrams | Scripts


class _Parsed(NamedTuple):
    type: str
    options: dict[str, str]
    alias: str


def read_specification(text: str, place: str, limits: Limits) -> list[Feature]:
    """The features of one chunk, in the order of its slots."""
    return [_interpret(parsed, place) for parsed in _Parser(text, place, limits).features(_END, 0)]


def _interpret(parsed: _Parsed, place: str) -> Feature:
    options = parsed.options
    is_weighted = "continuous" in (parsed.alias or parsed.type)
    if parsed.type == _SCRIPTS:
        detector = options.get("script_detector_name", TINY_DETECTOR)
        if detector not in SCRIPT_COUNTS:
            raise UnsupportedError(f"{place} needs the detector {detector!r}; there are {listing(SCRIPT_COUNTS)}.")
        supported = integer_or(options.get("num_supported_scripts"), 172)
        return Scripts(detector, min(max(supported, 0), SCRIPT_COUNTS[detector]), is_weighted)
    if parsed.type != _NGRAMS:
        raise UnsupportedError(f"{place} needs the feature {parsed.type!r}; there are {listing([_NGRAMS, _SCRIPTS])}.")
    for option, needed in (("include_terminators", True), ("include_spaces", False), ("use_equal_weight", False)):
        if (options.get(option) == "true") != needed:
            raise UnsupportedError(f"{place} must have {option}={str(needed).lower()}, as Android too demands.")
    size, id_count = integer_or(options.get("size"), 3), integer_or(options.get("id_dim"), 10000)
    if min(size, id_count) < 1:
        raise FormatError(f"{place} has size={size} and id_dim={id_count}, but both must be at least 1.")
    return Ngrams(size, id_count, is_weighted)


class _Parser:
    def __init__(self, text: str, place: str, limits: Limits) -> None:
        self._place, self._limits = place, limits
        self._tokens = (token for token in _TOKEN.finditer(text) if token.lastgroup)
        self._advance()

    def features(self, until: str, depth: int) -> list[_Parsed]:
        found = []
        while not self._accept(until):
            found.append(self._feature(depth))
        return found

    def _feature(self, depth: int) -> _Parsed:
        self._limits.enforce("nesting", depth, f"the nesting of {self._place}")
        name = self._expect("name")
        options: dict[str, str] = {}
        if self._accept("("):
            self._option(options)
            while self._accept(","):
                self._option(options)
            self._expect(")")
        alias = self._expect("name", "string") if self._accept(":") else ""
        # No feature makes use of its children.
        if self._accept("."):
            self._feature(depth + 1)
        elif self._accept("{"):
            self.features("}", depth + 1)
        return _Parsed(name, options, alias)

    def _option(self, options: dict[str, str]) -> None:
        if self._kind == "number" and parse_integer(self._text) is not None:
            self._advance()
            return
        name = self._expect("name")
        self._expect("=")
        options.setdefault(name, self._expect("number", "string", "name"))

    def _advance(self) -> None:
        token = next(self._tokens, None)
        self._kind, self._text, self._seen = _END, "", "it ends"
        if token and token.lastgroup:
            self._text = token[token.lastgroup]
            self._kind = self._text if token.lastgroup == "mark" else token.lastgroup
            self._seen = f"character {token.start() + 1} starts {token[0][:40]!r}"

    def _accept(self, kind: str) -> bool:
        if found := self._kind == kind:
            self._advance()
        return found

    def _expect(self, *kinds: str) -> str:
        if self._kind not in kinds:
            wanted = " or ".join(f"a {kind}" if kind.isalpha() else repr(kind) for kind in kinds)
            raise FormatError(f"{self._place} does not parse: {self._seen} where {wanted} should be.")
        text = self._text
        self._advance()
        return text
