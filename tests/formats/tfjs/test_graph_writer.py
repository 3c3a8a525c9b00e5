import json
import re

import numpy as np
import pytest
import tensorflow as tf

import modelport
from modelport import InputError, UnsupportedError
from modelport.formats.tfjs.write.supported_ops import RUNNABLE_OPS
from support.needs import node_modules
from support.tfjs_files import node, placeholder, write_graph
from support.tfjs_runner import job, run_jobs

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 16)).astype(np.float32)
WORDS = np.array([[b"dog", b"yak", b"cat"]], object)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def document_in(folder):
    return json.loads((folder / "model.json").read_bytes())


def in_tfjs(folder, inputs, outputs):
    results = run_jobs(folder.parent, [job(folder, inputs, outputs)])[0]["cpu"]
    assert not isinstance(results, str), results
    return results


class Classifier(tf.Module):
    def __init__(self, vocabulary):
        self.kernel = tf.Variable(RANDOM.normal(size=(16, 64)).astype(np.float32))
        self.bias = tf.Variable(RANDOM.normal(size=64).astype(np.float32))
        self.calls = tf.Variable(0)
        self.from_file = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1), -1
        )
        self.learned = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        self.learned.insert(["yak"], [0.5])

    @tf.function(input_signature=[tf.TensorSpec([None, 16], name="features")])
    def classify(self, features):
        scores = tf.nn.relu(tf.matmul(features, self.kernel) + self.bias)
        return {"scores": scores, "best": tf.argmax(scores, 1), "features": features}

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.string, name="words")])
    def encode(self, words):
        return {"ids": self.from_file.lookup(words), "weights": self.learned.lookup(words)}

    @tf.function(input_signature=[tf.TensorSpec([], name="x")])
    def count(self, x):
        self.calls.assign_add(1)
        return {"y": x * 2}

    @tf.function(input_signature=[tf.TensorSpec(None, name="x")])
    def rankless(self, x):
        return {"y": tf.einsum("...a->...", x)}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    (folder / "vocabulary.txt").write_text("cat\ndog\n")
    module = Classifier(folder / "vocabulary.txt")
    signatures = {name: getattr(module, name) for name in ("encode", "count", "rankless")}
    tf.saved_model.save(module, str(folder / "saved"), {"serving_default": module.classify, **signatures})
    return module, modelport.load(folder / "saved")


def test_a_savedmodel_keeps_its_keys_and_results(original, tmp_path):
    module, model = original
    model.save(tmp_path / "web", "tfjs", shard_size=1000)
    expected = module.classify(X)
    for result, wanted in zip(in_tfjs(tmp_path / "web", {"features": X}, expected), expected.values(), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)
    before, after = model.signatures["serving_default"], modelport.load(tmp_path / "web").signatures["serving_default"]
    for side in ("inputs", "outputs"):
        described = [[(key, str(spec)) for key, spec in getattr(s, side).items()] for s in (before, after)]
        assert described[0] == described[1]
    assert "_FusedMatMul" in [entry["op"] for entry in document_in(tmp_path / "web")["modelTopology"]["node"]]
    sizes = [len(data) for name, data in sorted(files_in(tmp_path / "web").items()) if name.endswith("of5.bin")]
    assert sizes == [1000, 1000, 1000, 1000, 356]
    assert not modelport.check(tmp_path / "web").findings


def test_the_same_model_gives_the_same_bytes(original, tmp_path):
    for name in ("first", "second"):
        original[1].save(tmp_path / name, "tfjs", shard_size=0, quantize="uint8")
    assert files_in(tmp_path / "first") == files_in(tmp_path / "second")
    assert sorted(files_in(tmp_path / "first")) == ["group1-shard1of1.bin", "model.json"]


@pytest.mark.parametrize(("quantize", "error"), [("float16", 0.01), ("uint16", 0.001), ("uint8", 0.2)])
def test_tfjs_decodes_quantized_weights_as_modelport_does(original, tmp_path, quantize, error):
    module, model = original
    model.save(tmp_path / "web", "tfjs", quantize=quantize)
    (scores,) = in_tfjs(tmp_path / "web", {"features": X}, ["scores"])
    assert 0 < np.abs(scores - module.classify(X)["scores"]).max() < error
    np.testing.assert_allclose(modelport.load(tmp_path / "web").run(X)["scores"], scores, atol=1e-5)


def test_tables_from_files_and_checkpoints_get_an_initializer(original, tmp_path):
    original[1].save(tmp_path / "web", "tfjs", signature="encode")
    read_back = modelport.load(tmp_path / "web").run(WORDS).values()
    for results in (in_tfjs(tmp_path / "web", {"words": WORDS}, ["ids", "weights"]), read_back):
        assert [result.tolist() for result in results] == [[[1, -1, 0]], [[0, 0.5, 0]]]


