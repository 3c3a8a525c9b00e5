"""Lookup tables of every kind, exported and run in stock ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import modelport
from support.tensorflow_models import save_tf2

COLUMNS = {"string": ["a", "café", "", "other"], "int64": [5, -3, 10**12, 0]}


KINDS = [(keys, values, is_mutable) for keys in COLUMNS for values in COLUMNS for is_mutable in (False, True)]
KINDS.remove(("string", "string", True))  # TensorFlow has no such table.


@pytest.mark.parametrize(("keys", "values", "is_mutable"), KINDS)
def test_a_table(tmp_path, keys, values, is_mutable):
    known, results = (tf.constant(COLUMNS[kind][:3], kind) for kind in (keys, values))
    default = tf.constant(COLUMNS[values][3], values)
    if is_mutable:
        table = tf.lookup.experimental.MutableHashTable(known.dtype, results.dtype, default)
        table.insert(known, results)
    else:
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(known, results), default)
    source = save_tf2(tmp_path / "m", lambda x: table.lookup(x), tf.TensorSpec([None, 2], keys, "x"), table=table)
    modelport.load(source).save(tmp_path / "m.onnx")
    x = np.array(COLUMNS[keys][::-1], object if keys == "string" else keys).reshape(2, 2)
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})
    assert found.ravel().tolist() == COLUMNS[values][::-1]
