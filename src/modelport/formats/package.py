"""`Package`, which every reader gives and every writer takes, and the types that go with it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, overload

from modelport.errors import ModelportError, printable
from modelport.formats.custom_layers import registered_layers
from modelport.formats.preparation import Preparation
from modelport.graph.ir import Graph, Signature
from modelport.graph.weights import Weight
from modelport.limits import Limits

GIVEN_ARRAYS = "weights"
"""The `format` of a package that was made from a caller's arrays, and not read from a file."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The caller's choices that bear on reading a model."""

    limits: Limits = field(default_factory=Limits)
    tags: Collection[str] | None = None
    layers: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    registered_layers: Mapping[str, Callable[..., Any]] = field(default_factory=registered_layers.copy)
    weights_only: bool = False
    """Whether the graph may be left out. A damaged file is then an error only when a weight in it is read."""
    on_damage: Callable[[ModelportError], None] | None = None
    """`check` sets this to collect the faults that reading can go on past, so that it finds them all."""

    def damaged(self, error: ModelportError) -> None:
        """Raise `error`, unless the caller collects faults. The reader must then be able to go on."""
        if self.on_damage is None:
            raise error
        self.on_damage(error)


@overload
def as_tags(tags: str | Collection[str]) -> Collection[str]: ...
@overload
def as_tags(tags: None) -> None: ...
def as_tags(tags: str | Collection[str] | None) -> Collection[str] | None:
    """The tags that a caller gave, as a collection or as one string with commas."""
    return [tag.strip() for tag in tags.split(",")] if isinstance(tags, str) else tags


@dataclass(frozen=True)
class Finding:
    """One thing that `check` found: how grave it is, where it is, what is wrong, and what to do."""

    severity: Literal["error", "warning"]
    place: str
    message: str
    remedy: str = ""


class Caution(Finding):
    """A warning that bears on results, so that `load` gives it too, and not `check` alone."""

    def warn(self, stacklevel: int) -> None:
        message = f"{self.place}: {self.message.rstrip('.')}. {self.remedy}"
        warnings.warn(printable(message.strip()), stacklevel=stacklevel + 1)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Package:
    """An opened model. It pickles, so only its weights may hold on to files."""

    format: str
    weights: Mapping[str, Weight]
    """The weights under the file's own names. The graph holds these same objects, which is how they are replaced."""
    graph: Graph | None = None
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    labels: Sequence[str] | None = None
    why_not_runnable: str = "it holds weights but no graph"
    origin: Mapping[str, str] = field(default_factory=dict)
    """Who made the file: `generated_by`, `converted_by`, ..."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """What else `inspect` shows, as JSON-ready data: `layers`, `tags`, `collections`, `parameters`, `notes`, ..."""
    warnings: Sequence[Finding] = ()
    """What `check` should say although the model loads, such as where a browser computes something else."""
    preparation: Preparation = field(default_factory=Preparation)
    native: Any = None
    """Whatever the same format's writer needs in order to lose nothing."""
    files: Sequence[str] = ()
    """The files that the model needs, by their names in the store, the main one first."""

    def __getstate__(self) -> dict[str, Any]:
        # A manifest may name its files by signed URLs, and only the process that opened it needs them.
        return {**vars(self), "files": ()}
