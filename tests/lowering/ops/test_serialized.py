import numpy as np
import tensorflow as tf

from support.ops import case, check, each, fed, graph_case, random

TENSORS = [random(2, 3), random(0, 2, dtype=np.int64), fed([b"a", b"\0\xff"]), fed(True), random(2, dtype=np.complex64)]
ROWS = {"defers": True, "values": random(6), "lengths": fed([2, 0, 4], np.int64)}


def serialized(array):
    return fed(tf.io.serialize_tensor(array).numpy())


def mapped(values, lengths, function, signature):
    result = tf.map_fn(function, tf.RaggedTensor.from_row_lengths(values, lengths), fn_output_signature=signature)
    return tf.nest.flatten(result, expand_composites=True)


def there_and_back(values, splits, batched, shape=None):
    variant = tf.raw_ops.RaggedTensorToVariant(rt_nested_splits=splits, rt_dense_values=values, batched_input=batched)
    rank = len(splits) + len(shape or [0]) - 1
    variant = variant if shape is None else tf.reshape(variant, shape)
    return tf.raw_ops.RaggedTensorFromVariant(
        encoded_ragged=variant, input_ragged_rank=-1, output_ragged_rank=rank, Tvalues=values.dtype
    )


BOTH = "RaggedTensorToVariant RaggedTensorFromVariant"
NESTED = [fed([0, 1, 1, 3, 4], np.int64), fed([0, 2, 2, 5, 6], np.int64)]
CASES = [
    *(case("SerializeTensor", tensor=x) for x in TENSORS),
    *(case("ParseTensor", serialized=serialized(x.array), out_type=tf.constant(x.array).dtype) for x in TENSORS),
    case(
        "ParseTensor", serialized=fed(tf.make_tensor_proto(3.0, shape=[2, 2]).SerializeToString()), out_type=tf.float32
    ),
    case("ParseTensor", serialized=serialized(1.0), out_type=tf.int32, fails="float32, not int32"),
    case("ParseTensor", serialized=fed(b"\xff"), out_type=tf.int32, fails="not a serialized tensor"),
    graph_case(
        "ParseTensor",
        lambda x: tf.io.parse_tensor(x, tf.float32)[..., 1:] * 2,
        x=serialized(TENSORS[0].array),
        defers=True,
    ),
    *(graph_case(BOTH, there_and_back, values=random(6, 2), splits=NESTED, batched=flag) for flag in (False, True)),
    graph_case(BOTH, there_and_back, values=fed(list("abcdef")), splits=NESTED, batched=True, shape=[2, 2]),
    graph_case(BOTH, mapped, **ROWS, function=lambda row: tf.reduce_sum(row * row), signature=tf.float32),
    graph_case(
        BOTH, mapped, **ROWS, function=lambda row: row[::2] + 1, signature=tf.RaggedTensorSpec([None], tf.float32, 0)
    ),
    graph_case(
        BOTH,
        mapped,
        **ROWS,
        function=lambda row: tf.ragged.range(tf.cast(row * 2, tf.int32)),
        signature=tf.RaggedTensorSpec([None, None], tf.int32, 1),
    ),
]


@each(CASES)
def test_matches_tensorflow(case):
    check(case)
