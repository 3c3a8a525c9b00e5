"""A small picture or sound file, for a trial run of a graph that decodes one."""

from __future__ import annotations

import base64
import io
import wave

import numpy as np

from modelport.graph.ir import Graph
from modelport.graph.traversal import all_nodes

_PICTURES = {"DecodeJpeg": "JPEG", "DecodeAndCropJpeg": "JPEG", "DecodeImage": "JPEG", "DecodePng": "PNG"}
_PICTURES |= {"DecodeGif": "GIF", "DecodeBmp": "BMP", "DecodeWebP": "WEBP"}
_SIDE, _RATE = 256, 16000


def sample_file(graph: Graph) -> bytes:
    """Seeded noise in the format that the graph decodes, in base64 if it undoes that. Empty for any other graph."""
    ops, file, random = {node.op for node in all_nodes(graph)}, io.BytesIO(), np.random.default_rng(0)
    if "DecodeWav" in ops:
        with wave.open(file, "wb") as sound:
            sound.setparams((1, 2, _RATE, 0, "NONE", ""))
            sound.writeframes(random.integers(-(2**13), 2**13, _RATE, np.int16).tobytes())
    elif format := next((format for op, format in _PICTURES.items() if op in ops), None):
        from PIL import Image

        Image.fromarray(random.integers(0, 256, (_SIDE, _SIDE, 3), np.uint8)).save(file, format)
    return base64.urlsafe_b64encode(file.getvalue()) if "DecodeBase64" in ops else file.getvalue()
