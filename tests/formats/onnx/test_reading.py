import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import modelport
from support.commands import EXAMPLE, SAMPLE, invoke, json_lines, scaling_model
from support.server import serving
from support.web import Site, files_of

X = np.arange(8, dtype="f").reshape(2, 4)
BRANCHING = """(float[N, 4] x, bool flag) => (float[N, ?] y, float[N, 2] right) <int64[2] sizes = {2, 2}> {
    left, right = Split<axis = 1>(x, sizes)
    y = If(flag) <then_branch = a () => (float[N, ?] t) { t = MatMul(left, w) },
                  else_branch = b () => (float[N, ?] e) { e = Neg(right) }>
}"""


def written(path, text, **options):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]> m {text}')
    if "MatMul" in text:
        model.graph.initializer.append(numpy_helper.from_array(np.arange(6000, dtype="f").reshape(2, -1), "w"))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, **options)
    return path


@pytest.mark.parametrize("is_external", [False, True])
def test_a_model_runs_as_in_onnx_runtime_from_anywhere(tmp_path, is_external):
    path = written(tmp_path / "a/m.onnx", BRANCHING, save_as_external_data=is_external, location="data")
    with Site(files_of(tmp_path)) as site:
        for model in (
            modelport.load(path.parent),
            modelport.load(f"{site.url}/a/m.onnx"),
            pickle.loads(pickle.dumps(modelport.load(path))),
        ):
            for flag in (True, False):
                inputs = {"x": X, "flag": np.array(flag)}
                for found, expected in zip(
                    model.run(inputs).values(), onnxruntime.InferenceSession(path).run(None, inputs), strict=True
                ):
                    np.testing.assert_array_equal(found, expected)
            assert model.format == "onnx" and model.weights["w"].shape == (2, 3000)
    assert modelport.check(path).ok


def test_one_result_of_a_node_is_fed_and_a_weight_is_replaced(tmp_path):
    model = modelport.load(written(tmp_path / "m.onnx", BRANCHING)).with_weights({"w": np.ones((2, 3000))})
    results = model.run({"x": X, "left": np.ones((2, 2)), "flag": True})
    assert (results["y"] == 2).all() and results["right"].tolist() == X[:, 2:].tolist()


def test_an_export_keeps_its_labels_and_answers_alike(tmp_path):
    invoke("convert", EXAMPLE, tmp_path / "a.onnx", "--channels-first", "--fit", "crop")
    assert "cropped to the centre" in invoke("inspect", tmp_path / "a.onnx").stdout
    assert modelport.load(tmp_path / "a.onnx").predict(SAMPLE).classes[0] == ("star", pytest.approx(1, abs=1e-3))
    rows = json_lines(invoke("run", tmp_path / "a.onnx", SAMPLE, SAMPLE).stdout)
    assert [row["label"] for row in rows] == ["star", "star"]
    assert (
        "cannot be written as tfjs"
        in invoke("convert", tmp_path / "a.onnx", tmp_path / "b", "--to", "tfjs", code=1).stderr
    )
    invoke("convert", tmp_path / "a.onnx", tmp_path / "weights.npz")


def test_ultralytics_metadata_gives_names_and_preparation(tmp_path):
    model = onnx.load(written(tmp_path / "m.onnx", "(float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { y = Neg(x) }"))
    onnx.helper.set_model_props(model, {"author": "Ultralytics", "task": "detect", "names": "{0: 'ant', 1: \"bee's\"}"})
    summary = modelport.load(model.SerializeToString()).summary()
    assert (summary["labels"], summary["decode"], summary["image"]["pixel_range"]) == (["ant", "bee's"], "yolo", [0, 1])


def test_strings_and_a_map_of_classes(tmp_path):
    text = """(string[N] word, float[N, 2] p) => (string[N] echo, seq(map(string, float)) scores) {
        echo = Identity(word)
        scores = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(p)
    }"""
    model = modelport.load(written(tmp_path / "m.onnx", text))
    results = model.run({"word": ["é"], "p": [[0.25, 0.75]]})
    assert (results["echo"].tolist(), results["scores"].tolist(), model.labels) == (
        ["é".encode()],
        [[0.25, 0.75]],
        ["no", "yes"],
    )


def test_an_endless_loop_is_stopped(tmp_path):
    text = """(float x) => (float y) <bool go = {1}> {
        y = Loop(, go, x) <body = b (int64 i, bool c, float v) => (bool d, float u) { d = Identity(c) u = Neg(v) }>
    }"""
    with pytest.raises(modelport.LimitError, match="time limit"):
        modelport.load(written(tmp_path / "m.onnx", text)).run(1.0, timeout=0.2)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("location", ["../secret", "ABSOLUTE", "link"])
def test_external_data_stays_in_the_models_folder(tmp_path, location, is_nested):
    (tmp_path / "secret").write_bytes(bytes(24000))
    model = onnx.load(path := written(tmp_path / "a/m.onnx", BRANCHING))
    (tmp_path / "a/link").symlink_to(tmp_path / "secret")
    tensor = model.graph.initializer[-1]
    onnx.external_data_helper.set_external_data(tensor, location.replace("ABSOLUTE", str(tmp_path / "secret")))
    tensor.ClearField("raw_data")
    if is_nested:
        model.graph.node[1].attribute[0].g.initializer.append(model.graph.initializer.pop())
    path.write_bytes(model.SerializeToString())
    with pytest.raises(modelport.FormatError, match="outside"):
        modelport.load(path).run({"x": X, "flag": True})


def test_damage_is_an_error_of_ours(tmp_path):
    data = written(tmp_path / "m.onnx", BRANCHING.replace("MatMul(left, w)", "Abs(left)")).read_bytes()
    random = np.random.default_rng(0)
    for length in range(1, len(data), 7):
        assert not modelport.check(data[:length]).ok
    for _ in range(300):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.integers(256)
        modelport.check(bytes(damaged))
    unknown = modelport.check(written(tmp_path / "m.onnx", "(float x) => (float y) { y = Unheard(x) }"))
    assert not unknown.ok and "Unheard" in str(unknown)


def test_a_cut_export_is_served(tmp_path):
    modelport.load(scaling_model(tmp_path / "model", 3, -1)).extract({"a": "x"}, {"b": "y"}).save(tmp_path / "m.onnx")
    with serving(tmp_path / "m.onnx") as client:
        assert client.post("/v1/models/m:predict", json={"instances": [1, 2]}).json() == {"predictions": [3, 6]}
