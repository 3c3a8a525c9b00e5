"""Each gradient op, as TensorFlow's own differentiation uses it."""

import numpy as np
import tensorflow as tf

from support.ops import case, check, each, fed, graph_case, random

raw, nn = tf.raw_ops, tf.nn
IMAGE, VOLUME = random(2, 7, 6, 4), random(1, 4, 5, 4, 2)
TIES = fed(np.round(IMAGE.array))
FILTERS, VECTOR = random(3, 2, 4, 6), random(4, low=0.5)


def gradient(ops, function, *inputs, needs_shapes=False):
    def build(inputs):
        y = tf.nest.flatten(function(*inputs))[0]
        slope = tf.reshape(tf.sin(tf.cast(tf.range(tf.size(y)), y.dtype)), tf.shape(y))
        return [found for found in tf.gradients(y, inputs, slope) if found is not None]

    return graph_case(ops, build, inputs=list(inputs), needs_shapes=needs_shapes)


def with_options(function, **options):
    return lambda *inputs: function(*inputs, **options)


def normalized(op, training):
    def forward(x, scale, offset):
        moments = {"mean": [] if training else VECTOR.array, "variance": [] if training else VECTOR.array}
        return getattr(raw, op)(x=x, scale=scale, offset=offset, **moments, is_training=training)

    return forward


def resized(op, **options):
    return lambda x: getattr(raw, op)(images=x, size=[10, 4], **options)


ACTIVATIONS = {
    **{name: getattr(nn, name.lower()) for name in ("Relu", "Relu6", "Sigmoid", "Softsign", "Tanh")},
    "LeakyRelu": nn.leaky_relu,
    "Reciprocal": tf.math.reciprocal,
    "Rsqrt": tf.math.rsqrt,
    "Sqrt": tf.sqrt,
}
WINDOW = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1]}
PADDINGS = ("SAME", "VALID")
CASES = [
    *(gradient(f"{name}Grad", function, random(3, 9, low=-8, high=8)) for name, function in ACTIVATIONS.items()),
    *(case(op, gradients=random(9), outputs=random(9, low=-1)) for op in ("EluGrad", "SeluGrad")),
    case("SoftplusGrad", gradients=random(5), features=random(5, seed=1)),
    *(case("BiasAddGrad", out_backprop=IMAGE, data_format=layout) for layout in ("NHWC", "NCHW")),
    gradient("StridedSliceGrad", lambda x: x[1, None, ::-2, ..., 1:3], IMAGE),
    *(
        gradient("MirrorPadGrad", with_options(tf.pad, paddings=[[1, 0], [2, 3]], mode=mode), random(3, 4))
        for mode in ("REFLECT", "SYMMETRIC")
    ),
    *(
        gradient(f"{op}Grad", resized(op, **options), IMAGE)
        for op in ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor")
        for options in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ),
    *(
        gradient(
            f"FusedBatchNormGrad{version}", normalized(f"FusedBatchNorm{version}", training), IMAGE, VECTOR, VECTOR
        )
        for version in ("", "V2", "V3")
        for training in (False, True)
    ),
    gradient("LRNGrad", with_options(nn.lrn, depth_radius=1, alpha=0.3, beta=0.75), IMAGE),
    *(
        gradient(f"{name}Grad", with_options(pool, padding=padding, **WINDOW), x)
        for name, pool in (("MaxPool", nn.max_pool2d), ("AvgPool", nn.avg_pool2d))
        for padding in PADDINGS
        for x in (IMAGE, TIES)
    ),
    *(
        gradient(f"{name}Grad", with_options(pool, ksize=[2, 3, 2], strides=2, padding=padding), VOLUME)
        for name, pool in (("MaxPool3D", nn.max_pool3d), ("AvgPool3D", nn.avg_pool3d))
        for padding in PADDINGS
    ),
    gradient("MaxPoolGradV2", lambda x: raw.MaxPoolV2(input=x, padding="SAME", **WINDOW), IMAGE),
    *(
        gradient(
            "MaxPoolGradWithArgmax",
            with_options(nn.max_pool_with_argmax, padding="SAME", include_batch_in_index=flag, **WINDOW),
            IMAGE,
        )
        for flag in (False, True)
    ),
    *(
        gradient(
            "Conv2DBackpropFilter",
            with_options(nn.conv2d, strides=[2, 1], padding=padding),
            IMAGE,
            FILTERS,
            needs_shapes=True,
        )
        for padding in (*PADDINGS, [[0, 0], [1, 2], [0, 1], [0, 0]])
    ),
    gradient(
        "DepthwiseConv2dNativeBackpropFilter",
        lambda x, w: raw.DepthwiseConv2dNative(input=x, filter=w, strides=[1, 2, 2, 1], padding="SAME"),
        *(IMAGE, FILTERS),
        needs_shapes=True,
    ),
    gradient(
        "Conv3DBackpropFilterV2",
        with_options(nn.conv3d, strides=[1, 1, 2, 1, 1], padding="SAME"),
        *(VOLUME, random(2, 2, 3, 2, 3)),
        needs_shapes=True,
    ),
]


@each(CASES)
def test_matches_tensorflow(case):
    check(case)
