"""Finds a TF.js model's JSON file, tells which kind it is, and opens it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from modelport.errors import FormatError, LimitError, listing
from modelport.formats.base import only_one
from modelport.formats.keras.read.finding import is_model_config
from modelport.formats.label_files import (
    LABEL_FILES,
    LABELS_FILE,
    METADATA_FILE,
    names_under,
    with_labels,
    with_labels_beside,
)
from modelport.formats.labels import LabelList
from modelport.formats.package import Package, ReadOptions
from modelport.formats.preparation import Preparation
from modelport.formats.tfjs.extras import read_extras
from modelport.formats.tfjs.fields import expect, optional
from modelport.formats.tfjs.names import (
    GRAPH,
    LABELS_KEY,
    LAYERS,
    MODEL_FILE,
    PREPARATION_KEY,
    WEIGHTS,
    usual_weight_files,
)
from modelport.formats.tfjs.read.manifest import read_manifest
from modelport.formats.tfjs.read.teachable import with_input_notes
from modelport.storage import Source

_JSON_SUFFIXES = (".json", ".json.gz")
_JSON_START = re.compile(rb'\{\s*"|\[\s*\{')
_TFJS_WORDS = re.compile(rb'"(modelTopology|weightsManifest|generatedBy|convertedBy|paths)"')
_TENSORFLOW_FILES = frozenset({"saved_model.pb", "saved_model.pbtxt", "tensorflowjs_model.pb"})
_CLASS_KEYS = ("class_name", "className")
_ORIGIN_KEYS = {"generatedBy": "generated_by", "convertedBy": "converted_by"}


def find_model(source: Source) -> str | None:
    """The JSON file that `source` stands for, if it is TF.js's."""
    name = _find_in_folder(source) if source.name is None else source.name
    return name if name is not None and _is_json(source, name) and _as_container(source.json(name)) else None


def read(source: Source, name: str, options: ReadOptions) -> Package:
    document = _as_container(source.json(name))
    manifest = read_manifest(source, _manifest_of(source, name, document), options)
    place = source.store.describe(name)
    format = _format_of(document, place)
    package = Package(format=format, weights=manifest.weights)
    if options.weights_only:
        return replace(package, files=[name, *manifest.files])
    # Under any other name, the model may be one of several in its folder.
    side_names: Sequence[str] = LABEL_FILES if name == MODEL_FILE else ()
    mobilenet = False
    if format == GRAPH:
        package = _with_graph(package, document, options, place)
    elif format == LAYERS:
        from modelport.formats.tfjs.read.layers_model import read_layers

        package, javascript, mobilenet = read_layers(source, document, manifest.weights, options)
        if not side_names and (javascript or mobilenet or not source.store.remote):  # Teachable Machine's, renamed.
            side_names = [METADATA_FILE, LABELS_FILE] if mobilenet else [METADATA_FILE]
    user_metadata = document.get("userDefinedMetadata")
    record = user_metadata.get(PREPARATION_KEY) if isinstance(user_metadata, dict) else None
    package = replace(package, preparation=Preparation.from_record(record, place))
    embedded = LabelList(names_under(user_metadata, LABELS_KEY))
    package = with_labels_beside(with_labels(package, embedded, place, source.limits), source, side_names)
    if source.store.remote:
        side_names = [side for side in side_names if side == METADATA_FILE or side in package.files]
    extras = read_extras(source, document, side_names)
    package = with_input_notes(package, _metadata(source) if METADATA_FILE in extras.side_files else {}, mobilenet)
    source.store.pin((), keep=False)  # The side files must be of the same version as the rest.
    return replace(
        package,
        origin={ours: document[key] for key, ours in _ORIGIN_KEYS.items() if isinstance(document.get(key), str)},
        native=extras,
        files=list(dict.fromkeys([name, *manifest.files, *package.files])),
    )


