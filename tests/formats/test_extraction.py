"""Inner tensors have one set of names, and a model can be cut at them."""

import json
import re

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import modelport
from support.commands import invoke, json_lines
from support.graphs import graph_model, placeholder, save_accumulator
from support.layer_models import library
from support.needs import corpus_case
from support.tensorflow_models import floats, run_in_tensorflow

X = floats(2, 6, 6, 3)


@pytest.fixture(scope="module", params=["keras 3 export", "keras 2 savedmodel", "h5", "tfjs", "tflite", "onnx"])
def saved(request, tmp_path_factory):
    """The file, the name of the layer `features`' result in it, and Keras's features and scores."""
    kind, folder = request.param, tmp_path_factory.mktemp("cut")
    keras = library("keras2" if kind in ("keras 2 savedmodel", "h5") else "keras3")
    layers, x = keras.layers, keras.Input((6, 6, 3), name="pixels")
    hidden = layers.Dense(5, "tanh", name="features")(layers.Flatten()(layers.Conv2D(2, 3, activation="relu")(x)))
    model = keras.Model(x, layers.Dense(5, "softmax", name="head")(hidden))
    path = folder / ("model.h5" if kind == "h5" else "model")
    (model.save if kind in ("keras 2 savedmodel", "h5") else model.export)(path)
    if kind in ("tfjs", "tflite", "onnx"):
        modelport.load(path).save(path := folder / f"copy.{kind}", kind, labels=list("abcde"))
    (name,) = (x["name"] for x in tensors(path) if x["op"].endswith("Tanh"))
    return path, name, keras.Model(x, hidden)(X).numpy(), model(X).numpy()


def tensors(path):
    return json.loads(invoke("inspect", path, "--tensors", "--json").stdout)["tensors"]


def test_the_onnx_export_of_a_cut_gives_the_layers_output(saved, tmp_path):
    path, name, features, _ = saved
    (key,) = modelport.load(path).signatures["serving_default"].inputs
    invoke("convert", path, tmp_path / "cut.onnx", "--from", f"photo={key}", "--output", f"embedding={name}")
    (found,) = onnxruntime.InferenceSession(tmp_path / "cut.onnx").run(["embedding"], {"photo": X})
    np.testing.assert_allclose(found, features, atol=1e-5)
    assert modelport.load(tmp_path / "cut.onnx").labels is None


def test_the_rest_starts_at_the_cut_and_holds_only_its_weights(saved, tmp_path):
    path, name, features, scores = saved
    model = modelport.load(path)
    head = model.extract(inputs={"features": name})
    assert head.signatures["serving_default"].inputs["features"].shape[1:] == (5,) and head.labels == model.labels
    assert sum(weight.size for weight in head.weights.values()) == 30
    for result in (head.run(features), model.run({name: features})):
        np.testing.assert_allclose(*result.values(), scores, atol=1e-5)
    if model.format != "onnx":
        head.save(tmp_path / "head", "savedmodel")
        np.testing.assert_allclose(
            *run_in_tensorflow(tmp_path / "head", {"features": features}).values(), scores, atol=1e-5
        )


def test_every_listed_or_profiled_name_runs(saved, tmp_path):
    path, name, features, _ = saved
    listed = {x["name"]: x for x in tensors(path)}
    for key, array in modelport.load(path).run(X, outputs=list(listed)).items():
        assert listed[key]["dtype"] == array.dtype.name
        assert all(size in (None, found) for size, found in zip(listed[key]["shape"] or (), array.shape, strict=False))
    np.save(tmp_path / "x.npy", X)
    profiled = re.findall(r"%.* (\S+)$", invoke("run", path, tmp_path / "x.npy", "--profile").stderr, re.MULTILINE)
    assert profiled and set(profiled) <= {*listed, "Runtime)"}
    (row,) = json_lines(invoke("run", path, tmp_path / "*.npy", "--output", name).stdout)
    np.testing.assert_allclose(row["outputs"][name], features, atol=1e-5)
    assert repr(name) in invoke("run", path, tmp_path / "x.npy", "--output", name[:-1], code=1).stderr


