"""The parts of TensorFlow's protobuf messages that modelport uses.

A map is declared as the list of entries that it is on the wire, which keeps written bytes reproducible.
"""

from __future__ import annotations

import re
from functools import cache
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError

from modelport.errors import FormatError, printable
from modelport.graph.protos import message_classes
from modelport.graph.tensor_proto import DATA_TYPES, TENSOR_MESSAGES
from modelport.limits import Limits

Message: TypeAlias = Any

PACKAGE = "modelport.tensorflow"
ASSET_TYPE_URL = "type.googleapis.com/tensorflow.AssetFileDef"

MESSAGES = {
    **TENSOR_MESSAGES,
    "AttrList": """2:s:*bytes 3:i:*int64 4:f:*float 5:b:*bool 6:type:*DataType 7:shape:*TensorShape 8:tensor:*Tensor
        9:func:*NameAttrList""",
    "AttrValue": """1:list:|AttrList 2:s:|bytes 3:i:|int64 4:f:|float 5:b:|bool 6:type:|DataType 7:shape:|TensorShape
        8:tensor:|Tensor 9:placeholder:|string 10:func:|NameAttrList""",
    "AttrEntry": "1:key:string 2:value:AttrValue",
    "StringEntry": "1:key:string 2:value:string",
    "NameAttrList": "1:name:string 2:attr:*AttrEntry",
    "NodeDef": "1:name:string 2:op:string 3:input:*string 5:attr:*AttrEntry",
    "ArgDef": """1:name:string 3:type:DataType 4:type_attr:string 5:number_attr:string 6:type_list_attr:string
        16:is_ref:bool""",
    "AttrDef": "1:name:string 2:type:string 3:default_value:AttrValue",
    "OpDef": """1:name:string 2:input_arg:*ArgDef 3:output_arg:*ArgDef 4:attr:*AttrDef 17:is_stateful:bool
        20:control_output:*string""",
    "OpList": "1:op:*OpDef",
    "FunctionDef": "1:signature:OpDef 3:node_def:*NodeDef 4:ret:*StringEntry 6:control_ret:*StringEntry",
    "FunctionDefLibrary": "1:function:*FunctionDef",
    "VersionDef": "1:producer:int32 2:min_consumer:int32",
    "GraphDef": "1:node:*NodeDef 2:library:FunctionDefLibrary 4:versions:VersionDef",
    # Meta graphs.
    "CooSparse": "1:values_tensor_name:string 2:indices_tensor_name:string 3:dense_shape_tensor_name:string",
    "CompositeTensor": "2:components:*TensorInfo",
    "TensorInfo": """1:name:|string 4:coo_sparse:|CooSparse 5:composite_tensor:|CompositeTensor 2:dtype:DataType
        3:tensor_shape:TensorShape""",
    "TensorInfoEntry": "1:key:string 2:value:TensorInfo",
    "SignatureDef": "1:inputs:*TensorInfoEntry 2:outputs:*TensorInfoEntry 3:method_name:string",
    "SignatureEntry": "1:key:string 2:value:SignatureDef",
    "AssetFileDef": "1:tensor_info:TensorInfo 2:filename:string",
    "Any": "1:type_url:string 2:value:bytes 1000:spelled_out_asset:AssetFileDef",
    "NodeList": "1:value:*string",
    "BytesList": "1:value:*bytes",
    "Int64List": "1:value:*int64",
    "FloatList": "1:value:*float",
    "AnyList": "1:value:*Any",
    "CollectionDef": """1:node_list:|NodeList 2:bytes_list:|BytesList 3:int64_list:|Int64List 4:float_list:|FloatList
        5:any_list:|AnyList""",
    "CollectionEntry": "1:key:string 2:value:CollectionDef",
    "VariableDef": """1:variable_name:string 2:initializer_name:string 3:snapshot_name:string 5:is_resource:bool
        7:trainable:bool""",
    "SaverDef": """1:filename_tensor_name:string 2:save_tensor_name:string 3:restore_op_name:string
        7:version:CheckpointFormatVersion""",
    "MetaInfoDef": "2:stripped_op_list:OpList 4:tags:*string 5:tensorflow_version:string",
    "MetaGraphDef": """1:meta_info_def:MetaInfoDef 2:graph_def:GraphDef 3:saver_def:SaverDef
        4:collection_def:*CollectionEntry 5:signature_def:*SignatureEntry 6:asset_file_def:*AssetFileDef
        7:object_graph_def:SavedObjectGraph""",
    "SavedModel": "1:saved_model_schema_version:int64 2:meta_graphs:*MetaGraphDef",
    "FingerprintDef": "1:saved_model_checksum:uint64 5:checkpoint_hash:uint64 6:version:VersionDef",
    # Object graphs.
    "Empty": "",
    "ObjectReference": "1:node_id:int32 2:local_name:string",
    "SavedAsset": "1:asset_file_def_index:int32",
    "SavedConstant": "1:operation:string",
    "SavedVariable": "1:dtype:DataType 2:shape:TensorShape 6:name:string",
    "FunctionSpec": "1:fullargspec:StructuredValue 2:is_method:bool",
    "SavedFunction": "1:concrete_functions:*string 2:function_spec:FunctionSpec",
    "SavedBareConcreteFunction": "1:concrete_function_name:string 4:function_spec:FunctionSpec",
    "SavedObject": """1:children:*ObjectReference 5:asset:|SavedAsset 6:function:|SavedFunction
        7:variable:|SavedVariable 8:bare_concrete_function:|SavedBareConcreteFunction 9:constant:|SavedConstant
        10:resource:|Empty""",
    "SavedConcreteFunction": """2:bound_inputs:*int32 3:canonicalized_input_signature:StructuredValue
        4:output_signature:StructuredValue""",
    "ConcreteFunctionEntry": "1:key:string 2:value:SavedConcreteFunction",
    "SavedObjectGraph": "1:nodes:*SavedObject 2:concrete_functions:*ConcreteFunctionEntry",
    "StructuredValue": """1:none_value:|Empty 11:float64_value:|double 12:int64_value:|sint64 13:string_value:|string
        14:bool_value:|bool 33:tensor_spec_value:|TensorSpecProto 34:type_spec_value:|TypeSpecProto
        35:bounded_tensor_spec_value:|TensorSpecProto 51:list_value:|ListValue 52:tuple_value:|ListValue
        53:dict_value:|DictValue 54:named_tuple_value:|NamedTupleValue""",
    "TensorSpecProto": "1:name:string 2:shape:TensorShape 3:dtype:DataType",
    "TypeSpecProto": "4:num_flat_components:int32",
    "ListValue": "1:values:*StructuredValue",
    "PairValue": "1:key:string 2:value:StructuredValue",
    "DictValue": "1:fields:*PairValue",
    "NamedTupleValue": "2:values:*PairValue",
    "SerializedTensor": "1:name:string 3:checkpoint_key:string",
    "TrackableObject": "1:children:*ObjectReference 2:attributes:*SerializedTensor",
    "TrackableObjectGraph": "1:nodes:*TrackableObject",
    # Checkpoints.
    "Extent": "1:start:int64 2:length:|int64",
    "TensorSlice": "1:extent:*Extent",
    "BundleHeader": "1:num_shards:int32 2:endianness:int32 3:version:VersionDef",
    "BundleEntry": """1:dtype:DataType 2:shape:TensorShape 3:shard_id:int32 4:offset:int64 5:size:int64
        6:crc32c:fixed32 7:slices:*TensorSlice""",
    "SavedSliceMeta": "1:name:string 2:shape:TensorShape 3:type:DataType",
    "SavedTensorSliceMeta": "1:tensor:*SavedSliceMeta",
    "SavedSlice": "1:name:string 2:slice:TensorSlice 3:data:Tensor",
    "SavedTensorSlices": "1:meta:SavedTensorSliceMeta 2:data:SavedSlice",
    "CheckpointState": "1:model_checkpoint_path:string",
}

