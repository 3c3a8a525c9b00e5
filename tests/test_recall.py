"""A second `load` of the same files answers without parsing them, and never from anything stale."""

import json
import os
import pickle
import shutil
import warnings
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import modelport
from modelport import model as front
from modelport.formats.custom_layers import registered_layers
from modelport.formats.package import Caution
from modelport.lowering.custom import registered_ops
from modelport.runtime import cache_files
from modelport.storage import watched
from support.graphs import graph_bytes, placeholder, save_accumulator

X = np.ones((1, 8), np.float32)
NAMES = {"tfjs": "model", "savedmodel": "model", "graphdef": "model.pb", "tflite": "model.tflite"}


@pytest.fixture(autouse=True)
def parsed(tmp_path, monkeypatch):
    """One item for each time that a model is parsed."""
    monkeypatch.setenv("MODELPORT_CACHE", str(tmp_path / "cache"))
    times, read = [], front.read_package
    monkeypatch.setattr(front, "read_package", lambda *args: (times.append(1), read(*args))[1])
    with mock.patch.dict(registered_ops, clear=True), mock.patch.dict(registered_layers, clear=True):
        yield times


def written(folder, factor, format="tfjs"):
    folder.mkdir(exist_ok=True)
    data = graph_bytes(lambda: tf.matmul(placeholder([None, 8]), np.full((8, 4), factor, np.float32)))
    modelport.load(data).save(folder / NAMES[format], format)
    return folder / NAMES[format]


def answer(model, x=X):
    return model.run(x)["y"][0, 0]


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("format", NAMES)
def test_a_change_that_keeps_sizes_and_times_is_seen(tmp_path, parsed, format):
    path = written(tmp_path / "a", 1, format)
    written(tmp_path / "b", 2, format)
    parsed.clear()
    assert [answer(modelport.load(path)) for _ in range(3)] == [8] * 3
    assert len(parsed) == 1
    for file in files_in(tmp_path / "a"):
        status = file.stat()
        file.write_bytes((tmp_path / "b" / file.relative_to(tmp_path / "a")).read_bytes())
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [answer(modelport.load(path)) for _ in range(2)] == [16] * 2
    assert len(parsed) == 2


def test_files_that_come_and_go_are_seen(tmp_path):
    path = written(tmp_path, 1)
    answer(modelport.load(path))
    (path / "labels.txt").write_text("a\nb\nc\nd\n")
    assert modelport.load(path).labels == list("abcd")
    answer(modelport.load(path))
    next(path.glob("*.bin")).unlink()
    with pytest.raises(modelport.FormatError, match="missing"):
        answer(modelport.load(path))


def test_a_recalled_model_outlives_its_files(tmp_path, parsed):
    path = written(tmp_path / "a", 1)
    answer(modelport.load(path))
    model = modelport.load(path)
    shutil.rmtree(path)
    written(tmp_path / "a", 2)
    parsed.clear()
    assert (answer(model), parsed) == (8, [])
    assert answer(model, np.ones((3, 8))) == answer(pickle.loads(pickle.dumps(model))) == 8
    assert (model.format, parsed) == ("tfjs-graph", [1])


@pytest.mark.parametrize("call", [{"inputs": {"z": X}}, {"inputs": X, "timeout": 0}, {"inputs": X, "signature": "no"}])
def test_a_wrong_call_is_still_explained(tmp_path, call):
    path = written(tmp_path, 1)
    answer(modelport.load(path))
    with pytest.raises(modelport.InputError):
        modelport.load(path).run(**call)


def test_options_and_users_ops_count(tmp_path, monkeypatch):
    path = written(tmp_path, 1, "graphdef")
    answer(modelport.load(path))
    assert answer(modelport.load(path, ops={"MatMul": lambda a, b: a})) == 1
    with pytest.raises(modelport.LimitError):
        modelport.load(path, limits={"nodes": 1})
    model = modelport.load(path)
    assert answer(model) == 8
    try:
        modelport.register_op("MatMul")(lambda a, b: a)
        assert answer(model) == 1
    finally:
        del registered_ops["MatMul"]
    assert answer(modelport.load(path)) == 8


def test_a_layer_that_is_registered_after_the_load_does_not_count(tmp_path, monkeypatch):
    tf_keras.Sequential([tf_keras.layers.ReLU(input_shape=[8])]).save(path := tmp_path / "model.h5")
    modelport.load(path).run(-X)
    model = modelport.load(path)
    monkeypatch.setitem(registered_layers, "ReLU", lambda layer, x: x)
    assert [y.sum() for m in (model, modelport.load(path)) for y in m.run(-np.ones((2, 8))).values()] == [0, -16]


def test_state_is_kept(tmp_path):
    path, ones = save_accumulator(tmp_path / "model"), np.ones(2, np.float32)
    for model in (modelport.load(path) for _ in range(2)):
        assert [model.run(ones)["total"].tolist() for _ in range(2)] == [[2, 3], [3, 4]]


def test_a_random_start_is_drawn_again(tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, noise = placeholder([1, 8]), tf.compat.v1.Variable(tf.random.uniform([8]), collections=[])
        tf.compat.v1.saved_model.simple_save(
            session, str(tmp_path / "m"), {"x": x}, {"y": x * noise}, noise.initializer
        )
    assert len({answer(modelport.load(tmp_path / "m")) for _ in range(3)}) == 3


def test_every_load_gives_a_caution(tmp_path, monkeypatch):
    path, read = written(tmp_path, 1), front.read_package
    monkeypatch.setattr(
        front, "read_package", lambda *a: replace(read(*a), warnings=[Caution("warning", "here", "odd")])
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            answer(modelport.load(path))
    assert [(str(each.message), each.filename) for each in caught] == [("here: odd.", __file__)] * 2


@pytest.mark.parametrize("change", ["code", "size", "note", "program"])
def test_the_model_is_parsed_where_the_notes_do_not_serve(tmp_path, monkeypatch, parsed, change):
    path = written(tmp_path, 1)
    answer(modelport.load(path))
    parsed.clear()
    if change == "code":
        monkeypatch.setattr(cache_files, "code_digest", lambda: "other")
    if change == "size":
        monkeypatch.setattr(watched, "MOST_COPIED_BYTES", 200)
    for file in (tmp_path / "cache").glob(f"*.{change}"):
        file.write_text(json.dumps({"code": 1}))
    assert (answer(modelport.load(path)), parsed) == (8, [1])
