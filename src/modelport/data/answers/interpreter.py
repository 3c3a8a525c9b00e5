"""Chooses how a signature's outputs are read, and reads them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from modelport.data.answers import detections, pixels
from modelport.data.answers.answer import Answer
from modelport.data.answers.classes import Scores, agreed, class_scores, last_activation
from modelport.data.images import Picture
from modelport.data.input_files import Sample
from modelport.data.inputs import dequantized, find_tensor, runnable_graph
from modelport.data.summary import with_inferred_outputs
from modelport.errors import InputError
from modelport.formats.images import image_sizes, takes_images
from modelport.formats.package import Package
from modelport.formats.preparation import PixelRange
from modelport.graph.dtypes import Array
from modelport.graph.ir import Signature, TensorSpec
from modelport.graph.signatures import choose_signature
from modelport.runtime.options import EngineOptions

_BOX_READERS = {"od-api": detections.od_api_boxes, "ssd": detections.ssd_boxes, "yolo": detections.yolo_boxes}
_LEAST_SCORES = {"od-api": 0.5, "ssd": 0.5, "yolo": 0.25, "movenet": 0.2}
"""The thresholds of each family's own examples."""
_PIXELS = "pixels"
"""Stands for a mask or a picture, where only the run shows which, or that it is neither."""


class Interpreter:
    """Makes answers of the outputs of one way of calling a model. It pickles, and may be shared between threads."""

    def __init__(
        self,
        package: Package,
        options: EngineOptions,
        signature_name: str | None,
        outputs: Sequence[str] | None = None,
        min_score: float | None = None,
    ) -> None:
        graph, signature = runnable_graph(package), Signature({}, {})
        if package.signatures:
            signature = with_inferred_outputs(package, options)[choose_signature(package.signatures, signature_name)]
        self._specs, self._inputs = map(package.preparation.with_scales, (signature.outputs, signature.inputs))
        self._labels, self._min_score = package.labels, min_score
        self._activations = {
            name: last_activation(graph, find_tensor(graph, signature.outputs, name, "output"))
            for name in outputs or signature.outputs
        }
        # What is stated is about the signature's own outputs.
        is_whole = self._activations.keys() == signature.outputs.keys()
        self._decoder = (package.preparation.decode or self._certain_decoder()) if is_whole else None

    @property
    def may_give(self) -> tuple[str, ...]:
        """The kinds of answer, beside classes, that a photo may get."""
        kinds = {"movenet": ("keypoints",), "mask": ("mask",), "image": ("picture",), _PIXELS: ("mask", "picture")}
        return ("boxes",) if self._decoder in _BOX_READERS else kinds.get(self._decoder or "", ())

    def _certain_decoder(self) -> str | None:
        images = [spec for spec in self._inputs.values() if takes_images(spec)]
        shapes = {key: spec.shape for key, spec in self._specs.items()}
        if images and detections.od_api_keys(shapes):
            return "od-api"
        if len(images) != 1 or len(shapes) != 1:
            return None
        (shape,), sizes = shapes.values(), image_sizes(images[0].shape)
        if shape in detections.MOVENET_SHAPES:
            return "movenet"
        if self._labels and detections.yolo_classes(shape, (sizes.get("W"), sizes.get("H"))) == len(self._labels):
            return "yolo"
        return _PIXELS if shape is None or sum(size != 1 for size in shape[1:]) > 1 else None

    def answer(self, sample: Sample, results: Sequence[Mapping[str, Array]]) -> Answer:
        """`results` has the outputs for each of the sample's runs, with or without their batch dimension."""
        outputs = {name: _joined([result[name] for result in results]) for name in results[0]}
        answer, real = Answer(outputs=outputs), dequantized(outputs, self._specs)
        if sample.picture and self.may_give and (seen := self._seen(answer, real, sample.picture)):
            return seen
        if sample.windows:
            real = {
                name: x.mean(0) if x.ndim == 2 and x.size and x.dtype.kind == "f" else x for name, x in real.items()
            }
        elif sample.picture:  # A fixed batch was filled with copies.
            copies = sample.picture.pixels.shape[:1]
            real = {name: x[0] if x.ndim == 2 and x.shape[:1] == copies else x for name, x in real.items()}
        scores = agreed([found for name in real if (found := self._scores(name, real))])
        return replace(answer, _kind="classes", _scores=scores) if scores else answer

    def scores(self, name: str, example: Mapping[str, Array]) -> Scores | None:
        """Return one output of one example as the scores of classes, if it is those."""
        return self._scores(name, dequantized(example, self._specs))

    def _scores(self, name: str, real: Mapping[str, Array]) -> Scores | None:
        if self._decoder not in (None, "classes", _PIXELS):
            return None
        activation = self._activations[name] if self._activations[name] != "ArgMax" else None
        return class_scores(name, real, self._labels, activation, self._decoder == "classes")

    def _seen(self, answer: Answer, real: Mapping[str, Array], picture: Picture) -> Answer | None:
        decoder, answer = self._decoder or "", replace(answer, _photo=picture.photo)
        least = _LEAST_SCORES.get(decoder, 0) if self._min_score is None else self._min_score
        if decoder in ("yolo", "movenet") and any(x.dtype.kind in "iu" for x in real.values()):
            raise InputError(f"the outputs are integers without a scale, so they cannot be read as {decoder!r}")
        if decoder in _BOX_READERS:
            return replace(answer, boxes=_BOX_READERS[decoder](real, picture, self._labels, least), _kind="boxes")
        if decoder == "movenet":
            return replace(answer, keypoints=detections.movenet_bodies(real, picture, least), _kind="keypoints")
        is_stated = decoder != _PIXELS
        grids = {
            name: grid
            for name, x in real.items()
            if (grid := pixels.as_grid(x, picture, any_size=is_stated)) is not None
        }
        if len(grids) == 1:
            ((name, grid),) = grids.items()
            activation = self._activations[name]
            if decoder != "image" and (mask := pixels.as_mask(grid, picture, self._labels, activation, is_stated)):
                return replace(answer, _mask=mask, _kind="mask")
            if decoder != "mask" and (
                image := pixels.as_picture(grid, picture, self._range(picture, activation), is_stated)
            ):
                return replace(answer, _picture=image, _kind="picture")
        if is_stated:
            raise detections.misfit(decoder, real)
        return None

    def _range(self, picture: Picture, activation: str | None) -> PixelRange:
        """The range that a resulting picture is taken to have: a sigmoid's, or else the input's in real numbers."""
        spec = next((spec for spec in self._inputs.values() if takes_images(spec)), TensorSpec("", None, None))
        if activation == "Sigmoid":
            return 0, 1
        if spec.scale is None:
            return picture.pixel_range
        low, high = ((np.array(picture.pixel_range) - (spec.zero_point or 0)) * spec.scale).tolist()
        return low, high


def _joined(arrays: Sequence[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate(arrays) if arrays[0].ndim > 1 else np.stack(arrays)
