"""What a meta graph says beside its nodes: tags, signatures, collections, assets and the init op."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from modelport.errors import FormatError, InputError
from modelport.formats.package import ReadOptions
from modelport.formats.tensorflow import messages, names
from modelport.formats.tensorflow.messages import Message
from modelport.formats.tensorflow.opaque import entry_dtype
from modelport.graph import dtypes
from modelport.graph.ir import Node, Ref, Signature, TensorSpec
from modelport.graph.tensor_proto import read_shape
from modelport.limits import Limits

VARIABLE_COLLECTIONS = frozenset(
    {
        names.VARIABLES_COLLECTION,
        names.TRAINABLE_COLLECTION,
        "global_step",
        "local_variables",
        "metric_variables",
        "model_variables",
        "moving_average_variables",
    }
)
"""Those whose members TensorFlow stores as VariableDef messages."""

FRAMEWORK_COLLECTIONS = VARIABLE_COLLECTIONS | {
    names.ASSETS_COLLECTION,
    names.LABELS_COLLECTION,
    names.PREPARATION_COLLECTION,
    names.LEGACY_INIT_COLLECTION,
    names.MAIN_OP_COLLECTION,
    names.TABLE_INIT_COLLECTION,
    "asset_filepaths",
    "cond_context",
    "queue_runners",
    "savers",
    "while_context",
}
"""Those that describe how the graph is built and started. A written graph makes its own."""


def tag_set(meta_graph: Message) -> list[str]:
    return sorted(set(meta_graph.meta_info_def.tags))


def choose_meta_graph(meta_graphs: Sequence[Message], tags: Collection[str] | None, place: str) -> Message:
    """The one with exactly these tags. By default `serve`, else the only one that could be meant."""
    sets = [tag_set(meta_graph) for meta_graph in meta_graphs]
    if tags is not None:
        wanted = sorted(set(filter(None, tags)))
        if wanted not in sets:
            raise InputError.at(
                place, f"has no meta graph tagged {wanted}", f"Choose one of its tag sets: {_listed(sets)}."
            )
        return meta_graphs[sets.index(wanted)]
    serving = [found for found in sets if names.SERVING in found]
    for candidate in ([names.SERVING], *(serving if len(serving) == 1 else ()), [], *(sets if len(sets) == 1 else ())):
        if candidate in sets:
            return meta_graphs[sets.index(candidate)]
    raise InputError.at(
        place, "has no meta graph tagged ['serve']", f"Choose one of {_listed(sets)} with tags= or --tags."
    )


def _listed(sets: Sequence[Sequence[str]]) -> str:
    return ", ".join(map(str, sets))


def read_signatures(
    meta_graph: Message, nodes: Mapping[str, Node], place: str, options: ReadOptions
) -> dict[str, Signature]:
    signatures = {}
    for name, message in messages.as_dict(meta_graph.signature_def).items():
        if name in (names.INIT_SIGNATURE, names.TRAIN_SIGNATURE):
            continue
        what = f"the signature {name!r} of {place}"
        try:
            inputs = {key: _spec(info, nodes, what, is_input=True) for key, info in _flattened(message.inputs)}
            outputs = {key: _spec(info, nodes, what, is_input=False) for key, info in _flattened(message.outputs)}
        except FormatError as error:
            options.damaged(error)
        else:
            signatures[name] = Signature(inputs, outputs, message.method_name)
    return signatures


def _flattened(entries: Message) -> Iterator[tuple[str, Message]]:
    """Each dense tensor. A sparse or ragged one is several, under the keys that `tf.saved_model.load` gives."""
    pending = list(messages.as_dict(entries).items())[::-1]
    while pending:
        key, info = pending.pop()
        match info.WhichOneof("kind"):
            case "coo_sparse":
                for part in ("indices", "values", "dense_shape"):
                    dtype = info.dtype if part == "values" else dtypes.tensorflow_number(dtypes.INT64)
                    name = getattr(info.coo_sparse, f"{part}_tensor_name")
                    yield f"{key}_{part}", messages.new("TensorInfo", name=name, dtype=dtype)
            case "composite_tensor":
                parts = enumerate(info.composite_tensor.components)
                pending += [(f"{key}_component_{number}", part) for number, part in parts][::-1]
            case _:
                yield key, info


def _spec(info: Message, nodes: Mapping[str, Node], what: str, is_input: bool) -> TensorSpec:
    ref = Ref.parse(info.name)
    if ref.node not in nodes:
        raise FormatError(f"{what} names the tensor {info.name!r}, which is not in the graph")
    node = nodes[ref.node]
    if is_input and node.op.startswith("Placeholder"):
        return TensorSpec(str(ref), node.attrs.get("dtype"), node.attrs.get("shape"))
    dtype = entry_dtype(info.dtype) if info.dtype else None
    return TensorSpec(str(ref), dtype, read_shape(info.tensor_shape) if info.HasField("tensor_shape") else None)


def init_nodes(meta_graph: Message) -> list[str]:
    """The nodes to run after the variables are restored."""
    signature = messages.as_dict(meta_graph.signature_def).get(names.INIT_SIGNATURE)
    if signature is not None and signature.outputs:
        return [Ref.parse(signature.outputs[0].value.name).node]
    collections = messages.as_dict(meta_graph.collection_def)
    for name in (names.MAIN_OP_COLLECTION, names.LEGACY_INIT_COLLECTION, names.TABLE_INIT_COLLECTION):
        if name in collections:
            return [Ref.parse(member).node for member in collections[name].node_list.value]
    return []


def asset_files(meta_graph: Message, place: str, limits: Limits) -> dict[str, str]:
    """The name of the file that each asset's node is fed."""
    definitions = list(meta_graph.asset_file_def)
    collection = messages.as_dict(meta_graph.collection_def).get(names.ASSETS_COLLECTION)
    for packed in collection.any_list.value if collection is not None and not definitions else ():
        if packed.HasField("spelled_out_asset"):
            definitions.append(packed.spelled_out_asset)
        else:
            definitions.append(messages.decode("AssetFileDef", packed.value, f"an asset's entry in {place}", limits))
    return {Ref.parse(asset.tensor_info.name).node: asset.filename for asset in definitions}


def read_collections(meta_graph: Message, limits: Limits) -> dict[str, list[Any]]:
    """Each collection's members as plain data: tensor names, numbers or text, and a size for anything else."""
    collections = {}
    for name, message in messages.as_dict(meta_graph.collection_def).items():
        kind = message.WhichOneof("kind")
        members = list(getattr(message, kind).value) if kind else []
        if kind == "bytes_list":
            members = [_describe_bytes(name, member, limits) for member in members]
        elif kind == "any_list":
            members = [member.type_url or "a message" for member in members]
        collections[name] = members
    return collections


def own_collections(meta_graph: Message) -> dict[str, bytes]:
    """The collections that the model's author added, serialized."""
    collections = messages.as_dict(meta_graph.collection_def).items()
    return {name: message.SerializeToString() for name, message in collections if name not in FRAMEWORK_COLLECTIONS}


def _describe_bytes(collection: str, member: bytes, limits: Limits) -> str:
    try:
        if collection in VARIABLE_COLLECTIONS:
            return str(messages.decode("VariableDef", member, collection, limits).variable_name)
        if (text := member.decode()).isprintable() or collection == names.LABELS_COLLECTION:
            return text
    except (FormatError, UnicodeDecodeError):
        pass
    return f"{len(member):,} bytes"
