"""Each case is written as a TF.js model. Real TF.js, and modelport reading it back, must give TensorFlow's results."""

import json

import numpy as np
import pytest
import tensorflow as tf

import modelport
from modelport import UnsupportedError
from modelport.formats.export.rules import simpler_ops
from support.export_cases import prepare
from support.ops import assert_same, case, fed, graph_case, random
from support.tfjs_runner import as_tfjs_holds, job, run_jobs

v1 = tf.compat.v1
X, Y, IMAGE, VOLUME = random(3, 4), random(3, 4, seed=1), random(2, 7, 6, 4), random(1, 4, 5, 3, 2)
SIGNED, DIVISORS = fed([7, -7, 7, -7, 0, 2**24 - 1, -6]), fed([2, 2, -2, -2, 3, -1, 3])
WITH_ZEROS, POSITIVE = fed([0.0, 2.0, 0.0]), fed([0.0, 3.0, 5.0])
GAPPY = fed(np.where(IMAGE.array > 1, np.nan, IMAGE.array))
WORDS = fed([["cat", "dog"], ["émeu", "cat"]])
BOXES = {
    "boxes": fed([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, 5, 1, 6.0]]),
    "scores": fed([0.9, 0.8, 0.5]),
    "max_output_size": 4,
}


def weights(*shape, seed=2, **bounds):
    return random(*shape, seed=seed, **bounds).array


def conv(op, x=IMAGE, kernel=(3, 2, 4, 6), **attrs):
    attrs = {"strides": [1] * x.array.ndim, "padding": "SAME", **attrs}
    return case(op, input=x, filter=weights(*kernel), **attrs)


def channels_first(op, channels_last, x=IMAGE):
    rank = x.array.ndim
    order = [0, rank - 1, *range(1, rank - 1)]
    layout = {"data_format": "NCHW" if rank == 4 else "NCDHW"}

    def arranged(values):
        return [values[axis] for axis in order]

    written = graph_case(op, lambda x: channels_last(tf.transpose(x, order), arranged, layout), x=x)
    return written, graph_case(op, lambda x: tf.transpose(channels_last(x, list, {}), order), x=x)


def group_by_group(x):
    groups = zip(tf.split(x, 2, -1), np.split(weights(2, 2, 2, 1, 4), 2, -1), strict=True)
    return tf.concat([tf.nn.conv3d(part, kernel, [1] * 5, "SAME") for part, kernel in groups], -1)


def batch_norm(op, x=IMAGE, channels=4, **attrs):
    moments = {"mean": weights(channels), "variance": weights(channels, low=0.1)}
    parameters = {"scale": weights(channels, seed=3), "offset": weights(channels, seed=4), **moments}
    return graph_case(op, lambda x: getattr(tf.raw_ops, op)(x=x, **parameters, **attrs)[0], x=x)


def einsum(equation, *shapes):
    return case("Einsum", inputs=[random(*shape, seed=seed) for seed, shape in enumerate(shapes)], equation=equation)


def through_complex(op, function):
    def build(x, y):
        result = function(tf.complex(x, y))
        return [tf.math.real(result), tf.math.imag(result)] if result.dtype.is_complex else result

    return graph_case(op, build, x=random(2, 1, 3, 5), y=random(2, 1, 3, 5, seed=1))


def spectrum(x, length):
    result = tf.raw_ops.RFFT(input=x, fft_length=[length])
    return tf.math.real(result), tf.math.imag(result)


def lookup(keys, known, values, default):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(known, values), default)
    return table.lookup(keys), table.size()


def recurrence(x):
    kernel = tf.constant(weights(4, 4))
    return tf.scan(lambda state, row: tf.tanh(tf.matmul(state, kernel) + row), x, tf.zeros([1, 4]))


