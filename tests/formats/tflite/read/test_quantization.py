"""Each way of storing weights and activations, against LiteRT."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import modelport
from support.tflite_models import (
    Slot,
    assemble,
    assert_as_litert,
    assert_close,
    const,
    convert,
    fed,
    in_litert,
    in_modelport,
    inputs_of,
    noise,
    operator,
    packed,
    state,
)

nn = tf.nn
IMAGE = noise(2, 8, 8, 16)
KERNEL, DEPTHWISE, DENSE = noise(3, 3, 16, 16) / 4, noise(3, 3, 16, 8), noise(128, 10) / 8


def network(x):
    y = nn.relu6(nn.conv2d(tf.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]]), KERNEL, 2, "VALID") + noise(16))
    y = nn.relu(nn.depthwise_conv2d(y, DEPTHWISE, [1] * 4, "SAME"))
    return tf.reduce_mean(y, [1, 2]) @ DENSE + noise(10)


def levels_for(data, *arrays):
    specs = modelport.load(data).signatures["serving_default"].inputs.values()
    levels = ((spec, np.rint(x / spec.scale) + spec.zero_point) for spec, x in zip(specs, arrays, strict=True))
    return [np.clip(x, np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max).astype(spec.dtype) for spec, x in levels]


LAYERS = {
    "CONV_2D": lambda x: nn.relu(nn.conv2d(x, KERNEL, 2, "SAME") + noise(16)),
    "DEPTHWISE_CONV_2D": lambda x: nn.depthwise_conv2d(x, DEPTHWISE, [1] * 4, "SAME", dilations=[2, 2]),
    "TRANSPOSE_CONV": lambda x: nn.conv2d_transpose(x, KERNEL, [2, 16, 16, 16], 2) + noise(16),
    "FULLY_CONNECTED": lambda x: tf.reshape(x, [-1, 128]) @ DENSE + noise(10),
    "BATCH_MATMUL": lambda x: tf.matmul(x, x, adjoint_b=True),
    "ADD MUL": lambda x: (x + noise(16)) * x,
    "AVERAGE_POOL_2D MAX_POOL_2D": lambda x: [nn.avg_pool2d(x, 3, 2, "SAME"), nn.max_pool2d(x, 2, 2, "VALID")],
    "LOGISTIC TANH SOFTMAX": lambda x: [tf.sigmoid(x), tf.tanh(x), nn.softmax(x)],
    "CONCATENATION PAD": lambda x: tf.pad(tf.concat([x, nn.relu(x) * 3], 1), [[0, 0], [1, 2], [0, 1], [0, 0]]),
    "RESIZE_BILINEAR TRANSPOSE MEAN": lambda x: tf.reduce_mean(tf.transpose(tf.image.resize(x, [4, 16])), 1),
}


@pytest.mark.parametrize("scheme", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("ops", LAYERS)
def test_integer_layers(ops, scheme):
    """Each op rounds once, so two ops may be two steps off. With 16 bits, LiteRT's curves are tables."""
    data = convert(LAYERS[ops], IMAGE, scheme=scheme)
    steps = 2 if scheme != "int16" or ops.startswith(("CONV", "DEPTH", "FULLY", "TRANSPOSE", "ADD")) else 16
    assert_as_litert(data, levels_for(data, IMAGE), ops, kernels="BUILTIN_REF", steps=steps)


@pytest.mark.parametrize(("scheme", "kind", "tolerance"), [("float16", "float16", 2e-5), ("dynamic", "int8", 0.02)])
def test_compressed_weights_are_given_as_float32(scheme, kind, tolerance):
    model = assert_as_litert(convert(network, IMAGE, scheme=scheme), [IMAGE], tolerance=tolerance)
    (weight,) = (array for array in model.weights.values() if array.shape == (16, 3, 3, 16))
    assert weight.dtype == np.float32 and kind in model.summary()["quantization"]
    np.testing.assert_allclose(weight, KERNEL.transpose(3, 0, 1, 2), atol=1e-3)


@pytest.fixture(scope="module")
def integer_file():
    return convert(network, IMAGE, scheme="int8", free_batch=True)


def test_a_full_integer_model_runs_on_integer_kernels(integer_file):
    model, inputs = modelport.load(integer_file), levels_for(integer_file, IMAGE)
    assert_close(in_modelport(model, inputs), in_litert(integer_file, inputs), steps=2)
    timings = model._loaded.profile(dict(zip(model.signatures["serving_default"].inputs, inputs)), None, None, None)  # noqa: B905
    kernels = {kernel for timing in timings for kernel in timing.kernels}
    assert {"QLinearConv", "QGemm"} <= kernels and not kernels & {"Conv", "FusedConv", "Gemm", "MatMul"}


def test_it_exports_to_onnx_as_quantize_and_dequantize(integer_file, tmp_path):
    model, (x,) = modelport.load(integer_file), levels_for(integer_file, IMAGE)
    model.save(path := tmp_path / "model.onnx")
    graph = onnx.load(path).graph
    assert {"QuantizeLinear", "DequantizeLinear"} <= {node.op_type for node in graph.node}
    assert max(np.prod(t.dims) for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT) <= 128
    results = onnxruntime.InferenceSession(path).run(None, {graph.input[0].name: x})
    assert_close(results, in_litert(integer_file, [x]), steps=2)


def test_the_largest_levels_do_not_saturate_the_sums():
    x, weights = fed(np.full((1, 64), 127, np.int8), scale=1.0), const(np.full((2, 64), 127, np.int8), scale=1.0)
    case = operator("FULLY_CONNECTED", [x, weights, None], [Slot(dtype=np.int8, scale=1e4)])
    assert in_modelport(assert_as_litert(packed(assemble(case)), [x.fed]), [x.fed])[0].tolist() == [[103, 103]]


