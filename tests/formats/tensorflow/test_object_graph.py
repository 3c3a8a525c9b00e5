"""SavedModels whose variables or functions only the object graph names."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import modelport
from support.tensorflow_models import assert_same_results, call, floats, run_in_tensorflow

X = floats(2, 3)
SPEC = tf.TensorSpec([None, 3])
NO_SAVER = tf.saved_model.SaveOptions(experimental_skip_saver=True)


def saved(root, path, **options):
    tf.saved_model.save(root, str(path), **options)
    return modelport.load(path)


@pytest.mark.parametrize("options", [None, NO_SAVER])
def test_keras_3_model_saved_by_tensorflow(tmp_path, options):
    layers = [keras.layers.Dense(4, "tanh"), keras.layers.BatchNormalization(), keras.layers.Dense(2)]
    original = keras.Sequential([keras.Input((3,)), *layers])
    model = saved(original, tmp_path / "m", options=options)
    (key,) = model.signatures["serving_default"].inputs
    expected = run_in_tensorflow(tmp_path / "m", {key: X})
    assert_same_results(model.run(X), expected)
    model.save(tmp_path / "copy", "savedmodel")
    assert_same_results(run_in_tensorflow(tmp_path / "copy", {key: X}), expected)


class Tables(tf.Module):
    def __init__(self, vocabulary):
        lines = tf.lookup.TextFileIndex
        source = tf.lookup.TextFileInitializer(
            str(vocabulary), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        )
        self.static = tf.lookup.StaticHashTable(source, -1)
        self.mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        self.mutable.insert(["b"], tf.constant([70], tf.int64))
        self.offset = tf.constant(np.arange(200))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def __call__(self, words):
        return {"static": self.static[words] + self.offset[100], "mutable": self.mutable[words]}


@pytest.mark.parametrize("options", [None, NO_SAVER])
@pytest.mark.parametrize("signatures", [None, {}])
def test_tables_assets_and_constants(tmp_path, options, signatures):
    (tmp_path / "words.txt").write_text("a\nb\n")
    root = Tables(tmp_path / "words.txt")
    model = saved(root, tmp_path / "m", options=options, signatures=root.__call__ if signatures is None else {})
    words = np.array([b"b", b"c"], object)
    expected = {key: value.numpy() for key, value in tf.saved_model.load(str(tmp_path / "m"))(words).items()}
    assert expected["mutable"].tolist() == [70, -1]
    assert_same_results(model.run({"words": words}), expected)
    model.save(tmp_path / "copy", "savedmodel")
    assert_same_results(run_in_tensorflow(tmp_path / "copy", {"words": words}), expected)


class Reusable(tf.Module):
    def __init__(self):
        self.scale = tf.Variable([1.0, 2, 3])

    @tf.function
    def __call__(self, x, training=False, halve=False):
        return x * self.scale * (100 if training else 1) / (2 if halve else 1)

    @tf.function
    def pair(self, features, extra):
        return features["b"] - features["a"], (None, extra[0] - extra[1])

    @tf.function
    def switched(self, x, training):
        return {"y": tf.cond(training, lambda: -x, lambda: x)}

    @tf.function
    def never_traced(self, x):
        return x


@pytest.mark.parametrize("options", [None, NO_SAVER])
def test_traced_functions_are_signatures(tmp_path, options):
    root = Reusable()
    for arguments in ({"training": True}, {"halve": True}, {}):
        root.__call__.get_concrete_function(SPEC, **arguments)
    root.pair.get_concrete_function({"b": SPEC, "a": SPEC}, [SPEC, SPEC])
    root.switched.get_concrete_function(SPEC, tf.TensorSpec([], tf.bool))
    model = saved(root, tmp_path, options=options)
    assert sorted(model.signatures) == ["__call__(halve=True)", "pair", "serving_default", "switched"]
    assert_same_results(model.run({"x": X}), {"output_0": root(X).numpy()})
    assert_same_results(model.run(X, "__call__(halve=True)"), {"output_0": root(X, halve=True).numpy()})
    results = model.run({"a": X, "b": 3 * X, "extra_0": X, "extra_1": 2 * X}, "pair")
    assert_same_results(results, {"output_0": 2 * X, "output_1": -X})
    assert_same_results(model.run(X, "switched"), {"y": X})
    assert modelport.check(tmp_path).ok


def test_keras_2_model_without_signatures_is_called_for_inference(tmp_path):
    layers = tf_keras.layers
    original = tf_keras.Sequential(
        [layers.Dense(4, input_shape=(3,)), layers.Dropout(0.9), layers.BatchNormalization()]
    )
    model = saved(original, tmp_path / "m", signatures={})
    assert list(model.signatures) == ["serving_default"]
    expected = {"output_0": original(X).numpy()}
    assert_same_results(model.run(X), expected)
    model.save(tmp_path / "copy", "savedmodel")
    assert_same_results(
        call(tf.saved_model.load(str(tmp_path / "copy")), dict.fromkeys(model.signatures["serving_default"].inputs, X)),
        expected,
    )


def test_functions_of_children_and_ragged_arguments(tmp_path):
    root = tf.Module()
    root.rows = tf.Module()
    root.rows.total = tf.function(lambda x: tf.reduce_sum(x, 1), [tf.RaggedTensorSpec([None, None], tf.float32, 1)])
    model = saved(root, tmp_path, signatures={})
    results = model.run({"x_component_0": [1.0, 2, 4], "x_component_1": [0, 2, 3]}, "rows.total")
    assert results["output_0"].tolist() == [3, 4]


def test_check_finds_fault_with_a_model_that_has_nothing_to_run(tmp_path):
    root = tf.Module()
    root.weight = tf.Variable(1.0)
    assert not saved(root, tmp_path).signatures
    assert not modelport.check(tmp_path).ok
