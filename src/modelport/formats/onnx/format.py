"""The format `onnx`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from modelport.formats.base import Format, TargetRuntime, WriteOption, only_one
from modelport.formats.onnx.names import FORMAT, SUFFIX, output_name

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from modelport.formats.package import Package, ReadOptions
    from modelport.graph.dtypes import Array
    from modelport.runtime.options import EngineOptions
    from modelport.storage import Source

# A model starts with its version. Core ML's goes on with a message, where this has its producer's name.
_START = re.compile(rb"\x08[\x01-\x1f](?!\x12[\x80-\xff]*[\x00-\x7f]\x0a)[\x12\x1a\x22\x28\x32\x3a]")


class OnnxFormat(Format):
    """Standard ONNX. What is read runs as it is, and can be written only as ONNX again."""

    name = FORMAT
    title = "ONNX models"
    file_suffixes = model_suffixes = (SUFFIX,)
    writes = "file"
    suffix = SUFFIX
    holds = "one signature"
    options = (WriteOption("channels_first", "flag", "take images as [batch, channels, height, width]"),)

    def recognise(self, source: Source) -> str | None:
        if source.name is not None:
            return source.name if source.store.exists(source.name) and _START.match(source.head(source.name)) else None
        names = [name for name in source.store.names() or () if name.lower().endswith(SUFFIX)]
        return only_one(source, [name for name in names if _START.match(source.head(name))])

    def read(self, source: Source, name: str, options: ReadOptions) -> Package:
        from modelport.formats.onnx.reader import read

        return read(source, name)

    def write(self, package: Package, path: Path, engine_options: EngineOptions, options: Mapping[str, Any]) -> None:
        from modelport.formats.onnx.writer import write

        write(package, path, engine_options=engine_options, **options)

    def target_runtime(self, package: Package, path: Path, options: Mapping[str, Any]) -> TargetRuntime:
        from modelport.formats.images import image_axes
        from modelport.runtime.ort.stock import run_file

        def run(signature: str, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
            specs = package.signatures[signature].inputs
            moved = [key for key in inputs if options.get("channels_first") and image_axes(specs[key].shape) == "NHWC"]
            results = run_file(path, {**inputs, **{key: inputs[key].transpose(0, 3, 1, 2) for key in moved}})
            return {
                **results,
                **{key: results[output_name(key, specs)] for key in specs if output_name(key, specs) in results},
            }

        return TargetRuntime("ONNX Runtime", run)