def nested_stores(x):
    """An inner loop, and a branch in it, write to the outer loop's list."""

    def store(row, column, cells):
        index, value = row * 4 + column, x[row, column]
        return tf.cond(value > 0, lambda: cells.write(index, value * 2), lambda: cells.write(index, -value))

    def inner(row, cells):
        return row + 1, tf.while_loop(lambda i, _: i < 4, lambda i, c: (i + 1, store(row, i, c)), (0, cells))[1]

    return tf.while_loop(lambda row, _: row < 3, inner, (0, tf.TensorArray(tf.float32, 12)))[1].stack()


def with_frames(build):
    def built(**arguments):
        v1.disable_control_flow_v2()
        try:
            return build(**arguments)
        finally:
            v1.enable_control_flow_v2()

    return built


def choice(x, index):
    return tf.switch_case(index, [lambda: x + 1, lambda: tf.nn.softsign(x), lambda: x * 3])


def shared_by_two(x):
    y = tf.nn.conv2d(x, weights(1, 1, 4, 4), 1, "SAME")
    return tf.nn.relu(y + weights(4)), y


def fused(op, activation):
    def build(x):
        if op == "MatMul":
            y = tf.matmul(tf.reshape(x, [-1, 4]), weights(8, 4), transpose_b=True)
        elif op == "Conv2D":
            y = tf.nn.conv2d(x, weights(3, 3, 4, 8), 2, "SAME")
        else:
            y = tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1] * 4, "VALID")
        y = tf.nn.bias_add(y, weights(8))
        if op != "MatMul":
            y = v1.nn.fused_batch_norm(y, *(weights(8, seed=n, low=0.1) for n in range(4)), is_training=False)[0]
        return activation(weights(8, seed=5) * (y - 0.5))

    return graph_case(op, build, x=IMAGE)


def prelu(x):
    return tf.nn.relu(x) + -tf.constant(weights(1, 8)) * tf.nn.relu(-x)


