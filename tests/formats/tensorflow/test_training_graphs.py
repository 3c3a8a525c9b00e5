"""What TensorFlow 1 leaves after training: checkpoints with their graphs, one-file ones, and half-frozen graphs."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import modelport
from modelport import FormatError
from modelport.formats.tensorflow import messages
from modelport.formats.tensorflow.table import UINT32, write_table
from modelport.graph.checksums import checksum
from support.tensorflow_models import assert_same_results, floats, run_in_tensorflow, session, v1

X = floats(2, 3)
VERSIONS = [v1.train.SaverDef.V1, v1.train.SaverDef.V2]


def train(folder, *, predicts=True, use_resource=False, **saver):
    """Takes one step of Adam, saves, and gives the prediction's name and value."""
    with session() as opened:
        x, labels = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.float32, [None, 2], "labels")
        kernel = v1.get_variable("kernel", [3, 2], use_resource=use_resource, partitioner=v1.fixed_size_partitioner(2))
        logits = tf.add(
            x @ tf.convert_to_tensor(kernel), v1.get_variable("bias", [2], use_resource=use_resource), "logits"
        )
        if predicts:
            y, loss = tf.nn.softmax(logits, name="y"), tf.nn.softmax_cross_entropy_with_logits(labels, logits)
        else:
            y, loss = logits, (logits - labels) ** 2
        v1.summary.histogram("seen", y)
        step = v1.train.AdamOptimizer(0.5).minimize(tf.reduce_mean(loss), v1.train.get_or_create_global_step())
        opened.run(v1.global_variables_initializer())
        opened.run(step, {x: X, labels: np.eye(2)})
        v1.train.Saver(**saver).save(opened, str(folder / "model.ckpt"))
        return {y.op.name: opened.run(y, {x: X})}


@pytest.mark.parametrize("predicts", [True, False])
@pytest.mark.parametrize("use_resource", [True, False])
def test_a_checkpoint_with_its_graph_runs_and_converts(tmp_path, predicts, use_resource):
    expected = train(tmp_path, predicts=predicts, use_resource=use_resource)
    model = modelport.load(tmp_path)
    assert (model.format, list(model.signatures["serving_default"].inputs)) == ("checkpoint", ["x"])
    assert_same_results(model.run(X), expected)
    assert modelport.check(tmp_path).ok
    model.save(tmp_path / "saved", "savedmodel")
    assert_same_results(run_in_tensorflow(tmp_path / "saved", {"x": X}), expected)
    model.save(tmp_path / "m.onnx")
    (result,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": X})
    assert_same_results(dict.fromkeys(expected, result), expected)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("sharded", [True, False])
@pytest.mark.parametrize("name", ["", "checkpoint", "model.ckpt", "model.ckpt.meta"])
def test_every_version_opens_by_every_name(tmp_path, version, sharded, name):
    expected = train(tmp_path, write_version=version, sharded=sharded)
    assert_same_results(modelport.load(tmp_path / name).run(X), expected)


def test_a_damaged_graph_leaves_the_variables(tmp_path):
    train(tmp_path)
    meta = tmp_path / "model.ckpt.meta"
    meta.write_bytes(meta.read_bytes()[:999])
    model = modelport.load(tmp_path)
    assert model.weights["bias"].shape == (2,)
    with pytest.raises(modelport.ModelportError, match="cut short"):
        model.run(X)
    with pytest.raises(FormatError, match="cut short"):
        modelport.load(meta)


def test_one_file_checkpoints_of_every_type(tmp_path):
    types = "float16 float32 float64 int8 uint8 int16 int32 int64 bool complex64".split()  # noqa: SIM905
    arrays = {name: (floats(2, 3) * 9).astype(name) for name in types}
    arrays |= {"text": np.array([b"a", b"\0\xff"], object), "scalar": np.array(b"one", object), "none": floats(0, 2)}
    path = tmp_path / "old.ckpt"
    tf.raw_ops.Save(filename=str(path), tensor_names=list(arrays), data=list(arrays.values()))
    assert_same_results(dict(modelport.load_weights(path)), arrays, tolerance=0)
    assert type(modelport.load_weights(path)["scalar"].item()) is bytes
    path.write_bytes(b"\1" + path.read_bytes()[1:])
    with pytest.raises(FormatError, match="checksum"):
        modelport.load(path)


def test_big_endian_strings(tmp_path):
    lengths = np.array([2, 3], ">u4")
    mark = checksum(lengths.data).to_bytes(UINT32.size, "big")
    data = b"\2\3" + mark + b"abcde"
    entry = messages.new("BundleEntry", dtype="DT_STRING", size=len(data), crc32c=checksum(lengths.data, data[2:]))
    entry.shape.dim.add(size=2)
    header = messages.new("BundleHeader", num_shards=1, endianness=1, version={"producer": 1})
    table = [(b"", header.SerializeToString()), (b"words", entry.SerializeToString())]
    (tmp_path / "m.index").write_bytes(write_table(table))
    (tmp_path / "m.data-00000-of-00001").write_bytes(data)
    expected = tf.train.load_checkpoint(str(tmp_path / "m")).get_tensor("words")
    assert modelport.load_weights(tmp_path / "m")["words"].tolist() == expected.tolist() == [b"ab", b"cde"]


def frozen_by_hand(opened, path):
    """As old `freeze_graph` did it: variables become constants, and nothing else changes."""
    opened.run(v1.global_variables_initializer())
    graph = v1.graph_util.extract_sub_graph(opened.graph.as_graph_def(), ["y"])
    values = {variable.op.name: opened.run(variable) for variable in v1.global_variables()}
    for node in graph.node:
        if node.name in values:
            node.op, _ = "Const", node.ClearField("attr")
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values[node.name]))
            node.attr["dtype"].type = tf.float32.as_datatype_enum
    path.write_bytes(graph.SerializeToString())
    return modelport.load(path)


@pytest.mark.parametrize("use_resource", [True, False])
@pytest.mark.parametrize("assign", [v1.assign, v1.assign_add, v1.assign_sub])
def test_a_constant_that_every_run_assigns_is_a_variable_again(tmp_path, use_resource, assign):
    with session() as opened:
        x, total = v1.placeholder(tf.float32, [2, 3], "x"), v1.Variable(floats(2, 3, seed=1), use_resource=use_resource)
        with tf.control_dependencies([assign(total, x)]):
            y = tf.multiply(total.read_value(), x, name="y")
        model = frozen_by_hand(opened, tmp_path / "g.pb")
        for _ in range(2):
            assert_same_results(model.run(X), {"y": opened.run(y, {x: X})})


def test_updates_in_a_training_branch_are_dropped(tmp_path):
    v1.disable_control_flow_v2()
    try:
        with session() as opened:
            x, training = v1.placeholder(tf.float32, [2, 3], "x"), v1.placeholder(tf.bool, [], "training")
            mean = v1.Variable(floats(3), use_resource=False)

            def learn():
                with tf.control_dependencies([v1.assign_sub(mean, mean - x[0])]):
                    return tf.identity(x[0])

            y = tf.subtract(x, tf.cond(training, learn, lambda: mean * 1), "y")
            model = frozen_by_hand(opened, tmp_path / "g.pb")
            expected = {flag: {"y": opened.run(y, {x: X, training: flag})} for flag in (False, True)}
    finally:
        v1.enable_control_flow_v2()
    for flag in (False, True, False):
        assert_same_results(model.run({"x": X, "training": flag}), expected[flag])
