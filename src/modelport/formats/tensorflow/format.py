"""The formats `savedmodel`, `graphdef` and `checkpoint`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from modelport.errors import listing
from modelport.formats.base import Format, WriteOption
from modelport.formats.tensorflow import names

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from pathlib import Path

    from modelport.formats.package import Finding, Package, ReadOptions
    from modelport.limits import Limits
    from modelport.runtime.options import EngineOptions
    from modelport.storage import Source


class SavedModelFormat(Format):
    """TensorFlow's folder with a graph, its variables and its assets."""

    name = "savedmodel"
    title = "SavedModels"
    main_files = (names.BINARY_FILE, names.TEXT_FILE)
    file_suffixes = (".pb", ".pbtxt")
    inner_folders = ("model.savedmodel",)  # Teachable Machine's.
    keeps_training_ops = True
    enforces_input_shapes = False  # TensorFlow Serving's own manual sends [1.0, 2.0] to an input of [?, 1].
    writes = "folder"
    options = (WriteOption("tags"),)

    def own_files(self, folder: Source) -> set[str]:
        is_one = any(map(folder.store.exists, self.main_files))
        parts = {*self.main_files, *names.SIDE_FILES, *names.SIDE_FOLDERS, names.VARIABLES_FOLDER}
        return parts if is_one else set()

    def recognise(self, source: Source) -> str | None:
        from modelport.formats.tensorflow.read.reader import find_message

        return find_message(source, "SavedModel")

    def read(self, source: Source, name: str, options: ReadOptions) -> Package:
        from modelport.formats.tensorflow.read.reader import decode_file
        from modelport.formats.tensorflow.read.savedmodel import read_saved_model

        return read_saved_model(source, name, decode_file(source, name, "SavedModel"), options)

    def check(self, source: Source, package: Package) -> Iterable[Finding]:
        from modelport.formats.tensorflow.read.fingerprint import check_fingerprint

        return check_fingerprint(source, package)

    def warm_up_requests(self, package: Package) -> bytes:
        file = package.native.companions.files.get(names.WARM_UP_FILE)
        return file.read().tobytes() if file else b""

    def files_to_pull(self, source: Source, package: Package) -> dict[str, str]:
        return {name: name for name in (*package.files, *package.native.companions.files)}

    def write(self, package: Package, path: Path, engine_options: EngineOptions, options: Mapping[str, Any]) -> None:
        from modelport.formats.tensorflow.write.savedmodel import write

        write(package, path, engine_options=engine_options, **options)

    def conversion_notes(self, package: Package, path: Path, limits: Limits) -> Iterable[str]:
        from modelport.formats.package import ReadOptions
        from modelport.formats.tensorflow.extras import SavedModelExtras
        from modelport.storage import open_source

        if not isinstance(extras := package.native, SavedModelExtras):
            return
        written = self.read(open_source(path, limits=limits), names.BINARY_FILE, ReadOptions(limits=limits))
        if stale := [name for name in extras.companions.files if name not in written.native.companions.files]:
            yield f"left out, because they describe the source's graph: {listing(stale)}"
        if lost := [name for name in extras.collections if name not in written.details["collections"]]:
            yield f"left out, because they name nodes that no signature needs: the collections {listing(lost)}"
        if (tags := written.details["tags"]) != package.details["tags"]:
            yield f"the source is tagged {package.details['tags']}, and the result {tags}"


class GraphDefFormat(Format):
    """A graph in one file, usually frozen."""

    name = "graphdef"
    title = "GraphDefs"
    file_suffixes = (".pb", ".pbtxt")
    model_suffixes = (".pb",)
    writes = "file"
    suffix = ".pb"

    def recognise(self, source: Source) -> str | None:
        from modelport.formats.tensorflow.read.reader import find_message

        return find_message(source, "GraphDef")

    def read(self, source: Source, name: str, options: ReadOptions) -> Package:
        from modelport.formats.label_files import with_labels_beside
        from modelport.formats.tensorflow.read.frozen import read_frozen
        from modelport.formats.tensorflow.read.reader import decode_file

        package = read_frozen(source, name, decode_file(source, name, "GraphDef"), options)
        return package if options.weights_only else with_labels_beside(package, source)

    def write(self, package: Package, path: Path, engine_options: EngineOptions, options: Mapping[str, Any]) -> None:
        from modelport.formats.tensorflow.write.frozen import write

        write(package, path, engine_options=engine_options)


class CheckpointFormat(Format):
    """TensorFlow's variables: an index and data files that share a prefix, and perhaps a graph in a `.meta` file."""

    name = "checkpoint"
    title = "checkpoints"
    file_suffixes = (names.INDEX_SUFFIX, ".meta")
    prefix_suffixes = (names.INDEX_SUFFIX,)
    keeps_training_ops = True
    writes = "folder"
    holds = "weights"
    options = (WriteOption("shard_size", "size", "such as 4MB, or none for one shard"),)

    def own_files(self, folder: Source) -> set[str]:
        from modelport.formats.tensorflow.read.checkpoint import own_files

        return own_files(folder)

    def replaceable_files(self, folder: Source) -> set[str]:
        """TensorFlow 1 saves the graph beside a checkpoint, and it goes with new weights too."""
        return {name for name in folder.store.names() or () if name.endswith(".meta")}

    def recognise(self, source: Source) -> str | None:
        from modelport.formats.tensorflow.read.checkpoint import find_prefix

        return find_prefix(source)

    def read(self, source: Source, name: str, options: ReadOptions) -> Package:
        from modelport.formats.tensorflow.read.checkpoint import read_checkpoint

        return read_checkpoint(source, name, options)

    def files_to_pull(self, source: Source, package: Package) -> dict[str, str]:
        from modelport.formats.tensorflow.read.checkpoint import companion_files

        return {name: name for name in (*package.files, *companion_files(source, package.files[0]))}

    def write(self, package: Package, path: Path, engine_options: EngineOptions, options: Mapping[str, Any]) -> None:
        from modelport.formats.tensorflow.write.checkpoint import write

        write(package, path, **options)
