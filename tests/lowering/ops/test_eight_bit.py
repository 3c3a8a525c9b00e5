"""Levels must be TensorFlow's exactly. Each case shows them as the integers that they are."""

import numpy as np
import tensorflow as tf

from support.ops import check, each, fed, graph_case, random

raw = tf.raw_ops
IMAGE, FILTERS, BIAS = random(2, 5, 6, 3), random(3, 2, 3, 4, low=-0.7), random(3, low=-0.3, seed=1)
WINDOW = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1]}


def quantized(x, **options):
    options = {"T": tf.quint8, "mode": "MIN_FIRST", **options}
    low, high = (
        options.pop(key) if key in options else f(x) for key, f in (("low", tf.reduce_min), ("high", tf.reduce_max))
    )
    return raw.QuantizeV2(input=x, min_range=low, max_range=high, **options)


def shown(result):
    levels, *bounds = result
    plain = {tf.quint8: tf.uint8, tf.qint8: tf.int8, tf.quint16: tf.uint16, tf.qint16: tf.int16, tf.qint32: tf.int32}
    return [tf.bitcast(levels, plain[levels.dtype]), *bounds]


def with_range(x, name):
    _, low, high = x
    return {name.format("min"): low, name.format("max"): high}


def convolved(x, filters, padding="SAME"):
    x, filters = quantized(x), quantized(filters)
    bounds = with_range(x, "{}_input") | with_range(filters, "{}_filter")
    return raw.QuantizedConv2D(input=x[0], filter=filters[0], strides=[1, 2, 2, 1], padding=padding, **bounds)


def requantized(x, filters):
    wide = convolved(x, filters)
    given = {"input": wide[0], **with_range(wide, "input_{}")}
    used = (None, *raw.RequantizationRange(**given))
    narrow = raw.Requantize(**given, **with_range(used, "requested_output_{}"), out_type=tf.quint8)
    return *shown(narrow), *shown(raw.QuantizeDownAndShrinkRange(**given, out_type=tf.quint8))


def unary(op, name, bounds, x=IMAGE, **attrs):
    def build(x):
        x = quantized(x)
        return shown(getattr(raw, op)(**{name: x[0]}, **with_range(x, bounds), **attrs))

    return graph_case(op, build, x=x)


def binary(op, names, x, y, **attrs):
    def build(x, y):
        pairs = list(zip(names, (quantized(x), quantized(y)), strict=True))
        inputs = {key: value for name, z in pairs for key, value in {name: z[0], **with_range(z, "{}_" + name)}.items()}
        return shown(getattr(raw, op)(**inputs, **attrs))

    return graph_case(op, build, x=x, y=y)


def joined(x, y):
    values, lows, highs = map(list, zip(quantized(x), quantized(y), quantized(x * 3), strict=True))
    return shown(raw.QuantizedConcat(concat_dim=1, values=values, input_mins=lows, input_maxes=highs))


def normalized(x, vector, scales):
    parts = zip(("t", "m", "v", "beta", "gamma"), (x, vector, vector**2 + 0.1, -vector, vector + 1), strict=True)
    inputs = {
        name + end: value for name, z in parts for end, value in zip(("", "_min", "_max"), quantized(z), strict=True)
    }
    attrs = {"out_type": tf.qint32, "variance_epsilon": 0.01, "scale_after_normalization": scales}
    return shown(raw.QuantizedBatchNormWithGlobalNormalization(**inputs, **attrs))


def dequantized(result):
    return raw.Dequantize(input=result[0], **with_range(result, "{}_range"), mode="MIN_FIRST")


CASES = [
    *(
        graph_case("QuantizeV2", lambda **given: shown(quantized(**given)), x=IMAGE, T=dtype, mode=mode, **bounds)
        for dtype in (tf.quint8, tf.qint8, tf.quint16, tf.qint16)
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        for bounds in ({"low": fed(-1.3), "high": fed(1.7)}, {"low": 0.5, "high": 0.5})
    ),
    graph_case(
        "QuantizeV2",
        lambda **given: shown(quantized(**given)),
        x=IMAGE,
        T=tf.qint8,
        mode="SCALED",
        round_mode="HALF_TO_EVEN",
        narrow_range=True,
        axis=3,
        low=fed([-1.0, -2, 0]),
        high=fed([1.0, 1, 3]),
    ),
    *(
        graph_case(
            "QuantizedConv2D", lambda **given: shown(convolved(**given)), x=IMAGE, filters=FILTERS.array, padding=p
        )
        for p in ("SAME", "VALID")
    ),
    graph_case("Dequantize", lambda **given: dequantized(convolved(**given)), x=IMAGE, filters=FILTERS.array),
    graph_case(
        "RequantizationRange Requantize QuantizeDownAndShrinkRange", requantized, x=IMAGE, filters=FILTERS.array
    ),
    *(binary("QuantizedMatMul", "ab", random(3, 3), random(3, 3, seed=1), transpose_b=flag) for flag in (False, True)),
    *(
        binary(op, "xy", IMAGE, y)
        for op in ("QuantizedMul", "QuantizedAdd")
        for y in (BIAS, random(2, 5, 6, 3, seed=1))
    ),
    binary("QuantizedBiasAdd", ("input", "bias"), IMAGE, BIAS, out_type=tf.qint32),
    *(unary(op, "features", "{}_features", random(50, low=-4, high=9)) for op in ("QuantizedRelu", "QuantizedRelu6")),
    *(
        unary(op, "input", "{}_input", padding=padding, **WINDOW)
        for op in ("QuantizedMaxPool", "QuantizedAvgPool")
        for padding in ("SAME", "VALID")
    ),
    unary("QuantizedReshape", "tensor", "input_{}", shape=[-1, 9]),
    *(unary("QuantizedResizeBilinear", "images", "{}", size=[7, 11], align_corners=flag) for flag in (False, True)),
    unary("QuantizedInstanceNorm", "x", "x_{}"),
    unary("QuantizedInstanceNorm", "x", "x_{}", output_range_given=True, given_y_min=-1, given_y_max=1.5),
    graph_case("QuantizedConcat", joined, x=IMAGE, y=fed(np.abs(IMAGE.array))),
    *(
        graph_case("QuantizedBatchNormWithGlobalNormalization", normalized, x=IMAGE, vector=BIAS, scales=scales)
        for scales in (False, True)
    ),
]


@each(CASES)
def test_matches_tensorflow(case):
    check(case)
