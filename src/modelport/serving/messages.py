"""The parts of TensorFlow Serving's protobuf messages that the server uses."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError

from modelport.errors import InputError
from modelport.graph.protos import message_classes
from modelport.graph.tensor_proto import DATA_TYPES, TENSOR_MESSAGES

Message: TypeAlias = Any

MESSAGES = {
    **TENSOR_MESSAGES,
    # Packed numbers of a fixed width are bytes on the wire, which NumPy makes without a Python object for each.
    "PackedTensor": """1:dtype:DataType 2:tensor_shape:TensorShape 4:tensor_content:bytes 5:float_val:bytes
        6:double_val:bytes 7:int_val:*int32 8:string_val:*bytes 9:scomplex_val:bytes 10:int64_val:*int64
        11:bool_val:bytes 12:dcomplex_val:bytes 13:half_val:*int32 16:uint32_val:*uint32 17:uint64_val:*uint64""",
    "Int64Value": "1:value:int64",
    "ModelSpec": "1:name:string 2:version:|Int64Value 4:version_label:|string 3:signature_name:string",
    "PredictRequest": "1:model_spec:ModelSpec 2:inputs:>Tensor 3:output_filter:*string",
    "PredictResponse": "2:model_spec:ModelSpec 1:outputs:>PackedTensor",
    "ExampleList": "1:examples:*bytes",
    "ExampleListWithContext": "1:examples:*bytes 2:context:bytes",
    "Input": "1:example_list:|ExampleList 2:example_list_with_context:|ExampleListWithContext",
    "Class": "1:label:bytes 2:score:float",
    "Classifications": "1:classes:*Class",
    "ClassificationResult": "1:classifications:*Classifications",
    "ClassificationRequest": "1:model_spec:ModelSpec 2:input:Input",
    "ClassificationResponse": "2:model_spec:ModelSpec 1:result:ClassificationResult",
    "Regression": "1:value:float",
    "RegressionResult": "1:regressions:*Regression",
    "RegressionRequest": "1:model_spec:ModelSpec 2:input:Input",
    "RegressionResponse": "2:model_spec:ModelSpec 1:result:RegressionResult",
    "InferenceTask": "1:model_spec:ModelSpec 2:method_name:string",
    "InferenceResult": """1:model_spec:ModelSpec 2:classification_result:|ClassificationResult
        3:regression_result:|RegressionResult""",
    "MultiInferenceRequest": "1:tasks:*InferenceTask 2:input:Input",
    "MultiInferenceResponse": "1:results:*InferenceResult",
    # Status and metadata.
    "TensorInfo": "1:name:|string 2:dtype:DataType 3:tensor_shape:TensorShape",
    "SignatureDef": "1:inputs:>TensorInfo 2:outputs:>TensorInfo 3:method_name:string",
    "SignatureDefMap": "1:signature_def:>SignatureDef",
    "Any": "1:type_url:string 2:value:bytes",
    "GetModelMetadataRequest": "1:model_spec:ModelSpec 2:metadata_field:*string",
    "GetModelMetadataResponse": "1:model_spec:ModelSpec 2:metadata:>Any",
    "GetModelStatusRequest": "1:model_spec:ModelSpec",
    "StatusProto": "1:error_code:Code 2:error_message:string",
    "ModelVersionStatus": "1:version:int64 2:state:State 3:status:StatusProto",
    "GetModelStatusResponse": "1:model_version_status:*ModelVersionStatus",
    "HealthCheckRequest": "1:service:string",
    "HealthCheckResponse": "1:status:ServingStatus",
    # Warm-up records.
    "LoggedCall": "1:request:bytes",
    "PredictionLog": """2:classify_log:|LoggedCall 3:regress_log:|LoggedCall 4:multi_inference_log:|LoggedCall
        6:predict_log:|LoggedCall""",
    # Config files.
    "Latest": "1:num_versions:uint32",
    "All": "",
    "Specific": "1:versions:*int64",
    "ServableVersionPolicy": "100:latest:|Latest 101:all:|All 102:specific:|Specific",
    "LogCollectorConfig": "1:type:string 2:filename_prefix:string",
    "SamplingConfig": "1:sampling_rate:double 2:attributes:int32",
    "LoggingConfig": "1:log_collector_config:LogCollectorConfig 2:sampling_config:SamplingConfig",
    "ModelConfig": """1:name:string 2:base_path:string 3:model_type:ModelType 4:model_platform:string
        6:logging_config:LoggingConfig 7:model_version_policy:ServableVersionPolicy 8:version_labels:>int64""",
    "ModelConfigList": "1:config:*ModelConfig",
    "ModelServerConfig": "1:model_config_list:|ModelConfigList",
    "BatchingParameters": "1:max_batch_size:Int64Value 2:batch_timeout_micros:Int64Value",
}
ENUMS = {
    "DataType": DATA_TYPES,
    "Code": {"OK": 0, "UNKNOWN": 2},
    "State": {"NO_STATE": 0, "LOADING": 20, "AVAILABLE": 30, "END": 50},
    "ServingStatus": {"NO_STATUS": 0, "SERVING": 1, "NOT_SERVING": 2, "SERVICE_UNKNOWN": 3},
    "ModelType": {"MODEL_TYPE_UNSPECIFIED": 0, "TENSORFLOW": 1, "OTHER": 2},
}


@cache
def _classes() -> dict[str, Any]:
    return message_classes("modelport.serving", MESSAGES, ENUMS)


def new(kind: str, /, **fields: Any) -> Message:
    return _classes()[kind](**fields)


def decode(kind: str, data: bytes) -> Message:
    try:
        return _classes()[kind].FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise InputError(f"the {len(data):,} bytes are not a {kind} message") from None