FUSED = [
    fused(op, activation)
    for op in ("Conv2D", "DepthwiseConv2dNative", "MatMul")
    for activation in (tf.identity, tf.nn.relu, tf.nn.relu6, prelu, lambda x: tf.nn.leaky_relu(x, 0.3))
]
SEGMENTS = {"data": X, "indices": fed([2, 0, 1, 1]), "segment_ids": fed([0, 0, 2, 2])}
CASES = [
    *FUSED,
    graph_case("Conv2D", shared_by_two, x=IMAGE),
    # Ops that TF.js lacks
    *(case(op, x=X) for op in ("Erfc", "Inv", "Rint")),
    *(case(op, x=WITH_ZEROS, y=POSITIVE) for op in ("Xdivy", "Xlogy", "Xlog1py", "ApproximateEqual")),
    case("MulNoNan", x=fed([np.inf, 2]), y=fed([0.0, 3])),
    case("Softsign", features=X),
    case("L2Loss", t=X),
    graph_case("AccumulateNV2", lambda x, y: tf.raw_ops.AccumulateNV2(inputs=[x, y], shape=[3, 4]), x=X, y=Y),
    case("BiasAddV1", value=X, bias=weights(4)),
    case("BatchMatMulV3", x=random(2, 3, 4), y=random(2, 5, 4), adj_y=True, Tout=tf.float32),
    case("Empty", shape=fed([2, 3]), dtype=tf.float32, init=True),
    case("Bucketize", input=X, boundaries=[-1.0, 0.0, float(X.array[0, 0]) if X.array[0, 0] > 0 else 1.5]),
    case("InvertPermutation", x=fed([2, 0, 3, 1])),
    case("MatrixDiag", diagonal=X),
    *(
        case(op, diagonal=X, k=0, num_rows=-1, num_cols=-1, padding_value=9.0)
        for op in ("MatrixDiagV2", "MatrixDiagV3")
    ),
    case("ReverseSequence", input=random(4, 2, 3), seq_lengths=fed([3, 0, 4], np.int64), seq_dim=0, batch_dim=2),
    case("Roll", input=X, shift=fed([1, -6]), axis=[0, -1]),
    case("SpaceToDepth", input=random(2, 4, 6, 3), block_size=2),
    case("SpaceToBatch", input=IMAGE, paddings=[[1, 0], [0, 0]], block_size=2),
    case("BatchToSpace", input=random(4, 2, 3, 1), crops=[[1, 0], [0, 2]], block_size=2),
    *(
        case("ExtractImagePatches", images=GAPPY, ksizes=[1, 3, 2, 1], strides=steps, rates=[1, 1, 2, 1], padding=kind)
        for kind in ("SAME", "VALID")
        for steps in ([1, 1, 1, 1], [1, 2, 4, 1])
    ),
    case(
        "ExtractImagePatches",
        images=IMAGE,
        ksizes=[1, 2, 3, 1],
        strides=[1, 2, 1, 1],
        rates=[1, 2, 1, 1],
        padding="SAME",
    ),
    case("MaxPoolV2", input=IMAGE, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="SAME"),
    case("NonMaxSuppression", **BOXES, iou_threshold=0.5),
    *(case(op, tensor=X, indices=fed([[2], [0], [2]]), updates=Y) for op in ("TensorScatterAdd", "TensorScatterSub")),
    case("UnsortedSegmentSum", data=random(2, 2, 3), segment_ids=fed([[3, -1], [0, 3]]), num_segments=5),
    *(case(op, data=X, segment_ids=fed([0, 2, 2])) for op in ("SegmentSum", "SegmentMean")),
    case("SparseSegmentSqrtN", **SEGMENTS),
    *(case(f"SparseSegment{kind}WithNumSegments", **SEGMENTS, num_segments=4) for kind in ("Sum", "Mean", "SqrtN")),
    case("DynamicPartition", data=X, partitions=fed([1, 0, 1]), num_partitions=2),
    case("DynamicStitch", indices=[fed([0, 3, 1]), fed([1, 2, 4])], data=[X, Y]),
    case("ParallelDynamicStitch", indices=[fed([0, 3, 5]), fed([1, 2, 4])], data=[X, Y]),
    through_complex("Angle", tf.math.angle),
    through_complex("Conj", tf.math.conj),
    case("FakeQuantWithMinMaxArgs", inputs=X, min=-1.1, max=0.7, num_bits=4),
    case("FakeQuantWithMinMaxVars", inputs=X, min=fed(0.2), max=fed(1.5), narrow_range=True),
    case("FakeQuantWithMinMaxVarsPerChannel", inputs=X, min=[-1.0, -2, -0.3, 0], max=[1.1, 0, 0.6, 0]),
    einsum("abc,cde->abde", (2, 3, 4), (4, 2, 5)),
    einsum("aecd,abcd->acbe", (2, 3, 2, 4), (2, 5, 2, 4)),
    einsum("...Aa,...aB->...BA", (2, 1, 3, 4), (5, 4, 2)),
    einsum("ab,cd->da", (2, 3), (4, 5)),
    einsum("abc->ca", (2, 3, 4)),
    # Convolutions and pools
    conv("Conv2D", kernel=(3, 2, 2, 6)),
    conv("Conv2D", kernel=(3, 2, 1, 8), strides=[1, 2, 1, 1]),
    conv("Conv2D", padding="EXPLICIT", explicit_paddings=[0, 0, 2, 0, 1, 3, 0, 0]),
    conv("Conv2D", strides=[1, 2, 2, 1], dilations=[1, 2, 3, 1]),
    conv("DepthwiseConv2dNative", padding="EXPLICIT", explicit_paddings=[0, 0, 2, 0, 1, 3, 0, 0]),
    conv("Conv3D", VOLUME, (2, 3, 1, 2, 3), strides=[1, 2, 1, 1, 1]),
    conv("Conv3D", VOLUME, (1, 3, 1, 2, 3), strides=[1, 2, 2, 2, 1]),
    case(
        "MaxPool",
        input=IMAGE,
        ksize=[1, 3, 3, 1],
        strides=[1, 2, 2, 1],
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 2, 1, 0, 1, 0, 0],
    ),
    case("MaxPool3D", input=fed(np.abs(VOLUME.array)), ksize=[1, 1, 2, 1, 1], strides=[1, 2, 2, 2, 1], padding="SAME"),
    *(
        case("Conv2DBackpropInput", input_sizes=[2, *sizes, 3], filter=weights(3, 2, 3, 4), out_backprop=IMAGE, **attrs)
        for sizes, attrs in [
            ((13, 12), {"strides": [1, 2, 2, 1], "padding": "SAME"}),
            ((12, 11), {"strides": [1, 2, 2, 1], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 1, 0, 0]}),
        ]
    ),
    *(
        case(
            "Conv3DBackpropInputV2",
            input_sizes=[1, *sizes, 3],
            filter=weights(3, 2, 1, 3, 2),
            out_backprop=VOLUME,
            strides=[1, 2, 1, 3, 1],
            padding=padding,
        )
        for sizes, padding in [((8, 5, 8), "SAME"), ((10, 6, 7), "VALID")]
    ),
    case("BiasAdd", value=IMAGE, bias=weights(7), data_format="NCHW"),
    batch_norm("FusedBatchNorm", is_training=False),
    batch_norm("FusedBatchNormV2", is_training=True),
    batch_norm("FusedBatchNormV3", channels=7, is_training=True, data_format="NCHW", epsilon=0.01),
    batch_norm("FusedBatchNormV3", VOLUME, is_training=False, data_format="NCDHW"),
    # Ops that TF.js computes otherwise
    *(case(op, x=SIGNED, y=DIVISORS) for op in ("Div", "Mod", "TruncateDiv", "TruncateMod", "FloorDiv", "FloorMod")),
    *(case(op, x=X, y=Y) for op in ("Mod", "TruncateDiv", "FloorDiv", "FloorMod", "RealDiv")),
    case("Mean", input=fed([200, 250, 3], np.uint8), axis=0),
    case("EuclideanNorm", input=IMAGE, axis=[0, 1, -1], keep_dims=True),
    *(case(op, x=IMAGE, axis=axis, exclusive=True) for op in ("Cumsum", "Cumprod") for axis in (-1, -3)),
    *(
        case("MatrixBandPart", input=random(2, 3, 4), num_lower=fed(low), num_upper=high)
        for low, high in [(-1, 0), (0, 2)]
    ),
    case("DenseBincount", input=fed([1, 1, 3]), size=4, weights=np.float32([]), binary_output=True),
    graph_case("StridedSlice", lambda x: (x[1, None, ::-2, ..., None, -2], x[..., 1::2, 0], x[None, ::2]), x=IMAGE),
    case("NonMaxSuppressionV3", **BOXES, iou_threshold=0.0, score_threshold=0.1),
    case("NonMaxSuppressionV4", **BOXES, iou_threshold=0.5, score_threshold=0.1, pad_to_max_output_size=True),
    case("NonMaxSuppressionV5", **BOXES, iou_threshold=fed(0.5), score_threshold=0.1, soft_nms_sigma=0.5),
    case(
        "Conv2DBackpropInput",
        input_sizes=[13, 12],
        filter=weights(3, 2, 3, 4),
        out_backprop=IMAGE,
        strides=[1, 2, 2, 1],
        padding="SAME",
    ),
    graph_case("TensorListReserve", lambda n: tf.TensorArray(tf.float32, n).write(0, 1.0).size(), n=fed(3)),
    case("Abs", x=fed([-(2**30) - 1, 4])),
    case("Mean", input=fed([[-7, 2], [3, 4]]), axis=[1], keep_dims=True),
    *(case(op, input=X, axis=np.int32([])) for op in ("Max", "Min", "Mean", "Prod", "Sum")),
    *(case(op, input=random(2, 3, dtype=bool), axis=np.int32([])) for op in ("All", "Any")),
    case("Select", condition=fed([True, False, True]), x=random(3, 3), y=random(3, 3, seed=1)),
    case("ClipByValue", t=X, clip_value_min=weights(3, 4, high=0), clip_value_max=weights(3, 4, low=0)),
    case("ClipByValue", t=X, clip_value_min=-0.5, clip_value_max=1.0),
    case("OneHot", indices=fed([[0, 2, -1], [3, 1, 1]]), depth=3, on_value=1.0, off_value=0.0),
    case("OneHot", indices=fed([[0, 2, -1], [3, 1, 1]], np.int64), depth=1, on_value=5, off_value=-1, axis=1),
    case("BatchMatMul", x=random(2, 3, 4), y=random(2, 4, 5)),
    case("BatchMatMulV2", x=random(2, 1, 3, 4), y=random(2, 3, 4, 5)),
    case("Gather", params=np.array(["a", "b", "c"], object), indices=fed([[2, 0]])),
    case("GatherV2", params=WORDS, indices=fed(1), axis=0),
    case("GatherV2", params=X, indices=fed([[1], [3], [0]]), axis=1, batch_dims=-1),
    case("GatherV2", params=IMAGE, indices=random(2, 5, 2, dtype=np.int32, low=0, high=6), axis=2, batch_dims=1),
    case("StridedSlice", input=X, begin=np.int64([1]), end=np.int64([2**63 - 1]), strides=np.int64([1])),
    case("Pad", input=fed(1.5), paddings=np.zeros((0, 2), np.int32)),
    case("PadV2", input=X, paddings=[[1, 0], [0, 2]], constant_values=7.0),
    case("MirrorPad", input=X, paddings=[[1, 0], [0, 2]], mode="REFLECT"),
    case("ShapeN", input=[X, IMAGE]),
    case("Range", start=fed(1000.0), limit=fed(1300.0), delta=fed(0.125)),
    case(
        "NonMaxSuppressionV5",
        **BOXES,
        iou_threshold=0.5,
        score_threshold=0.1,
        soft_nms_sigma=0.0,
        pad_to_max_output_size=True,
    ),
    *(graph_case("RFFT", spectrum, x=random(2, 8), length=length) for length in (4, 8)),
    *(through_complex("IRFFT", lambda z, n=n: tf.raw_ops.IRFFT(input=z, fft_length=[n])) for n in (8, 7)),
    # Narrow types
    *(case("Cast", x=fed([300, -129, 70000, 5]), DstT=dtype) for dtype in (tf.uint8, tf.int8, tf.int16, tf.uint16)),
    *(
        case("Cast", x=fed([0.1, -2049, 1e-6, 0, 70000, np.inf, 1 + 2**-8]), DstT=dtype)
        for dtype in (tf.float16, tf.bfloat16)
    ),
    *(case(op, x=fed([200, 3], np.uint8), y=fed([100, 9], np.uint8)) for op in ("Add", "AddV2", "Sub", "Mul")),
    case("Sum", input=fed([100, 100], np.int8), axis=0),
    # Text and tables
    graph_case("LookupTableFindV2", lookup, keys=WORDS, known=("émeu", "dog"), values=np.int64([5, 6]), default=-1),
    graph_case(
        "LookupTableFindV2", lookup, keys=fed([2, 9], np.int64), known=np.int64([2]), values=("two",), default="?"
    ),
    graph_case("LookupTableFindV2", lookup, keys=fed([], np.int64), known=np.int64([2]), values=(0.5,), default=0.0),
    case("StringToHashBucketFast", input=WORDS, num_buckets=1000),
    case("StringSplit", input=fed(["a b", "c"]), delimiter=" "),
    case("StaticRegexReplace", input=WORDS, pattern="[ao]+", rewrite="_"),
    graph_case("Tile", lambda x: tf.unstack(tf.tile(tf.concat([x, x[:1]], 0), [1, 2])[:, 1:], axis=1), x=WORDS),
    # Control flow
    *(
        graph_case("", style(build), x=x)
        for style in (lambda build: build, with_frames)
        for build, x in [
            (recurrence, X),
            (nested_stores, X),
            (
                lambda x: tf.cond(
                    tf.reduce_sum(x) > 0,
                    lambda: tf.math.top_k(x, 2)[::-1],
                    lambda: (tf.zeros([3, 2], tf.int32), x[:, :2]),
                ),
                fed(np.abs(X.array)),
            ),
            (lambda x: tf.while_loop(lambda y: tf.size(y) > 99, lambda y: (y * 2,), (x,)), X),
        ]
    ),
    *(graph_case("Case", choice, x=X, index=fed(index)) for index in (0, 1, 2, -1)),
]
# What TensorFlow's CPU kernels lack, each with an equivalent that they have.
PAIRS = [
    tuple(
        case(
            "Conv2DBackpropInput",
            input_sizes=[2, 9, 6, 3],
            filter=kernel,
            out_backprop=IMAGE,
            strides=[1] * 4,
            padding="VALID",
            dilations=[1, rate, 1, 1],
        )
        for kernel, rate in [(weights(2, 1, 3, 4), 2), (np.insert(weights(2, 1, 3, 4), 1, 0, axis=0), 1)]
    ),
    (conv("Conv3D", VOLUME, (2, 2, 2, 1, 4)), graph_case("Conv3D", group_by_group, x=VOLUME)),
    channels_first(
        "Conv2D",
        lambda x, at, layout: tf.raw_ops.Conv2D(
            input=x, filter=weights(3, 2, 2, 6), strides=at([1, 2, 1, 1]), padding="SAME", **layout
        ),
    ),
    channels_first(
        "Conv2DBackpropInput",
        lambda x, at, layout: tf.raw_ops.Conv2DBackpropInput(
            input_sizes=at([2, 14, 6, 3]),
            filter=weights(3, 2, 3, 4),
            out_backprop=x,
            strides=at([1, 2, 1, 1]),
            padding="SAME",
            **layout,
        ),
    ),
    channels_first(
        "AvgPool",
        lambda x, at, layout: tf.raw_ops.AvgPool(
            value=x, ksize=at([1, 3, 2, 1]), strides=at([1, 2, 1, 1]), padding="SAME", **layout
        ),
    ),
    channels_first(
        "AvgPool3D",
        lambda x, at, layout: tf.raw_ops.AvgPool3D(
            input=x, ksize=at([1, 3, 2, 1, 1]), strides=at([1, 2, 1, 1, 1]), padding="SAME", **layout
        ),
        VOLUME,
    ),
    channels_first("DepthToSpace", lambda x, _, layout: tf.raw_ops.DepthToSpace(input=x, block_size=2, **layout)),
    channels_first(
        "SpaceToDepth",
        lambda x, _, layout: tf.raw_ops.SpaceToDepth(input=x, block_size=2, **layout),
        random(2, 4, 6, 3),
    ),
]
CASES.append(graph_case("RFFT2D", lambda x: tf.abs(tf.signal.rfft2d(x, [1, 8])), x=random(2, 1, 8)))
RANDOM = [
    case("RandomUniformInt", shape=[4000], minval=fed(-2), maxval=fed(2)),
    case("Multinomial", logits=fed(np.log([[0.1, 0.2, 0.7]]), np.float32), num_samples=4000),
]
ALL = [*((one, one) for one in CASES), *PAIRS]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Each case's folder, inputs and expected outputs."""
    root = tmp_path_factory.mktemp("cases")
    pairs = enumerate([*ALL, *zip(RANDOM, RANDOM, strict=True)])
    return [(root / str(n), *prepare(one, root / str(n), reference)) for n, (one, reference) in pairs]


