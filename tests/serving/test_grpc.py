"""TensorFlow Serving's own client, unchanged, over a loopback socket."""

import random
import shutil
import sys
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import tensorflow as tf
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tensorflow.python.saved_model.loader_impl import parse_saved_model
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_log_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)
from tensorflow_serving.config import model_server_config_pb2

import modelport
from modelport.serving import messages
from modelport.serving.proto_calls import METHODS
from support.needs import corpus_case
from support.server import gated_model, serving, started, wait_for

CODE = grpc.StatusCode
ARRAYS = {
    **{name: np.array([[0, 1], [100, 127]]).astype(name) for name in ("bool", "uint8", "uint16", "uint32")},
    **{name: np.array([[-1, 1], [100, -128]]).astype(name) for name in ("int8", "int16", "int32", "int64")},
    **{name: np.array([[-1.5, np.nan], [np.inf, 0.1]]).astype(name) for name in ("float16", "float32", "float64")},
    **{name: np.array([[1 - 2j], [0.5j]], name) for name in ("complex64", "complex128")},
    "bfloat16": np.array([[1.5, -2]], tf.bfloat16.as_numpy_dtype),
    "uint64": np.array([[2**64 - 1]], np.uint64),
    "string": np.array([[b"", b"\xff\0"], [b"a", "é".encode()]], object),
}


def stubs(client):
    channel = grpc.insecure_channel(client.grpc, [("grpc.enable_http_proxy", 0)])
    prediction = vars(prediction_service_pb2_grpc.PredictionServiceStub(channel))
    others = vars(model_service_pb2_grpc.ModelServiceStub(channel)) | vars(health_pb2_grpc.HealthStub(channel))
    return SimpleNamespace(channel=channel, rest=client, **prediction, **others)


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """`half` is TensorFlow Serving's test model, and `echo` has a signature for each type."""
    root = tmp_path_factory.mktemp("models")
    for number in (7, 123):
        shutil.copytree(corpus_case("sm-half-plus-two-tf1-classify").model, root / f"half/{number}")
    b = modelport.SavedModelBuilder()
    for name in ARRAYS:
        x = b.placeholder(name, name, [None, None])
        b.add_signature(name, {"x": x}, {"y": b.op("Identity", x), "shape": b.op("Shape", x)})
    b.save(root / "echo/1")
    config = model_server_config_pb2.ModelServerConfig()
    config.model_config_list.config.add(name="echo", base_path=str(root / "echo"), model_platform="tensorflow")
    half = {"name": "half", "base_path": str(root / "half"), "model_version_policy": {"all": {}}}
    config.model_config_list.config.add(**half, version_labels={"stable": 7})
    (root / "models.config").write_text(str(config))
    flags = f"--model_config_file={root / 'models.config'}", "--rest_api_port=0", "--max-body=1000000"
    with serving(None, *flags) as client, (server := stubs(client)).channel:
        yield server


def predicting(x, name="half", key="x", filter=(), **spec):
    tensor = x if hasattr(x, "tensor_shape") else tf.make_tensor_proto(x)
    return predict_pb2.PredictRequest(model_spec={"name": name, **spec}, inputs={key: tensor}, output_filter=filter)


def example(**features):
    return {"features": {"feature": {name: {"float_list": {"value": [x]}} for name, x in features.items()}}}


def signature(name):
    return {"name": "half", "signature_name": name}


def task(method, name=None):
    return {"model_spec": signature(name or f"{method}_x_to_y"), "method_name": f"tensorflow/serving/{method}"}


LISTED = {"example_list": {"examples": [example(x=1), example(x=4)]}}
SHARED = {"example_list_with_context": {"examples": [{}, example(x=4)], "context": example(x=1)}}


@pytest.mark.parametrize(
    ("spec", "number"), [({}, 123), ({"version": {"value": 7}}, 7), ({"version_label": "stable"}, 7)]
)
def test_predict(two, spec, number):
    for x in ([1.0, 2.0], np.float32([1, 2])):  # The first is sent in `float_val`, and the second as bytes.
        response = two.Predict(predicting(x, **spec))
        assert response.outputs["y"].float_val == [2.5, 3]
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("half", number, "serving_default")


