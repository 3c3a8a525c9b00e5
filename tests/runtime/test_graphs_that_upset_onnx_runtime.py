import numpy as np
import onnxruntime
import tensorflow as tf

from support.graphs import graph_model, placeholder
from support.tensorflow_models import floats


def attention(x):
    scaled = x * 1.3
    return tf.matmul(tf.nn.softmax(tf.matmul(scaled * 0.5, scaled, transpose_b=True)), scaled, name="y")


def test_a_scaled_tensor_that_two_products_read(tmp_path):
    model, x = graph_model(lambda: attention(placeholder([2, 3, 4]))), floats(2, 3, 4)
    model.save(tmp_path / "a.onnx")
    for result in (model.run(x)["y"], *onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"x": x})):
        np.testing.assert_allclose(result, attention(x), atol=1e-5)


def test_thousands_of_pieces():
    model, x = graph_model(lambda: tf.add(*tf.unstack(placeholder([None, 3000]), axis=1)[::2999], "y")), floats(1, 3000)
    assert model.run(x, outputs=["y"])["y"] == x[0, 0] + x[0, -1]
