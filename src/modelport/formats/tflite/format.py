"""The format `tflite`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from modelport.formats.base import Format, TargetRuntime, WriteOption
from modelport.formats.tflite.names import BUNDLE_SUFFIX, FORMAT, SUFFIXES

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from pathlib import Path

    from modelport.formats.package import Package, ReadOptions
    from modelport.limits import Limits
    from modelport.runtime.options import EngineOptions
    from modelport.storage import Source


class TfliteFormat(Format):
    """A TFLite (LiteRT) model, on its own or in a MediaPipe bundle."""

    name = FORMAT
    title = "TFLite models"
    file_suffixes = model_suffixes = (*SUFFIXES, BUNDLE_SUFFIX)
    archive_suffixes = (BUNDLE_SUFFIX,)
    writes = "file"
    suffix = SUFFIXES[0]
    options = (WriteOption("quantize", "text", "float16 or int8"),)

    def recognise(self, source: Source) -> str | None:
        from modelport.formats.tflite.read.finding import find_model

        return find_model(source)

    def read(self, source: Source, name: str, options: ReadOptions) -> Package:
        from modelport.formats.tflite.read.reader import read

        return read(source, name, options)

    def write(self, package: Package, path: Path, engine_options: EngineOptions, options: Mapping[str, Any]) -> None:
        from modelport.formats.tflite.write.writer import write

        write(package, path, engine_options=engine_options, **options)

    def conversion_notes(self, package: Package, path: Path, limits: Limits) -> Iterable[str]:
        from modelport.formats.tflite.write.writer import conversion_notes

        return conversion_notes(package)

    def target_runtime(self, package: Package, path: Path, options: Mapping[str, Any]) -> TargetRuntime | None:
        from modelport.formats.tflite.litert import start

        return start(path)
