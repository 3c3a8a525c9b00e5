"""What a model can find in a photo."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from PIL.Image import Image

Keypoint: TypeAlias = tuple[str, float, float, float]


class Box(NamedTuple):
    """An object that a detector found, with its edges in the photo's pixels."""

    label: str
    score: float
    left: float
    top: float
    right: float
    bottom: float


class Mask(NamedTuple):
    """What a model says of each pixel, in the photo's size."""

    image: Image
    """Each pixel's class, or for a matte its opacity from 0 to 255."""
    is_matte: bool
    shares: list[tuple[str, float]]
    """How much of the photo each class covers, most first."""