def _metadata(source: Source) -> dict[str, Any]:
    try:
        metadata = source.json(METADATA_FILE)
    except (FormatError, LimitError):
        return {}
    return metadata if isinstance(metadata, dict) else {}


def _find_in_folder(source: Source) -> str | None:
    names = source.store.names()
    if names is None:
        return MODEL_FILE if source.store.exists(MODEL_FILE) else None
    if MODEL_FILE not in names and not _TENSORFLOW_FILES.isdisjoint(names):
        return None
    candidates = sorted(name for name in names if name.lower().endswith(_JSON_SUFFIXES) and not name.startswith("."))
    models = [name for name in candidates if _holds_model(source, name)]
    return only_one(source, models) or (MODEL_FILE if MODEL_FILE in names else None)


def _holds_model(source: Source, name: str) -> bool:
    if not _is_json(source, name):
        return False
    try:
        document = source.json(name)
    except (FormatError, LimitError):  # A broken model counts, so that opening it says what is wrong.
        return bool(_TFJS_WORDS.search(source.head(name)))
    return _is_manifest(document) or _is_container(document)


def _is_json(source: Source, name: str) -> bool:
    has_suffix = name.lower().endswith(_JSON_SUFFIXES)
    # Fetching a missing JSON file says so itself, and saves a request.
    if not (has_suffix and source.store.remote) and not source.store.exists(name):
        return False
    start = source.text_head(name)
    return start.startswith((b"{", b"[")) if has_suffix else bool(_JSON_START.match(start))


def _is_manifest(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and "paths" in first and "weights" in first


def _is_container(document: Any) -> bool:
    return isinstance(document, dict) and not document.keys().isdisjoint(
        {"modelTopology", "weightsManifest", "weightSpecs"}
    )


def _is_layers(topology: dict[str, Any]) -> bool:
    return "model_config" in topology or ("config" in topology and not topology.keys().isdisjoint(_CLASS_KEYS))


def _as_container(document: Any) -> dict[str, Any]:
    """The document in the form of a `model.json`. The result is empty when it is not TF.js's."""
    if _is_manifest(document):
        return {"weightsManifest": document}
    if _is_container(document):
        return dict(document)
    if is_model_config(document):  # Keras's own JSON goes with Keras's own weights.
        return {}
    if isinstance(document, dict) and (_is_layers(document) or isinstance(document.get("node"), list)):
        return {"modelTopology": document}
    return {}


def _format_of(document: dict[str, Any], place: str) -> str:
    topology = optional(document, "modelTopology", dict, place)
    if not topology:
        if document.get("weightsManifest") is None and document.get("weightSpecs") is None:
            raise FormatError(f"{place} has an empty 'modelTopology' and no weights")
        return WEIGHTS
    if "node" in topology:
        return GRAPH
    if _is_layers(topology):
        return LAYERS
    raise FormatError(f"'modelTopology' of {place} is neither a graph nor layers: its keys are {listing(topology)}")


def _manifest_of(source: Source, name: str, document: dict[str, Any]) -> list[Any]:
    place = source.store.describe(name)
    if document.get("weightsManifest") is not None or document.get("weightSpecs") is None:
        return optional(document, "weightsManifest", list, place)
    # These are a model's artifacts as TF.js holds them in memory, which name no file.
    usual = usual_weight_files(name)
    folder = source.weights or source
    paths = [] if source.weights and source.weights.name else [path for path in usual if folder.store.exists(path)]
    return [{"paths": paths[:1], "weights": expect(document["weightSpecs"], list, f"'weightSpecs' of {place}")}]


def _with_graph(package: Package, document: dict[str, Any], options: ReadOptions, place: str) -> Package:
    from modelport.formats.tfjs.read.graph_model import read_graph_model

    try:
        return read_graph_model(package, document, options)
    except FormatError as error:
        fault = error.within(place)
    options.damaged(fault)
    return replace(package, why_not_runnable=fault.cause)
