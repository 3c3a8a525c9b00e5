"""Opens a TFLite file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from modelport.formats.label_files import with_labels_beside
from modelport.formats.package import Finding, Package, ReadOptions
from modelport.formats.tflite.names import FORMAT
from modelport.formats.tflite.read.container import ModelEntry, read_container
from modelport.formats.tflite.read.metadata import with_metadata
from modelport.formats.tflite.read.signatures import EntryPoint, entry_points
from modelport.formats.tflite.read.subgraphs import GraphTranslation
from modelport.storage import Source

_DETECTOR = "TFLite_Detection_PostProcess"


def read(source: Source, name: str, options: ReadOptions) -> Package:
    place, limits = source.store.describe(name), options.limits
    container = read_container(source.contents(name, "tensor_bytes"), place, limits)
    entries, translation = entry_points(container), GraphTranslation(container, limits)
    signatures = {key: entry.signature(translation.entry_point(entry.subgraph)) for key, entry in entries.items()}
    ops = Counter(operator.name for subgraph in container.subgraphs for operator in subgraph.operators)
    graph = translation.graph()
    notes = ["Its state lasts from one run to the next, as in LiteRT, until reset()."] * translation.keeps_state
    package = Package(
        format=FORMAT,
        weights=translation.constants.weights,
        graph=graph,
        signatures=signatures,
        origin=_origin(container),
        details={"ops": dict(sorted(ops.items(), key=lambda entry: (-entry[1], entry[0]))), "notes": notes},
        warnings=list(_stale_signatures(entries)),
        files=[name],
    )
    described = next((key for key, entry in entries.items() if entry.subgraph is container.subgraphs[0]), None)
    package = with_labels_beside(with_metadata(package, container, described, place, limits), source)
    if _DETECTOR in ops and package.preparation.decode is None:
        package = replace(package, preparation=replace(package.preparation, decode="ssd"))
    return package


def _origin(container: ModelEntry) -> dict[str, str]:
    version = container.metadata.get("min_runtime_version")
    texts = {
        "converted_by": container.record["description"],
        "min_runtime_version": None if version is None else version.tobytes().rstrip(b"\0").decode(errors="replace"),
    }
    return {key: text for key, text in texts.items() if text}


def _stale_signatures(entries: Mapping[str, EntryPoint]) -> Iterator[Finding]:
    for key, entry in entries.items():
        if entry.is_stale:
            message = "names other tensors than the graph's inputs and outputs, so modelport uses the graph's"
            remedy = "In LiteRT, call the interpreter directly: its signature runner would ignore what it is fed."
            yield Finding("warning", f"signature {key!r}", message, remedy)
