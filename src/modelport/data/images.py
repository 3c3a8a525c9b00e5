"""Turns a picture into the array that a model's input takes."""

from __future__ import annotations

import io
import math
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from modelport.data.paths import as_path
from modelport.errors import InputError, LimitError, ModelportError
from modelport.formats.images import CHANNEL_COUNTS, image_sizes
from modelport.formats.package import Package
from modelport.formats.pixel_range import find_range
from modelport.formats.preparation import PixelRange
from modelport.graph.dtypes import FLOAT32, UINT8, Array, DType, is_float
from modelport.graph.ir import Ref, Signature, TensorSpec
from modelport.limits import Limits

if TYPE_CHECKING:
    from PIL.Image import Image

ImageSource: TypeAlias = "str | os.PathLike[str] | bytes | IO[bytes] | Image | Array"

# HEIC is here although Pillow cannot read it unaided: a phone's photos should fail loudly, and not be passed over.
IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
LUMA_WEIGHTS = np.array([0.2989, 0.5870, 0.1140], np.float32)
"""The share of red, green and blue in grey, as in `tf.image.rgb_to_grayscale` and in Teachable Machine."""
_ULTRALYTICS_GREY = 114


class NotAnImageError(InputError):
    """The file is of some other kind, as opposed to a damaged image."""


class UnknownRangeError(InputError):
    """Nothing shows the pixel range. That is so for every picture, so it ends a batch."""


class Picture(NamedTuple):
    """A photo, and what a model is given of it."""

    photo: Image
    """Upright, in its own size."""
    pixels: Array
    size: tuple[int, int]
    """The width and height of `pixels`."""
    window: tuple[float, float, float, float]
    """The left, top, right and bottom of `pixels` in the photo: inside it if cropped, and beyond it if letterboxed."""
    pixel_range: PixelRange
    channels: int

    def locate(self, points: Array) -> Array:
        """Return where in the photo these are: pairs of x and y that run from 0 to 1 across the model's input."""
        start, stop = np.array(self.window[:2]), np.array(self.window[2:])
        return np.asarray(start + points * (stop - start))


@dataclass(frozen=True, kw_only=True)
class ImageInput:
    """How pictures are prepared for one input."""

    key: str
    axes: str
    """The layout that `image_axes` gives, or "NF" for rows of flattened pixels."""
    copies: int
    """The size of a fixed batch dimension, which the picture is repeated to fill."""
    width: int | None
    height: int | None
    channels: int
    dtype: DType
    pixel_range: PixelRange | None
    fit: str
    padding: int
    """The grey, from 0 to 255, around a letterboxed picture."""
    on_canvas: bool

    @classmethod
    def of(
        cls,
        package: Package,
        signature: Signature,
        key: str,
        spec: TensorSpec,
        size: tuple[int, int] | None,
        limits: Limits,
    ) -> ImageInput:
        dtype, stated = FLOAT32 if spec.dtype is None else spec.dtype, package.preparation
        if stated.takes:
            raise InputError(f"input {key!r} takes {stated.takes}, not a picture")
        if not (is_float(dtype) or dtype.kind in "iu"):
            raise InputError(f"input {key!r} is {spec}, which cannot hold pixels")
        if size is not None and min(size) < 1:
            raise InputError(f"an image size must be positive, not {size}")
        axes, sizes = _layout(key, spec, size)
        width, height = sizes.get("W"), sizes.get("H")
        if size is not None:
            if width not in (None, size[0]) or height not in (None, size[1]):
                raise InputError(f"input {key!r} is {spec}, so its images cannot be {size[0]}x{size[1]}")
            width, height = size
        channels = sizes.get("C", 1) or _channels_that_fit(package, signature, spec, axes, limits)
        known = find_range(package, spec, limits)
        if known and np.size(known.levels[0]) not in (1, channels):
            raise InputError(
                f"input {key!r} has {channels} channels, but its pixel range is for {np.size(known.levels[0])}"
            )
        return cls(
            key=key,
            axes=axes,
            copies=sizes.get("N") or 1,
            width=width,
            height=height,
            channels=channels,
            dtype=dtype,
            pixel_range=known and known.levels,
            fit=stated.chosen_fit,
            padding=_ULTRALYTICS_GREY if stated.decode == "yolo" else 0,
            on_canvas=stated.on_canvas,
        )

    def load(self, source: ImageSource) -> Picture:
        photo = _decode(source)
        if self.pixel_range is None:
            raise UnknownRangeError(
                f"nothing in the model shows which values input {self.key!r} takes for black and white",
                remedy="Give them with --range, or pixel_range= in Python: 0,1 and -1,1 and 0,255 are the usual ones, "
                "and `run --range compare` shows the answer under each.",
            )
        plain = self._in_plain_mode(photo)
        image, window = self._fitted(plain)
        pixels: Array = np.asarray(image, np.float32).reshape(image.height, image.width, -1)
        white = 65535 if image.mode == "F" else 255
        low, high = np.array(self.pixel_range)
        pixels = self._with_channels(pixels, white) / np.float32(white / (high - low)) + np.float32(low)
        array = self._arrange(np.rint(pixels) if self.dtype.kind in "iu" else pixels)
        return Picture(plain, array, image.size, window, self.pixel_range, self.channels)

    def _in_plain_mode(self, image: Image) -> Image:
        """The image in Pillow's mode L, RGB or RGBA, or in mode F if it is 16-bit grey."""
        from PIL import Image

        if image.mode.startswith("I"):
            return Image.fromarray(np.asarray(image, np.float32))
        if not image.has_transparency_data:
            mode = "L" if image.mode in ("1", "L") else "RGB"
            return image if image.mode == mode else image.convert(mode)
        image = image.convert("RGBA")
        if self.channels == 4:
            return image
        if self.on_canvas:
            return image.convert("RGBa").convert("RGBA")
        # What lies under a transparent pixel is arbitrary, so show the model what a viewer shows.
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")

    def _fitted(self, image: Image) -> tuple[Image, tuple[float, float, float, float]]:
        """Return the image in the input's size, and the window of it that this shows."""
        from PIL import Image

        width = self.width or max(1, round(image.width * (self.height or image.height) / image.height))
        height = self.height or max(1, round(image.height * width / image.width))
        if self.fit != "letterbox":
            box = (
                _centre_box(image.size, (width, height), self.on_canvas) if self.fit == "crop" else (0, 0, *image.size)
            )
            return image.resize((width, height), Image.Resampling.BILINEAR, box), box
        scale = min(width / image.width, height / image.height)
        inner = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        left, top = (width - inner[0]) // 2, (height - inner[1]) // 2
        grey = self.padding * 257 if image.mode == "F" else (self.padding,) * len(image.mode[:3])
        canvas = Image.new(image.mode, (width, height), grey)
        canvas.paste(image.resize(inner, Image.Resampling.BILINEAR), (left, top))
        across, down = image.width / inner[0], image.height / inner[1]
        return canvas, (-left * across, -top * down, (width - left) * across, (height - top) * down)

    def _with_channels(self, pixels: Array, white: int) -> Array:
        present = pixels.shape[2]
        if present == self.channels:
            return pixels
        if self.channels == 1:
            grey: Array = pixels[..., :3] @ LUMA_WEIGHTS[:, None]
            return grey
        colour = np.repeat(pixels, 3, axis=2) if present == 1 else pixels[..., :3]
        return colour if self.channels == 3 else np.dstack([colour, np.full_like(colour[..., 0], white)])

    def _arrange(self, pixels: Array) -> Array:
        if self.axes == "NF":
            pixels = pixels.reshape(-1)
        elif self.axes.endswith("CHW"):
            pixels = pixels.transpose(2, 0, 1)
        elif "C" not in self.axes:
            pixels = pixels[..., 0]
        if self.axes.startswith("N"):
            pixels = pixels[None] if self.copies == 1 else np.repeat(pixels[None], self.copies, axis=0)
        return np.ascontiguousarray(pixels, self.dtype)


