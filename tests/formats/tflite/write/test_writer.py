"""Written files in LiteRT: their ops, signatures, state, metadata and weights."""

import json
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import modelport
from modelport import InputError, UnsupportedError
from modelport.formats.tflite import litert
from support.commands import invoke
from support.needs import corpus_case
from support.tflite_models import assert_close, in_litert, noise, unpacked

layers = keras.layers


@pytest.fixture(autouse=True)
def seeded():
    """A layer draws its initializers' seeds when it is made."""
    keras.utils.set_random_seed(0)


def from_keras(folder, shape, *stack):
    network = keras.Sequential([keras.Input(shape), *stack])
    network.set_weights([weight + noise(*weight.shape, low=0, high=0.2) for weight in network.get_weights()])
    network.save(folder / "model.keras")
    return network, modelport.load(folder / "model.keras")


def from_functions(folder, module=None, **functions):
    tf.saved_model.save(module or tf.Module(), folder / "saved", functions)
    return modelport.load(folder / "saved")


def traced(function, *shapes):
    return tf.function(function, autograph=False).get_concrete_function(*map(tf.TensorSpec, shapes))


def written(model, folder, **options):
    model.save(path := folder / "model.tflite", overwrite=True, **options)
    return path.read_bytes()


def ops_of(data):
    return modelport.load(data).summary()["ops"]


def small_cnn(folder):
    stack = [
        layers.Conv2D(16, 3),
        layers.BatchNormalization(),
        layers.ReLU(6),
        layers.DepthwiseConv2D(3, activation="relu"),
    ]
    stack += [layers.Conv2DTranspose(8, 3, 2, activation="relu"), layers.Flatten(), layers.Dense(3, "softmax")]
    return from_keras(folder, (8, 8, 3), *stack)


def test_layers_are_fused_and_the_batch_stays_free(tmp_path):
    network, model = small_cnn(tmp_path)
    data = written(model, tmp_path)
    assert not ops_of(data).keys() & {"ADD", "MUL", "RELU", "RELU6", "MINIMUM"}
    for batch in (1, 5):
        x = noise(batch, 8, 8, 3)
        assert_close(in_litert(data, [x], kernels="AUTO"), [network.predict_on_batch(x)])


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x: x * tf.nn.relu6(x + 3) / 6, {"HARD_SWISH"}),
        (lambda x: x * (tf.clip_by_value(3 + x, 0, 6) * (1 / 6)), {"HARD_SWISH"}),
        (lambda x: x * tf.nn.relu6(x + 3) / 5, {"ADD", "MUL", "DIV"}),
        (lambda x: 0.5 * x * (1 + tf.math.erf(x / 2**0.5)), {"GELU"}),
        (tf.nn.gelu, {"GELU"}),
        (lambda x: tf.clip_by_value(x + x * x, -1, 1), {"MUL", "ADD"}),
        (lambda x: tf.nn.relu(x) + noise(4) * tf.nn.relu(-x), {"PRELU"}),
        (lambda x: tf.nn.relu(x @ noise(4, 5) + noise(5)), {"FULLY_CONNECTED"}),
    ],
)
def test_activations_are_recognised(tmp_path, function, ops):
    data, x = written(from_functions(tmp_path, f=traced(function, [None, 3, 4])), tmp_path), noise(2, 3, 4) * 4
    assert ops_of(data).keys() == ops
    assert_close(in_litert(data, [x], kernels="AUTO"), [function(tf.constant(x)).numpy()])


@pytest.mark.parametrize("exported", [False, True], ids=["keras", "savedmodel"])
@pytest.mark.parametrize(
    "stack",
    [
        lambda: [layers.LSTM(5, return_sequences=True), layers.GRU(3)],
        lambda: [layers.Masking(), layers.Bidirectional(layers.LSTM(3, return_sequences=True))],
    ],
)
def test_recurrent_layers_take_any_batch_and_length_and_keep_no_state(tmp_path, stack, exported):
    network, model = from_keras(tmp_path, (None, 4), *stack())
    if exported:
        network.export(str(tmp_path / "saved"), verbose=False)
        model = modelport.load(tmp_path / "saved")
    runner = Interpreter(model_content=written(model, tmp_path)).get_signature_runner("serving_default")
    (key,) = runner.get_input_details()
    for shape in ((3, 6, 4), (1, 2, 4), (3, 6, 4)):
        x = noise(*shape) * (np.arange(shape[1]) != 4)[:, None].astype(np.float32)
        assert_close(runner(**{key: x}).values(), [network.predict_on_batch(x)])