@pytest.mark.parametrize("dtype", ARRAYS)
def test_every_type_comes_back_in_its_own_field(two, dtype):
    for array in (ARRAYS[dtype], ARRAYS[dtype][:0], ARRAYS[dtype][:1, :1]):
        tensor = two.Predict(predicting(array, "echo", signature_name=dtype)).outputs["y"]
        result = tf.make_ndarray(tensor)
        assert not tensor.tensor_content and (result.dtype, result.shape) == (array.dtype, array.shape)
        np.testing.assert_array_equal(result, array)


def test_output_filter_and_a_value_that_fills_its_tensor(two):
    x = tf.make_tensor_proto(3.0, shape=[2, 5])
    assert two.Predict(predicting(x, "echo", signature_name="float32")).outputs["y"].float_val == [3] * 10
    outputs = two.Predict(predicting(x, "echo", filter=["shape"], signature_name="float32")).outputs
    assert {name: list(tensor.int_val) for name, tensor in outputs.items()} == {"shape": [2, 5]}


@pytest.mark.parametrize("given", [LISTED, SHARED])
def test_classify_regress_and_both_at_once(two, given):
    classes = two.Classify(
        classification_pb2.ClassificationRequest(model_spec=signature("classify_x_to_y"), input=given)
    )
    values = two.Regress(regression_pb2.RegressionRequest(model_spec=signature("regress_x_to_y"), input=given))
    assert [[(c.label, c.score) for c in row.classes] for row in classes.result.classifications] == [
        [("", 2.5)],
        [("", 4)],
    ]
    assert [row.value for row in values.result.regressions] == [2.5, 4]
    both = two.MultiInference(
        inference_pb2.MultiInferenceRequest(tasks=[task("regress"), task("classify")], input=given)
    )
    assert [result.model_spec for result in both.results] == [values.model_spec, classes.model_spec]
    assert (both.results[0].regression_result, both.results[1].classification_result) == (values.result, classes.result)


def test_metadata_is_the_saved_models_own(two):
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": "half"}, metadata_field=["signature_def"]
    )
    response, found = two.GetModelMetadata(request), get_model_metadata_pb2.SignatureDefMap()
    assert response.metadata["signature_def"].Unpack(found) and response.model_spec.version.value == 123
    saved = parse_saved_model(str(corpus_case("sm-half-plus-two-tf1-classify").model)).meta_graphs[0].signature_def
    assert set(found.signature_def) == set(saved)
    assert found.signature_def["serving_default"] == saved["serving_default"]


def test_status_and_health(two):
    response = two.GetModelStatus(get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "half"}))
    assert [(s.version, s.state, s.status.error_code) for s in response.model_version_status] == [
        (123, 30, 0),
        (7, 30, 0),
    ]
    for service in ("", "tensorflow.serving.PredictionService"):
        assert (
            two.Check(health_pb2.HealthCheckRequest(service=service)).status == health_pb2.HealthCheckResponse.SERVING
        )
    assert two.rest.post("/v1/models/half/labels/stable:predict", json={"inputs": [2]}).json() == {"outputs": [3]}
    assert two.rest.get("/v1/models/half/labels/stable/metadata").json()["model_spec"]["version"] == "7"


def tensor(dtype, *shape, **values):
    return type(tf.make_tensor_proto(0))(dtype=dtype, tensor_shape={"dim": [{"size": n} for n in shape]}, **values)


def several(*tasks):
    return inference_pb2.MultiInferenceRequest(tasks=tasks, input=LISTED)