def _layout(key: str, spec: TensorSpec, size: tuple[int, int] | None) -> tuple[str, dict[str, int | None]]:
    if sizes := image_sizes(spec.shape):
        return "".join(sizes), sizes
    batch, length = spec.shape if spec.shape and len(spec.shape) == 2 else (None, None)
    if length and size and length / math.prod(size) in CHANNEL_COUNTS:
        return "NF", {"N": batch, "C": length // math.prod(size)}
    remedy = "If it takes flattened pixels, give the image's size (--size, or size= in Python)." if length else ""
    raise InputError(f"input {key!r} is {spec}, which is not the shape of an image", remedy=remedy)


def _channels_that_fit(package: Package, signature: Signature, spec: TensorSpec, axes: str, limits: Limits) -> int:
    """Where the input leaves them free: three, unless the graph cannot take those and can take another number."""
    from modelport.runtime.inference import lowered_ops

    assert package.graph is not None
    for channels in (3, 1, 4):
        shape = tuple(channels if axis == "C" else None for axis in axes)
        specs = [replace(own, shape=shape) if own is spec else own for own in signature.inputs.values()]
        with suppress(ModelportError):
            lowered_ops(package.graph, specs, [Ref.parse(out.name) for out in signature.outputs.values()], limits)
            return channels
    return 3


def _centre_box(source: tuple[int, int], target: tuple[int, int], is_whole: bool) -> tuple[float, float, float, float]:
    """The part that stays when `source` is scaled to cover `target`. A canvas has whole sizes and offsets."""
    scale = max(target[0] / source[0], target[1] / source[1])
    spans = []
    for length, wanted in zip(source, target, strict=True):
        scaled = max(math.ceil(length * scale) if is_whole else length * scale, wanted)
        start = (scaled - wanted) // 2 if is_whole else (scaled - wanted) / 2
        spans.append((start * length / scaled, min((start + wanted) * length / scaled, length)))
    (left, right), (top, bottom) = spans
    return left, top, right, bottom


def _decode(source: ImageSource) -> Image:
    """Decode the first frame, and turn it upright."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    name = repr(str(as_path(source))) if isinstance(source, str | os.PathLike) else "the image"
    if isinstance(source, np.ndarray):
        if (
            source.dtype != UINT8
            or not source.size
            or source.shape[2:] not in ((), (1,), (3,), (4,))
            or source.ndim < 2
        ):
            raise InputError(
                "an array is a picture only as uint8 [height, width] or [height, width, 1, 3 or 4 channels], "
                f"but this one is {source.dtype} {list(source.shape)}",
                remedy="If it is prepared already, pass it to `run`.",
            )
        return Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    image: Image.Image
    try:
        if isinstance(source, Image.Image):
            image = ImageOps.exif_transpose(source)
        else:
            with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
                if image.format == "EPS":  # Pillow would hand it to Ghostscript, which runs it.
                    raise UnidentifiedImageError
                ImageOps.exif_transpose(image, in_place=True)
    except UnidentifiedImageError:
        raise NotAnImageError(f"{name} is not an image of a known kind, such as JPEG, PNG or WebP") from None
    except Image.DecompressionBombError as error:
        raise LimitError(f"{name} is too large: {error}") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
        raise InputError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if image.mode == "F" or (image.mode == "I" and (np.asarray(image) >> 16).any()):
        raise InputError(
            f"{name} holds 32-bit samples, which have no fixed range", remedy="Scale them and pass an array."
        )
    return image
