"""Loops over recurrent cells become ONNX's own ops, and give TensorFlow's results either way."""

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

import modelport
from support.tensorflow_models import assert_same_results, floats, run_in_tensorflow, save_tf1, save_tf2, session, v1

X = floats(3, 6, 5)
X[0, 4:], X[1, :2], X[1, 3], X[2] = 0, 0, 0, 0  # Masked at the end, at the start, in the middle and throughout.


def exported_ops(model, path, feeds, expected):
    model.save(path, overwrite=True)
    results = onnxruntime.InferenceSession(path).run(list(expected), feeds)
    assert_same_results(dict(zip(expected, results, strict=True)), expected)
    return [node.op_type for node in onnx.load(path).graph.node if node.op_type in ("LSTM", "GRU", "RNN", "Loop")]


def assert_becomes(ops, folder, feeds, source=None):
    expected, model = run_in_tensorflow(folder / "m", feeds), modelport.load(source or folder / "m")
    assert_same_results(model.run(feeds), expected)
    assert exported_ops(model, folder / "m.onnx", feeds, expected) == ops


def randomized(model):
    model.set_weights([floats(*w.shape, seed=seed) / 2 for seed, w in enumerate(model.get_weights())])
    return model


def keras_model(library, layer, *, is_masked=False, shape=(None, 5), batch=None):
    x = library.Input(shape, batch, name="x")
    model = randomized(library.Model(x, layer(library.layers.Masking()(x) if is_masked else x)))
    return model, lambda x: tf.nest.flatten(model(x))


