"""What `diff` found."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from modelport.data.comparison import Difference
from modelport.errors import listing, printable

_MOST_SHOWN = 10


@dataclass(frozen=True)
class ChangedWeight(Difference):
    read_by: str | None = None
    """The first node that computes with it."""


@dataclass(frozen=True)
class TensorDifference(Difference):
    op: str = ""


@dataclass(kw_only=True)
class DiffReport:
    """How two models differ. `str()` gives what `modelport diff` prints."""

    same: bool = True
    """Whether their outputs agree, and nothing else that was found would change an answer."""
    signatures: list[str] = field(default_factory=list)
    """Sentences on how the signatures and labels differ."""
    added: list[str] = field(default_factory=list)
    """The weights that only the second model has."""
    removed: list[str] = field(default_factory=list)
    """Those that only the first has."""
    changed: list[ChangedWeight] = field(default_factory=list)
    """Each has `name`, `largest`, `relative`, and in `read_by` the first node that computes with it."""
    outputs: list[Difference] = field(default_factory=list)
    """For each output, its `name`, its `largest` difference, that as a `relative` share, and whether it `agrees`."""
    measured_on: str = ""
    """The inputs, in words."""
    top1_agreement: float | None = None
    """For classifiers, the share of the examples that get the same best class."""
    tensors: list[TensorDifference] = field(default_factory=list)
    """Where outputs or weights differ, the inner tensors that both models name, inputs first."""
    first_tensor: TensorDifference | None = None
    """The one of those at which the models part."""
    notes: list[str] = field(default_factory=list)
    """What could not be compared."""

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints. A difference that has no size, as between two shapes, is None."""
        return asdict(self, dict_factory=lambda pairs: {key: None if x == math.inf else x for key, x in pairs})

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        yield "The models are the same." if self.same else "The models differ."
        yield from self.signatures
        for names, which in ((self.removed, "first"), (self.added, "second")):
            if names:
                yield f"Weights that only the {which} has ({len(names):,}): {listing(names, 3)}"
        for weight in self.changed[:_MOST_SHOWN]:
            reader = f", first read by {weight.read_by!r}" if weight.read_by else ""
            yield f"Weight {weight.name!r} differs {amount(weight)}{reader}."
        if len(self.changed) > _MOST_SHOWN:
            yield f"So do {len(self.changed) - _MOST_SHOWN:,} more weights."
        if self.outputs:
            yield f"Outputs, on {self.measured_on}:"
        for output in self.outputs:
            yield f"  {output.name!r} " + (
                "is equal"
                if not output.largest
                else f"{'agrees, off' if output.agrees else 'differs'} {amount(output)}"
            )
        if self.top1_agreement is not None:
            yield f"The best class is the same for {self.top1_agreement:.1%} of the examples."
        if first := self.first_tensor:
            yield f"They part at {first.name!r} ({first.op}), {amount(first)}."
        yield from self.notes


def amount(found: Difference) -> str:
    if not found.is_measurable:
        return "in its shape, or in where it is NaN or infinite"
    if isinstance(found.largest, int):
        return f"in {found.largest:,} of its values"
    return f"by {found.largest:.3g} ({found.relative:.2g} of its range)"
