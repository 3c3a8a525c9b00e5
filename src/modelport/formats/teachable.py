"""What Teachable Machine's downloads take, in whichever format they come."""

from __future__ import annotations

import re
from dataclasses import replace

from modelport.formats.package import Package
from modelport.formats.preparation import SPECTROGRAM, Preparation

_IMAGES = Preparation(
    # The site trains with npm's @teachablemachine/image, which divides by 127, not 127.5.
    pixel_range=(-1.0, 255 / 127 - 1),
    fit="crop",
    on_canvas=True,
    reason="it is a Teachable Machine image model",
)
SOUNDS = Preparation(takes=SPECTROGRAM, sample_rate=44100)

_INPUT_KEY = re.compile(r"(serving_default_)?sequential(_\d+)?_input(:0)?")
_FEATURES = {(224, 224, 3): 1280, (96, 96, 1): 256}
"""For the standard and the embedded model, the shape of a picture and the width of its MobileNet's result."""
_HIDDEN_UNITS = 100
_SPECTROGRAM_SHAPE = (43, 232, 1)


def as_teachable_image_model(package: Package) -> Package:
    """`package` with the way in which the site prepares a photo, unless it states another."""
    return package if package.preparation.pixel_range else replace(package, preparation=_IMAGES)


def with_teachable_preparation(package: Package) -> Package:
    """Recognise the downloads that have no layers to go by: by the input, and by the weights of the site's head."""
    inputs = [item for signature in package.signatures.values() for item in signature.inputs.items()]
    if package.preparation.as_record() or len(inputs) != 1:
        return package
    ((key, spec),) = inputs
    shape = (spec.shape or ())[1:]
    if shape == _SPECTROGRAM_SHAPE:
        return replace(package, preparation=SOUNDS)
    width = next((width for picture, width in _FEATURES.items() if picture == shape), None)
    matrices = [sorted(weight.shape) for weight in package.weights.values() if len(weight.shape) == 2]
    has_head = len(matrices) == 2 and [_HIDDEN_UNITS, width] in matrices and all(_HIDDEN_UNITS in m for m in matrices)
    if not (has_head and _INPUT_KEY.fullmatch(key)):
        return package
    # The quantized downloads take the pixels as their levels.
    levels = None if spec.scale is None else (0, 255) if spec.dtype == "uint8" else (-128, 127)
    # The site's code for these downloads is not the browser's: it crops at the exact centre, and divides by 127.5.
    return replace(package, preparation=replace(_IMAGES, pixel_range=levels or (-1, 1), on_canvas=False))
