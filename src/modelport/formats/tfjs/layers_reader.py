"""Opens a layers model, with what a Teachable Machine export keeps beside it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from modelport.errors import FormatError
from modelport.formats.package import Finding, ImageRecipe, Package, ReadOptions
from modelport.formats.tfjs.labels import LABELS_FILE, METADATA_FILE, with_labels_beside
from modelport.graph.ir import DEFAULT_SIGNATURE, Signature
from modelport.graph.weights import Weight
from modelport.layers.assembly import Assembly, assemble
from modelport.storage import Source

TEACHABLE_IMAGES = ImageRecipe(pixel_range=(-1.0, 255 / 127 - 1), centre_crop=True)
"""npm's @teachablemachine/image divides by 127, not 127.5."""

_MOBILENET_ENDS = frozenset({"out_relu", "conv_pw_13_relu"})


def read_layers(
    source: Source, document: Mapping[str, Any], weights: Mapping[str, Weight], options: ReadOptions
) -> Package:
    place = source.store.describe(source.name or "model.json")
    assembly = assemble(
        document["modelTopology"], str(document.get("generatedBy")), weights, options.layers, options.limits
    )
    package = Package(format="tfjs-layers", weights=weights)
    if faults := assembly.faults:
        if assembly.lacks_weights and document.get("weightsManifest") is None and not weights:
            faults = [
                "it has no 'weightsManifest', so the layers have no weights. "
                f"Export the model again with its weights ({faults[0]})"
            ]
        for fault in faults if options.on_damage else ["; ".join(faults[:12])]:
            options.damaged(FormatError(f"{place}: {fault}"))
        return replace(package, why_not_runnable=faults[0])
    if assembly.signature is None:
        return replace(package, why_not_runnable=assembly.why_not_runnable)
    package = replace(
        package,
        graph=assembly.graph,
        signatures={DEFAULT_SIGNATURE: assembly.signature},
        details={"layers": assembly.table},
        warnings=[Finding("warning", where, message) for where, message in assembly.warnings],
    )
    return _with_side_files(package, source, assembly, assembly.signature)


def _with_side_files(package: Package, source: Source, assembly: Assembly, signature: Signature) -> Package:
    shapes = [spec.shape or () for spec in signature.inputs.values()]
    mobilenet = _is_teachable_mobilenet(assembly)
    # Teachable Machine saves from JavaScript. For other models, a server is not asked for files that are unlikely.
    if source.store.remote and not (assembly.javascript or mobilenet):
        return package
    is_alone = mobilenet or source.name in (None, "model.json")
    package = with_labels_beside(package, source, [METADATA_FILE, LABELS_FILE] if is_alone else [METADATA_FILE])
    metadata = source.json(METADATA_FILE) if METADATA_FILE in package.files else {}
    maker = str(metadata.get("packageName"))
    recipe, notes = None, []
    if maker.endswith("teachablemachine/pose"):
        notes = [_pose_note(metadata, shapes[0])]
    elif ("wordLabels" in metadata or "words" in metadata) and len(shapes[0]) == 4:
        notes = [_audio_note(shapes[0])]
    elif mobilenet or maker.endswith("teachablemachine/image"):
        recipe = TEACHABLE_IMAGES
        notes = ["A Teachable Machine image model: it takes the centre square of a photo, as pixel / 127 - 1."]
    details = {**package.details, "notes": notes} if notes else package.details
    return replace(package, image_recipe=recipe, details=details)


def _is_teachable_mobilenet(assembly: Assembly) -> bool:
    """Its image exports are one Sequential of two models: a MobileNet without its top, and a dense head."""
    rows = assembly.table
    nested = assembly.outline == ["Sequential", "Sequential"]
    return (
        nested
        and [row["class"] for row in rows[-2:]] == ["Dense"] * 2
        and any(row["name"] in _MOBILENET_ENDS for row in rows)
    )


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
