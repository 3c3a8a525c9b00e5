"""Each rewrite must fire, leaving just these steps, and TensorFlow's result must stay."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from modelport.graph.ir import Ref
from modelport.optimizer import safeguard, simplify
from modelport.runtime.compiler import in_stages
from modelport.runtime.options import Request
from modelport.runtime.ort.blocked_kernels import block_size, fuses_hard_swish
from modelport.runtime.ort.passes import optimize_for_session
from support.graphs import graph_model, in_tensorflow, placeholder
from support.needs import need
from support.ops import assert_same, random


def weights(*shape, low=-0.5, high=0.5):
    return random(*shape, low=low, high=high, seed=1).array


def conv(x, channels=16, size=3, stride=1, padding="SAME", groups=1):
    return tf.nn.conv2d(x, weights(size, size, x.shape[-1] // groups, channels), stride, padding)


def depthwise(x, multiplier=1):
    return tf.nn.depthwise_conv2d(x, weights(3, 3, x.shape[-1], multiplier), [1, 1, 1, 1], "SAME")


def batch_norm(x):
    count = x.shape[-1]
    parameters = weights(count), weights(count) + 1, weights(count) / 2, weights(count, low=0.5, high=2)
    return tf.compat.v1.nn.fused_batch_norm(x, *parameters, is_training=False)[0]


def upsample(x):
    return tf.nn.conv2d_transpose(x, weights(2, 2, 6, x.shape[-1]), [2, 12, 16, 6], 2)


def layer_norm(x, centre=None):
    mean = tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(x, mean), -1, keepdims=True)
    scale = tf.math.rsqrt(variance + 1e-3) * weights(3)
    return x * scale + (centre or (lambda m, s: weights(3) - m * s))(mean, scale)


def keras_prelu(x, slope):
    return tf.nn.relu(x) + -slope * tf.nn.relu(-x)


def squeeze_excite(x):
    return x * tf.sigmoid(conv(tf.reduce_mean(x, [1, 2], keepdims=True), x.shape[-1], 1))


SLOPE = weights(3, low=-2, high=2)
AROUND = "Transpose Transpose"
STANDARD = {
    "transposes cancel": (lambda x: conv(tf.tanh(conv(x)) + conv(x, size=1)), f"{AROUND} Conv Conv Conv Tanh Add"),
    "past concat, split and slice": (
        lambda x: conv(tf.concat(tf.split(conv(x), 2, 3)[::-1], 3)[:, 1:, :-1, 2:]),
        f"{AROUND} Conv Conv Split Concat Slice",
    ),
    "past channel padding": (
        lambda x: conv(tf.pad(conv(x), [[0, 0], [0, 1], [2, 0], [3, 1]])),
        f"{AROUND} Conv Conv Pad",
    ),
    "past unit axes": (
        lambda x: tf.nn.conv1d(
            tf.nn.relu(tf.nn.conv1d(x[:, 0], weights(3, 3, 4), 1, "SAME") + 1), weights(3, 4, 4), 1, "SAME"
        ),
        f"{AROUND} Gather Unsqueeze Conv Relu Conv Squeeze",
    ),
    "scale and bias": (lambda x: (conv(x) * weights(16) - weights(16)) / 3, f"{AROUND} Conv"),
    "not into a shared result": (lambda x: (lambda y: tf.tanh(y + 1) * y)(conv(x)), f"{AROUND} Conv Add Tanh Mul"),
    "not a spatial constant": (lambda x: conv(x) + weights(8, 1), f"{AROUND} Conv Add"),
    "batch norm": (lambda x: batch_norm(depthwise(conv(x), 2)), f"{AROUND} Conv Conv"),
    "into a transposed convolution": (lambda x: batch_norm(upsample(x)), f"{AROUND} ConvTranspose"),
    "input scale": (lambda x: conv(conv(tf.tanh(conv(x)) * weights(16), groups=2)), f"{AROUND} Conv Tanh Conv Conv"),
    "padding": (lambda x: conv(tf.pad(conv(x), [[0, 0], [0, 1], [2, 0], [0, 0]]), stride=2), f"{AROUND} Conv Conv"),
    "batch norm before a convolution": (
        lambda x: conv(batch_norm(tf.tanh(conv(x)))),
        f"{AROUND} Conv Tanh Add Conv",
    ),
    "pooling before a positive scale": (
        lambda x: conv(tf.nn.max_pool2d(tf.tanh(conv(x)) * (weights(16) + 1), 3, 2, "SAME")),
        f"{AROUND} Conv Tanh MaxPool Conv",
    ),
    "not before a negative one": (
        lambda x: conv(tf.nn.max_pool2d(tf.tanh(conv(x)) * weights(16), 3, 2, "SAME")),
        f"{AROUND} Conv Tanh Mul MaxPool Conv",
    ),
    "not padding with ones": (
        lambda x: conv(tf.pad(conv(x), [[0, 0], [1, 1], [0, 0], [0, 0]], constant_values=1)),
        f"{AROUND} Conv Pad Conv",
    ),
    "matrix scale": (
        lambda x: (x[0, 0] @ weights(3, 5) + weights(5)) * weights(5) + weights(5),
        "Gather Gather MatMul Add",
    ),
    "global pooling": (lambda x: tf.reduce_mean(conv(x), [1, 2]), "Transpose Conv GlobalAveragePool Reshape Squeeze"),
    "whole-image pooling": (lambda x: tf.nn.avg_pool2d(x, [6, 8], 1, "VALID"), "Transpose GlobalAveragePool Reshape"),
    "clip": (lambda x: tf.maximum(tf.minimum(x, 1.5), -1.0), "Clip"),
    "not crossed bounds": (lambda x: tf.maximum(tf.minimum(x, -1.0), 1.0), "Min Max"),
    "relu": (lambda x: tf.maximum(0.0, x), "Relu"),
    "keras prelu": (lambda x: keras_prelu(x, SLOPE), "PRelu"),
    "abs prelu": (lambda x: tf.nn.relu(x) + SLOPE * (x - tf.abs(x)) * 0.5, "PRelu"),
    "min prelu": (lambda x: tf.maximum(x, 0.0) + SLOPE * tf.minimum(x, 0.0), "PRelu"),
    "leaky relu": (lambda x: tf.maximum(x * 0.1, x), "LeakyRelu"),
    "not a steeper line": (lambda x: tf.maximum(x * 2, x), "Mul Max"),
    "hard sigmoid": (lambda x: tf.nn.relu6(x * 3 + 3) / 6, "Mul HardSigmoid"),
    "hard swish": (lambda x: x * tf.nn.relu6(x + 3) * (1 / 6), "HardSigmoid Mul"),
    "half-precision hard swish": (lambda x: x * 0.1666259765625 * tf.nn.relu6(x + 3), "Mul HardSigmoid Mul"),
    "padding of the input": (lambda x: conv(tf.pad(x, [[0, 0], [0, 1], [2, 0], [0, 0]])), f"{AROUND} Conv"),
    "not another divisor": (lambda x: tf.nn.relu6(x + 3) / 5, "Add Clip Div"),
    "gelu": (lambda x: 0.5 * x * (1 + tf.math.erf(x / 2**0.5)), "Gelu"),
    "tanh gelu": (lambda x: tf.nn.gelu(x, approximate=True), "Gelu"),
    "layer norm": (layer_norm, "ReduceMean Sub Mul ReduceMean Add Sqrt Reciprocal Mul Mul Add"),
    "keras 3 layer norm": (
        lambda x: layer_norm(x, lambda mean, scale: -mean * scale + weights(3)),
        "ReduceMean Sub Mul ReduceMean Add Sqrt Reciprocal Mul Mul Add",
    ),
    "common work": (lambda x: tf.tanh(x) / tf.exp(tf.tanh(x)), "Tanh Exp Div"),
}

# What lies between two convolutions of an odd number of channels, and must need no change of layout.
BLOCKED = {
    "nothing": lambda x: x,
    "depthwise": depthwise,
    "grouped": lambda x: conv(conv(x, 32), 32, groups=2),
    "residual": lambda x: tf.nn.relu6(conv(x, 21) + x),
    "gentle prelu": lambda x: keras_prelu(x, weights(21)),
    "steep prelu": lambda x: keras_prelu(x, weights(21, low=-3, high=3)),
    "hard swish": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "activations": lambda x: tf.nn.elu(tf.nn.leaky_relu(x)) - tf.tanh(conv(x, 21)),
    "batch norm": lambda x: tf.nn.relu(batch_norm(tf.tanh(x))),
    "squeeze and excite": squeeze_excite,
    "pooling": lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME") - tf.nn.avg_pool2d(x, 3, 2, "SAME"),
    "channel padding": lambda x: tf.pad(tf.tanh(x) + 1, [[0, 0], [0, 0], [0, 0], [0, 14]], constant_values=2),
    "padding all round": lambda x: tf.pad(conv(x), [[0, 0], [1, 0], [0, 2], [16, 3]]),
    "concat": lambda x: tf.concat([conv(x, 32), x], 3),
    "split": lambda x: tf.add(*(conv(part) for part in tf.split(x, [16, 5], 3))),
    "slice": lambda x: x[:, 1:-1, 2:, 16:],
    "depth to space": lambda x: tf.nn.depth_to_space(conv(x, 64), 2),
    "transposed": lambda x: tf.nn.conv2d_transpose(x, weights(3, 3, 16, 21), [2, 12, 16, 16], 2),
    "nearest": lambda x: tf.image.resize(x, [12, 16], "nearest"),
    "bilinear": lambda x: tf.image.resize(x, [12, 32]),
    "bilinear, TF1": lambda x: tf.compat.v1.image.resize_bilinear(x, [12, 16]),
}
X = random(2, 6, 8, 3, low=-4, high=4).array


def optimized(function, shape, for_onnx_runtime):
    """The ops that are left, after checking the result."""

    def build():
        return function(placeholder(shape))

    engine = graph_model(build)._loaded.engine
    trace = engine.trace(Request((Ref("x"),), (Ref("y"),)), [(X.dtype, shape)])
    if for_onnx_runtime:
        optimize_for_session(trace.builder, trace.block, engine.options)
    else:
        simplify(trace.builder, trace.block)
        safeguard(trace.builder, trace.block)
    assert_same(in_stages(trace, engine.options).run([X])[0], in_tensorflow(build, x=X))
    return Counter(step.op for step in trace.block.steps)


@pytest.mark.parametrize("name", STANDARD)
def test_standard_rewrites(name):
    function, expected = STANDARD[name]
    assert optimized(function, X.shape, for_onnx_runtime=False) == Counter(expected.split())
    optimized(function, (None, None, None, 3), for_onnx_runtime=True)


@pytest.mark.parametrize("name", BLOCKED)
def test_blocked_layout(name):
    def function(x):
        return conv(BLOCKED[name](conv(x, 21)), 5)

    ops = optimized(function, X.shape, for_onnx_runtime=True)
    assert (ops["ReorderInput"], ops["ReorderOutput"]) == (0, 1 if block_size() else 0)
    optimized(function, (None, 6, 8, 3), for_onnx_runtime=True)
    optimized(function, (None, None, None, 3), for_onnx_runtime=True)


@pytest.mark.parametrize("channels", [1, 4, 7, 8, 9, 16, 18, 33])
def test_blocked_layout_takes_any_number_of_channels_from_outside(channels):
    def function(x):
        outside = tf.tile(tf.cumsum(x, 3), [1, 1, 1, 11])[..., :channels]
        return tf.concat([depthwise(outside), conv(outside, channels, 1) + outside, depthwise(outside, 2)], 3)

    assert optimized(function, X.shape, for_onnx_runtime=True)["Conv"] == 3


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (conv, "Reshape Conv ReorderOutput"),
        (lambda x: x * tf.constant([[[[2.0, 2.0, 2.0]]]]) / 1.0, "Mul"),
        (lambda x: tf.reshape(x, [1, 3, 32, 3]) - weights(3), "Reshape Sub Reshape"),
    ],
)
def test_a_photo_is_neither_transposed_nor_broadcast_pixel_by_pixel(function, expected):
    need(block_size(), "needs ONNX Runtime's blocked kernels")
    assert optimized(function, X.shape, for_onnx_runtime=True) == Counter(expected.split())


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(
    ("size", "stride", "spare"),
    [(2, 2, 0), (3, 1, 0), (3, 2, 0), (3, 2, 1), (4, 2, 1), (5, 2, 0), (5, 3, 1), (9, 3, 2)],
)
def test_transposed_convolution_as_a_plain_one(size, stride, spare, padding):
    def length(count):
        return count * stride - spare if padding == "SAME" else (count - 1) * stride + size + spare

    def function(x):
        return tf.nn.conv2d_transpose(x, weights(size, size, 17, 3), [2, length(6), length(8), 17], stride, padding) + 1

    assert optimized(function, X.shape, for_onnx_runtime=True)["ConvTranspose"] == (0 if block_size() else 1)


@pytest.mark.parametrize(("stride", "padding"), [(1, "SAME"), (2, "SAME"), (1, "VALID")])
def test_a_volume_as_images(stride, padding):
    def function(x):
        volume = tf.reshape(tf.tile(x, [1, 5, 1, 1]), [2, 5, 6, 8, 3])
        return tf.nn.conv3d(volume, weights(3, 2, 3, 3, 5), [1, stride, 1, stride, 1], padding)

    assert optimized(function, X.shape, for_onnx_runtime=True)["ReorderOutput"] == (1 if block_size() else 0)


def test_hard_swish_goes_into_its_convolution_where_the_runtime_allows():
    def function(x):
        y = conv(x)
        return conv(y * 0.1666259765625 * tf.nn.relu6(y + 3))

    fused = block_size() and fuses_hard_swish(block_size())
    assert optimized(function, X.shape, for_onnx_runtime=True)["Mul"] == (0 if fused else 1)


@pytest.mark.parametrize(("size", "padding"), [(3, "SAME"), (4, "SAME"), (3, "VALID")])
def test_a_convolution_to_few_channels_as_a_transposed_one(size, padding):
    def function(x):
        return conv(tf.tanh(conv(x, 21)), 2, size, padding=padding) + weights(2)

    assert optimized(function, X.shape, for_onnx_runtime=True)["ConvTranspose"] == (1 if block_size() else 0)


def mean(x, axis=-1):
    return tf.reduce_mean(x, axis, keepdims=True)


def standardized(x, axis=-1, of=None):
    centred = x - mean(x, axis)
    return centred / tf.sqrt(mean(tf.square(centred if of is None else of), axis) + 1e-3)


NORMS = {
    "TensorFlow's": (layer_norm, True),
    "a quotient, with a gain and a shift": (lambda x: standardized(x) * weights(3) + weights(3), True),
    "a difference of means": (
        lambda x: (x - mean(x)) * tf.math.rsqrt(tf.nn.relu(mean(x * x) - tf.square(mean(x))) + 0.1),
        True,
    ),
    "a gain for each place": (lambda x: standardized(x) * weights(8, 3) + weights(6, 1, 1), True),
    "read twice": (lambda x: (y := standardized(x)) * weights(3) + y, True),
    "another axis": (lambda x: standardized(x, 1), False),
    "no variance": (lambda x: standardized(x, of=x), False),
}


@pytest.mark.parametrize(("function", "is_one"), NORMS.values(), ids=NORMS)
def test_layer_norm_is_one_step_however_it_is_spelled(function, is_one):
    for shape in (X.shape, (None, None, 8, 3)):
        ops = optimized(function, shape, for_onnx_runtime=True)
        assert (ops["LayerNormalization"], ops["ReduceMean"] == 0) == (is_one, is_one)


def test_layer_norm_keeps_its_digits_far_from_zero():
    model = graph_model(lambda: standardized(placeholder([1, 64])))
    signs = np.resize(np.float32([1, -1]), (1, 64))
    np.testing.assert_allclose(model.run(signs + 4097)["y"], signs / 1.001**0.5, atol=1e-3)


def in_heads(x):
    return tf.reshape(tf.reshape(x, [-1, 3]) @ weights(3, 10), [2, 48, 2, 5])


def projected(x):
    return tf.reshape(tf.reshape(x, [-1, 3]) @ weights(3, 10) + weights(10), [2, 48, 10])


DENSE = {
    "a bias for each head": (lambda x: in_heads(x) + weights(2, 5), "Add"),
    "one bias for all heads": (lambda x: in_heads(x) + weights(5), "Add"),
    "a bias for each token": (lambda x: in_heads(x) + weights(48, 1, 1), "Add"),
    "a scale for each column": (lambda x: projected(x) * weights(10), "Add"),
    "a scale of zero": (lambda x: projected(x) * np.arange(10, dtype="f"), "Add Mul"),
}


@pytest.mark.parametrize(("function", "expected"), DENSE.values(), ids=DENSE)
def test_biases_and_scales_join_their_product(function, expected):
    ops = optimized(function, X.shape, for_onnx_runtime=False)
    assert ops == Counter(f"Reshape MatMul Reshape {expected}".split())


@pytest.mark.parametrize("function", [lambda x: 2 / x, lambda x: x - 3, lambda x: tf.maximum(x, tf.reduce_mean(x))])
def test_a_grey_image_is_not_broadcast_pixel_by_pixel(function):
    ops = optimized(lambda x: function(tf.tanh(tf.tile(x[..., :1], [1, 4, 3, 1]))), X.shape, for_onnx_runtime=True)
    assert ops["Reshape"] >= 2


@pytest.mark.parametrize("reduce", [tf.reduce_mean, tf.reduce_sum])
@pytest.mark.parametrize(
    ("batch", "axes", "is_one_matrix"),
    [(1, [1, 2], True), (1, [-3], True), (2, [0, 1], True), (2, [1], False), (1, [2], False), (1, [1, 3], False)],
)
def test_a_sum_over_leading_axes_is_one_of_rows(reduce, batch, axes, is_one_matrix):
    ops = optimized(lambda x: tf.tanh(reduce(tf.tile(x[:batch], [1, 4, 2, 8]), axes)), X.shape, for_onnx_runtime=True)
    assert ("Reshape" in ops) == is_one_matrix


@pytest.mark.parametrize("odd", [1, np.nan, np.inf])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [((1, 64, 2, 1), 2, "VALID"), ((3, 39, 2, 3), 1, "SAME"), ((5, 5, 2, 8), 1, "SAME"), ((2, 31, 2, 5), 3, "SAME")],
)
def test_neighbouring_outputs_of_a_wide_kernel_come_together_and_keep_a_nan_in_its_windows(
    kernel, stride, padding, odd
):
    need(block_size(), "needs ONNX Runtime's blocked kernels")
    x = random(2, 20, 1003, 2).array.copy()
    x[1, 7, 500, 0] = odd

    def build():
        return tf.nn.conv2d(placeholder(x.shape), weights(*kernel), stride, padding) + weights(kernel[3])

    engine = graph_model(build)._loaded.engine
    trace = engine.trace(Request((Ref("x"),), (Ref("y"),)), [(x.dtype, x.shape)])
    optimize_for_session(trace.builder, trace.block, engine.options)
    assert [step.op for step in trace.block.steps].count("If") == 1
    assert_same(in_stages(trace, engine.options).run([x])[0], in_tensorflow(build, x=x))