ENUMS = {
    "DataType": DATA_TYPES,
    "CheckpointFormatVersion": {"LEGACY": 0, "V1": 1, "V2": 2},
}

# The text format spells out what an `Any` holds, under a type name that this pool does not have.
_SPELLED_OUT_ANY = re.compile(r"^[ \t]*\[(type\.googleapis\.com/[\w.]+)\]", re.MULTILINE)


@cache
def _classes() -> dict[str, Any]:
    return message_classes(PACKAGE, MESSAGES, ENUMS)


def new(kind: str, /, **fields: Any) -> Message:
    return _classes()[kind](**fields)


def as_dict(entries: Message) -> dict[str, Any]:
    """A map field, sorted by key: the order in a file is arbitrary."""
    found = {entry.key: entry.value for entry in entries}
    return {key: found[key] for key in sorted(found)}


def decode(kind: str, data: bytes | memoryview, place: str, limits: Limits) -> Message:
    limits.enforce("protobuf_bytes", len(data), f"the size of {place}")
    message = new(kind)
    try:
        message.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise FormatError.at(
            place,
            f"is cut short or damaged: its {len(data):,} bytes are not a whole {kind} message",
            "Copy or download it again, as a binary file.",
        ) from None
    return message


def decode_text(kind: str, text: str, place: str) -> Message:
    from google.protobuf import text_format

    text = _SPELLED_OUT_ANY.sub(lambda match: "spelled_out_asset" if match[1] == ASSET_TYPE_URL else "skipped", text)
    try:
        return text_format.Parse(text, new(kind), allow_unknown_field=True)
    except (text_format.ParseError, ValueError) as error:
        raise FormatError(f"{place} is not a valid {kind} in text format: {printable(str(error)[:200])}") from None
    except RecursionError:
        raise FormatError(f"{place} nests its messages too deeply to be a {kind}") from None
