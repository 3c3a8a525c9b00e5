"""A written SavedModel runs in TensorFlow on a CPU, whatever device its source was traced for."""

import numpy as np
import pytest
import tensorflow as tf
from lowering.ops import test_xla

import modelport
from modelport.formats.tensorflow.write.savedmodel import write
from support.export_cases import prepare
from support.ops import assert_same, each
from support.tensorflow_models import assert_same_results, floats, run_in_tensorflow, save_tf2

raw = tf.raw_ops
IMAGE, VOLUME = floats(2, 4, 6, 6), floats(1, 4, 5, 5, 5)
FIRST, FIRST_3D = {"data_format": "NCHW", "padding": "SAME"}, {"data_format": "NCDHW", "padding": "SAME"}
POOL, POOL_3D = ({"ksize": [1, 1, *[2] * rank], "strides": [1, 1, *[2] * rank]} for rank in (2, 3))
DILATED = {"strides": [1] * 4, "dilations": [1, 1, 2, 3], **FIRST}
FUNCTIONS = {
    "conv": lambda x: raw.BiasAdd(
        value=raw.Conv2D(input=x, filter=floats(3, 2, 2, 6), **DILATED), bias=floats(6), data_format="NCHW"
    ),
    "groups and a bias": lambda x: tf.nn.bias_add(tf.nn.conv2d(x, floats(3, 3, 1, 6), 1, "SAME"), floats(6)),
    "depthwise": lambda x: raw.DepthwiseConv2dNative(input=x, filter=floats(3, 2, 4, 2), **DILATED),
    "transposed": lambda x: raw.Conv2DBackpropInput(
        input_sizes=[2, 3, 6, 6], filter=floats(2, 2, 3, 4), out_backprop=x, **DILATED
    ),
    "pools": lambda x: raw.MaxPool(input=x, **POOL, **FIRST) + raw.AvgPool(value=x, **POOL, **FIRST),
    "pool with inputs": lambda x: raw.MaxPoolV2(input=x, **POOL, **FIRST),
    "blocks": lambda x: [op(x, 2, data_format="NCHW") for op in (tf.nn.depth_to_space, tf.nn.space_to_depth)],
    "batch norm": lambda x: tf.compat.v1.nn.fused_batch_norm(x, floats(4), floats(4), data_format="NCHW")[0],
    "grouped 3D": lambda x: raw.Conv3D(
        input=x, filter=floats(2, 2, 2, 1, 8), strides=[1] * 5, dilations=[1, 1, 2, 1, 2], **FIRST_3D
    ),
    "pools 3D": lambda x: raw.MaxPool3D(input=x, **POOL_3D, **FIRST_3D) + raw.AvgPool3D(input=x, **POOL_3D, **FIRST_3D),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_layouts_and_kernels_of_other_devices(tmp_path, name):
    x = VOLUME if "3D" in name else IMAGE
    compiled = tf.function(FUNCTIONS[name], jit_compile=True)
    source = save_tf2(tmp_path / "m", lambda x: compiled(x), tf.TensorSpec(x.shape, name="x"))
    modelport.load(source).save(tmp_path / "copy", "savedmodel")
    assert_same_results(run_in_tensorflow(tmp_path / "copy", {"x": x}), run_in_tensorflow(source, {"x": x}))


@each(test_xla.CASES)
def test_xla_ops(tmp_path, case):
    try:
        inputs, expected = prepare(case, tmp_path / "m", write=write)
    except modelport.UnsupportedError as error:
        assert "unknown size" in str(error)  # The first axis is left free, and these work along it.
        return
    for key, result in run_in_tensorflow(tmp_path / "m", inputs).items():
        assert_same(result, expected[key])


def test_a_switch_with_many_branches(tmp_path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def function(index, x):
        return tf.switch_case(index, [lambda: x + 1, lambda: x * x, lambda: -x, lambda: x / 2])

    traced = tf.function(function).get_concrete_function(tf.TensorSpec([], tf.int32), tf.TensorSpec([2]))
    graph = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    assert "_SwitchN" in {node.op for node in graph.node}
    (tmp_path / "g.pb").write_bytes(graph.SerializeToString())
    modelport.load(tmp_path / "g.pb").save(tmp_path / "copy", "savedmodel")
    for index in np.arange(-1, 5, dtype=np.int32):
        (result,) = run_in_tensorflow(tmp_path / "copy", {"index": index, "x": floats(2)}).values()
        assert_same(result, traced(tf.constant(index), tf.constant(floats(2))).numpy())