class Twice(tf.Module):
    @tf.function
    def pick(self, x, at):
        return tf.gather(x, at, name="pick")

    def both(self, x, y, at):
        with tf.name_scope("block"):
            return {"left": self.pick(tf.abs(x, name="size"), at) + 1, "right": -y}


@pytest.fixture
def twice(tmp_path):
    module, specs = Twice(), [tf.TensorSpec([None]), tf.TensorSpec([None]), tf.TensorSpec([], tf.int32)]
    signatures = {name: tf.function(module.both).get_concrete_function(*specs) for name in ("serving_default", "other")}
    tf.saved_model.save(module, str(tmp_path), signatures)
    return modelport.load(tmp_path)


@pytest.mark.parametrize("signature", ["serving_default", "other"])
def test_an_error_names_a_tensor_that_can_be_asked_for(twice, signature):
    with pytest.raises(modelport.InputError, match="node 'block/pick'"):
        twice.run({"x": [-1.0], "y": [1.0], "at": 5}, signature)
    assert twice.run({"x": [-3.0], "at": 0}, signature, ["block/pick"]) == {"block/pick": 3}


def test_a_cut_needs_just_what_its_outputs_need(twice):
    assert list(twice.extract(outputs=["right"]).signatures["serving_default"].inputs) == ["y"]
    assert twice.extract(["block/pick"], ["left"]).run(2.0) == {"left": 3}
    with pytest.raises(modelport.InputError, match="'left' also needs 'at'; 'right' also needs 'y'"):
        twice.extract(["block/size"])
    with pytest.raises(modelport.InputError, match="no output is computed from 'block/pick'"):
        twice.extract(["y", "block/pick"], ["right"])


def test_naming_an_inner_tensor_keeps_the_models_state(tmp_path):
    save_accumulator(tmp_path)
    first, second = modelport.load(tmp_path), modelport.load(tmp_path)
    name = next(key for key, signature in first.signatures.items() if signature.inputs)
    inputs = {
        key: np.ones([size or 1 for size in spec.shape], spec.dtype)
        for key, spec in first.signatures[name].inputs.items()
    }
    keys, inner = list(first.signatures[name].outputs), "Identity"
    results = [
        (first.run(inputs, name)[keys[0]], second.run(inputs, name, keys + [inner] * (n == 1))[keys[0]])
        for n in range(3)
    ]
    np.testing.assert_array_equal(*zip(*results, strict=True))
    assert not np.array_equal(results[0][0], results[2][0])


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_default_stays_optional_in_onnx(tmp_path, is_listed):
    model = graph_model(
        lambda: tf.multiply(placeholder([2]), tf.compat.v1.placeholder_with_default(3.0, [], "gain"), "y")
    )
    (model.extract(["x", "gain"]) if is_listed else model).save(tmp_path / "a.onnx")
    session, x = onnxruntime.InferenceSession(tmp_path / "a.onnx"), np.float32([1, 2])
    assert session.run(None, {"x": x})[0].tolist() == [3, 6]
    assert session.run(None, {"x": x, "gain": np.array(5, "f")})[0].tolist() == [5, 10]
    modelport.load(tmp_path / "a.onnx").save(tmp_path / "b.onnx")
    copy = modelport.load(tmp_path / "b.onnx")
    assert [copy.run(given)["y"].tolist() for given in (x, {"x": x, "gain": 5})] == [[3, 6], [5, 10]]


@pytest.mark.parametrize("name", ["graph-style-transfer", "pb-keyword-crnn"])
def test_lists_and_unused_results_are_not_listed(name):
    case = corpus_case(name)
    listed = [x["name"] for x in tensors(case.model)]
    assert len(modelport.load(case.model).run(case.inputs(), outputs=listed)) > 20