def test_signatures_share_their_state(tmp_path):
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0])

    def add(x):
        before = module.total + 0
        tf.while_loop(lambda i: i < 3, lambda i: (module.total.assign_add(x), [i + 1])[1], [0])
        return {"before": before}

    scaled = traced(lambda x: {"y": x * module.total, "x": x}, [2])
    model = from_functions(tmp_path, module, add=traced(add, [2]), serving_default=scaled)
    lite, x = Interpreter(model_content=written(model, tmp_path)), np.float32([1, 10])
    assert lite.get_output_details()[0]["name"] in ("x", "x_1", "y")
    for name in ("add", "serving_default", "add", "serving_default"):
        expected, results = model.run(x, signature=name), lite.get_signature_runner(name)(x=x)
        assert_close([results[key] for key in expected], expected.values())


def test_a_stateful_model_goes_on_from_run_to_run(tmp_path):
    case = corpus_case("tflite-lstm-int8-dtln")
    data = written(modelport.load(case.model), tmp_path)
    assert case.mismatch(in_litert(data, case.inputs().values(), runs=case.spec["runs"], kernels="AUTO")) is None


def test_flex_ops_become_builtin_ones(tmp_path):
    assert not [
        op for op in ops_of(written(modelport.load(corpus_case("tflite-flex-lstm").model), tmp_path)) if "Flex" in op
    ]


@pytest.mark.parametrize(("kind", "share", "tolerance"), [("float16", 0.65, 2e-3), ("int8", 0.45, 3e-2)])
def test_quantized_weights(tmp_path, kind, share, tolerance):
    network, model = from_keras(tmp_path, (8, 8, 16), layers.Conv2D(32, 3), layers.Flatten(), layers.Dense(10))
    data, x = written(model, tmp_path, quantize=kind), noise(2, 8, 8, 16)
    assert len(data) < share * len(written(model, tmp_path))
    for kernels in ("AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
        assert_close(in_litert(data, [x], kernels=kernels), [network.predict_on_batch(x)], tolerance)
    with pytest.raises(InputError, match="'float16', 'int8'"):
        written(model, tmp_path, quantize="uint4")


def test_weights_that_float16_cannot_hold_stay_as_they_are(tmp_path):
    model = from_functions(tmp_path, f=traced(lambda x: x @ (noise(4, 5) * 1e6), [1, 4]))
    assert "DEQUANTIZE" not in ops_of(written(model, tmp_path, quantize="float16"))


def test_labels_and_normalization_are_standard_metadata(tmp_path):
    source = modelport.load(corpus_case("h5-teachable-machine").model)
    copy = modelport.load(data := written(source, tmp_path))
    assert list(copy.labels) == list(source.labels)
    np.testing.assert_allclose(copy.summary()["image"]["pixel_range"], source.summary()["image"]["pixel_range"], 1e-6)
    with zipfile.ZipFile(tmp_path / "model.tflite") as archive:
        assert archive.read("labels.txt").decode().splitlines() == list(source.labels)
    assert [entry.name for entry in unpacked(data).metadata] == [b"TFLITE_METADATA", b"modelport_preparation"]


def test_a_tflite_source_keeps_its_metadata_and_files(tmp_path):
    source = modelport.load(corpus_case("tflite-float-text-vocabulary").model)
    before, after = source.summary(), modelport.load(written(source, tmp_path)).summary()
    assert len(before["packed_files"]) == 2
    assert [after[key] for key in ("labels", "metadata", "packed_files")] == [
        before[key] for key in ("labels", "metadata", "packed_files")
    ]


def test_the_same_model_gives_the_same_bytes_in_another_process(tmp_path):
    source = corpus_case("keras2-embedding-bilstm").model
    program = "import modelport, sys; modelport.load(sys.argv[1]).save(sys.argv[2])"
    subprocess.run([sys.executable, "-c", program, source, tmp_path / "other.tflite"], check=True)
    assert written(modelport.load(source), tmp_path) == (tmp_path / "other.tflite").read_bytes()


def test_all_that_cannot_be_expressed_is_listed_and_nothing_is_written(tmp_path):
    functions = {
        "a": traced(lambda x: tf.math.lgamma(tf.linalg.inv(x)), [2, 2]),
        "b": traced(lambda x: x < x * x, [2] * 5),
    }
    with pytest.raises(UnsupportedError, match=r"(?s)Less on more than 4 axes.*Lgamma.*MatrixInverse"):
        written(from_functions(tmp_path, **functions), tmp_path)
    assert not (tmp_path / "model.tflite").exists()


def test_convert_says_which_runtime_ran_the_copy(tmp_path, monkeypatch):
    small_cnn(tmp_path)
    assert "run by LiteRT" in invoke("convert", tmp_path / "model.keras", tmp_path / "a.tflite").stdout
    monkeypatch.setattr(litert, "find_spec", lambda name: None)
    report = json.loads(invoke("convert", tmp_path / "model.keras", tmp_path / "b.tflite", "--json").stdout)
    assert report["runtime"] == "modelport"