ONE, INVALID = [1.0], CODE.INVALID_ARGUMENT
REFUSALS = {
    "no name": ("Predict", predicting(ONE, ""), INVALID),
    "model": ("Predict", predicting(ONE, "é" * 9000), CODE.NOT_FOUND),
    "version": ("Predict", predicting(ONE, version={"value": 0}), CODE.NOT_FOUND),
    "label": ("Predict", predicting(ONE, version_label="canary"), INVALID),
    "signature": ("Predict", predicting(ONE, signature_name="no"), CODE.FAILED_PRECONDITION),
    "key": ("Predict", predicting(ONE, key="z"), INVALID),
    "dtype": ("Predict", predicting(np.float64(ONE)), INVALID),
    "no dtype": ("Predict", predicting(tensor(0, 1)), INVALID),
    "unheard dtype": ("Predict", predicting(tensor(77, 1)), INVALID),
    "short content": ("Predict", predicting(tensor(1, 2, tensor_content=b"1234")), INVALID),
    "spare values": ("Predict", predicting(tensor(1, 1, float_val=[1, 2])), INVALID),
    "negative size": ("Predict", predicting(tensor(1, -1)), INVALID),
    "filled tensor": ("Predict", predicting(tensor(1, 2**40, float_val=[1])), CODE.RESOURCE_EXHAUSTED),
    "filled strings": (
        "Predict",
        predicting(tensor(7, 100, 100, string_val=[b"a" * 1000]), "echo", signature_name="string"),
        CODE.RESOURCE_EXHAUSTED,
    ),
    "large": ("Predict", predicting(np.zeros(300_000, np.float32)), CODE.RESOURCE_EXHAUSTED),
    "filter": ("Predict", predicting(ONE, filter=["y:0"]), INVALID),
    "filter twice": ("Predict", predicting(ONE, filter=["y", "y"]), INVALID),
    "no examples": ("Regress", regression_pb2.RegressionRequest(model_spec=signature("regress_x_to_y")), INVALID),
    "kind": ("Classify", classification_pb2.ClassificationRequest(model_spec=signature(""), input=LISTED), INVALID),
    "no tasks": ("MultiInference", several(), INVALID),
    "task twice": ("MultiInference", several(task("regress"), task("regress")), INVALID),
    "two models": ("MultiInference", several(task("regress"), {"model_spec": {"name": "echo"}}), INVALID),
    "method": ("MultiInference", several(task("predict", "serving_default")), CODE.UNIMPLEMENTED),
    "field": ("GetModelMetadata", get_model_metadata_pb2.GetModelMetadataRequest(model_spec=signature("")), INVALID),
    "status": ("GetModelStatus", get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "no"}), CODE.NOT_FOUND),
    "service": ("Check", health_pb2.HealthCheckRequest(service="no"), CODE.NOT_FOUND),
}


@pytest.mark.parametrize(("rpc", "message", "code"), REFUSALS.values(), ids=REFUSALS)
def test_refusals_have_tensorflow_servings_codes(two, rpc, message, code):
    with pytest.raises(grpc.RpcError) as caught:
        getattr(two, rpc)(message)
    assert caught.value.code() == code and caught.value.details()


def test_no_altered_message_is_an_internal_error(two):
    generator, codes = random.Random(0), set()
    sound = [("Predict", predicting(ARRAYS[name], "echo", signature_name=name)) for name in ARRAYS]
    sound += [("MultiInference", several(task("regress"), task("classify")))] * 5
    for rpc, message in generator.choices(sound, k=1000):
        data = bytearray(message.SerializeToString(deterministic=True))
        data[generator.randrange(len(data))] = generator.randrange(256)
        call = two.channel.unary_unary(f"/tensorflow.serving.PredictionService/{rpc}").future(bytes(data))
        codes.add(call.code())
    assert {CODE.OK, INVALID} <= codes and codes.isdisjoint({CODE.INTERNAL, CODE.UNKNOWN, CODE.UNAVAILABLE})


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_deadlines_a_full_queue_and_shutdown(tmp_path):
    flags = "--grpc-port", "0", "--workers", "1", "--queue", "1"
    with serving(*gated_model(tmp_path), *flags) as client, (server := stubs(client)).channel:

        def admitted(count):
            wait_for(lambda: f"modelport_requests_admitted {count}.0" in client.get("/metrics").text)

        try:
            health = server.Watch(health_pb2.HealthCheckRequest())
            first = server.Predict.future(predicting([1.0], "m"))
            admitted(1)
            assert server.Predict.future(predicting([2.0], "m"), timeout=0.3).code() == CODE.DEADLINE_EXCEEDED
            admitted(1)
            third = server.Predict.future(predicting([3.0], "m"))
            admitted(2)
            assert server.Predict.future(predicting([4.0], "m")).code() == CODE.UNAVAILABLE
            client.process.terminate()
            assert [response.status for response in health] == [1, 2]
        finally:
            (tmp_path / "opened").touch()
        assert [call.result().outputs["y"].float_val[0] for call in (first, third)] == [1, 3]
        assert client.process.wait(60) == 0
    assert (tmp_path / "seen").read_text().split()[-2:] == ["1", "3"]


