"""Gives a model of any format its class names, from the files that exporters leave beside it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from modelport.errors import ModelportError
from modelport.formats import labels
from modelport.formats.labels import LabelList
from modelport.formats.package import Caution, Package
from modelport.formats.ultralytics import with_ultralytics_preparation
from modelport.graph.ir import Ref, TensorSpec
from modelport.limits import Limits
from modelport.storage import Source, diagnose

METADATA_FILE, LABELS_FILE, DICT_FILE, YAML_FILE = "metadata.json", "labels.txt", "dict.txt", "metadata.yaml"
LABEL_FILES = (METADATA_FILE, LABELS_FILE, DICT_FILE, YAML_FILE)
"""Teachable Machine writes the first two, AutoML the third, and Ultralytics the last."""

_REMEDY = "Correct the file, or take it from the same export as the model."


def with_labels_beside(package: Package, source: Source, names: Iterable[str] = LABEL_FILES) -> Package:
    """`package` with the labels in the first of these files that fits, unless it has labels already.

    A model runs without labels, so a file that cannot be used is a warning and never an error.
    """
    for name in names:
        # Only the YAML file says more than the names.
        if package.labels is not None and (name != YAML_FILE or package.preparation.as_record()):
            continue
        place, before = source.store.describe(name), package
        try:
            if source.store.exists(name):
                package = with_labels(package, _read(package, source, name), place, source.limits)
        except ModelportError as error:
            package = _cautioned(package, place, f"the class names cannot be read: {error.cause}", error.remedy)
        if (package.labels, package.preparation) != (before.labels, before.preparation):
            package = replace(package, files=[*package.files, name])
    return package


def with_labels(package: Package, found: LabelList, place: str, limits: Limits) -> Package:
    """`package` with the labels found at `place`, or with a warning if their number does not fit its outputs."""
    package = with_ultralytics_preparation(package, found.about)
    if not found.names or package.labels is not None:
        return package
    if misfit := labels.misfit(len(found.names), _outputs(package, limits)):
        return _cautioned(package, place, f"{misfit}, so the names are not used")
    return replace(_cautioned(package, place, found.doubt) if found.doubt else package, labels=found.names)


def names_under(metadata: Any, *keys: str) -> list[str]:
    """The first list of strings that a JSON object has under one of these keys."""
    lists = map(metadata.get, keys) if isinstance(metadata, dict) else ()
    return next((x for x in lists if isinstance(x, list) and x and all(isinstance(name, str) for name in x)), [])


def _read(package: Package, source: Source, name: str) -> LabelList:
    counts = labels.class_counts(package.signatures.values())
    if name == METADATA_FILE:
        metadata = source.json(name)
        # Old speech models call their classes "words", but so does a text model its vocabulary.
        words = names_under(metadata, "words")
        return LabelList(names_under(metadata, "labels", "wordLabels") or (words if len(words) in counts else []))
    if found := diagnose(source.head(name), is_list=True):
        raise found.error(name, "holds no names")
    text = source.text(name)
    return labels.from_yaml(text, source.limits) if name == YAML_FILE else labels.from_lines(text, counts)


def _outputs(package: Package, limits: Limits) -> list[TensorSpec]:
    """The model's outputs. Old converters state no shapes, which are then inferred."""
    outputs = [spec for signature in package.signatures.values() for spec in signature.outputs.values()]
    if package.graph is None or all(spec.shape is not None for spec in outputs):
        return outputs
    from modelport.runtime.inference import infer_facts

    facts = infer_facts(package.graph, limits)
    inferred = [facts.get(Ref.parse(spec.name)) if spec.shape is None else None for spec in outputs]
    return [replace(spec, shape=fact.shape) if fact else spec for spec, fact in zip(outputs, inferred, strict=True)]


def _cautioned(package: Package, place: str, message: str, remedy: str = "") -> Package:
    return replace(package, warnings=[*package.warnings, Caution("warning", place, message, remedy or _REMEDY)])
