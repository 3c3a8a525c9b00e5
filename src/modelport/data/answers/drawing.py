"""Draws masks, boxes and keypoints on a photo."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from modelport.data.answers.found import Box, Keypoint, Mask
from modelport.errors import printable

_LEAST_DRAWN_SCORE = 0.3
_MASK_OPACITY = 0.55
_LONGEST_CAPTION = 40
_BONES = (
    *((0, 1), (0, 2), (1, 3), (2, 4), (5, 6), (5, 7), (7, 9), (6, 8), (8, 10)),
    *((5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16)),
)
"""Pairs of positions in `KEYPOINT_NAMES`."""


def _colour(number: int) -> tuple[int, int, int]:
    """Hues that are a golden angle apart stay distinct."""
    red, green, blue = (round(255 * x) for x in colorsys.hsv_to_rgb((0.36 + number * 0.618) % 1, 0.85, 1))
    return red, green, blue


def draw(
    photo: Image.Image, mask: Mask | None, boxes: Sequence[Box], bodies: Sequence[Sequence[Keypoint]]
) -> Image.Image:
    canvas = (photo.point(lambda level: level / 257) if photo.mode == "F" else photo).convert("RGB")
    if mask:
        _tint(canvas, mask)
    pen, stroke = ImageDraw.Draw(canvas), max(2, round(max(canvas.size) / 250))
    font = ImageFont.load_default(6 * stroke + 2)
    numbers = {label: number for number, label in enumerate(dict.fromkeys(box.label for box in boxes))}
    for box in reversed(boxes):  # The best lies on top.
        (left, right), (top, bottom) = sorted((box.left, box.right)), sorted((box.top, box.bottom))
        pen.rectangle((left, top, right, bottom), outline=_colour(numbers[box.label]), width=stroke)
        caption = f" {printable(box.label)[:_LONGEST_CAPTION]} {box.score:.0%} "
        pen.rectangle((left, top, left + font.getlength(caption), top + 7 * stroke + 4), _colour(numbers[box.label]))
        pen.text((left, top), caption, "black", font)
    for number, body in enumerate(bodies):
        seen = {index: (x, y) for index, (_, x, y, score) in enumerate(body) if score >= _LEAST_DRAWN_SCORE}
        for first, second in _BONES:
            if first in seen and second in seen:
                pen.line((seen[first], seen[second]), _colour(number), stroke)
        for x, y in seen.values():
            pen.ellipse((x - 2 * stroke, y - 2 * stroke, x + 2 * stroke, y + 2 * stroke), _colour(number), "black")
    return canvas


def _tint(canvas: Image.Image, mask: Mask) -> None:
    """Class 0 is the background, which stays as it is."""
    values = np.asarray(mask.image)
    if mask.is_matte:
        colours, opacity = Image.new("RGB", canvas.size, _colour(0)), values * _MASK_OPACITY
    else:
        palette = np.array([_colour(number - 1) for number in range(int(values.max()) + 1)], np.uint8)
        colours, opacity = Image.fromarray(palette[values]), (values > 0) * (255 * _MASK_OPACITY)
    canvas.paste(colours, mask=Image.fromarray(opacity.astype(np.uint8)))


def side_by_side(images: Mapping[str, Image.Image]) -> Image.Image:
    """Return the images in a row, each under its title."""
    width, height = (max(image.size[axis] for image in images.values()) for axis in (0, 1))
    bar = max(18, width // 16)
    sheet = Image.new("RGB", (width * len(images), bar + height), "white")
    for index, (title, image) in enumerate(images.items()):
        sheet.paste(image.convert("RGB"), (index * width, bar))
        ImageDraw.Draw(sheet).text((index * width + 4, 0), title, "black", ImageFont.load_default(bar * 0.8))
    return sheet
