"""Sparse and ragged inputs for op cases."""

import numpy as np

from support.ops import fed, random


def int64(values):
    return fed(values, np.int64)


def sparse(names, *shape, dtype=np.float32, density=0.5, seed=0, shuffled=False, low=-9, high=9):
    """The indices, values and dense shape of a random sparse tensor, under three space-separated argument names."""
    generator = np.random.default_rng([seed, *shape])
    indices = np.argwhere(generator.random(shape) < density)
    if shuffled:
        indices = generator.permutation(indices)
    values = random(len(indices), dtype=np.int32 if dtype is str else dtype, low=low, high=high, seed=seed)
    if dtype is str:
        values = fed(np.array([b"w\0%d" % number for number in values.array], object))
    # A constant shape gives the rank, as a model's own shape inference would.
    return dict(zip(names.split(), (int64(indices), values, np.array(shape, np.int64)), strict=True))