@pytest.fixture(scope="module")
def in_tfjs(written, tmp_path_factory):
    jobs = [job(folder, inputs, expected, backends_for(folder)) for folder, inputs, expected in written]
    return run_jobs(tmp_path_factory.mktemp("node"), jobs)


def backends_for(folder):
    text = (folder / "model.json").read_text()
    return ("cpu",) if "DT_STRING" in text or "DT_COMPLEX" in text else ("cpu", "wasm")


def assert_outputs(results, expected):
    assert not isinstance(results, str), results
    for result, wanted in zip(results, expected.values(), strict=True):
        narrow = np.asarray(wanted).dtype.name in ("float16", "bfloat16")
        assert_same(as_tfjs_holds(result), as_tfjs_holds(wanted), 1e-12 if narrow else 2e-5)


def ops_in(folder):
    return [node["op"] for node in json.loads((folder / "model.json").read_bytes())["modelTopology"]["node"]]


def test_tfjs_and_modelport_give_tensorflows_results(written, in_tfjs, subtests):
    for (one, _), (folder, inputs, expected), results in zip(ALL, written, in_tfjs, strict=False):
        name = f"{' '.join(one.ops)} {folder.name}"
        for backend, outputs in results.items():
            with subtests.test(f"{name} on {backend}"):
                assert_outputs(outputs, expected)
        with subtests.test(f"{name} read back"):
            assert_outputs(list(modelport.load(folder).run(inputs).values()), expected)


