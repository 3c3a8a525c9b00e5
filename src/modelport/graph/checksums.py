"""The checksum of TensorFlow's checkpoints and record files."""

from __future__ import annotations

import google_crc32c
import numpy as np

from modelport.graph.dtypes import Array


def checksum(*parts: bytes | memoryview | Array) -> int:
    """CRC-32C, masked as TensorFlow stores it."""
    crc = 0
    for part in parts:
        # The library refuses a memoryview, but takes an array over the same memory.
        crc = google_crc32c.extend(crc, np.frombuffer(part, np.uint8))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
