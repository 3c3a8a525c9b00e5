"""Each builtin op against LiteRT: in files from TensorFlow's converter, or assembled where it makes no such op."""

import struct

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import modelport
from modelport.formats.tflite.read.registry import translators
from modelport.formats.tflite.schema import model_schema
from support.tflite_models import (
    Slot,
    assemble,
    assert_as_litert,
    assert_close,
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

raw, nn = tf.raw_ops, tf.nn
X, Y, POSITIVE = noise(2, 3, 4, low=-3, high=3), noise(3, 1, seed=1), noise(2, 3, 4, low=0.1, high=3)
IMAGE, VOLUME = noise(2, 8, 6, 4), noise(1, 4, 5, 6, 2)
INTS, DIVISORS = noise(2, 3, 4, low=-9, high=9, dtype=np.int32), np.int32([3, -2, 5, -4])
FLAGS, IDS = X > 0, np.int32([2, 0, 2])
CORNERS = noise(30, 2, low=0, high=1)
BOXES, SCORES = np.hstack([CORNERS, CORNERS + 0.3]), noise(30, low=0, high=1)
ACTIVATIONS = schema.ActivationFunctionType


def kernel(*shape):
    return noise(*shape, seed=7)


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def convolutions(x):
    return [
        nn.relu6(nn.conv2d(x, kernel(3, 2, 4, 5), [2, 1], "SAME") + kernel(5)),
        nn.conv2d(x, kernel(2, 2, 4, 3), 1, "VALID", dilations=[2, 3]),
        nn.conv2d(x, kernel(3, 3, 2, 6), 1, "SAME"),
        nn.relu(nn.depthwise_conv2d(x, kernel(3, 3, 4, 2), [1, 2, 2, 1], "SAME")),
        nn.depthwise_conv2d(x, kernel(2, 2, 4, 1), [1] * 4, "VALID", dilations=[2, 2]),
        nn.conv2d_transpose(x, kernel(3, 3, 2, 4), [2, 15, 12, 2], 2, "SAME") + kernel(2),
        nn.conv2d_transpose(x, kernel(3, 2, 2, 4), [2, 17, 7, 2], [2, 1], "VALID"),
    ]


def resizes(x):
    flags = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    ops = raw.ResizeBilinear, raw.ResizeNearestNeighbor
    return [op(images=x, size=size, **more) for op in ops for more in flags for size in ([11, 4], [16, 12])]


def loop_with_branch(x, count):
    def step(i, x):
        return i + 1, tf.cond(tf.reduce_sum(x) > 0, lambda: x - 1.5, lambda: tf.sin(x) + 1)

    return tf.while_loop(lambda i, _: i < count, step, (0, x))


def suppressions(boxes, scores, overlap):
    common = {"boxes": boxes, "scores": scores, "max_output_size": 12, "score_threshold": 0.2}
    return [
        *raw.NonMaxSuppressionV4(**common, iou_threshold=0.3, pad_to_max_output_size=True),
        *raw.NonMaxSuppressionV4(**common, iou_threshold=overlap, pad_to_max_output_size=True),
        *raw.NonMaxSuppressionV5(**common, iou_threshold=0.3, soft_nms_sigma=0.0, pad_to_max_output_size=True),
        *raw.NonMaxSuppressionV5(**common, iou_threshold=0.4, soft_nms_sigma=0.5, pad_to_max_output_size=True),
    ]


def of_unknown_size(ids):
    x = tf.fill([ids[0], 1, ids[2]], 1.5)
    return [tf.squeeze(x, 1), tf.expand_dims(x, -2), tf.shape(tf.unique(ids)[0])]


def update_slice(x, update, start):
    from tensorflow.compiler.tf2xla.python import xla

    return xla.dynamic_update_slice(x, update, start)


m = tf.math
CONVERTED = [
    ("ABS CEIL COS ELU EXP FLOOR", each(tf.abs, m.ceil, tf.cos, nn.elu, tf.exp, tf.floor), X),
    ("LOGISTIC NEG RELU RELU6 ROUND", each(tf.sigmoid, tf.negative, nn.relu, nn.relu6, tf.round), X * 3),
    (
        "SIGN SIN SQUARE TANH ZEROS_LIKE",
        each(tf.sign, tf.sin, tf.square, tf.tanh, lambda x: raw.ZerosLike(x=x[x > 0])),
        X,
    ),
    ("LOG RSQRT SQRT POW", each(m.log, m.rsqrt, tf.sqrt, lambda x: x**1.7), POSITIVE),
    ("ADD SUB MUL DIV", each(tf.add, tf.subtract, tf.multiply, tf.divide, lambda x, y: nn.relu6(x / y)), X, Y),
    ("ADD SUB MUL DIV", each(tf.add, tf.subtract, tf.multiply, lambda x, y: raw.Div(x=x, y=y)), INTS, DIVISORS),
    ("FLOOR_DIV FLOOR_MOD", each(m.floordiv, m.floormod), INTS, DIVISORS),
    ("FLOOR_DIV FLOOR_MOD", each(m.floordiv, m.floormod), X, Y),
    ("MAXIMUM MINIMUM SQUARED_DIFFERENCE", each(tf.maximum, tf.minimum, m.squared_difference), X, Y),
    ("ATAN2 ADD_N", each(tf.atan2, lambda x, y: tf.add_n([x, y, x])), X, POSITIVE - 1),
    ("EQUAL NOT_EQUAL LESS GREATER", each(tf.equal, tf.not_equal, tf.less, tf.greater), INTS, DIVISORS),
    ("LESS_EQUAL GREATER_EQUAL", each(tf.less_equal, tf.greater_equal), INTS, DIVISORS),
    ("EQUAL GATHER", lambda x: [x == b"b", tf.gather(x, [1, 1, 0])], np.array([b"a", b"b"], object)),
    ("LOGICAL_AND LOGICAL_OR LOGICAL_NOT", lambda x, y: [x & y, x | y, ~x], FLAGS, Y > 0),
    ("BITWISE_XOR RIGHT_SHIFT", lambda x, y: [x ^ y, tf.bitwise.right_shift(x, tf.abs(y))], INTS, DIVISORS),
    ("BITCAST CAST", lambda x: [tf.bitcast(x, tf.uint32), tf.cast(x, tf.int32), tf.cast(x, tf.bool)], X),
    ("SELECT SELECT_V2 WHERE", lambda c, x, y: [tf.where(c, x, -x), tf.where(c, x, y), tf.where(c)], FLAGS, X, Y),
    ("LEAKY_RELU PRELU", lambda x: [nn.leaky_relu(x, 0.3), nn.relu(x) + kernel(3, 4) * nn.relu(-x)], X),
    ("HARD_SWISH GELU", lambda x: [x * nn.relu6(x + 3) * (1 / 6), 0.5 * x * (1 + m.erf(x / 2**0.5))], X * 2),
    ("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION", each(nn.softmax, nn.log_softmax, lambda x: nn.l2_normalize(x, -1)), X),
    ("MEAN SUM REDUCE_PROD", lambda x: [m.reduce_mean(x, [0, 2], True), m.reduce_sum(x), m.reduce_prod(x, -1)], X),
    ("REDUCE_MAX REDUCE_MIN MEAN", lambda x: [m.reduce_max(x, 1), m.reduce_min(x, 0), m.reduce_mean(x, 2)], INTS),
    ("REDUCE_ALL REDUCE_ANY", lambda x: [m.reduce_all(x, 0), m.reduce_any(x, [0, 1], True)], FLAGS),
    ("ARG_MAX ARG_MIN TOPK_V2", lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), *m.top_k(x, 2)], INTS),
    ("CUMSUM", lambda x: [tf.cumsum(x, 1), tf.cumsum(x, -1, exclusive=True, reverse=True)], X),
    ("SEGMENT_SUM UNIQUE", lambda x, ids: [m.segment_sum(x, [0, 0, 1]), *tf.unique(ids, tf.int64)], Y, IDS),
    (
        "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN",
        lambda x, ids: [getattr(m, f"unsorted_segment_{how}")(x, ids, 4) for how in ("sum", "prod", "max", "min")],
        INTS[0],
        IDS,
    ),
    (
        "BUCKETIZE ONE_HOT",
        lambda x, i: [raw.Bucketize(input=x, boundaries=[-1, 0.5]), tf.one_hot(i, 4, axis=0)],
        X,
        IDS,
    ),
    ("RESHAPE TRANSPOSE TILE", lambda x: [tf.reshape(x, [4, -1]), tf.transpose(x), tf.tile(x, [1, 2, 2])], X),
    ("SQUEEZE EXPAND_DIMS SHAPE", of_unknown_size, IDS),
    ("CONCATENATION PACK UNPACK", lambda x: [tf.concat([x, -x], -2), tf.stack([x, -x], -1), *tf.unstack(x, axis=1)], X),
    ("SPLIT SPLIT_V", lambda x: [*tf.split(x, 2, -1), *tf.split(x, [1, -1], 1)], X),
    (
        "SLICE STRIDED_SLICE",
        lambda x, i: [tf.slice(x, i // 2, [1, -1, 2]), x[..., ::-2], x[1, None, :-1], x[:, i[0]]],
        X,
        IDS,
    ),
    ("PAD PADV2", lambda x: [tf.pad(x, [[0, 1], [2, 0], [1, 1]], constant_values=v) for v in (0, 2.5)], X),
    ("MIRROR_PAD", lambda x: [tf.pad(x, [[0, 1], [2, 0], [1, 1]], mode) for mode in ("REFLECT", "SYMMETRIC")], X),
    ("REVERSE_V2 REVERSE_SEQUENCE", lambda x: [tf.reverse(x, [1]), tf.reverse_sequence(x, [3, 2], 2, 0)], X),
    (
        "GATHER GATHER_ND SCATTER_ND",
        lambda x, i: [
            tf.gather(x, i, axis=2),
            tf.gather(x[0], i, batch_dims=1),
            tf.gather_nd(x[0], i[:, None]),
            tf.scatter_nd(i[:, None], x[0], [5, 4]),
        ],
        X,
        IDS,
    ),
    ("FILL RANGE", lambda i: [tf.fill(i + 1, 2.5), tf.range(i[1], 9, i[0])], IDS),
    (
        "BROADCAST_TO BROADCAST_ARGS",
        lambda y, i: [tf.broadcast_to(y, i + np.int32([0, 3, 0])), tf.broadcast_dynamic_shape(i + 1, [3, 4, 1])],
        Y,
        IDS,
    ),
    (
        "SPARSE_TO_DENSE",
        lambda i, y: raw.SparseToDense(
            sparse_indices=i + np.int32([-1, 3, 2]), output_shape=[6], sparse_values=y[:, 0], default_value=7.0
        ),
        IDS,
        Y,
    ),
    ("MATRIX_DIAG MATRIX_SET_DIAG", lambda x: [tf.linalg.diag(x), tf.linalg.set_diag(x, x[..., 0] * 2)], X),
    ("DYNAMIC_UPDATE_SLICE", update_slice, X, X[:1, :2, :3] + 9, np.int32([1, 2, -1])),
    ("SPACE_TO_DEPTH DEPTH_TO_SPACE", lambda x: [nn.space_to_depth(x, 2), nn.depth_to_space(x, 2)], IMAGE),
    (
        "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND",
        lambda x: [tf.space_to_batch(x, [3, 2], [[1, 0], [0, 2]]), tf.batch_to_space(x, [2, 1], [[1, 0], [0, 1]])],
        IMAGE,
    ),
    ("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV", convolutions, IMAGE),
    (
        "CONV_3D CONV_3D_TRANSPOSE",
        lambda x: [
            nn.conv3d(x, kernel(2, 3, 2, 2, 3), [1, 1, 2, 3, 1], "SAME") + kernel(3),
            nn.conv3d_transpose(x, kernel(2, 3, 2, 3, 2), [1, 8, 5, 12, 3], [2, 1, 2], "SAME"),
        ],
        VOLUME,
    ),
    (
        "AVERAGE_POOL_2D MAX_POOL_2D",
        lambda x: [pool(x, [3, 2], [2, 1], p) for pool in (nn.avg_pool2d, nn.max_pool2d) for p in ("SAME", "VALID")],
        IMAGE,
    ),
    ("LOCAL_RESPONSE_NORMALIZATION", lambda x: nn.lrn(x, 1, 0.5, 2.0, 0.75), IMAGE),
    ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", resizes, IMAGE),
    (
        "FULLY_CONNECTED BATCH_MATMUL",
        lambda x: [nn.relu(x[0] @ kernel(4, 5) + kernel(5)), x @ kernel(4, 2), tf.matmul(x, x, adjoint_a=True)],
        X,
    ),
    ("RFFT2D REAL IMAG COMPLEX_ABS", lambda x: each(m.real, m.imag, tf.abs)(tf.signal.rfft2d(x, [4, 8])), X),
    ("WHILE IF", loop_with_branch, X, np.array(5, np.int32)),
    ("WHILE IF", loop_with_branch, X, np.array(0, np.int32)),
    ("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", suppressions, BOXES, SCORES, np.array(0.2, np.float32)),
]


@pytest.mark.parametrize("case", CONVERTED, ids=[f"{case[0].split()[0]}-{n}" for n, case in enumerate(CONVERTED)])
def test_converted_ops(case):
    ops, function, *inputs = case
    assert_as_litert(convert(function, *inputs), inputs, ops)


def test_an_empty_batch_gives_empty_results():
    model = modelport.load(convert(lambda x: nn.softmax(x @ kernel(4, 5)), X[0], free_batch=True))
    assert model.signatures["serving_default"].inputs["x"].shape == (None, 4)
    assert in_modelport(model, [X[0, :0]])[0].shape == (0, 5)


RANDOM = "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL"


def test_random_ops_draw_from_litert_s_distributions():
    def draw(logits):
        return [tf.random.uniform([4000]), tf.random.normal([4000]), tf.random.categorical(logits, 4000)]

    inputs = [np.log([[0.1, 0.2, 0.7]], dtype=np.float32)]
    model = modelport.load(data := convert(draw, *inputs))
    assert model.summary()["ops"].keys() >= set(RANDOM.split())
    for ours, theirs in zip(in_modelport(model, inputs), in_litert(data, inputs), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=0.1)


STATEFUL = "CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE HASHTABLE HASHTABLE_IMPORT HASHTABLE_FIND HASHTABLE_SIZE"


class Tally(tf.Module):
    def __init__(self):
        self.total = tf.Variable([1.0, 2.0])
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], np.int64([3, 5])), -1)

    @tf.function(input_signature=[tf.TensorSpec([2], tf.string, "words")])
    def add(self, words):
        before, values = self.total + 0, tf.cast(self.table.lookup(words), tf.float32)
        for _ in tf.range(2):
            self.total.assign_add(values)
        return {"before": before, "size": self.table.size()}

    @tf.function(input_signature=[tf.TensorSpec([], tf.float32, "factor")])
    def scaled(self, factor):
        return {"total": self.total * factor}