def test_random_ops_keep_their_distributions(in_tfjs):
    integers, classes = (results["cpu"][0].ravel() for results in in_tfjs[len(ALL) :])
    np.testing.assert_allclose(np.bincount(integers + 2) / 4000, [0.25] * 4, atol=0.05)
    np.testing.assert_allclose(np.bincount(classes) / 4000, [0.1, 0.2, 0.7], atol=0.05)


def test_a_layer_becomes_one_kernel(written):
    for folder, _, _ in written[: len(FUSED)]:
        work = [op for op in ops_in(folder) if op not in ("Const", "Placeholder", "Identity", "Reshape")]
        assert "Fused" in work[0]
        assert work[1:] == (["LeakyRelu"] if folder.name == "9" else [])  # Depthwise has no fused leaky slope.


def test_every_op_that_tfjs_lacks_and_that_is_rewritten_has_a_case():
    tested = {op for one, _ in ALL for op in one.ops}
    assert simpler_ops.RULES.keys() <= tested


def lookup_in_a_loop(keys):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    return tf.map_fn(table.lookup, keys, fn_output_signature=tf.int32)


def forked_list(x):
    cells = tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[4])
    changed = tf.raw_ops.TensorListSetItem(input_handle=cells, index=0, item=x[1])
    return [
        tf.raw_ops.TensorListStack(input_handle=h, element_shape=[4], element_dtype=x.dtype) for h in (cells, changed)
    ]


