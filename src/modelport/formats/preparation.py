"""`Preparation`: how a photo or a sound becomes a model's input, and how its outputs are read."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from modelport.errors import FormatError, InputError, listing
from modelport.formats.choices import DECODERS, FITS
from modelport.graph.dtypes import FLOAT32, is_float
from modelport.graph.ir import TensorSpec

Level: TypeAlias = float | tuple[float, ...]
"""One number, or one for each channel."""
PixelRange: TypeAlias = tuple[Level, Level]

WAVEFORM, SPECTROGRAM, POSE_FEATURES = "a waveform", "a spectrogram", "PoseNet's output"

_RECORDED = "it was recorded when the model was converted"


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """What a file or a user states. Whatever is None is not stated."""

    pixel_range: PixelRange | None = None
    """The values of black and white."""
    fit: str | None = None
    on_canvas: bool = False
    """Whether a photo is drawn as on a browser's canvas: on black in place of white, and cropped at whole pixels."""
    takes: str | None = None
    """What the input is, for a model that takes no pictures."""
    sample_rate: int | None = None
    decode: str | None = None
    scales: tuple[tuple[str, float, int], ...] = ()
    """The key, scale and zero point of each quantized input and output, which most formats have no place for."""
    reason: str = ""
    """Where the pixel range comes from, as a clause."""

    def __post_init__(self) -> None:
        for name, known in (("fit", FITS), ("decode", DECODERS), ("takes", (WAVEFORM, SPECTROGRAM, POSE_FEATURES))):
            if getattr(self, name) not in (None, *known):
                raise InputError(f"{name} cannot be {getattr(self, name)!r}", remedy=f"Choose {listing(known)}.")
        if self.sample_rate is not None and not (isinstance(self.sample_rate, int) and 0 < self.sample_rate <= 10**6):
            raise InputError(f"a sample rate must be a whole number of hertz, not {self.sample_rate!r}")
        try:
            scales = tuple((str(key), float(scale), int(zero)) for key, scale, zero in self.scales)
        except (TypeError, ValueError, OverflowError):
            raise InputError("each of the scales must be a key and two numbers") from None
        object.__setattr__(self, "scales", scales)
        if self.pixel_range is not None:
            object.__setattr__(self, "pixel_range", _checked_range(self.pixel_range))

    @property
    def chosen_fit(self) -> str:
        return self.fit or ("letterbox" if self.decode == "yolo" else "stretch")

    def with_scales(self, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
        """Return the specs with the scales that they had before a conversion."""
        lost = [
            (key, scale, zero)
            for key, scale, zero in self.scales
            if key in specs and not is_float(specs[key].dtype or FLOAT32)
        ]
        return {**specs, **{key: replace(specs[key], scale=scale, zero_point=zero) for key, scale, zero in lost}}

    def overridden(self, **given: Any) -> Preparation:
        """Return a copy with those of the user's choices that are not None."""
        given = {name: value for name, value in given.items() if value is not None}
        return replace(self, **given, reason="you gave it" if "pixel_range" in given else self.reason)

    def as_record(self) -> dict[str, Any]:
        """Return what an export stores, as JSON-ready data. It is empty if nothing is stated."""
        return {name: value for name, value in asdict(self).items() if value and name != "reason"}

    @classmethod
    def from_record(cls, record: Any, place: str) -> Preparation:
        """Fields of a later version are passed over."""
        if record is None:
            return cls()
        try:
            if not isinstance(record, Mapping):
                raise InputError("it is not a JSON object")
            stated = {name: record[name] for name in asdict(cls()).keys() & record.keys() - {"reason"}}
            return cls(**stated, reason=_RECORDED)
        except InputError as error:
            raise FormatError.at(place, f"has a damaged record of its preparation: {error.cause}") from None


def _checked_range(given: Any) -> PixelRange:
    try:
        low, high = np.broadcast_arrays(*(np.asarray(level, float) for level in given))
        is_sound = low.ndim < 2 and 0 < low.size <= 4 and all(0 < abs(x) < math.inf for x in (high - low).flat)
    except (TypeError, ValueError, OverflowError):
        is_sound = False
    if not is_sound:
        raise InputError(f"a pixel range is two different numbers, such as (-1, 1), and not {str(given)[:80]}")
    if len({*zip(low.flat, high.flat, strict=True)}) == 1:
        return float(low.flat[0]), float(high.flat[0])
    return tuple(low.tolist()), tuple(high.tolist())


def range_text(pixel_range: PixelRange) -> str:
    spelled = [", ".join(f"{x:.3g}" for x in np.atleast_1d(level)) for level in pixel_range]
    return " to ".join(f"({text})" if "," in text else text for text in spelled)
