"""TensorFlow's hash functions. FarmHash comes from a library; none offers the other two with a free key or seed.

The arithmetic works alike on Python's integers and on uint64 arrays, so that many strings can be hashed at once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from modelport.graph.dtypes import Array

_MASK = 2**64 - 1
_MURMUR_FACTOR = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
_SIP_CONSTANTS = (0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573)
_LEAST_VECTORIZED = 12


@cache
def _farmhash() -> Callable[[bytes], int]:
    from farmhash import fingerprint64

    function: Callable[[bytes], int] = fingerprint64
    return function


def fingerprints(strings: Sequence[bytes]) -> Array:
    return np.fromiter(map(_farmhash(), strings), np.uint64, len(strings))


def _shift_mix(x: Any) -> Any:
    return x ^ (x >> 47)


def _scaled(x: Any) -> Any:
    return (x * _MURMUR_FACTOR) & _MASK


def _murmur_step(state: Any, word: Any) -> Any:
    return _scaled(state ^ _scaled(_shift_mix(_scaled(word))))


def _murmur_finish(state: Any) -> Any:
    return _shift_mix(_scaled(_shift_mix(state)))


def _concatenated(first: Any, second: Any) -> Any:
    return _murmur_finish(_murmur_step(first ^ _MURMUR_FACTOR, second))


def concatenate_fingerprints(parts: Sequence[Array]) -> Array:
    """Element by element, for vectors of one length."""
    if len(parts[0]) >= _LEAST_VECTORIZED:
        return reduce(_concatenated, parts)
    rows = zip(*(part.tolist() for part in parts), strict=True)
    return np.array([reduce(_concatenated, row) for row in rows], np.uint64)


def _hash_words(strings: Sequence[bytes], function: Callable[[Iterable[Any], Any, Any], Any]) -> Array:
    """`function` takes a string's whole 64-bit words, a word of the bytes that are left, and its length."""
    groups = defaultdict(list)
    for place, string in enumerate(strings):
        groups[len(string) // 8 + 1].append(place)
    hashes = np.empty(len(strings), np.uint64)
    for count, places in groups.items():
        members = [strings[place] for place in places]
        words = np.array(members, f"S{8 * count}").view("<u8").reshape(-1, count)
        if len(places) >= _LEAST_VECTORIZED:
            hashes[places] = function(words.T[:-1], words[:, -1], np.fromiter(map(len, members), np.uint64))
        else:
            for place, row in zip(places, words.tolist(), strict=True):
                hashes[place] = function(row[:-1], row[-1], len(strings[place]))
    return hashes


def murmur_hashes(strings: Sequence[bytes]) -> Array:
    """MurmurHash64A, which TensorFlow calls Hash64."""

    def murmur(words: Iterable[Any], rest: Any, length: Any) -> Any:
        state = _scaled(length) ^ _MURMUR_SEED
        for word in words:
            state = _murmur_step(state, word)
        has_rest = (length % 8 + 7) // 8
        return _murmur_finish(((state ^ rest) * _MURMUR_FACTOR**has_rest) & _MASK)

    return _hash_words(strings, murmur)


def _rotated(x: Any, bits: int) -> Any:
    return ((x << bits) & _MASK) | (x >> (64 - bits))


def _sip_rounds(count: int, a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any, Any]:
    for first, second in ((13, 16), (17, 21)) * count:
        a, c = (a + b) & _MASK, (c + d) & _MASK
        a, b, c, d = c, _rotated(b, first) ^ a, _rotated(a, 32), _rotated(d, second) ^ c
    return a, b, c, d


def sip_hashes(strings: Sequence[bytes], key: Sequence[int]) -> Array:
    """SipHash-2-4."""
    first, second = (int(half) & _MASK for half in key)

    def sip(words: Iterable[Any], rest: Any, length: Any) -> Any:
        a, b, c, d = (constant ^ half for constant, half in zip(_SIP_CONSTANTS, (first, second) * 2, strict=True))
        for word in (*words, rest | ((length & 0xFF) << 56)):
            a, b, c, d = _sip_rounds(2, a, b, c, d ^ word)
            a = a ^ word
        a, b, c, d = _sip_rounds(4, a, b, c ^ 0xFF, d)
        return a ^ b ^ c ^ d

    return _hash_words(strings, sip)
