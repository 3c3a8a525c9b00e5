"""Winograd's convolution, along the height of a blocked image: half the multiplications for a 3x3 kernel.

Four output rows come from `3 + kernel height` input rows. Those are mixed by one small matrix, each mixture is
convolved along the width with its own mixture of the kernel's rows, and a second matrix mixes the results. Doing the
same along the width would save more multiplications, but move data in runs too short to copy quickly.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from modelport.graph.dtypes import FLOAT32, Array
from modelport.ops.builder import Builder
from modelport.ops.values import Value

ROWS = 4
# Where the polynomials are evaluated, besides infinity. These keep rounding within a few times a direct sum's.
_POINTS = {3: (1, 0, -1, 0.5, -2), 4: (1, 0, -1, 0.5, -0.5, 2), 5: (1, 0, -1, 0.5, -0.5, 2, -2)}
_COST_OF_MIXING = 50
"""In multiplications per element of the input and the output, as measured."""
_LEAST_TILES = 24
"""With fewer, reading the larger kernel costs more than is saved."""


@cache
def _matrices(kernel_height: int) -> tuple[Array, Array, Array]:
    """The mixers of input rows, of kernel rows, and of results."""
    points = np.array(_POINTS[kernel_height], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(len(points) + 1)).T, evaluation(kernel_height), evaluation(ROWS).T


@dataclass(frozen=True)
class Winograd:
    """For weights [O, I, H, W] whose O and I are whole blocks of `size`, and a result of this height and width."""

    weights: Array
    size: int
    height: int
    width: int

    @property
    def tiles(self) -> int:
        return -(-self.height // ROWS)

    @property
    def mixtures(self) -> int:
        return int(ROWS + self.weights.shape[2] - 1)

    def pays(self) -> bool:
        outputs, inputs, kernel_height, kernel_width = self.weights.shape
        saved = (kernel_height - self.mixtures * self.tiles / self.height) * kernel_width * inputs * outputs
        enough = self.tiles * self.width >= _LEAST_TILES
        return kernel_height in _POINTS and enough and saved > _COST_OF_MIXING * (inputs + outputs)

    def parameters(self, bias: Array) -> tuple[Array, Array]:
        """The weights and bias of the convolution in between, which has one group for each mixture."""
        mixer = _matrices(self.weights.shape[2])[1].astype(FLOAT32)
        mixed = np.tensordot(mixer, self.weights, (1, 2))
        # The mixture for the point 1 enters every output row once, so it carries the bias.
        biases = np.concatenate([bias, np.zeros((self.mixtures - 1) * len(bias), FLOAT32)])
        return mixed.reshape(-1, self.weights.shape[1], 1, self.weights.shape[3]), biases

    def mix_input(self, b: Builder, x: Value, top_padding: int) -> Value:
        batch, channels, height, width = x.dims[0] or -1, *(x.known_dim(axis) for axis in (1, 2, 3))
        blocks = channels // self.size
        rows = b.reshape(x, [batch, blocks * height, width * self.size])
        wanted = np.arange(self.mixtures)[:, None, None] + np.arange(self.tiles) * ROWS - top_padding
        inside = (wanted >= 0) & (wanted < height)
        if not inside.all():
            rows = b.emit("Pad", rows, b.vector([0, 0, 0, 0, 1, 0]))
        sources = np.where(inside, np.arange(blocks)[:, None] * height + wanted, blocks * height)
        stacked = b.emit("Gather", rows, b.const(sources.ravel()), axis=1)
        flat = b.reshape(stacked, [batch, self.mixtures, channels * self.tiles * width])
        mixed = b.emit("MatMul", _matrices(self.weights.shape[2])[0], flat)
        return b.reshape(mixed, [batch, self.mixtures * channels, self.tiles, width])

    def mix_output(self, b: Builder, y: Value) -> Value:
        batch, channels = y.dims[0] or -1, len(self.weights)
        blocks = channels // self.size
        flat = b.reshape(y, [batch, self.mixtures, channels * self.tiles * self.width])
        mixed = b.emit("MatMul", _matrices(self.weights.shape[2])[2], flat)
        rows = b.reshape(mixed, [batch, ROWS * blocks * self.tiles, self.width * self.size])
        tile, row = np.divmod(np.arange(self.height), ROWS)
        sources = (row * blocks + np.arange(blocks)[:, None]) * self.tiles + tile
        ordered = b.emit("Gather", rows, b.const(sources.ravel()), axis=1)
        return b.reshape(ordered, [batch, channels, self.height, self.width])