@pytest.mark.parametrize(
    ("refused", "words"),
    [
        (graph_case("", lambda x: tf.math.lgamma(tf.linalg.inv(x)), x=random(2, 2)), r"(?s)Lgamma \(at.*MatrixInverse"),
        (case("Invert", x=fed([1], np.uint32)), "Invert on uint32"),
        (case("StringSplit", input=fed(["é"]), delimiter=""), "into bytes"),
        (case("Equal", x=WORDS, y=b"\xff"), "not UTF-8"),
        (case("DepthToSpace", input=random(1, 1, 1, 4, dtype=bool), block_size=2), "DepthToSpace on bool"),
        (einsum("aa->a", (2, 2)), "Einsum with a diagonal"),
        (case("Transpose", x=WORDS, perm=[1, 0]), "Transpose on strings"),
        (case("Cast", x=SIGNED, DstT=tf.uint64), "Cast on uint64"),
        (case("AddV2", x=fed([1], np.int64), y=np.int64([2**40])), "cannot hold 1099511627776"),
        (case("StaticRegexReplace", input=WORDS, pattern="AZ", rewrite=""), "capitals"),
        (case("StaticRegexReplace", input=WORDS, pattern="(a)", rewrite=r"\1"), "JavaScript reads differently"),
        (
            case("MaxPool", input=IMAGE, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
            "across the batch or",
        ),
        (case("RFFT", input=X, fft_length=fed([4])), "computed length"),
        (graph_case("", lookup_in_a_loop, keys=WORDS), "inside a branch or loop"),
        (graph_case("", forked_list, x=X), "also used elsewhere"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_expressed_is_refused(tmp_path, refused, words):
    with pytest.raises(UnsupportedError, match=words):
        prepare(refused, tmp_path / "model")
