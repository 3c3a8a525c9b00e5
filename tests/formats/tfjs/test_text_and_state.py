"""Whole models whose ops TF.js lacks, run in TF.js, and `convert`'s own use of it."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import modelport
from support.commands import invoke
from support.needs import node_modules
from support.tensorflow_models import floats, run_in_tensorflow, save_tf2
from support.tfjs_runner import job, run_jobs

TEXTS = np.array([b"The CAT, sat!", b"", b" a\tDog's [x]\\ran-far\n", "CAFÉ café 猫".encode(), b"?!"], object)


def assert_same_in_tfjs(tmp_path, inputs, backends=("cpu", "wasm")):
    expected = run_in_tensorflow(tmp_path / "m", inputs)
    modelport.load(tmp_path / "m").save(tmp_path / "web", "tfjs")
    (results,) = run_jobs(tmp_path, [job(tmp_path / "web", inputs, expected, backends)])
    for backend in backends:
        assert not isinstance(results[backend], str), results[backend]
        for result, wanted in zip(results[backend], expected.values(), strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-5, strict=result.dtype == wanted.dtype)


@pytest.mark.parametrize("length", [None, 3])
@pytest.mark.parametrize("shape", [(None,), (None, 1)])
def test_a_default_text_vectorization(tmp_path, length, shape):
    words = ["the", "cat", "dogs", "xranfar", "cafÉ", "café", "猫"]
    layer = keras.layers.TextVectorization(vocabulary=words, output_sequence_length=length)
    save_tf2(
        tmp_path / "m",
        lambda text: layer(text),
        tf.TensorSpec(shape, tf.string, "text"),
        table=layer._lookup_layer.lookup_table,
    )
    # The wasm backend has no regular expressions.
    assert_same_in_tfjs(tmp_path, {"text": TEXTS.reshape(-1, *shape[1:])}, ["cpu"])


def test_state_that_no_output_reads_is_dropped_and_other_state_refused(tmp_path):
    calls, total = tf.Variable(0.0), tf.Variable(0.0)

    def counting(x):
        total.assign_add(calls.assign_add(1))
        return x * 2

    save_tf2(tmp_path / "m", counting, tf.TensorSpec([2], name="x"), calls=calls, total=total)
    assert_same_in_tfjs(tmp_path, {"x": floats(2)})
    save_tf2(tmp_path / "read", lambda x: counting(x) + total, tf.TensorSpec([2], name="x"), calls=calls, total=total)
    with pytest.raises(modelport.UnsupportedError, match="keeps no state"):
        modelport.load(tmp_path / "read").save(tmp_path / "other", "tfjs")


def test_bits_of_large_integers(tmp_path):
    def mixed(x):
        bitwise = tf.bitwise
        shifts = [bitwise.left_shift(x, 13), bitwise.right_shift(x, 1), bitwise.right_shift(x, 31)]
        return [*shifts, bitwise.bitwise_xor(x, x[::-1]), bitwise.bitwise_and(x, 0x55555555), bitwise.invert(x)]

    save_tf2(tmp_path / "m", mixed, tf.TensorSpec([None], tf.int32, "x"))
    assert_same_in_tfjs(tmp_path, {"x": np.array([2**31 - 1, -(2**31), 123456789, -987654321, -1], np.int32)})


def test_a_uint32_constant_that_int32_cannot_hold_is_refused(tmp_path):
    save_tf2(tmp_path / "m", lambda x: x * 2654435761, tf.TensorSpec([2], tf.uint32, "x"))
    with pytest.raises(modelport.UnsupportedError, match="int32"):
        modelport.load(tmp_path / "m").save(tmp_path / "web", "tfjs")


@pytest.mark.parametrize("is_installed", [True, False])
def test_convert_says_whether_tfjs_ran_the_copy(tmp_path, monkeypatch, is_installed):
    monkeypatch.setenv("NODE_PATH", str(node_modules()))
    if not is_installed:
        monkeypatch.setenv("PATH", "")
    specs = tf.TensorSpec([None, 2], name="x"), tf.TensorSpec([None], tf.string, "text")
    save_tf2(tmp_path / "m", lambda x, text: [tf.argmax(x, 1), tf.strings.lower(text), x > 0], *specs)
    result = invoke("convert", tmp_path / "m", tmp_path / "web", "--to", "tfjs", "--json")
    assert json.loads(result.stdout)["runtime"].split()[0] == ("TF.js" if is_installed else "modelport")


def test_convert_discards_a_copy_that_tfjs_computes_otherwise(tmp_path, monkeypatch):
    monkeypatch.setenv("NODE_PATH", str(node_modules()))
    save_tf2(tmp_path / "m", lambda x: tf.cast(x * 1e6, tf.int64) * 10**9 // 7, tf.TensorSpec([4], name="x"))
    result = invoke("convert", tmp_path / "m", tmp_path / "web", "--to", "tfjs", code=1)
    assert "differs from its source" in result.stderr
    assert not (tmp_path / "web").exists()
