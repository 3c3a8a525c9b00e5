"""Opens a Keras model: gathers its config and its weights from whichever files hold them."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass, field, replace
from typing import Any

from modelport.errors import FormatError, InputError, UnsupportedError
from modelport.formats.keras import names
from modelport.formats.keras.read import finding
from modelport.formats.keras.read.weight_files import WeightFile, read_shards, read_weight_file
from modelport.formats.label_files import LABEL_FILES, with_labels_beside
from modelport.formats.package import Package, ReadOptions
from modelport.storage import Source, parse_json
from modelport.storage.diagnosis import is_zip
from modelport.storage.opening import open_member

_WEIGHTS_ALONE = "it holds weights but no layers. Open the model's JSON file, and give this one with weights="
_KERAS_0 = "it holds the weights of Keras 0, whose layers are not supported"
_USUAL_STEMS = ("model", "keras_model")


@dataclass
class _Parts:
    """The parts of a model."""

    place: str
    config: Any = None
    """The model's parsed JSON, or None if there are only weights."""
    weights: WeightFile | None = None
    version: str | None = None
    """The version of Keras that wrote the config, if the files state it beside the config."""
    folder: Source | None = None
    """The folder of a .keras archive, which may have assets."""
    files: list[str] = field(default_factory=list)

    def asset(self, path: str) -> bytes | None:
        """The contents of a file below `assets/`, if it is there."""
        name = f"{names.ASSETS_FOLDER}/{path}"
        if self.folder is None or not self.folder.store.exists(name):
            return None
        self.files.append(name)
        return bytes(self.folder.store.read_within(name, self.folder.limits, "json_bytes"))


def read(source: Source, name: str, options: ReadOptions) -> Package:
    """Open the model or the weights whose main file is `name`."""
    is_archive = is_zip(source.head(name))
    parts = _read_parts(open_member(source, name), names.CONFIG_FILE) if is_archive else _read_parts(source, name)
    if source.weights:
        parts.weights = _given_weights(source.weights, parts)
    elif parts.weights is None and (found := finding.find_weights(source, parts.place)):
        parts.weights = _read_weights(source, found, parts.files)
    version = parts.version or (parts.weights and parts.weights.version)
    package = Package(
        format=names.FORMAT,
        weights=parts.weights.weights if parts.weights else {},
        origin={"generated_by": f"keras v{version}"} if version else {},
        why_not_runnable=_KERAS_0 if version == "0" else _WEIGHTS_ALONE,
    )
    if parts.config is not None and version != "0" and not options.weights_only:
        package = _with_layers(package, parts, options)
    elif parts.weights is None:
        raise _no_weights(parts.place)
    package = replace(package, files=[name] if is_archive else list(dict.fromkeys(parts.files)))
    if package.graph is not None:
        package = _with_labels(package, source, name)
    source.store.pin((), keep=False)  # The side files must be of the same version as the rest.
    return package


def _read_parts(source: Source, name: str) -> _Parts:
    parts = _Parts(source.store.describe(name), files=[name])
    if finding.is_hdf5(source, name) or finding.is_shard_index(source.json(name)):
        parts.weights = _read_weights(source, name, parts.files)
        if (text := parts.weights.config) is not None:
            parts.config = parse_json(text.encode(), f"the model_config of {parts.place}", source.limits)
            parts.version = parts.weights.version
        return parts
    parts.config = source.json(name)
    if name == names.CONFIG_FILE and finding.is_unzipped(source):
        if not source.store.exists(names.WEIGHTS_FILE):
            cause = f"{source.store.describe(names.PICKLED_WEIGHTS_FILE)} holds the weights as pickles"
            raise UnsupportedError(cause, remedy='Save the model again, without weights_format="npz".')
        parts.folder, parts.weights = source, _read_weights(source, names.WEIGHTS_FILE, parts.files)
        if source.store.exists(names.METADATA_FILE):
            parts.files.append(names.METADATA_FILE)
            if isinstance(metadata := source.json(names.METADATA_FILE), dict) and "keras_version" in metadata:
                parts.version = str(metadata["keras_version"])
    return parts


def _read_weights(source: Source, name: str, files: list[str]) -> WeightFile:
    """The weights in an HDF5 file, a .keras file, or the shards that a JSON file lists. `files` gains the names."""
    files.append(name)
    if is_zip(source.head(name)):
        return read_weight_file(open_member(source, name), names.WEIGHTS_FILE)
    if name.endswith(names.SHARD_INDEX_SUFFIX):
        weights, shards = read_shards(source, name)
        files += shards
        return weights
    return read_weight_file(source, name)


def _given_weights(given: Source, parts: _Parts) -> WeightFile:
    name = given.name or finding.find_weights(given, parts.place)
    if name is None:
        raise InputError(f"weights= names {given.store.describe('') or 'a place'}, where no file of weights is found")
    return _read_weights(given, name, [])


def _no_weights(place: str) -> FormatError:
    symptom = "describes the layers, but no file of weights is found beside it"
    return FormatError.at(place, symptom, "Name the .h5 file with weights= or --weights-from.")


def _with_layers(package: Package, parts: _Parts, options: ReadOptions) -> Package:
    from modelport.formats.keras.assembly import with_assembly
    from modelport.formats.keras.read.building import build
    from modelport.formats.keras.teachable import is_teachable_mobilenet
    from modelport.formats.teachable import as_teachable_image_model

    assembly = build(parts.config, parts.version, parts.weights, parts.asset, options)
    if assembly.lacks_weights and parts.weights is None:
        raise _no_weights(parts.place)
    package = with_assembly(package, assembly, parts.place, options)
    return as_teachable_image_model(package) if is_teachable_mobilenet(assembly) else package


def _with_labels(package: Package, source: Source, name: str) -> Package:
    """Label files count where they can only be this model's."""
    is_in_archive = source.archive is not None and name == names.CONFIG_FILE
    home, own = (source.archive, source.archive.name or "") if source.archive and is_in_archive else (source, name)
    is_alone = posixpath.splitext(own)[0] in _USUAL_STEMS or len(finding.weight_files(home)) <= 1
    files = LABEL_FILES if is_alone or package.preparation.pixel_range else ()
    labelled = with_labels_beside(package, home, files)
    return replace(labelled, files=package.files) if is_in_archive else labelled
