"""Writes a SavedModel as one flat graph with a saver, which TensorFlow 1 and 2 and the TFLite converter all load."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from modelport.errors import InputError
from modelport.formats.package import Package, as_tags
from modelport.formats.tensorflow import messages, names
from modelport.formats.tensorflow.companions import asset_key
from modelport.formats.tensorflow.extras import SavedModelExtras
from modelport.formats.tensorflow.messages import ENUMS, Message
from modelport.formats.tensorflow.metagraph import VARIABLE_COLLECTIONS
from modelport.formats.tensorflow.write.checkpoint import write_bundle
from modelport.formats.tensorflow.write.draft import Draft, flat_draft, group_initializers
from modelport.formats.tensorflow.write.graphdef import encode_graph, serialized
from modelport.formats.tensorflow.write.loops import with_loop_counters
from modelport.formats.tensorflow.write.variables import trainable_variables, with_resource_variables
from modelport.graph.building.names import Names
from modelport.graph.dtypes import STRING, as_strings, tensorflow_number
from modelport.graph.ir import Graph, Node, Ref, Signature, TensorSpec
from modelport.graph.tensor_proto import write_shape
from modelport.graph.traversal import why_no_output
from modelport.graph.weights import Weight, WeightPart
from modelport.limits import Limits
from modelport.runtime.options import EngineOptions

_TARGET = "a SavedModel"
_COLLECTED = "\0collections"
"""Stands among the signatures for the collections, whose members must be kept and followed in the same way."""


def write(
    package: Package, path: Path, *, tags: str | Collection[str] = (names.SERVING,), engine_options: EngineOptions
) -> None:
    if not package.signatures:
        raise InputError(f"the model has no signature, so nothing says which part of it to write as {_TARGET}")
    if isinstance(package.native, SavedModelExtras) and (others := package.native.other_tag_sets):
        raise InputError(
            f"the model also has meta graphs tagged {', '.join(map(str, others))}, and only one can be written",
            remedy=f"To write the one tagged {package.details['tags']} alone, open the model with tags= or --tags.",
        )
    write_saved_model(package, path, as_tags(tags), {}, {}, engine_options.limits)


def write_saved_model(
    package: Package,
    path: Path,
    tags: Collection[str],
    collections: Mapping[str, Sequence[str]],
    trainable: Mapping[str, bool],
    limits: Limits,
) -> None:
    """`collections` holds tensor names; a variable goes by its handle. `trainable` overrides what is inferred."""
    assert package.graph is not None
    members = {name: TensorSpec(name, None, None) for group in collections.values() for name in group}
    draft = flat_draft(package.graph, {**package.signatures, _COLLECTED: Signature({}, members)}, _TARGET, limits)
    flat_members = draft.signatures[_COLLECTED].outputs
    draft = with_loop_counters(with_resource_variables(draft, set(package.weights.values()), _TARGET))
    signatures = dict(draft.signatures)
    moved = dict(signatures.pop(_COLLECTED).outputs)
    moved |= {name: spec for name, spec in flat_members.items() if Ref.parse(spec.name).node in draft.graph.variables}
    collections = {key: [moved[name].name for name in group] for key, group in collections.items()}
    if names.TRAINABLE_COLLECTION in collections:
        trained = {Ref.parse(name).node for name in collections[names.TRAINABLE_COLLECTION]}
    else:
        inferred = _trainable(draft.graph, package)
        trained = {name for name in draft.graph.variables if trainable.get(name, name in inferred)}

    saved_model = messages.new("SavedModel", saved_model_schema_version=1)
    meta_graph = _MetaGraph(saved_model.meta_graphs.add(), Draft(draft.graph, signatures))
    meta_graph.message.meta_info_def.tags.extend(dict.fromkeys(tags))
    extras = package.native if isinstance(package.native, SavedModelExtras) else None
    assets = meta_graph.add_assets(extras.assets() if extras else {})
    variables = meta_graph.add_saver()
    meta_graph.add_collections(collections, trained, package.labels)
    if record := package.preparation.as_record():
        entry = meta_graph.message.collection_def.add(key=names.PREPARATION_COLLECTION)
        entry.value.bytes_list.value.append(json.dumps(record).encode())
    meta_graph.add_source_collections(extras.collections if extras else {}, limits)
    meta_graph.add_graph_and_signatures()
    data = serialized(saved_model, _TARGET)

    path.mkdir()
    (path / names.BINARY_FILE).write_bytes(data)
    if variables:
        write_bundle(variables, path / "variables")
    for file, asset in assets.items():
        (path / file).parent.mkdir(parents=True, exist_ok=True)
        (path / file).write_bytes(asset.read().data)


def _trainable(graph: Graph, package: Package) -> set[str]:
    """A TF1 model says which of its variables were trained."""
    declared = package.details.get("collections", {}).get(names.TRAINABLE_COLLECTION)
    return trainable_variables(graph) if declared is None else {Ref.parse(str(name)).node for name in declared}


class _MetaGraph:
    """Adds what loaders need around a finished graph."""

    def __init__(self, message: Message, draft: Draft) -> None:
        graph = draft.graph
        self.message = message
        self.draft = draft
        self._variables: dict[str, Message] = {}
        self._names = Names(graph.nodes)
        self._init_op = self._names.fresh("init") if graph.initializers else None
        self._nodes = group_initializers(self.draft, self._init_op) if self._init_op else dict(graph.nodes)

    def add_assets(self, carried: Mapping[str, Weight]) -> dict[str, Weight]:
        """Gives the files to write: the graph's, and those `carried` over from a SavedModel under their own names.

        TensorFlow feeds each asset's path in place of the constant that names it.
        """
        assets, folder = self.draft.graph.assets, asset_key("")
        files = {key: key.removeprefix(folder) for key, asset in assets.items() if carried.get(key) is asset}
        taken = Names(name.removeprefix(folder).split("/")[0] for name in carried)
        for node in list(self._nodes.values()):
            value = node.attrs.get("value")
            if node.op == "Const" and isinstance(value, np.ndarray) and value.dtype == STRING and value.shape == ():
                key = value.item().decode("utf-8", "surrogateescape")
                if key in assets:
                    if key not in files:
                        files[key] = taken.fresh(re.sub(r"[^\w.-]|^\.+$|^$", "_", posixpath.basename(key)))
                    self._nodes[node.name] = replace(node, attrs={**node.attrs, "value": as_strings(files[key])})
                    self.message.asset_file_def.add(filename=files[key], tensor_info={"name": str(Ref(node.name))})
        return {**carried, **{asset_key(file): assets[key] for key, file in files.items()}}

    def add_saver(self) -> dict[str, Weight]:
        """Gives the checkpoint's contents, under the source's own names where those are whole variables."""
        variables = self.draft.graph.variables
        if not variables:
            return {}
        taken = Names()
        keys = {
            name: taken.fresh(name if isinstance(w, WeightPart) else w.name or name) for name, w in variables.items()
        }
        dtypes = tuple(weight.dtype for weight in variables.values())
        default = self._text("save/filename", "model")
        filename = self._add("save/Const", "PlaceholderWithDefault", default, dtype=STRING, shape=())
        selection = self._text("save/tensor_names", list(keys.values())), self._text("save/slices", [""] * len(keys))
        restored = self._add("save/RestoreV2", "RestoreV2", filename, *selection, dtypes=dtypes)
        reads, assignments = [], []
        for index, (name, weight) in enumerate(variables.items()):
            value = self._add(f"{name}/Read/ReadVariableOp", "ReadVariableOp", Ref(name), dtype=weight.dtype)
            assignment = self._add(f"{name}/Restore", "AssignVariableOp", Ref(name), Ref(restored.node, index))
            reads.append(value)
            assignments.append(assignment.node)
            self._variables[name] = messages.new(
                "VariableDef",
                variable_name=str(Ref(name)),
                initializer_name=assignment.node,
                snapshot_name=str(value),
                is_resource=True,
            )
        save = self._add("save/SaveV2", "SaveV2", filename, *selection, *reads, dtypes=dtypes)
        saver = self.message.saver_def
        saver.filename_tensor_name = str(filename)
        saver.save_tensor_name = str(self._add("save/control_dependency", "Identity", filename, after=[save.node]))
        saver.restore_op_name = self._add("save/restore_all", "NoOp", after=assignments).node
        saver.version = ENUMS["CheckpointFormatVersion"]["V2"]
        return {keys[name]: weight for name, weight in variables.items()}

    def add_collections(
        self, collections: Mapping[str, Sequence[str]], trainable: Collection[str], labels: Sequence[str] | None
    ) -> None:
        for name, definition in self._variables.items():
            definition.trainable = name in trainable
        everything = {
            **collections,
            names.VARIABLES_COLLECTION: list(self._variables),
            names.TRAINABLE_COLLECTION: [name for name in self._variables if name in trainable],
            names.MAIN_OP_COLLECTION: [self._init_op] if self._init_op else [],
        }
        for key, members in sorted(everything.items()):
            if members and key in VARIABLE_COLLECTIONS:
                saved = (name for member in members if (name := Ref.parse(member).node) in self._variables)
                definitions = (self._variables[name].SerializeToString() for name in saved)
                self.message.collection_def.add(key=key).value.bytes_list.value.extend(definitions)
            elif members:
                self.message.collection_def.add(key=key).value.node_list.value.extend(members)
        if labels:
            encoded = (label.encode("utf-8", "replace") for label in labels)
            self.message.collection_def.add(key=names.LABELS_COLLECTION).value.bytes_list.value.extend(encoded)

    def add_source_collections(self, collections: Mapping[str, bytes], limits: Limits) -> None:
        """Those that hold data, and those whose nodes are all still there."""
        present = {entry.key for entry in self.message.collection_def}
        for key, data in collections.items():
            definition = messages.decode("CollectionDef", data, f"the collection {key!r}", limits)
            if key not in present and all(self._has(Ref.parse(member)) for member in definition.node_list.value):
                self.message.collection_def.add(key=key, value=definition)

    def _has(self, ref: Ref) -> bool:
        """Whether the tensor is in the graph. A weight's name now stands for its handle, which is another thing."""
        nodes = self.draft.graph.nodes
        return ref.node in nodes and ref.node not in self.draft.graph.variables and not why_no_output(nodes, ref)

    def add_graph_and_signatures(self) -> None:
        encode_graph(self.message.graph_def, replace(self.draft.graph, nodes=self._nodes), _TARGET)
        for name, signature in sorted(self.draft.signatures.items()):
            definition = self.message.signature_def.add(key=name).value
            definition.method_name = signature.method
            for entries, specs in ((definition.inputs, signature.inputs), (definition.outputs, signature.outputs)):
                for key, spec in specs.items():
                    info = entries.add(key=key).value
                    info.name, info.dtype = spec.name, 0 if spec.dtype is None else tensorflow_number(spec.dtype)
                    write_shape(info.tensor_shape, spec.shape)

    def _add(self, wish: str, op: str, *inputs: Ref, after: Sequence[str] = (), **attrs: Any) -> Ref:
        node = Node(self._names.fresh(wish), op, inputs, attrs, tuple(after))
        self._nodes[node.name] = node
        return Ref(node.name)

    def _text(self, wish: str, value: str | list[str]) -> Ref:
        return self._add(wish, "Const", value=as_strings(value), dtype=STRING)
