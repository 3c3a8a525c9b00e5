"""Every program here runs in each form that files hold: TF1 frames, TF2 functions, and TF2 lowered to frames."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from modelport import InputError, UnsupportedError
from modelport.formats.tensorflow.read.graphdef import parse_graph
from modelport.graph.ir import Ref
from modelport.runtime.engine import Engine
from modelport.runtime.options import EngineOptions, Request
from modelport.runtime.stages import needs_python
from modelport.steps.serializer import OnnxSerializer
from support.graphs import in_tf1, tf1_frames
from support.nn import runner
from support.ops import assert_same, case, check, each, fed, graph_case, random

AWKWARD = fed([b"a\0b", b"\xff\xfe", b"", "é".encode()])


def branch(x, flag):
    return tf.cond(flag, lambda: (x * 2, tf.reduce_sum(x)), lambda: (x[:1] - 1, tf.constant(7.0)))


def nested_branches(x, flag):
    def inner():
        return tf.cond(x[0, 0] > 0, lambda: x + 1, lambda: tf.cond(flag, lambda: x * 3, lambda: x * 5))

    first = tf.cond(flag, inner, lambda: -x)
    return tf.cond(flag, lambda: first + x, lambda: first - x)


def impossible_branch(x, flag):
    return tf.cond(flag, lambda: tf.reshape(x, [7]), lambda: tf.reshape(x, [-1]))


def switch_case(x, index):
    return tf.switch_case(index, [lambda: x + 1, lambda: x * 2, lambda: -x])


def branch_in_case(x, index, flag):
    def inner():
        return tf.cond(flag, lambda: x + 1, lambda: x * 3)

    return tf.switch_case(index, [lambda: -x, inner, inner])


def power(x, n):
    return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x), (0, tf.ones_like(x)))


def growing(x, n):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, None]))
    return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, tf.concat([y, x], 0)), (0, x), shapes)[1]


def nested_loops(x, n):
    def outer(i, total):
        def inner(j, y):
            return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: y + x, lambda: y * 0.5)

        return i + 1, tf.while_loop(lambda j, _: j < i, inner, (0, total))[1]

    return tf.while_loop(lambda i, _: i < n, outer, (0, x))[1]


def loop_in_branch(x, flag):
    return tf.cond(flag, lambda: power(x, 3)[1], lambda: x)


def scan(x):
    return tf.scan(lambda total, row: total * 0.5 + row, x), tf.scan(tf.add, x, reverse=True)


def map_rows(x):
    return tf.map_fn(lambda row: tf.gather(row, [1, 0]), x)


def map_in_map(x):
    return tf.map_fn(lambda row: tf.map_fn(lambda item: item * 2, row), x)


def ragged_writes(x, n):
    def body(i, array):
        return i + 1, array.write(i, x[:i])

    empty = tf.TensorArray(x.dtype, 0, dynamic_size=True, infer_shape=False, clear_after_read=False)
    array = tf.while_loop(lambda i, _: i < n, body, (0, empty))[1]
    return array.concat(), array.read(2), array.size()


def reads_own_writes(x, n):
    def body(i, array):
        return i + 1, array.write(i, array.read(i - 1) + array.read(i - 2))

    start = tf.TensorArray(x.dtype, n, clear_after_read=False).write(0, x).write(1, x * 2)
    return tf.while_loop(lambda i, _: i < n, body, (2, start))[1].stack()


def sparse_writes(x, n):
    def body(i, array):
        return i + 1, array.write(4 * i, x + tf.cast(i, x.dtype)).write(4 * i + 1, -x)

    return tf.while_loop(lambda i, _: i < n, body, (0, tf.TensorArray(x.dtype, 12, element_shape=[2, 3])))[1].stack()


def conditional_writes(x):
    def body(i, array):
        return i + 1, tf.cond(x[i, 0] > 0, lambda: array.write(array.size(), x[i]), lambda: array)

    empty = tf.TensorArray(x.dtype, 0, dynamic_size=True, element_shape=[3])
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, empty))[1].stack()


def array_methods(x):
    def array():
        return tf.TensorArray(x.dtype, 3, infer_shape=False, clear_after_read=False)

    scattered, pieces = array().scatter([2, 0, 1], x), array().split(x, [1, 0, 2])
    return scattered.gather([1, 1, 2]), scattered.concat(), pieces.read(2), pieces.concat(), array().unstack(x).read(1)


def text_in_loop(x):
    return tf.map_fn(lambda word: tf.cond(tf.strings.length(word) > 1, lambda: word + "!", lambda: word), x)


PROGRAMS = [
    *((branch, {"x": random(2, 3), "flag": fed(flag)}) for flag in (True, False)),
    *(
        (nested_branches, {"x": random(2, 3, seed=seed), "flag": fed(flag)})
        for flag in (True, False)
        for seed in (0, 1)
    ),
    (impossible_branch, {"x": random(2, 3), "flag": fed(False)}),
    *((switch_case, {"x": random(3), "index": fed(index)}) for index in (-1, 0, 1, 2, 9)),
    *((branch_in_case, {"x": random(3), "index": fed(index), "flag": fed(index == 1)}) for index in (1, 2)),
    *((power, {"x": random(2, 3), "n": fed(n)}) for n in (0, 4)),
    (power, {"x": random(2, dtype=np.complex64), "n": fed(3)}),
    (growing, {"x": random(2, 3), "n": fed(3)}),
    (nested_loops, {"x": random(2, 3), "n": fed(4)}),
    *((loop_in_branch, {"x": random(3), "flag": fed(flag)}) for flag in (True, False)),
    (scan, {"x": random(5, 2, 3)}),
    (map_rows, {"x": random(4, 3, dtype=np.int64)}),
    (map_rows, {"x": fed(AWKWARD.array.reshape(2, 2))}),
    (map_in_map, {"x": random(3, 4)}),
    (ragged_writes, {"x": random(4, 3), "n": fed(4)}),
    (reads_own_writes, {"x": random(3), "n": fed(6)}),
    *((sparse_writes, {"x": random(2, 3), "n": fed(n)}) for n in (0, 2)),
    (conditional_writes, {"x": random(8, 3)}),
    (array_methods, {"x": random(3, 2)}),
    (text_in_loop, {"x": AWKWARD}),
]
IDS = [f"{build.__name__}-{index}" for index, (build, _) in enumerate(PROGRAMS)]


@pytest.mark.parametrize(("build", "arguments"), PROGRAMS, ids=IDS)
def test_functions(build, arguments):
    check(graph_case("Placeholder", build, **arguments))


@pytest.mark.parametrize(("build", "arguments"), PROGRAMS, ids=IDS)
def test_tf1_frames(build, arguments):
    with tf1_frames():
        check(graph_case("Placeholder", build, **arguments))


def frozen(build, arrays):
    specs = [tf.TensorSpec([None] * a.ndim, tf.string if a.dtype == object else a.dtype) for a in arrays]
    function = tf.function(build, autograph=False).get_concrete_function(*specs)
    lowered = convert_variables_to_constants_v2(function, lower_control_flow=True)
    refs = (tuple(Ref.parse(tensor.name) for tensor in tensors) for tensors in (lowered.inputs, lowered.outputs))
    return (
        function,
        Engine(parse_graph(lowered.graph.as_graph_def().SerializeToString()), EngineOptions()),
        Request(*refs),
    )


@pytest.mark.parametrize(("build", "arguments"), PROGRAMS, ids=IDS)
def test_functions_lowered_to_frames(build, arguments):
    arrays = [argument.array for argument in arguments.values()]
    function, engine, request = frozen(build, arrays)
    expected = tf.nest.flatten(function(*map(tf.constant, arrays)))
    for result, wanted in zip(engine.run(request, arrays), expected, strict=True):
        assert_same(result, wanted.numpy())


def test_a_loop_that_only_writes_a_list_stays_in_onnx_runtime_and_copies_nothing_per_step():
    _, engine, request = frozen(scan, [random(5, 3).array])
    block = engine.trace(request, [(np.dtype(np.float32), (None, None))]).block
    bodies = [step.attrs["body"] for step in block.steps if step.op == "Loop"]
    assert len(bodies) == 2
    assert not any(map(needs_python, block.steps))
    assert not {step.op for body in bodies for step in body.walk()} & {"Concat", "ScatterND"}


def tf1_engine(build):
    with tf1_frames(), tf.Graph().as_default() as graph:
        build(tf.compat.v1.placeholder(tf.float32, [], "x"))
    return Engine(parse_graph(graph.as_graph_def().SerializeToString()), EngineOptions())


def test_a_tensor_inside_a_branch_is_fetched_only_when_the_branch_is_taken():
    engine = tf1_engine(lambda x: tf.cond(x > 0, lambda: tf.square(x, "inside"), lambda: x, name="c"))
    request = Request((Ref("x"),), (Ref("c/inside"),))
    assert engine.run(request, [np.array(3, np.float32)]) == [9]
    with pytest.raises(InputError, match="c/inside:0 lies in a branch"):
        engine.run(request, [np.array(-3, np.float32)])


def test_a_tensor_inside_a_loop_cannot_be_fetched():
    engine = tf1_engine(lambda x: tf.while_loop(lambda y: y < 9, lambda y: tf.square(y, "inside"), [x], name="w"))
    with pytest.raises(UnsupportedError, match="'w/inside' lies inside a loop"):
        engine.run(Request((Ref("x"),), (Ref("w/inside"),)), [np.array(2, np.float32)])


def list_methods(x):
    ops, shape = tf.raw_ops, tf.constant([-1])
    typed = {"element_dtype": x.dtype, "element_shape": [2]}
    items = ops.TensorListPushBack(input_handle=ops.EmptyTensorList(max_num_elements=-1, **typed), tensor=x[0])
    items = ops.TensorListResize(input_handle=items, size=3)
    items = ops.TensorListScatterIntoExistingList(input_handle=items, tensor=x[:2], indices=[3, 1])
    rest, last = ops.TensorListPopBack(input_handle=items, **typed)
    scattered = ops.TensorListScatter(tensor=x, indices=[3, 0, 1], element_shape=shape)
    whole = ops.TensorListFromTensor(tensor=x, element_shape=shape)
    return [
        last,
        ops.TensorListStack(input_handle=rest, **typed),
        ops.TensorListGetItem(input_handle=rest, index=2, **typed),
        ops.TensorListElementShape(input_handle=rest, shape_type=tf.int32),
        ops.TensorListGather(input_handle=scattered, indices=[2, 3], **typed),
        *ops.TensorListConcat(input_handle=whole, element_dtype=x.dtype),
    ]


def closed_array(x):
    array = tf.TensorArray(x.dtype, 1).write(0, x)
    with tf.control_dependencies([array.read(0)]), tf.control_dependencies([array.close()]):
        return tf.identity(x)


def read_at(x, index):
    return tf.TensorArray(x.dtype, 3).unstack(x).read(index)


def with_variable(build):
    def wrapped(**arguments):
        variable = tf.Variable(1.0)
        return build(lambda: variable.read_value(), **arguments)

    return wrapped


def after_gradients(build):
    """Gradients make loops and branches give out their intermediate results, in lists and optionals."""

    def wrapped(x, **arguments):
        y = build(x, **arguments)
        tf.gradients(y, x)
        return y

    return wrapped


def protected_gather(x, index):
    with tf.control_dependencies([tf.Assert(index < 3, ["too far"])]):
        return tf.gather(x, tf.identity(index))


def protected_parse(text):
    with tf.control_dependencies([tf.Assert(tf.strings.length(text) < 3, ["too long"])]):
        return tf.strings.to_number(text)


def of_either_rank(x, flags):
    def body(i, array):
        return i + 1, array.write(i, tf.cond(flags[i], lambda: x, lambda: x[0]))

    empty = tf.TensorArray(x.dtype, 2, infer_shape=False, clear_after_read=False)
    return tf.while_loop(lambda i, _: i < 2, body, (0, empty))[1]


def reshapes(rows):
    return tf.map_fn(lambda count: tf.reshape(tf.range(6), [count, -1]), rows)


X, N = random(4, 3), fed(3)
CASES = [
    graph_case("StatelessIf", branch, x=X, flag=fed(True)),
    graph_case("If", with_variable(lambda read, x: tf.cond(x, read, lambda: 2.0)), x=fed(True)),
    graph_case("StatelessCase", switch_case, x=X, index=fed(1)),
    graph_case("Case", with_variable(lambda read, x: tf.switch_case(x, [read, lambda: 2.0])), x=fed(0)),
    graph_case("StatelessWhile", power, x=X, n=N),
    graph_case(
        "While", with_variable(lambda read, x: tf.while_loop(lambda y: y < 3, lambda y: y + read(), [x])), x=fed(0.5)
    ),
    graph_case("PartitionedCall", lambda x: tf.function(lambda y: (y + 1, y))(x), x=X),
    graph_case("StatefulPartitionedCall", with_variable(lambda read, x: tf.function(lambda y: y + read())(x)), x=X),
    *(case("ToBool", input=x) for x in (fed(0), fed(0.5), fed(""), fed("a"), random(0), random(2))),
    graph_case(
        "TensorListFromTensor TensorListReserve TensorListGetItem TensorListSetItem TensorListStack", map_rows, x=X
    ),
    graph_case("TensorListConcatV2 TensorListLength", ragged_writes, x=X, n=N),
    graph_case("TensorListSplit TensorListGather TensorListScatterIntoExistingList", array_methods, x=random(3, 2)),
    graph_case(
        "EmptyTensorList TensorListPushBack TensorListPopBack TensorListResize TensorListElementShape "
        "TensorListScatter TensorListConcat",
        list_methods,
        x=random(3, 2),
    ),
    graph_case(
        "TensorListScatterV2",
        lambda x: tf.raw_ops.TensorListStack(
            input_handle=tf.raw_ops.TensorListScatterV2(tensor=x, indices=[2, 0], element_shape=[3], num_elements=4),
            element_shape=[3],
            element_dtype=x.dtype,
        ),
        x=random(2, 3),
    ),
    graph_case(
        "TensorArrayV3 TensorArrayScatterV3 TensorArrayGatherV3 TensorArrayConcatV3 TensorArraySplitV3 "
        "TensorArrayReadV3",
        in_tf1(array_methods),
        x=random(3, 2),
    ),
    graph_case("TensorArrayWriteV3 TensorArraySizeV3", in_tf1(ragged_writes), x=X, n=N),
    graph_case("TensorArrayCloseV3", in_tf1(closed_array), x=X),
    *(
        graph_case("TensorListGetItem", read_at, x=random(3, 2), index=fed(i), fails="TensorListGetItem")
        for i in (-1, 3)
    ),
    graph_case("OptionalFromValue OptionalNone", after_gradients(nested_branches), x=X, flag=fed(True)),
    graph_case("EmptyTensorList", after_gradients(nested_loops), x=X, n=N),
    graph_case("EmptyTensorList", after_gradients(map_in_map), x=X),
    graph_case("Assert", protected_gather, x=random(3), index=fed(5), fails="too far"),
    graph_case("Assert", in_tf1(protected_gather), x=random(3), index=fed(5), fails="too far"),
    graph_case(
        "Assert",
        lambda x, i: tf.map_fn(lambda j: protected_gather(x, j), i, x.dtype),
        x=random(3),
        i=fed([1, 7]),
        fails="too far",
    ),
    graph_case("Assert", protected_parse, text=fed("word"), fails="too long"),
    *(
        graph_case("TensorListStack", lambda **a: of_either_rank(**a).stack(), x=X, flags=fed([flag] * 2))
        for flag in (True, False)
    ),
    graph_case(
        "TensorListStack", lambda **a: of_either_rank(**a).stack(), x=X, flags=fed([True, False]), fails="differ"
    ),
    graph_case(
        "TensorListGetItem", lambda **a: [*map(of_either_rank(**a).read, (0, 1))], x=X, flags=fed([True, False])
    ),
    graph_case("TensorListStack", reshapes, rows=fed([2, 2])),
    graph_case("TensorListStack", reshapes, rows=fed([2, 3]), fails="shapes differ"),
    graph_case("StatelessIf", impossible_branch, x=X, flag=fed(True), fails="Reshape"),
    graph_case("TensorListSetItem", sparse_writes, x=random(2, 3), n=fed(4), fails="while"),
]


@each(CASES)
def test_matches_tensorflow(case):
    check(case)


def _decoder(x, count, reads, *, backwards=False, grows=False, reads_back=False):
    """Writes each place in turn from those at the distances `reads`, where the list has them."""
    size, sign = count + 6, -1 if backwards else 1
    items = tf.TensorArray(tf.float32, 3 if grows else size, grows, clear_after_read=False, element_shape=[2])
    for place in range(3):
        items = items.write(size - 1 - place if backwards else place, x * (place + 1))

    def step(i, total, items):
        items = items.write(i, tf.tanh(sum(items.read(i + sign * distance) * (distance + 0.7) for distance in reads)))
        return i + sign, total + (items.read(i) + items.read(i - sign) if reads_back else 0), items

    start = size - 4 if backwards else 3
    _, total, items = tf.while_loop(lambda i, *_: tf.abs(i - start) < count, step, [start, x, items])
    return total, items.stack()


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize(
    "options",
    [
        {"reads": [-1]},
        {"reads": [-1, -3], "reads_back": True},
        {"reads": [-2, 0, 2]},
        {"reads": [-1, -2], "backwards": True},
        {"reads": [-1], "grows": True},
    ],
    ids=str,
)
def test_a_loop_that_reads_its_own_recent_items_carries_no_list(options, count):
    x, count = np.array([0.3, -0.2], np.float32), np.array(count, np.int32)
    function = tf.function(lambda x, count: _decoder(tf.ensure_shape(x, [2]), count, **options), autograph=False)
    with mock.patch.object(OnnxSerializer, "_subgraph", autospec=True, side_effect=OnnxSerializer._subgraph) as spy:
        results = runner(function, x, count)()
    for result, expected in zip(results, function(x, count), strict=True):
        assert_same(result, expected.numpy())
    assert "ScatterND" not in {step.op for call in spy.call_args_list for step in call.args[1].steps}


def test_a_loop_that_reads_before_its_list_fails():
    function = tf.function(lambda x, count: _decoder(tf.ensure_shape(x, [2]), count, [-4]), autograph=False)
    with pytest.raises(InputError):
        runner(function, np.ones(2, np.float32), np.array(2, np.int32))()
