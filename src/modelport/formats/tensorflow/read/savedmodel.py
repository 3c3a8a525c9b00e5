"""One meta graph of a SavedModel, with its variables and assets."""

from __future__ import annotations

from dataclasses import replace

from modelport.errors import FormatError
from modelport.formats.label_files import with_labels_beside
from modelport.formats.package import Package, ReadOptions
from modelport.formats.preparation import Preparation
from modelport.formats.tensorflow import metagraph, names
from modelport.formats.tensorflow.companions import Companions, asset_key, open_assets
from modelport.formats.tensorflow.extras import SavedModelExtras
from modelport.formats.tensorflow.messages import Message
from modelport.formats.tensorflow.read.bundle import OBJECT_GRAPH_KEY, Bundle
from modelport.formats.tensorflow.read.checkpoint import SAVED_MODEL_PREFIX, open_given_weights
from modelport.formats.tensorflow.read.graphdef import GraphReader, constant_weights, is_frozen_weight
from modelport.formats.tensorflow.read.objects import ObjectGraph
from modelport.formats.tensorflow.read.restore import Checkpoint, Restored, Restorer, restore_by_name, without_saver
from modelport.formats.tensorflow.read.traced import traced_signatures
from modelport.graph.dtypes import STRING, as_strings
from modelport.graph.ir import Graph, Node, Ref
from modelport.graph.weights import Weight
from modelport.storage import Source, Store
from modelport.storage.jsontext import parse_json
from modelport.storage.opening import IN_MEMORY

LEAST_LISTED_ELEMENTS = 1024
"""Beside variables, only a constant this large is taken for a weight."""


def read_saved_model(source: Source, name: str, message: Message, options: ReadOptions) -> Package:
    place = source.store.describe(name)
    if not message.meta_graphs:
        raise FormatError.at(place, "holds no meta graph", "Export the model again.")
    meta_graph = metagraph.choose_meta_graph(message.meta_graphs, options.tags, place)
    bundle = _open_variables(source, options)
    stored = dict(bundle.weights) if not isinstance(bundle, FormatError) else {}
    object_graph = {OBJECT_GRAPH_KEY: stored.pop(OBJECT_GRAPH_KEY)} if OBJECT_GRAPH_KEY in stored else {}
    is_weight = _is_large if stored else is_frozen_weight
    info = meta_graph.meta_info_def
    reader = GraphReader(meta_graph.graph_def, place, options.limits, info.stripped_op_list.op, is_weight)

    signatures = metagraph.read_signatures(meta_graph, reader.nodes, place, options)
    asset_nodes = metagraph.asset_files(meta_graph, place, options.limits)
    assets = open_assets(_asset_store(source), sorted(set(asset_nodes.values())))
    nodes = reader.nodes | {node: _asset_path(node, file) for node, file in asset_nodes.items()}
    initializers = [node for node in metagraph.init_nodes(meta_graph) if not _does_nothing(nodes.get(node))]
    restored = Restored({}, {}, ())
    if meta_graph.saver_def.restore_op_name:
        filename = Ref.parse(meta_graph.saver_def.filename_tensor_name)
        restore_op = Ref.parse(meta_graph.saver_def.restore_op_name).node
        restored = Restorer(nodes, reader.function, bundle, options).run([restore_op], filename)
        specs = [spec for s in signatures.values() for spec in (*s.inputs.values(), *s.outputs.values())]
        nodes = without_saver(nodes, filename.node, {*initializers, *(Ref.parse(spec.name).node for spec in specs)})
    elif not isinstance(bundle, FormatError):
        restored = restore_by_name(nodes, reader.function, bundle, options)
    elif source.store.exists(SAVED_MODEL_PREFIX + names.INDEX_SUFFIX):
        options.damaged(bundle)
    graph = Graph(nodes | restored.nodes, {}, restored.variables, (*restored.initializers, *initializers), assets)
    if meta_graph.object_graph_def.nodes and not options.weights_only:
        objects = ObjectGraph(meta_graph, graph, bundle, place, options)
        signatures = signatures or traced_signatures(objects, reader.function)
        graph = objects.graph
    graph = replace(
        reader.graph(graph.nodes), variables=graph.variables, initializers=graph.initializers, assets=assets
    )

    collections = metagraph.read_collections(meta_graph, options.limits)
    labels = collections.pop(names.LABELS_COLLECTION, None)
    records = collections.pop(names.PREPARATION_COLLECTION, None)
    record = parse_json(memoryview(str(records[0]).encode()), place, options.limits) if records else None
    tags = metagraph.tag_set(meta_graph)
    own_files = bundle.files if not isinstance(bundle, FormatError) and source.weights is None else []
    tag_sets = list(map(metagraph.tag_set, message.meta_graphs))
    companions = Companions(_asset_store(source), assets, keep=not options.weights_only)
    others = [other for other in tag_sets if other != tags and options.tags is None]
    package = Package(
        format="savedmodel",
        weights=stored | constant_weights(graph, is_weight, taken=stored),
        graph=graph,
        signatures=signatures,
        labels=None if labels is None else list(map(str, labels)),
        preparation=Preparation.from_record(record, place),
        origin={"generated_by": f"TensorFlow {info.tensorflow_version}"} if info.tensorflow_version else {},
        details={
            "tags": tags,
            "tag_sets": tag_sets,
            "collections": collections,
            "assets": list(assets),
        },
        native=SavedModelExtras(companions, object_graph, metagraph.own_collections(meta_graph), others),
        files=[name, *own_files, *assets],
    )
    if options.weights_only:
        return package
    package = with_labels_beside(package, source)
    return replace(with_labels_beside(package, source.outer), files=package.files) if source.outer else package


def _is_large(tensor: Weight) -> bool:
    return tensor.size >= LEAST_LISTED_ELEMENTS and tensor.dtype != STRING


def _does_nothing(node: Node | None) -> bool:
    return node is not None and node.op == "NoOp" and not node.control


def _open_variables(source: Source, options: ReadOptions) -> Checkpoint | FormatError:
    """The checkpoint, or why there is none: a model that restores nothing does not need one."""
    if source.weights is not None:
        return open_given_weights(source.weights, options)
    index = SAVED_MODEL_PREFIX + names.INDEX_SUFFIX
    if not source.store.exists(index):
        return FormatError.at(
            source.store.describe(index),
            "is missing, and the graph restores its variables from there",
            "Copy or download the model's whole folder, or name the checkpoint with weights=.",
        )
    try:
        return Bundle(source.store, SAVED_MODEL_PREFIX, options)
    except FormatError as error:
        if options.on_damage is None:
            raise
        return error


def _asset_store(source: Source) -> Store:
    """A model that came as bytes has no folder but the one that `weights=` names."""
    return source.weights.store if source.name == IN_MEMORY and source.weights else source.store


def _asset_path(node: str, file: str) -> Node:
    return Node(node, "Const", (), {"value": as_strings(asset_key(file)), "dtype": STRING})
