"""The ops of older `jax2tf`. Only XLA has kernels for them, so each case is a compiled function."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops as ops
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2 as proto

from support.ops import check, each, fed, graph_case, random

CUBE, FLOAT, INT = random(4, 5, 6), tf.TensorSpec([], tf.float32), tf.TensorSpec([], tf.int32)
TIES = fed(np.round(random(3, 11).array))


def compiled(op, function, *inputs, **options):
    def build(inputs):
        return tf.function(function, jit_compile=True, autograph=False)(*inputs)

    return graph_case(op, build, inputs=list(inputs), needs_shapes=True, **options)


def traced(function, *specs):
    return tf.function(function, autograph=False).get_concrete_function(*specs or (FLOAT, FLOAT))


def convolution(x, kernel, specs, *, strides, pads, spreads=None, rates=None, groups=1, version=2):
    """`specs` gives the batch or output axis, the feature or input axis, and the spatial ones, as JAX does."""
    (batch, feature, *spatial), (outputs, inputs, *window), (y_batch, y_feature, *y_spatial) = specs
    axes = proto.ConvolutionDimensionNumbers(
        input_batch_dimension=batch,
        input_feature_dimension=feature,
        input_spatial_dimensions=spatial,
        kernel_output_feature_dimension=outputs,
        kernel_input_feature_dimension=inputs,
        kernel_spatial_dimensions=window,
        output_batch_dimension=y_batch,
        output_feature_dimension=y_feature,
        output_spatial_dimensions=y_spatial,
    )
    ones = [1] * len(spatial)
    options = (strides, pads, spreads or ones, rates or ones, axes, groups)
    op = "XlaConvV2" if version == 2 else "XlaConv"
    return compiled(op, lambda x, w: xla.conv(x, w, *options, use_v2=version == 2), x, kernel)


def dot(x, y, contracting, batch=((), ()), version=2, **options):
    axes = proto.DotDimensionNumbers(
        lhs_contracting_dimensions=contracting[0],
        rhs_contracting_dimensions=contracting[1],
        lhs_batch_dimensions=batch[0],
        rhs_batch_dimensions=batch[1],
    )
    op = "XlaDotV2" if version == 2 else "XlaDot"
    return compiled(op, lambda x, y: xla.dot_general(x, y, axes, use_v2=version == 2, **options), x, y)


def gather(indices, sizes, window, collapsed, indexed, vector):
    axes = proto.GatherDimensionNumbers(
        offset_dims=window, collapsed_slice_dims=collapsed, start_index_map=indexed, index_vector_dim=vector
    )
    return compiled("XlaGather", lambda x, i: xla.gather(x, i, axes, sizes), CUBE, indices)


def scatter(combine, indices, updates, window, inserted, indexed, vector):
    axes = proto.ScatterDimensionNumbers(
        update_window_dims=window,
        inserted_window_dims=inserted,
        scatter_dims_to_operand_dims=indexed,
        index_vector_dim=vector,
    )
    return compiled("XlaScatter", lambda *given: xla.scatter(*given, traced(combine), axes), CUBE, indices, updates)


def indices(*shape, dtype=np.int32):
    return random(*shape, dtype=dtype, low=-1, high=7)


def arg_max(x):
    def better(value, place, other, other_place):
        stays = (value > other) | ((value == other) & (place < other_place))
        return tf.maximum(value, other), tf.where(stays, place, other_place)

    places = tf.broadcast_to(tf.range(11), tf.shape(x))
    return xla.variadic_reduce([x, places], [-np.inf, 0], [1], traced(better, FLOAT, INT, FLOAT, INT))


def sorted_with_places(x, axis):
    places = tf.reshape(tf.range(33), [3, 11])
    comparator = traced(lambda a, b, i, j: a > b, FLOAT, FLOAT, INT, INT)
    return xla.variadic_sort([x, places], axis, comparator, True)


def log_add(x, y):
    return tf.math.log(tf.exp(x) + tf.exp(y))


def counted(x):
    specs = INT, tf.TensorSpec([4, 5, 6])
    return ops.xla_while([0, x], traced(lambda i, x: i < 3, *specs), traced(lambda i, x: (i + 1, x * 2), *specs))


NHWC, NCHW = ([0, 3, 1, 2], [3, 2, 0, 1], [0, 3, 1, 2]), ([0, 1, 2, 3],) * 3
POOL = {"window_dimensions": [1, 3, 2], "window_strides": [2, 2, 1], "padding": [[0, 0], [1, 2], [0, -1]]}
CASES = [
    convolution(random(2, 7, 6, 3), random(3, 2, 3, 4), NHWC, strides=[2, 1], pads=[[1, 2], [0, -1]], version=1),
    convolution(
        random(2, 4, 7, 6), random(6, 2, 2, 3), NCHW, strides=[2, 1], pads=[[0, 0]] * 2, rates=[2, 1], groups=2
    ),
    convolution(random(1, 4, 3, 2), random(3, 3, 2, 2), NHWC, strides=[1, 1], pads=[[2, 1], [1, 2]], spreads=[2, 3]),
    convolution(random(7, 2, 3), random(4, 2, 3), ([1, 2, 0], [0, 2, 1], [2, 0, 1]), strides=[2], pads=[[1, 0]]),
    convolution(random(1, 2, 4, 3, 4), random(3, 2, 2, 2, 2), (range(5),) * 3, strides=[1, 1, 2], pads=[[1, 0]] * 3),
    dot(CUBE, random(6, 4, 3), ([2], [0]), ([0], [1])),
    dot(CUBE, random(6, 5), ([1, 2], [1, 0]), version=1),
    dot(*[random(3, 3, dtype=np.int8, low=-99, high=99)] * 2, ([1], [0]), preferred_element_type=np.int32),
    compiled("XlaEinsum", lambda x, y: xla.einsum(x, y, "abc,cd->dba"), CUBE, random(6, 2)),
    *(
        compiled("XlaDynamicSlice", lambda x, i: xla.dynamic_slice(x, i, [2, 5, 3]), CUBE, fed(starts))
        for starts in ([1, 0, 2], [9, 1, -3])
    ),
    *(
        compiled("XlaDynamicUpdateSlice", xla.dynamic_update_slice, CUBE, random(2, 5, 1), fed(starts, np.int64))
        for starts in ([1, 0, 2], [9, 1, -3])
    ),
    compiled("XlaPad", lambda x: xla.pad(x, 7.0, [1, -2, 0], [0, 1, -3], [0, 1, 2]), CUBE),
    compiled("XlaBroadcastHelper", lambda x, y: ops.xla_broadcast_helper(x, y, [1]), CUBE, random(5)),
    compiled(
        "XlaOptimizationBarrier XlaSharding", lambda x: ops.xla_sharding(xla.optimization_barrier(x, -x)[1]), CUBE
    ),
    compiled("XlaSetBound", lambda x: ops.xla_set_bound(x, 9), fed(3)),
    gather(indices(3, 2, 1), [1, 5, 6], [2, 3], [0], [0], 2),
    gather(indices(7), [4, 1, 3], [0, 2], [1], [1], 1),
    gather(indices(2, 3, 4, dtype=np.int64), [2, 4, 3], [0, 2, 4], [], [2, 0], 0),
    gather(indices(3), [1, 1, 1], [], [0, 1, 2], [0, 1, 2], 0),
    *(
        scatter(combine, indices(6, 2), random(6, 2, 3), [1, 2], [0], [0, 2], 1)
        for combine in (tf.add, tf.multiply, tf.minimum, tf.maximum)
    ),
    scatter(lambda old, new: new, fed([4, 9, 0]), random(4, 3, 6), [0, 2], [1], [1], 1),
    *(
        compiled("XlaReduce", lambda x, f=f, first=first: xla.reduce(x, first, [0, 2], traced(f)), CUBE)
        for f, first in ((tf.add, 0.0), (tf.maximum, -np.inf), (log_add, -np.inf))
    ),
    compiled("XlaVariadicReduceV2", arg_max, TIES),
    compiled("XlaVariadicReduce", lambda x: ops.xla_variadic_reduce([x], [0.0], [1], traced(tf.add)), CUBE),
    *(
        compiled(
            "XlaReduceWindow",
            lambda x, f=f, first=first, more=more: xla.reduce_window(x, first, traced(f), **POOL, **more),
            CUBE,
        )
        for f, first in ((tf.add, 0.0), (tf.maximum, -np.inf), (log_add, -np.inf))
        for more in ({}, {"base_dilations": [1, 2, 1], "window_dilations": [1, 1, 2]})
    ),
    *(compiled("XlaVariadicSort", lambda x, axis=axis: sorted_with_places(x, axis), TIES) for axis in (0, 1)),
    compiled("XlaSort", xla.sort, TIES),
    compiled("XlaKeyValueSort", xla.key_value_sort, random(3, 11), TIES),
    compiled("XlaSvd", lambda x: xla.svd(x, 100, 1e-7)[0], random(2, 4, 3)),
    compiled("XlaSelfAdjointEig", lambda x: xla.self_adjoint_eig(x, False, 100, 1e-7)[0], random(2, 4, 4)),
    compiled("While", counted, CUBE),
]


@each(CASES)
def test_matches_tensorflow(case):
    check(case)
