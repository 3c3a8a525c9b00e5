"""What a TFLite model holds beside its graph, which a TFLite copy keeps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from modelport.formats.preparation import PixelRange


@dataclass(frozen=True)
class TfliteExtras:
    metadata: bytes | None
    """The FlatBuffer that describes the inputs and outputs of the first subgraph."""
    described: str | None
    """The signature of that subgraph."""
    files: Mapping[str, bytes]
    """The files that are packed behind the model: labels, vocabularies and the like."""
    labels: Sequence[str] | None
    """The labels that these files gave."""
    pixel_range: PixelRange | None
    """The range that the model stated."""
