"""TensorFlow has no CPU kernels for these ops, so Keras's layers give the expected values."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn

import modelport
from support.tensorflow_models import assert_same_results, floats, run_in_tensorflow, save_tf2

TESTED_APART = """CudnnRNN CudnnRNNV2 CudnnRNNV3 CudnnRNNParamsSize CudnnRNNCanonicalToParams
    CudnnRNNCanonicalToParamsV2 CudnnRNNParamsToCanonical CudnnRNNParamsToCanonicalV2""".split()  # noqa: SIM905
raw, UNITS, X = tf.raw_ops, 4, floats(3, 5, 2)
MASK = np.arange(5) < np.array([[5], [2], [3]])
LAYERS = {
    "lstm": lambda **options: keras.layers.LSTM(UNITS, **options),
    "gru": lambda **options: keras.layers.GRU(UNITS, **options),
    "rnn_tanh": lambda **options: keras.layers.SimpleRNN(UNITS, **options),
    "rnn_relu": lambda **options: keras.layers.SimpleRNN(UNITS, "relu", **options),
}


def built(layer, width):
    layer.build((None, None, width))
    layer.set_weights([floats(*w.shape, seed=seed) / 2 for seed, w in enumerate(layer.get_weights())])
    return layer


def assert_runs_everywhere(tmp_path, function, expected):
    model = modelport.load(save_tf2(tmp_path / "m", function, tf.TensorSpec([None, None, 2], name="x")))
    assert_same_results(model.run(X), expected)
    model.save(tmp_path / "copy", "savedmodel")
    assert_same_results(run_in_tensorflow(tmp_path / "copy", {"x": X}), expected)
    model.save(tmp_path / "m.onnx")
    results = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(list(expected), {"x": X})
    assert_same_results(dict(zip(expected, results, strict=True)), expected)


@pytest.mark.parametrize("mode", ["lstm", "gru"])
@pytest.mark.parametrize(("mask", "backwards"), [(None, False), (None, True), (MASK, False)])
def test_keras_layers_as_a_gpu_traces_them(tmp_path, monkeypatch, mode, mask, backwards):
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: {"is_cuda_build": True, "is_rocm_build": False})
    options = {"return_sequences": True, "return_state": True, "zero_output_for_mask": True}
    layer = built(LAYERS[mode](go_backwards=backwards, **options), 2)
    states = [floats(3, UNITS, seed=seed) for seed in range(1 + (mode == "lstm"))]
    steps, *finals = layer(X, initial_state=list(map(tf.constant, states)), mask=mask)
    weights = layer.get_weights()

    def traced(x):
        flags = {"time_major": False, "go_backwards": backwards, "return_sequences": True}
        _, steps, finals = getattr(rnn, f"_cudnn_{mode}")(x, *states, *weights, mask=mask, **flags)
        return {str(number): y for number, y in enumerate([steps, *finals])}

    assert_runs_everywhere(tmp_path, traced, {str(number): y.numpy() for number, y in enumerate([steps, *finals])})


def canonical(mode, layer):
    """cuDNN's matrices and biases, one for each gate."""
    kernel, recurrent, bias = layer.get_weights()
    order = {"lstm": [0, 1, 2, 3], "gru": [1, 0, 2]}.get(mode, [0])
    biases = bias if mode == "gru" else [bias / 4, bias * 3 / 4]
    return [
        [np.split(whole.T, len(order))[i] for whole in group for i in order] for group in ([kernel, recurrent], biases)
    ]


@pytest.mark.parametrize("mode", LAYERS)
@pytest.mark.parametrize("version", ["", "V2"])
def test_stacked_bidirectional_layers(tmp_path, mode, version):
    stack = [built(keras.layers.Bidirectional(LAYERS[mode](return_sequences=True)), width) for width in (2, 2 * UNITS)]
    passes = [canonical(mode, layer) for pair in stack for layer in (pair.forward_layer, pair.backward_layer)]
    weights, biases = ([part for own in passes for part in own[kind]] for kind in (0, 1))
    kind = {"rnn_mode": mode, "direction": "bidirectional"}
    sizes = {"num_layers": 2, "num_units": UNITS, "input_size": 2, **kind}
    counts = dict.fromkeys(["num_params_weights", "num_params_biases"] if version else ["num_params"], len(weights))

    def traced(x):
        flat = getattr(raw, f"CudnnRNNCanonicalToParams{version}")(weights=weights, biases=biases, **sizes)
        parts = getattr(raw, f"CudnnRNNParamsToCanonical{version}")(params=flat, **sizes, **counts)
        state, x = tf.zeros([4, tf.shape(x)[0], UNITS]), tf.transpose(x, [1, 0, 2])
        y = getattr(raw, f"CudnnRNN{version}")(input=x, input_h=state, input_c=state, params=flat, **kind)[0]
        size = raw.CudnnRNNParamsSize(T=tf.float32, S=tf.int32, **sizes)
        return {"y": tf.transpose(y, [1, 0, 2]), "matrix": parts[0][-1], "size": size}

    size = np.array([sum(part.size for part in weights + biases)], np.int32)
    assert_runs_everywhere(tmp_path, traced, {"y": stack[1](stack[0](X)).numpy(), "matrix": weights[-1], "size": size})