def test_a_rewrite_that_needs_a_rank_asks_for_it(original, tmp_path):
    with pytest.raises(UnsupportedError, match="input_shapes="):
        original[1].save(tmp_path / "web", "tfjs", signature="rankless")
    original[1].save(tmp_path / "web", "tfjs", signature="rankless", input_shapes={"x": [None, None]})
    np.testing.assert_allclose(in_tfjs(tmp_path / "web", {"x": X}, ["y"])[0], X.sum(1), atol=1e-5)


def test_options_are_checked(original, tmp_path):
    with pytest.raises(InputError, match="quantize must be one of"):
        original[1].save(tmp_path / "web", "tfjs", quantize="int8")


def test_awkward_names_labels_and_changed_weights_survive(tmp_path):
    nodes = [placeholder("x", -1, 16), node("constructor", "Mul", "x", "scale"), node("y", "Neg", "constructor")]
    signature = {"inputs": {"in put": {"name": "x:0"}}, "outputs": {"a:1": {"name": "y:0"}, "scale": {"name": "y:0"}}}
    path = write_graph(tmp_path, nodes, {"scale": np.ones(16, np.float32)}, signature=signature)
    (tmp_path / "labels.txt").write_text("émeu\nyak\n" * 8, encoding="utf-8")
    modelport.load(path).with_weights({"scale": np.full(16, 3)}).save(tmp_path / "web", "tfjs")
    np.testing.assert_array_equal(in_tfjs(tmp_path / "web", {"in put": X}, ["a:1", "scale"]), [-3 * X] * 2)
    read_back = modelport.load(tmp_path / "web")
    assert (list(read_back.run({"in put": X})), read_back.labels) == (["a:1", "scale"], ["émeu", "yak"] * 8)


def test_an_input_with_a_default_stays_optional(tmp_path):
    nodes = [placeholder("x", -1, 16), node("gain", "PlaceholderWithDefault", "two"), node("y", "Mul", "x", "gain")]
    signature = {"inputs": {name: {"name": name} for name in ("x", "gain")}}
    modelport.load(write_graph(tmp_path, nodes, {"two": np.float32(2)}, signature=signature)).save(
        tmp_path / "web", "tfjs"
    )
    jobs = [job(tmp_path / "web", inputs, ["y"]) for inputs in ({"x": X}, {"x": X, "gain": 3.0})]
    np.testing.assert_array_equal([results["cpu"][0] for results in run_jobs(tmp_path, jobs)], [2 * X, 3 * X])


def test_an_op_that_python_overrides_is_refused(tmp_path):
    path = write_graph(tmp_path, [placeholder("x", 2), node("y", "Neg", "x")])
    with pytest.raises(UnsupportedError, match=r"Neg \(defined in Python\)"):
        modelport.load(path, ops={"Neg": lambda x: x}).save(tmp_path / "web", "tfjs")


def test_constants_that_decide_an_answer_are_not_quantized(tmp_path):
    nodes = [placeholder("x", -1, 64), node("scaled", "Mul", "x", "scale"), node("y", "Greater", "scaled", "limits")]
    weights = {name: RANDOM.normal(size=64).astype(np.float32) for name in ("scale", "limits")}
    modelport.load(write_graph(tmp_path, nodes, weights)).save(tmp_path / "web", "tfjs", quantize="uint8")
    entries = document_in(tmp_path / "web")["weightsManifest"][0]["weights"]
    assert {entry["name"]: "quantization" in entry for entry in entries} == {"scale": True, "limits": False}


def test_a_keras_3_model_that_tfjs_could_not_load_as_layers(tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    tokens = keras.Input((5,), dtype="int32", name="tokens")
    x = keras.layers.Embedding(9, 8)(tokens)
    x = keras.layers.LayerNormalization()(keras.layers.MultiHeadAttention(2, 4)(x, x))
    model = keras.Model(tokens, keras.layers.Dense(3, activation="gelu")(keras.layers.GRU(4)(x)))
    model.export(tmp_path / "saved", verbose=False)
    modelport.load(tmp_path / "saved").save(tmp_path / "web", "tfjs", signature="serve")
    stored = sum(weight.size for weight in modelport.load(tmp_path / "web").weights.values())
    assert stored < model.count_params() + 150  # Not once for the loop and once for its body.
    given = np.int32([[1, 2, 3, 0, 0], [8, 7, 6, 5, 4]])
    (from_tfjs,) = in_tfjs(tmp_path / "web", {"tokens": given}, ["output_0"])
    for result in (from_tfjs, modelport.load(tmp_path / "web").run(given)["output_0"]):
        np.testing.assert_allclose(result, model(given), atol=1e-5)


def test_the_list_of_runnable_ops_is_tfjs_own():
    lists = (node_modules() / "@tensorflow/tfjs-converter/dist/operations/op_list").glob("*.js")
    listed = {op for path in lists for op in re.findall(r"'tfOpName': '(\w+)'", path.read_text())}
    assert {op for op in listed if not op.startswith(("Ragged", "SimpleML", "BitwiseAnd"))} == RUNNABLE_OPS
