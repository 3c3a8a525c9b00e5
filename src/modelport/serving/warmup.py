"""Replays the requests that a SavedModel carries for TensorFlow Serving: a TFRecord file of PredictionLogs."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from modelport.errors import FormatError, ModelportError
from modelport.graph.checksums import checksum
from modelport.serving.calls import Arrays, Outputs, Servable
from modelport.serving.health import WARM_UP_SECONDS
from modelport.serving.loading import Served
from modelport.serving.messages import decode
from modelport.serving.proto_calls import METHODS
from modelport.serving.refusals import RefusalError

MOST_RECORDS = 1000
"""TensorFlow Serving's own limit."""
_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")


def replay(served: Served, file: bytes) -> None:
    """It is an error if the file is damaged, or if one of its requests fails."""

    def run(inputs: Arrays, signature: str, outputs: Outputs) -> Arrays:
        return served.model.run(inputs, signature, outputs, timeout=WARM_UP_SECONDS)

    servable = Servable(served, run, served.model.options.limits.tensor_bytes)
    for index, record in enumerate(_records(file), 1):
        if index > MOST_RECORDS:
            raise FormatError(f"it has more than {MOST_RECORDS:,} warm-up requests")
        try:
            logged = decode("PredictionLog", record)
            if (kind := logged.WhichOneof("kind")) is None:
                raise FormatError("it is no Predict, Classify, Regress or MultiInference call")
            method = METHODS[kind.removesuffix("_log")]
            method.answer(servable, decode(method.request, getattr(logged, kind).request))
        except (ModelportError, RefusalError) as error:
            raise FormatError(f"warm-up request {index} fails: {error}") from None
    served.model.reset()


def _records(file: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(file):
        start, damage = (
            position + _HEADER.size,
            FormatError(f"its warm-up file is no whole TFRecord at byte {position:,}"),
        )
        if start > len(file):
            raise damage
        length, length_crc = _HEADER.unpack_from(file, position)
        if length_crc != checksum(file[position : position + 8]) or start + length + _FOOTER.size > len(file):
            raise damage
        record, position = file[start : start + length], start + length + _FOOTER.size
        if _FOOTER.unpack_from(file, start + length) != (checksum(record),):
            raise damage
        yield record
