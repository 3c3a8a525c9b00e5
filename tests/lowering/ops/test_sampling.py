import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ml_dtypes import bfloat16

from support.graphs import graph_model
from support.nn import runner
from support.ops import assert_same, case, check, each, fed, graph_case, random

SEED = fed([7, -3])
# The counter's lower half overflows within these draws.
KEYED = {"key": fed([2**63 + 5], np.uint64), "counter": fed([2**64 - 2, 9], np.uint64), "alg": 1}
DISTRIBUTIONS = ("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal")


def generator_draws():
    state = tf.compat.v1.get_variable("state", initializer=np.int64([-300, 4, 5]), use_resource=True)
    first = tf.raw_ops.RngReadAndSkip(resource=state.handle, alg=1, delta=np.uint64(3))
    with tf.control_dependencies([first]):
        return first, tf.raw_ops.RngReadAndSkip(resource=state.handle, alg=1, delta=np.uint64(1))


CASES = [
    *(case(op, shape=[5, 7], seed=SEED, dtype=t) for op in DISTRIBUTIONS for t in (np.float32, np.float64)),
    *(case(op, shape=fed([301]), seed=np.int64([2**40, 1])) for op in DISTRIBUTIONS),
    *(case(f"{op}V2", shape=[11], **KEYED, dtype=t) for op in DISTRIBUTIONS for t in (np.float16, bfloat16)),
    *(case(f"{op}V2", shape=np.int32(shape), **KEYED) for op in DISTRIBUTIONS for shape in ([], [0, 2])),
    *(
        case("StatelessRandomUniformInt", shape=[9], seed=SEED, minval=fed(low, t), maxval=fed(high, t))
        for t, low, high in ((np.int32, -3, 4), (np.int32, -(2**31), 2**31 - 1), (np.int64, -(2**62), 2**63 - 1))
    ),
    case("StatelessRandomUniformIntV2", shape=[9], **KEYED, minval=0, maxval=10),
    case("StatelessRandomUniformIntV2", shape=[9], **KEYED, minval=3, maxval=fed(3), fails="below maxval"),
    case("StatelessRandomUniformFullInt", shape=[5], seed=SEED, dtype=np.int64),
    *(case("StatelessRandomUniformFullIntV2", shape=[5], **KEYED, dtype=t) for t in (np.int32, np.uint64)),
    case("StatelessRandomUniformV2", shape=[2], **KEYED | {"alg": fed(2)}, fails="Philox"),
    case("StatelessRandomGetKeyCounter", seed=SEED),
    case("StatelessRandomGetKeyCounterAlg", seed=SEED),
    case("StatelessRandomGetAlg"),
    case("StatelessMultinomial", logits=random(3, 11), num_samples=40, seed=SEED),
    case("StatelessMultinomial", logits=fed([[0, -np.inf, 0, np.nan]]), num_samples=fed(20), seed=SEED),
    case("StatelessMultinomial", logits=random(2, 1), num_samples=3, seed=SEED, output_dtype=np.int32),
    case("StatelessMultinomial", logits=random(2, 3), num_samples=0, seed=SEED),
    *(case("StatelessShuffle", value=random(count, 2), **KEYED) for count in (1, 2, 50)),
    graph_case("RngReadAndSkip", generator_draws),
]
TESTED_APART = {
    "Multinomial",
    "RandomShuffle",
    "RandomStandardNormal",
    "RandomUniform",
    "RandomUniformInt",
    "TruncatedNormal",
}
COUNT = 20_000
STATEFUL = {
    "RandomUniform": {"shape": [COUNT], "dtype": np.float32},
    "RandomStandardNormal": {"shape": [COUNT // 4, 4], "dtype": np.float64},
    "TruncatedNormal": {"shape": [COUNT], "dtype": np.float16},
    "RandomUniformInt": {"shape": [COUNT], "minval": np.int64(-2), "maxval": np.int64(5)},
    "Multinomial": {"logits": [[0.0, 2.0, -np.inf, 1.0]], "num_samples": COUNT},
}


@each(CASES)
def test_matches_tensorflow(case):
    check(case)


@pytest.mark.parametrize("op", STATEFUL)
def test_stateful_ops_draw_afresh_from_tensorflows_distribution(op):
    def draw():
        return getattr(tf.raw_ops, op)(**STATEFUL[op])

    run, expected = runner(lambda: [draw(), draw()]), draw().numpy()
    results = [*run(), *run(), *runner(lambda: [draw(), draw()])()]
    assert len({result.tobytes() for result in results}) == len(results)
    assert (results[0].dtype, results[0].shape) == (expected.dtype, expected.shape)
    # Kolmogorov and Smirnov's distance, which chance takes past this bound once in 10^10 times.
    ours, theirs = (np.searchsorted(np.sort(x.ravel()), expected.ravel(), "right") for x in (results[0], expected))
    assert np.abs(ours - theirs).max() / COUNT < 0.035


@pytest.mark.parametrize("op", [*STATEFUL, "RandomShuffle"])
def test_seeded_ops_give_tensorflows_numbers_run_after_run(op):
    def draw():
        return getattr(tf.raw_ops, op)(**{**STATEFUL.get(op, {"value": np.arange(10)}), "seed": 7, "seed2": -3})

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        result = draw()
        expected = [session.run(result) for _ in range(3)]
    for run in (runner(draw), runner(draw)):
        for wanted in expected:
            assert_same(run()[0], wanted)


def test_a_loop_draws_afresh_in_each_step():
    def draws(count):
        return tf.map_fn(lambda _: tf.random.uniform([], dtype=tf.float64), tf.range(count), tf.float64)

    assert len(set(runner(draws, np.array(9, np.int32))()[0])) == 9


def test_shuffling_puts_every_row_in_every_place():
    rows = np.array([[b"a", b"A"], [b"b", b"B"], [b"c", b"C"]], object)
    run = runner(lambda x: tf.raw_ops.RandomShuffle(value=x), rows)
    orders = {b"".join(run()[0].flat) for _ in range(200)}
    assert orders == {b"aAbBcC", b"aAcCbB", b"bBaAcC", b"bBcCaA", b"cCaAbB", b"cCbBaA"}
    assert run(rows[:0])[0].shape == (0, 2)


def test_an_onnx_export_has_the_same_bytes_each_time_and_still_draws_afresh(tmp_path):
    paths = [tmp_path / "first.onnx", tmp_path / "second.onnx"]
    for path in paths:
        graph_model(lambda: tf.stack([tf.random.normal([8]), tf.random.normal([8])])).save(path)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    session = onnxruntime.InferenceSession(paths[0])
    assert len({row.tobytes() for _ in range(2) for row in session.run(None, {})[0]}) == 4


def test_a_seeded_op_repeats_in_an_onnx_export_too(tmp_path):
    import onnxruntime

    import modelport
    from support.tensorflow_models import save_tf2

    def noisy(x):
        return tf.random.shuffle(x, seed=2) + tf.random.uniform([9], seed=1)

    modelport.load(save_tf2(tmp_path / "m", noisy, tf.TensorSpec([9], name="x"))).save(tmp_path / "m.onnx")
    sessions = [onnxruntime.InferenceSession(tmp_path / "m.onnx") for _ in range(2)]
    first, second = ([s.run(None, {"x": np.arange(9, dtype="f")})[0].tolist() for _ in range(2)] for s in sessions)
    assert first == second
    assert first[0] != first[1]
