"""Winograd's convolution, along the height of a blocked image: under half the multiplications for a 3x3 kernel.

A few output rows come from the input rows under them. Those are mixed by one small matrix, each mixture is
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

# Where the polynomials are evaluated, besides infinity, by the number of mixtures.
# These keep rounding within about ten times a direct sum's.
_POINTS = {6: (1, 0, -1, 0.5, -2), 7: (1, 0, -1, 0.5, -0.5, 2), 8: (1, 0, -1, 0.5, -0.5, 2, -2)}
_COST_OF_MIXING = 33
"""In multiplications per element of the mixed input and output, as measured."""
_COST_OF_STEPS = 500_000
_LEAST_TILES = 16
"""With fewer, reading the larger kernel costs more than is saved."""


@cache
def _matrices(rows: int, kernel_height: int) -> tuple[Array, Array, Array]:
    """The mixers of input rows, of kernel rows, and of results."""
    points = np.array(_POINTS[rows + kernel_height - 1], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(len(points) + 1)).T, evaluation(kernel_height), evaluation(rows).T


@dataclass(frozen=True)
class Winograd:
    """For weights [O, I, H, W] whose O and I are whole blocks of `size`, and a result of this height and width."""

    weights: Array
    size: int
    height: int
    width: int
    rows: int
    """How many output rows come from one set of mixtures."""

    @property
    def tiles(self) -> int:
        return -(-self.height // self.rows)

    @property
    def mixtures(self) -> int:
        return int(self.rows + self.weights.shape[2] - 1)

    @classmethod
    def best(cls, weights: Array, size: int, height: int, width: int) -> Winograd | None:
        """The one that saves most, if any saves."""
        methods = [cls(weights, size, height, width, mixtures + 1 - weights.shape[2]) for mixtures in _POINTS]
        usable = [method for method in methods if method.rows > 2 and method.tiles * width >= _LEAST_TILES]
        return max((method for method in usable if method.saving > 0), key=lambda method: method.saving, default=None)

    @property
    def saving(self) -> int:
        outputs, inputs, kernel_height, kernel_width = self.weights.shape
        per_row, mixed_rows = kernel_width * inputs * outputs, self.mixtures * self.tiles
        cost = mixed_rows * (per_row + _COST_OF_MIXING * (inputs + outputs))
        return int((self.height * kernel_height * per_row - cost) * self.width - _COST_OF_STEPS)

    def parameters(self, bias: Array) -> tuple[Array, Array]:
        """The weights and bias of the convolution in between, which has one group for each mixture."""
        mixer = _matrices(self.rows, self.weights.shape[2])[1].astype(FLOAT32)
        mixed = np.tensordot(mixer, self.weights, (1, 2))
        # The mixture for the point 1 enters every output row once, so it carries the bias.
        biases = np.concatenate([bias, np.zeros((self.mixtures - 1) * len(bias), FLOAT32)])
        return mixed.reshape(-1, self.weights.shape[1], 1, self.weights.shape[3]), biases

    def mix_input(self, b: Builder, x: Value, top_padding: int) -> Value:
        batch, channels, height, width = x.dims[0] or -1, *(x.known_dim(axis) for axis in (1, 2, 3))
        blocks = channels // self.size
        rows = b.reshape(x, [batch, blocks * height, width * self.size])
        wanted = np.arange(self.mixtures)[:, None, None] + np.arange(self.tiles) * self.rows - top_padding
        inside = (wanted >= 0) & (wanted < height)
        if not inside.all():
            rows = b.emit("Pad", rows, b.vector([0, 0, 0, 0, 1, 0]))
        sources = np.where(inside, np.arange(blocks)[:, None] * height + wanted, blocks * height)
        stacked = b.emit("Gather", rows, b.const(sources.ravel()), axis=1)
        flat = b.reshape(stacked, [batch, self.mixtures, channels * self.tiles * width])
        mixed = b.emit("MatMul", _matrices(self.rows, self.weights.shape[2])[0], flat)
        return b.reshape(mixed, [batch, self.mixtures * channels, self.tiles, width])

    def mix_output(self, b: Builder, y: Value) -> Value:
        batch, channels = y.dims[0] or -1, len(self.weights)
        blocks = channels // self.size
        flat = b.reshape(y, [batch, self.mixtures, channels * self.tiles * self.width])
        mixed = b.emit("MatMul", _matrices(self.rows, self.weights.shape[2])[2], flat)
        rows = b.reshape(mixed, [batch, self.rows * blocks * self.tiles, self.width * self.size])
        tile, row = np.divmod(np.arange(self.height), self.rows)
        sources = (row * blocks + np.arange(blocks)[:, None]) * self.tiles + tile
        ordered = b.emit("Gather", rows, b.const(sources.ravel()), axis=1)
        return b.reshape(ordered, [batch, channels, self.height, self.width])