def logged(kind, request):
    return prediction_log_pb2.PredictionLog(**{f"{kind}_log": {"request": request}}).SerializeToString()


SOUND = [
    logged("predict", predicting([[1.0]] * 3, "any")),
    logged("regress", {"model_spec": signature("regress_x_to_y"), "input": LISTED}),
    logged("classify", {"model_spec": signature("classify_x_to_y"), "input": SHARED}),
    logged("multi_inference", several(task("regress"))),
]
WARM_UPS = {
    "sound": (SOUND, bytes, ""),
    "none": ([], bytes, ""),
    "wrong key": ([*SOUND, logged("predict", predicting(ONE, key="z"))], bytes, "warm-up request 5 fails"),
    "no log": ([b""], bytes, "no Predict"),
    "too many": (SOUND[:1] * 1001, bytes, "more than 1,000"),
    "cut": (SOUND, lambda data: data[:-1], "no whole TFRecord"),
    "altered": (SOUND, lambda data: data.replace(b"any", b"all"), "no whole TFRecord"),
    "text": ([], lambda data: b"predict_log {}", "no whole TFRecord"),
}


@pytest.mark.parametrize(("records", "change", "error"), WARM_UPS.values(), ids=WARM_UPS)
def test_a_version_that_fails_its_warm_up_does_not_go_live(tmp_path, records, change, error):
    for number in "12":
        shutil.copytree(
            corpus_case("sm-half-plus-two-tf1-classify").model, tmp_path / number, copy_function=shutil.copy
        )
    (tmp_path / "2").chmod(0o700)
    (file := tmp_path / "2/assets.extra/tf_serving_warmup_requests").parent.mkdir()
    with tf.io.TFRecordWriter(str(file)) as writer:
        for record in records:
            writer.write(record)
    file.write_bytes(change(file.read_bytes()))
    versions = started(tmp_path)
    assert versions.current.number == (1 if error else 2) and error in versions.statuses[2].error
    shapes = [form[1][1] for form in versions.current.model.engine.shortcuts]
    assert ((3, 1) in shapes) == (records == SOUND and not error)


def test_every_field_has_tensorflow_servings_number():
    pool = predict_pb2.DESCRIPTOR.pool
    roots = [method.request for method in METHODS.values()] + ["GetModelMetadataRequest", "GetModelStatusRequest"]
    roots += [name.replace("Request", "Response") for name in roots] + ["PredictionLog", "ModelServerConfig"]
    pending = [
        (messages.new(name).DESCRIPTOR, pool.FindMessageTypeByName(f"tensorflow.serving.{name}")) for name in roots
    ]
    while pending:
        ours, theirs = pending.pop()
        for field in ours.fields:
            twin = theirs.fields_by_name[field.name]
            assert field.number == twin.number, field.full_name
            assert field.type in (twin.type, field.TYPE_BYTES) or "Sampling" in ours.name, field.full_name
            if field.message_type:
                pending.append((field.message_type, twin.message_type))
