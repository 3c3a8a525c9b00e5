"""MurmurHash2 with Android's seed: of one string, and of every n-gram of a text at once."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from modelport.graph.dtypes import Array

_SEED = 0xBEEF
_MULTIPLIER = 0x5BD1E995
_MASK = 0xFFFFFFFF

# NumPy is quickest with operands that are arrays already.
_SEED32, _M, _M_LESS_1, _ONE, _THREE, _BITS = (
    np.array(value, np.uint32) for value in (_SEED, _MULTIPLIER, _MULTIPLIER - 1, 1, 3, 32)
)
_BY_13, _BY_15, _BY_24 = (np.array(value, np.uint32) for value in (13, 15, 24))


def murmur(data: bytes) -> int:
    h, whole = _SEED ^ len(data), len(data) & ~3
    for start in range(0, whole, 4):
        k = int.from_bytes(data[start : start + 4], "little") * _MULTIPLIER & _MASK
        h = (h * _MULTIPLIER ^ (k ^ k >> 24) * _MULTIPLIER) & _MASK
    if whole < len(data):
        h = (h ^ int.from_bytes(data[whole:], "little")) * _MULTIPLIER & _MASK
    h = (h ^ h >> 13) * _MULTIPLIER & _MASK
    return h ^ h >> 15


def hash_windows(words: Array, starts: Array, caret: Array, sizes: Sequence[int]) -> Array:
    """For each of the ascending `sizes`, the hash of that many characters from each position on.

    `words[p]` is the four bytes before byte `p` of the text, as a uint32, and `starts` the byte at which each
    character starts. `caret` is XORed into the first byte of each window, so that a `$` there can stand for `^`.
    """
    count = len(caret)
    before, offsets = words.take(starts), starts.astype(np.uint32)
    lengths, tails = np.empty((2, len(sizes), count), np.uint32)
    for row, size in enumerate(sizes):
        np.subtract(offsets[size : size + count], offsets[:count], out=lengths[row])
        tails[row] = before[size : size + count]
    h = lengths ^ _SEED32
    longest = np.maximum.reduce(lengths, 1).tolist()
    for done in range(0, longest[-1] - 3, 4):
        k = words[done + 4 :].take(starts[:count])
        if not done:
            k ^= caret
        k *= _M
        k ^= k >> _BY_24
        k *= _M
        first = bisect_left(longest, done + 4)
        # Arithmetic in place of np.where, which branches.
        going = h[first:]
        change = going * _M
        change ^= k
        change ^= going
        change *= lengths[first:] > done + 3
        going ^= change
    left = lengths & _THREE
    tails >>= _BITS - (left << _THREE)
    tails ^= caret * (lengths == left)
    h ^= tails
    np.minimum(left, _ONE, out=left)
    left *= _M_LESS_1
    left += _ONE
    h *= left
    h ^= h >> _BY_13
    h *= _M
    h ^= h >> _BY_15
    result: Array = h
    return result
