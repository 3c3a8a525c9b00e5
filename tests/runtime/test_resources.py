"""What a model takes of threads and memory."""

import threading

import numpy as np
import tensorflow as tf

from modelport.runtime.ort import sharing
from support.graphs import graph_model, in_tensorflow, placeholder
from support.ops import assert_same, random


def sessions(model):
    return [session for _, program in model._loaded.engine.shortcuts.values() for session in program.sessions]


def test_time_limits_share_one_thread(monkeypatch):
    model, started, start = graph_model(lambda: placeholder([2]) + 1), [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (started.append(thread), start(thread)))
    assert all(model.run([1, 2], timeout=60)["y"].tolist() == [2, 3] for _ in range(50))
    assert len(started) <= 1


def test_only_a_program_with_work_to_share_gets_threads():
    model = graph_model(lambda: placeholder([None, 64]) @ np.ones((64, 64), np.float32), threads=4)
    for rows in (1, 1024):
        model.run(np.ones((rows, 64), np.float32))
    assert [each.runtime.get_session_options().intra_op_num_threads for each in sessions(model)] == [1, 4]


def test_only_a_program_of_fixed_and_little_work_is_quick():
    builds = [lambda x: x + 1, lambda x: tf.range(x), lambda x: tf.tile(x[None], [10**6])]
    models = [graph_model(lambda build=build: build(placeholder([]))) for build in builds]
    for model in models:
        model.run(np.array(3, np.float32))
    assert [model._loaded.engine.has_quick_runs for model in models] == [True, False, False]


def test_a_long_chain_of_small_steps_skips_onnx_runtimes_passes():
    def build():
        y = placeholder([4])
        for _ in range(2100):
            y = tf.tanh(y) + 0.25
        return y

    model, x = graph_model(build), random(4).array
    assert_same(model.run(x)["y"], in_tensorflow(build, x=x))
    assert [each.runtime.get_session_options().graph_optimization_level.name for each in sessions(model)] == [
        "ORT_DISABLE_ALL"
    ]


def test_a_large_models_weights_are_not_copied(monkeypatch):
    monkeypatch.setattr(sharing, "_LARGE_MODEL_BYTES", 1000)
    monkeypatch.setattr(sharing, "_MOST_COPIED_BYTES", 0)
    x = random(1, 8, 8, 32).array

    def build():
        y = tf.nn.relu(tf.nn.conv2d(placeholder(x.shape), random(3, 3, 32, 32, seed=1).array, 1, "SAME") + 1)
        return tf.reshape(y, [1, -1]) @ random(2048, 8, seed=2).array

    model = graph_model(build)
    assert_same(model.run(x)["y"], in_tensorflow(build, x=x))
    assert [(len(each._spec.fed), each._spec.weights) for each in sessions(model)] == [(2, {})]
