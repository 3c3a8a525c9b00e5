"""The formats `tfjs` and `tfjs-weights`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from modelport.formats.base import Format, TargetRuntime, WriteOption
from modelport.formats.tfjs import names

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from modelport.formats.package import Package, ReadOptions
    from modelport.limits import Limits
    from modelport.runtime.options import EngineOptions
    from modelport.storage import Source


class _TfjsFolder(Format):
    """What both formats share: a JSON file, with shards beside it."""

    file_suffixes = (".json", ".bin")
    writes = "folder"
    options = (
        WriteOption("quantize", "text", "float16, uint16 or uint8"),
        WriteOption("shard_size", "size", "such as 4MB, or none for one shard"),
    )

    def own_files(self, folder: Source) -> set[str]:
        from modelport.formats.tfjs.files import own_files

        return own_files(folder)

    def files_to_pull(self, source: Source, package: Package) -> dict[str, str]:
        from modelport.formats.tfjs.files import files_to_pull

        return files_to_pull(source, package)

    def adapt_pulled(self, folder: Path, names: Mapping[str, str], limits: Limits) -> None:
        from modelport.formats.tfjs.files import adapt_pulled

        adapt_pulled(folder, names, limits)


class TfjsFormat(_TfjsFolder):
    """A TF.js graph or layers model. What is written is always a graph model."""

    name = "tfjs"
    variants = (names.GRAPH, names.LAYERS)
    title = "TensorFlow.js models"
    main_files = (names.MODEL_FILE,)
    holds = "one signature"

    def recognise(self, source: Source) -> str | None:
        from modelport.formats.tfjs.read.reader import find_model

        return find_model(source)

    def read(self, source: Source, name: str, options: ReadOptions) -> Package:
        from modelport.formats.tfjs.read.reader import read

        return read(source, name, options)

    def write(self, package: Package, path: Path, engine_options: EngineOptions, options: Mapping[str, Any]) -> None:
        from modelport.formats.tfjs.write.graph_model import write

        write(package, path, engine_options=engine_options, **options)

    def target_runtime(self, package: Package, path: Path, options: Mapping[str, Any]) -> TargetRuntime | None:
        from modelport.formats.tfjs.node import start

        return start(package, path)


class TfjsWeightsFormat(_TfjsFolder):
    """A TF.js manifest with its shards, and no topology. `TfjsFormat` reads these too."""

    name = names.WEIGHTS
    holds = "weights"

    def write(self, package: Package, path: Path, engine_options: EngineOptions, options: Mapping[str, Any]) -> None:
        from modelport.formats.tfjs.write.weights import write

        write(package, path, **options)