def test_replaced_weights_are_not_rounded_to_the_old_levels():
    x, weights = fed(np.int8([[10, 20]]), scale=0.1), const(np.int8([[1, 2]]), scale=0.01)
    model = modelport.load(
        packed(assemble(operator("FULLY_CONNECTED", [x, weights], [Slot(dtype=np.int8, scale=0.5)])))
    )
    assert in_modelport(model.with_weights({"t1": [[20.0, 5.0]]}), [x.fed])[0].tolist() == [[60]]


def levels(*shape, dtype=np.int8, seed=0):
    return noise(*shape, low=np.iinfo(dtype).min + 1, high=np.iinfo(dtype).max, dtype=dtype, seed=seed)


def old_convolution(activation, scale):
    """TOCO's scheme. Its bias has no usable scale of its own."""
    x, weights = fed(levels(1, 5, 5, 3, dtype=np.uint8), scale=0.02, zero_point=128), levels(4, 3, 3, 3, dtype=np.uint8)
    inputs = [x, const(weights, scale=0.01, zero_point=141), const(np.int32([900, -400, 0, 7]), scale=0.0002)]
    result = Slot(dtype=np.uint8, scale=scale, zero_point=20)
    return operator("CONV_2D", inputs, [result], stride_h=1, stride_w=1, fused_activation_function=activation)


def hybrid(weights):
    return operator("FULLY_CONNECTED", [fed(noise(2, 8)), weights, noise(4)])


def nibbles(values):
    return ((values[..., 0::2] & 15) | (values[..., 1::2] << 4)).astype(np.int8)


INT4 = {"type": schema.TensorType.INT4}
SPECIAL = {
    "clamped by its range": (old_convolution(0, 0.02), {"steps": 1}),
    "clamped by its activation": (old_convolution(3, 0.1), {"steps": 1}),
    "signed weights labelled uint8": (hybrid(const(levels(4, 8).view(np.uint8), scale=0.01)), {"tolerance": 0.02}),
    "int4": (
        hybrid(Slot((4, 8), data=nibbles(levels(4, 8) // 16), scale=0.1, dtype=np.int8, fields=INT4)),
        {"tolerance": 0.02},
    ),
    "a reshape keeps its levels": (
        operator("RESHAPE", [fed(levels(2, 3), scale=0.5), np.int32([6])], [Slot(dtype=np.int8, scale=2.0)]),
        {},
    ),
    "a cast takes the levels": (operator("CAST", [fed(levels(2, 3), scale=0.5, zero_point=3)]), {}),
    "an embedding with a scale for each row": (
        operator("EMBEDDING_LOOKUP", [fed(np.int32([2, 0])), const(levels(3, 4), scale=[0.1, 0.2, 0.3])]),
        {},
    ),
    "an integer SVDF": (
        operator(
            "SVDF",
            [
                fed(levels(2, 4), scale=0.01),
                const(levels(6, 4, seed=1), scale=0.01),
                const(levels(6, 5, dtype=np.int16), scale=2e-5),
                const(np.int32([10**7, 0, -(10**7)]), scale=2e-5 * 5e-4),
                state(2, 30, dtype=np.int16, scale=5e-4),
            ],
            [Slot(dtype=np.int8, scale=0.03)],
            rank=2,
            fused_activation_function=1,
        ),
        {"steps": 1, "runs": 3},
    ),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_what_litert_makes_of_rarer_entries(name):
    case, bounds = SPECIAL[name]
    assert_as_litert(packed(assemble(case)), inputs_of(case), **bounds)


def test_a_bias_with_its_kernel_s_axis_is_read():
    """TFLite Micro's person detector has these, and LiteRT refuses it."""

    def file(axis):
        x, weights = fed(levels(1, 3, 3, 2), scale=0.1), const(levels(1, 2, 2, 2), scale=[0.01, 0.02], axis=3)
        inputs = [x, weights, const(np.int32([500, -900]), scale=[0.001, 0.002], axis=axis)]
        result = Slot(dtype=np.int8, scale=0.4)
        return packed(assemble(operator("DEPTHWISE_CONV_2D", inputs, [result], stride_h=1, stride_w=1)))

    inputs = [levels(1, 3, 3, 2)]
    assert_close(in_modelport(modelport.load(file(3)), inputs), in_litert(file(0), inputs), steps=1)


def test_weights_with_a_scale_for_each_block():
    values, scales = levels(4, 64) // 16, noise(4, 2, low=0.01, high=0.1).astype(np.float16)
    x, weights = fed(noise(1, 64)), Slot((4, 64), np.int8, nibbles(values), fields=INT4)
    model = assemble([operator("DEQUANTIZE", [const(scales)]), operator("FULLY_CONNECTED", [x, weights, None])])
    tensors = model.subgraphs[0].tensors
    details = schema.BlockwiseQuantizationT(scales=0, zeroPoints=-1, blockSize=32)
    tensors[3].quantization = schema.QuantizationParametersT(detailsType=2, details=details)
    assert_as_litert(packed(model), [x.fed], tolerance=0.02)


@pytest.mark.parametrize("block", [1, 4], ids=["scattered", "in blocks"])
def test_sparse_weights(block):
    weights = noise(16, 32) * np.repeat(noise(16, 32 // block, seed=1) > 0.7, block, 1)
    settings = {"optimizations": [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]}
    data = convert(
        lambda x: [x @ weights.T, nn.conv2d(x[None, None], weights.T[None, None], 1, "SAME")], noise(2, 32), **settings
    )
    model = assert_as_litert(data, [noise(2, 32)])
    assert "sparse float32" in model.summary()["quantization"]