def test_variables_and_tables_are_shared_by_signatures_and_saved_as_they_stand(tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    tally = Tally()
    tf.saved_model.save(tally, tmp_path / "saved", {"add": tally.add, "scaled": tally.scaled})
    data = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")).convert()
    model, lite = modelport.load(data), Interpreter(model_content=data)
    assert model.summary()["ops"].keys() >= set(STATEFUL.split())
    calls = {"add": {"words": np.array([b"b", b"?"], object)}, "scaled": {"factor": np.array(2, np.float32)}}
    for name in ("add", "scaled", "add", "scaled"):
        ours, theirs = model.run(calls[name], signature=name), lite.get_signature_runner(name)(**calls[name])
        assert_close([ours[key] for key in theirs], theirs.values())
    model.save(tmp_path / "later.tflite", signature="scaled")
    assert modelport.load(tmp_path / "later.tflite").run(calls["scaled"])["total"].tolist() == [42, -4]
    model.reset()
    assert model.run(calls["scaled"], signature="scaled")["total"].tolist() == [2, 4]


def lstm_weights(units, outputs, *, coupled=False, peepholes=False, seed=0):
    """The 17 inputs after the data. With `outputs` other than `units` there is a projection."""
    shapes = [(units, 4)] * 4 + [(units, outputs)] * 4 + [(units,) if peepholes else None] * 3 + [(units,)] * 4
    shapes += [(outputs, units), (outputs,)] if outputs != units else [None, None]
    omitted = (0, 4, 8, 11) if coupled else ()
    return [shape and index not in omitted and noise(*shape, seed=seed + index) for index, shape in enumerate(shapes)]


def lstm(name, x, batch, outputs=5, norms=False, options=None, **kind):
    weights = [weight if isinstance(weight, np.ndarray) else None for weight in lstm_weights(5, outputs, **kind)]
    gains = [noise(5, low=0.5, high=1.5, seed=gate) if norms else None for gate in range(4)]
    inputs = [fed(x), *weights, state(batch, outputs), state(batch, 5), *gains]
    return operator(name, inputs, **{"fused_activation_function": ACTIVATIONS.TANH, **(options or {})})


def bidirectional_lstm(aux, merged):
    """With merged outputs, LiteRT finds the states of a batch only if time comes first."""
    halves = [w if isinstance(w, np.ndarray) else None for s in (0, 50) for w in lstm_weights(5, 3, seed=s)]
    extra = [noise(5, 4, seed=gate) if aux == "weighted" else None for gate in range(8)]
    inputs = [fed(X), *halves, *(state(2 + merged, n) for n in (3, 5, 3, 5)), fed(POSITIVE) if aux else None, *extra]
    options = {"fused_activation_function": ACTIVATIONS.TANH, "merge_outputs": merged, "time_major": merged}
    return operator("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [Slot() for _ in range(2 - merged)], **options)


def rnn_inputs(batch, seed=0):
    return [noise(5, 4, seed=seed), noise(5, 5, seed=seed), noise(5, seed=seed), state(batch, 5)]


def bidirectional_rnn(aux, merged):
    extra = [fed(POSITIVE) if aux else None, *(noise(5, 4, seed=s) if aux == "weighted" else None for s in (3, 4))]
    options = {"fused_activation_function": ACTIVATIONS.TANH, "merge_outputs": merged, "time_major": True}
    inputs = [fed(X), *rnn_inputs(3), *rnn_inputs(3, 1), *extra]
    return operator("BIDIRECTIONAL_SEQUENCE_RNN", inputs, [Slot() for _ in range(2 - merged)], **options)


def sparse_embedding(combiner):
    places = np.int32([[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 1, 1]])
    inputs = [fed(np.int32([1, 3, 0, 1])), places, np.int32([2, 2, 2]), np.float32([1, 2, 4, 3]), kernel(4, 3, 2)]
    return operator("EMBEDDING_LOOKUP_SPARSE", inputs, combiner=combiner)


def detector(**changes):
    options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "nms_score_threshold": 0.3}
    options |= {"nms_iou_threshold": 0.4, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0} | changes
    anchors = np.hstack([CORNERS, noise(30, 2, low=0.2, high=0.5)])
    inputs = [fed(noise(1, 30, 6)), fed(noise(1, 30, 4, low=0, high=1)), anchors]
    return operator("TFLite_Detection_PostProcess", inputs, [Slot() for _ in range(4)], flexbuffers.Dumps(options))


SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
WINDOW = {"stride_h": 2, "stride_w": 1}
ASSEMBLED = [
    lstm("LSTM", X[0], 3),
    lstm("LSTM", X[0], 3, outputs=2, peepholes=True, norms=True, options={"cell_clip": 0.4, "proj_clip": 0.5}),
    lstm(SEQUENCE, X, 2),
    lstm(SEQUENCE, X[:, :1], 2, options={"fused_activation_function": ACTIVATIONS.RELU}),
    lstm(SEQUENCE, X, 3, coupled=True, peepholes=True, options={"time_major": True, "cell_clip": 0.3}),
    lstm(SEQUENCE, X, 2, outputs=3, norms=True),
    operator(
        "LSTM",
        [fed(X[0]), state(3, 5), kernel(20, 9), kernel(20), state(3, 5)],
        [Slot() for _ in range(4)],
        kernel_type=schema.LSTMKernelType.BASIC,
        fused_activation_function=ACTIVATIONS.TANH,
    ),
    *(bidirectional_lstm(aux, merged) for aux, merged in ((None, True), ("weighted", False), ("stacked", False))),
    operator("RNN", [fed(X[0]), *rnn_inputs(3)], fused_activation_function=ACTIVATIONS.RELU6),
    operator("UNIDIRECTIONAL_SEQUENCE_RNN", [fed(X), *rnn_inputs(2)], fused_activation_function=ACTIVATIONS.TANH),
    *(bidirectional_rnn(aux, merged) for aux, merged in ((None, True), ("weighted", False), ("stacked", False))),
    operator(
        "SVDF", [fed(X[0]), kernel(6, 4), kernel(6, 5), kernel(3), state(3, 30)], rank=2, fused_activation_function=1
    ),
    operator("EMBEDDING_LOOKUP", [fed(IDS), kernel(4, 3, 2)]),
    *map(sparse_embedding, range(3)),
    operator(
        "HASHTABLE_LOOKUP",
        [fed(np.int32([4, 0, 9, -2, 11])), np.int32([-2, 4, 9]), kernel(3, 2)],
        [Slot(), Slot(dtype=np.uint8)],
    ),
    operator("L2_POOL_2D", [fed(IMAGE)], filter_height=3, filter_width=2, **WINDOW),
    operator("DEPTHWISE_CONV_2D", [fed(IMAGE), kernel(1, 3, 2, 8), kernel(8)], depth_multiplier=2, **WINDOW),
    operator("FAKE_QUANT", [fed(X)], min=-1.0, max=2.0, num_bits=4),
    operator("RELU_N1_TO_1", [fed(X)]),
    operator("RELU_0_TO_1", [fed(X)]),
    operator("GELU", [fed(X)], approximate=True),
    operator("RANK", [fed(X)], [Slot(dtype=np.int32)]),
    operator("SOFTMAX", [fed(X)], beta=0.3),
    operator("RESHAPE", [fed(X)], new_shape=[6, -1]),
    operator("SUM", [fed(X), np.int32([1, 1])], keep_dims=False),
    operator("FULLY_CONNECTED", [fed(X), kernel(5, 6), None], fused_activation_function=ACTIVATIONS.RELU_N1_TO_1),
    operator("STRIDED_SLICE", [fed(X), *np.int32([[0, 1, 1], [2, 2, 2], [1, 1, 1]])], offset=True),
    operator("STRIDED_SLICE", [fed(X), *np.int32([[1, 0, 0], [2, 3, 4], [1, 1, 1]])], begin_mask=1, shrink_axis_mask=1),
    detector(),
    detector(max_classes_per_detection=3, max_detections=4),
    detector(use_regular_nms=True, detections_per_class=2, max_detections=8),
    detector(use_regular_nms=True, nms_score_threshold=0.95, num_classes=4, max_detections=20),
]


@pytest.mark.parametrize("case", ASSEMBLED, ids=[f"{case[0]}-{n}" for n, case in enumerate(ASSEMBLED)])
def test_assembled_ops(case):
    """Three runs show that a state lasts."""
    assert_as_litert(packed(assemble(case)), inputs_of(case), runs=3)


@pytest.mark.parametrize("padding", [1, 2], ids=["same", "valid"])
def test_mediapipe_s_transposed_convolution(padding):
    weights, bias = kernel(3, 4, 3, 4), kernel(3)
    case = operator("Convolution2DTransposeBias", [fed(IMAGE), weights, bias], custom=struct.pack("<3i", padding, 3, 2))
    shape, spelled = ([2, 16, 18, 3], "SAME") if padding == 1 else ([2, 18, 18, 3], "VALID")
    expected = nn.conv2d_transpose(IMAGE, weights.transpose(1, 2, 0, 3), shape, [2, 3], spelled) + bias
    assert_close(in_modelport(modelport.load(packed(assemble(case))), [IMAGE]), [expected.numpy()])


def test_a_composite_runs_its_decomposition():
    call = operator(
        "STABLEHLO_COMPOSITE",
        [fed(X)],
        [Slot(X.shape)],
        name="my.tanh",
        composite_attributes=list(flexbuffers.Dumps({})),
        decomposition_subgraph_index=1,
    )
    assert_as_litert(packed(assemble(call, operator("TANH", [fed(X)], [Slot(X.shape)]))), [X])


def test_every_builtin_op_with_a_tensorflow_meaning_is_translated_and_tested():
    apart = f"{RANDOM} {STATEFUL} Convolution2DTransposeBias STABLEHLO_COMPOSITE DENSIFY DEQUANTIZE QUANTIZE"
    tested = {op for ops in (apart, *(case[0] for case in (*CONVERTED, *ASSEMBLED))) for op in ops.split()}
    assert translators().keys() == tested
    left = {op for op in model_schema().enums["BuiltinOperator"] if not op.startswith("STABLEHLO")} - tested
    without_kernel = {"CALL", "CONCAT_EMBEDDINGS", "CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
    assert left - without_kernel == {"DILATE", "LSH_PROJECTION", "REDUCE_WINDOW", "SKIP_GRAM"}
