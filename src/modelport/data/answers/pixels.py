"""Reads an output that has a value for each place in the picture: a mask, a matte, or another picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from modelport.data.answers.found import Mask
from modelport.data.images import Picture
from modelport.formats.choices import USUAL_RANGES
from modelport.formats.preparation import PixelRange
from modelport.graph.dtypes import FLOAT32, UINT8, Array

if TYPE_CHECKING:
    from PIL.Image import Image

_SLACK = 0.25
"""How far past its range a picture's values may go, as sharpening makes them."""


def as_grid(array: Array, picture: Picture, *, any_size: bool) -> Array | None:
    """Return the output as [height, width, channels], if it is the model's input in size, or a multiple of that."""
    array = array[0] if array.ndim == 4 or (array.ndim == 3 and len(array) == 1) else array
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "fiub":
        return None
    width, height = picture.size
    for grid in [array[..., None]] if array.ndim == 2 else [array, np.moveaxis(array, 0, -1)]:
        if grid.shape[0] * width == grid.shape[1] * height and (any_size or grid.shape[0] % height == 0):
            return grid
    return array.reshape(*array.shape[:2], -1) if any_size and min(array.shape[:2]) > 1 else None


def as_mask(
    grid: Array, picture: Picture, labels: Sequence[str] | None, activation: str | None, is_stated: bool
) -> Mask | None:
    """Return the grid as a mask, if it is stated or certain to be one."""
    from PIL import Image

    count, is_same_size = grid.shape[2], grid.shape[1::-1] == picture.size
    if count == 1 and grid.dtype.kind == "f":
        # From grey to grey, a matte cannot be told from a picture. Shown as a picture, it is right as both.
        if not (is_stated or (activation == "Sigmoid" and is_same_size and picture.channels > 1)):
            return None
        opacity = grid[..., 0] if grid.min() >= 0 and grid.max() <= 1 else 0.5 + 0.5 * np.tanh(grid[..., 0] / 2)
        matte = _in_photo(Image.fromarray(_bytes(opacity)), picture, Image.Resampling.BILINEAR)
        return Mask(
            matte, True, [(labels[-1] if labels else "foreground", round(float(np.asarray(matte).mean()) / 255, 4))]
        )
    if count == 1:
        is_certain = activation == "ArgMax" or (grid.dtype.itemsize > 1 and labels and grid.max() < len(labels))
        classes = grid[..., 0]
    else:
        is_certain, classes = activation == "Softmax" or len(labels or ()) == count, grid.argmax(2)
    if not (is_stated or (is_certain and is_same_size)) or not 0 <= classes.min() <= classes.max() < 2**16:
        return None
    narrow = classes.astype(UINT8 if classes.max() < 256 else np.uint16)
    mask = _in_photo(Image.fromarray(narrow), picture, Image.Resampling.NEAREST)
    shares = np.bincount(np.asarray(mask).ravel()) / (mask.width * mask.height)
    found = [int(number) for number in np.argsort(-shares, kind="stable") if shares[number]]
    names = [labels[number] if labels and number < len(labels) else f"class {number}" for number in found]
    return Mask(mask, False, list(zip(names, shares[found].round(4).tolist(), strict=True)))


def as_picture(grid: Array, picture: Picture, input_range: PixelRange, is_stated: bool) -> Image | None:
    """Return the grid as a picture, if it has the input's channels and range. A stated one may have any usual range."""
    from PIL import Image

    channels = grid.shape[2]
    if channels not in (1, 3, 4) or not (is_stated or channels == picture.channels):
        return None
    own = [input_range] if np.size(input_range[0]) in (1, channels) else []
    given_low, given_high = np.array(picture.pixel_range).mean(axis=tuple(range(1, np.ndim(picture.pixel_range))))
    brightest_given = (picture.pixels.max() - given_low) / (given_high - given_low)
    shares = None
    for low, high in np.array(own).tolist() + (list(USUAL_RANGES) if is_stated else []):
        shares = (grid.astype(FLOAT32) - np.float32(low)) / (np.float32(high) - np.float32(low))
        darkest, brightest = np.quantile(shares[:: 1 + len(shares) // 256], [0.01, 0.99])
        # A result from 0 to 1 also lies within 0 to 255, but would be black where the photo is not.
        if darkest >= -_SLACK and brightest <= 1 + _SLACK and shares.max() >= min(0.01, brightest_given / 10):
            break
    else:
        if not is_stated:
            return None
        shares = (grid - grid.min()) / (np.ptp(grid) or 1)
    image = Image.fromarray(_bytes(shares[..., 0] if channels == 1 else shares))
    return image.crop(_photo_within(image, picture))


def _bytes(shares: Array) -> Array:
    return np.asarray(np.rint(np.nan_to_num(shares).clip(0, 1) * 255)).astype(UINT8)


def _photo_within(image: Image, picture: Picture) -> tuple[int, int, int, int]:
    """Return the part of a result that is not a letterbox's border."""
    start, stop = np.array(picture.window[:2]), np.array(picture.window[2:])
    corners = (np.array([(0, 0), picture.photo.size]) - start) / (stop - start)
    left, top, right, bottom = np.rint(corners.clip(0, 1) * image.size).astype(int).ravel().tolist()
    return left, top, max(right, left + 1), max(bottom, top + 1)


def _in_photo(image: Image, picture: Picture, resampling: int) -> Image:
    """Return a result where it lies in the photo. What a crop left out is zero."""
    from PIL import Image

    corners = np.rint(np.reshape(picture.window, (2, 2)).clip(0, picture.photo.size)).astype(int)
    whole, size = Image.new(image.mode, picture.photo.size), np.maximum(corners[1] - corners[0], 1)
    whole.paste(
        image.resize(tuple(size.tolist()), resampling, _photo_within(image, picture)), tuple(corners[0].tolist())
    )
    return whole