ALL = {"return_sequences": True, "return_state": True}
LAYERS = {
    "lstm": (["LSTM"], lambda layers: layers.LSTM(4, **ALL)),
    "last step": (["LSTM"], lambda layers: layers.LSTM(4, go_backwards=True, use_bias=False)),
    "hard gates": (["LSTM"], lambda layers: layers.LSTM(4, "relu", "hard_sigmoid", implementation=1, **ALL)),
    "gru": (["GRU"], lambda layers: layers.GRU(4, **ALL)),
    "reset before": (["GRU"], lambda layers: layers.GRU(4, reset_after=False, go_backwards=True, **ALL)),
    "simple": (["RNN"], lambda layers: layers.SimpleRNN(4, **ALL)),
    "both ways": (["GRU"] * 2, lambda layers: layers.Bidirectional(layers.GRU(4, return_sequences=True))),
    "stacked cells": (["LSTM", "GRU"], lambda layers: layers.RNN([layers.LSTMCell(4), layers.GRUCell(3)], **ALL)),
    "another activation": (["Loop"], lambda layers: layers.LSTM(4, "elu", **ALL)),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(("library", "steps"), [(keras, 6), (tf_keras, None)], ids=["keras 3", "keras 2"])
def test_keras_savedmodels(tmp_path, library, steps, is_masked, name):
    ops, layer = LAYERS[name]
    model, function = keras_model(library, layer(library.layers), is_masked=is_masked)
    variables = [getattr(variable, "_value", variable) for variable in model.variables]
    save_tf2(tmp_path / "m", function, tf.TensorSpec([None, steps, 5], name="x"), variables_=variables)
    assert_becomes(ops, tmp_path, {"x": X})


CELLS = {
    "basic": (["LSTM"], lambda: legacy_cells.BasicLSTMCell(4, forget_bias=0.7)),
    "gru": (["GRU"], lambda: legacy_cells.GRUCell(4)),
    "two layers": (
        ["LSTM", "RNN"],
        lambda: legacy_cells.MultiRNNCell([legacy_cells.LSTMCell(4), legacy_cells.BasicRNNCell(3)]),
    ),
    "peepholes": (["Loop"], lambda: legacy_cells.LSTMCell(4, use_peepholes=True)),
    "clipped": (["Loop"], lambda: legacy_cells.LSTMCell(4, cell_clip=0.1)),
    "projected": (["Loop"], lambda: legacy_cells.LSTMCell(4, num_proj=3)),
}


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("has_lengths", [False, True])
def test_cells_of_tensorflow_1(tmp_path, has_lengths, name):
    ops, cell = CELLS[name]
    v1.disable_control_flow_v2()
    try:
        with session() as opened:
            x, lengths = v1.placeholder(tf.float32, [None, None, 5]), v1.placeholder(tf.int32, [None])
            results = v1.nn.dynamic_rnn(cell(), x, lengths if has_lengths else None, dtype=tf.float32)
            outputs = {f"y{number}": y for number, y in enumerate(tf.nest.flatten(results))}
            save_tf1(opened, tmp_path / "m", {"x": x, "lengths": lengths}, outputs)
    finally:
        v1.enable_control_flow_v2()
    assert_becomes(ops, tmp_path, {"x": X, "lengths": np.array([4, 6, 0], np.int32)})


@pytest.mark.parametrize("name", ["lstm", "gru", "reset before"])
@pytest.mark.parametrize("format", ["tfjs", "tflite", "savedmodel"])
def test_loops_that_modelport_wrote(tmp_path, format, name):
    ops, layer = LAYERS[name]
    original, _ = keras_model(keras, layer(keras.layers), shape=(6, 5), batch=3)
    original.save(tmp_path / "m.keras")
    source = modelport.load(tmp_path / "m.keras")
    source.save(tmp_path / "copy", format)
    assert exported_ops(modelport.load(tmp_path / "copy"), tmp_path / "m.onnx", {"x": X}, source.run(X)) == ops


def test_a_loop_from_tensorflows_tflite_converter(tmp_path):
    original, _ = keras_model(tf_keras, tf_keras.layers.GRU(4, return_sequences=True), shape=(6, 5), batch=3)
    (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(original).convert())
    model = modelport.load(tmp_path / "m.tflite")
    expected = dict.fromkeys(model.signatures["serving_default"].outputs, original(X).numpy())
    assert exported_ops(model, tmp_path / "m.onnx", {"x": X}, expected) == ["GRU"]


def scanned(step):
    def function(x, first):
        count = tf.shape(x)[0]
        _, last, items = tf.while_loop(
            lambda t, *_: t < count,
            lambda t, h, items: (t + 1, new := step(x[count - 1 - t], h), items.write(t, new)),
            [0, first, tf.TensorArray(tf.float32, count, element_shape=[3, 4])],
        )
        return {"last": last, "all": items.stack()}

    return function


W, R = floats(3, 5, 4) / 2, floats(3, 4, 4) / 2


def gate(x, h, number):
    return tf.sigmoid(x @ W[number] + h @ R[number] + 0.3)


STEPS = {
    "update takes the new": (
        ["GRU"],
        lambda x, h: h + gate(x, h, 0) * (tf.tanh(x @ W[2] + (gate(x, h, 1) * h) @ R[2]) - h),
    ),
    "leaky": (["Loop"], lambda x, h: 0.9 * h + 0.1 * tf.tanh(x @ W[0] + h @ R[0])),
    "scaled": (["Loop"], lambda x, h: 1.001 * tf.tanh(x @ W[0] + h @ R[0])),
    "elementwise state": (["Loop"], lambda x, h: tf.tanh(x @ W[0] + h * R[0, 0])),
    "gate without the state": (
        ["Loop"],
        lambda x, h: h + tf.sigmoid(x @ W[0]) * (tf.tanh(x @ W[2] + (gate(x, h, 1) * h) @ R[2]) - h),
    ),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("steps", [0, 1, 6])
def test_hand_written_loops(tmp_path, steps, name):
    ops, step = STEPS[name]
    specs = tf.TensorSpec([None, 3, 5], name="x"), tf.TensorSpec([3, 4], name="first")
    save_tf2(tmp_path / "m", tf.autograph.experimental.do_not_convert(scanned(step)), *specs)
    assert_becomes(ops, tmp_path, {"x": floats(steps, 3, 5), "first": floats(3, 4)})


@pytest.mark.parametrize("name", ["lstm", "gru", "simple"])
def test_a_nan_reaches_its_own_row_from_its_step_on(tmp_path, name):
    model, function = keras_model(tf_keras, LAYERS[name][1](tf_keras.layers))
    save_tf2(tmp_path / "m", function, tf.TensorSpec([None, 6, 5], name="x"), model=model)
    x = floats(3, 6, 5)
    x[1, 2, 0] = np.nan
    results = modelport.load(tmp_path / "m").run(x)
    for key, expected in run_in_tensorflow(tmp_path / "m", {"x": x}).items():
        np.testing.assert_allclose(results[key], expected, atol=1e-5)


def test_products_of_the_inputs_leave_any_counting_loop(tmp_path):
    specs = tf.TensorSpec([6, 3, 5], name="x"), tf.TensorSpec([3, 4], name="first")
    save_tf2(tmp_path / "m", tf.autograph.experimental.do_not_convert(scanned(STEPS["leaky"][1])), *specs)
    assert_becomes(["Loop"], tmp_path, {"x": floats(6, 3, 5), "first": floats(3, 4)})
    (loop,) = (node for node in onnx.load(tmp_path / "m.onnx").graph.node if node.op_type == "Loop")
    assert [node.op_type for node in loop.attribute[0].g.node].count("MatMul") == 1
