"""Recognises Teachable Machine's exports, and says what input each kind takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from modelport.formats.package import Package
from modelport.formats.preparation import POSE_FEATURES, Preparation
from modelport.formats.teachable import SOUNDS, as_teachable_image_model


def with_input_notes(package: Package, metadata: Mapping[str, Any], mobilenet: bool) -> Package:
    """`package` with what its `metadata.json`, or being the site's MobileNet, says of its input."""
    shapes = [spec.shape or () for signature in package.signatures.values() for spec in signature.inputs.values()]
    if not shapes:
        return package
    maker = str(metadata.get("packageName"))
    if maker.endswith("teachablemachine/pose"):
        note, preparation = _pose_note(metadata, shapes[0]), Preparation(takes=POSE_FEATURES)
    elif ("wordLabels" in metadata or "words" in metadata) and len(shapes[0]) == 4:
        note, preparation = _audio_note(shapes[0]), SOUNDS
    else:
        return as_teachable_image_model(package) if mobilenet or maker.endswith("teachablemachine/image") else package
    return replace(package, preparation=preparation, details={**package.details, "notes": [note]})


def _audio_note(shape: tuple[int | None, ...]) -> str:
    return (
        f"A speech-commands audio model, as Teachable Machine exports: it takes a spectrogram, not samples. That is "
        f"{shape[1]} frames, 1,024 samples apart at 44.1 kHz, of the lowest {shape[2]} bins of a 2,048-point FFT in "
        "decibels, as Web Audio's AnalyserNode gives them, scaled together to mean 0 and standard deviation 1."
    )


def _pose_note(metadata: Mapping[str, Any], shape: tuple[int | None, ...]) -> str:
    settings = metadata.get("modelSettings")
    stated = settings.get("posenet") if isinstance(settings, dict) else None
    posenet = {"architecture": "MobileNetV1", "multiplier": 0.75, "outputStride": 16, "inputResolution": 257}
    posenet |= {key: stated[key] for key in posenet if key in stated} if isinstance(stated, dict) else {}
    count = shape[-1] if shape else None
    return (
        f"A Teachable Machine pose model: it takes PoseNet's output, not a photo. That is {count} "
        "numbers: the 17 heatmap scores and then the 34 offsets of each grid cell, row by row, from PoseNet with "
        f"{', '.join(f'{key} {value}' for key, value in posenet.items())}. The export does not include PoseNet."
    )
