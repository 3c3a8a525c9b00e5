import json
import shutil
from xml.etree import ElementTree

import keras
import pytest
from PIL import Image

import modelport
from modelport.formats.tfjs.format import TfjsFormat
from support.commands import EXAMPLE, SAMPLE, identity_model, invoke, scaling_model, table_model
from support.graphs import save_accumulator
from support.needs import corpus_case


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """A hundred layers, as a Keras file and as a SavedModel."""
    folder = tmp_path_factory.mktemp("deep")
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "tanh", kernel_initializer="orthogonal", name=f"layer{n}") for n in range(100)]
    model = keras.Sequential([keras.Input((8,)), *layers])
    model.save(folder / "model.keras")
    model.export(folder / "exported")
    return folder


def nudged(model, by=0.05):
    """The name of the kernel of layer 57, and the model with one of its values changed."""
    (name,) = (
        name for name in model.weights if name in ("layers/dense_57/vars/0", "variables/114/.ATTRIBUTES/VARIABLE_VALUE")
    )
    array = model.weights[name].copy()
    array.flat[0] += by
    return name, model.with_weights({name: array})


@pytest.mark.parametrize("file", ["model.keras", "exported"])
def test_a_changed_weight_and_its_first_reader_are_named(deep, file):
    model = modelport.load(deep / file)
    name, other = nudged(model)
    report = modelport.diff(model, other)
    (weight,) = report.changed
    assert not report.same and (weight.name, weight.largest) == (name, pytest.approx(0.05))
    assert weight.read_by == report.first_tensor.name and weight.read_by.endswith("layer57/MatMul")
    assert name in str(report) and f"They part at {weight.read_by!r}" in str(report)
    assert modelport.diff(model, other, tolerance=0.5).same


@pytest.mark.parametrize("format", ["savedmodel", "tfjs", "onnx", "tflite"])
def test_across_formats_the_layer_is_found_by_its_tensors(deep, tmp_path, format):
    model = modelport.load(deep / "model.keras")
    nudged(model)[1].save(tmp_path / "copy", format)
    report = modelport.diff(model, tmp_path / "copy")
    assert not report.same and report.first_tensor.name.startswith("layer57")


@pytest.mark.parametrize("format", ["savedmodel", "graphdef", "tfjs", "onnx", "tflite"])
@pytest.mark.parametrize(
    "name", ["h5-k20-mini-xception", "keras3-functional-three-inputs", "sm-two-signatures", "tflite-float-hand-recrop"]
)
def test_a_model_and_its_export_are_the_same(tmp_path, name, format):
    model = modelport.load(corpus_case(name).model)
    model.save(tmp_path / "copy", format, **({"channels_first": True} if format == "onnx" and "h5" in name else {}))
    for pair in ((model, tmp_path / "copy"), (tmp_path / "copy", model)):
        report = modelport.diff(*pair)
        assert report.same and report.first_tensor is None, str(report)


def test_the_command_on_a_folder_with_json_and_a_chart(tmp_path):
    (tmp_path / "photos").mkdir()
    for turn in range(4):
        Image.open(SAMPLE).rotate(20 * turn).save(tmp_path / f"photos/{turn}.png")
    assert invoke("diff", EXAMPLE, EXAMPLE).stdout.startswith("The models are the same.")
    model = modelport.load(EXAMPLE)
    bias = next(name for name, weight in model.weights.items() if weight.shape == (4,) and weight.dtype.kind == "f")
    model.with_weights({bias: [900, 0, 0, 0]}).save(tmp_path / "copy", "tfjs")
    command = (
        "diff",
        EXAMPLE,
        tmp_path / "copy",
        "--input",
        tmp_path / "photos",
        "-o",
        tmp_path / "diff.svg",
        "--json",
    )
    report = json.loads(invoke(*command, code=1).stdout)
    assert (report["same"], report["measured_on"], report["top1_agreement"]) == (False, "4 given inputs", 0)
    marks = ElementTree.parse(tmp_path / "diff.svg").findall(".//{*}circle")
    assert len(marks) == len(report["tensors"]) > 3 and float(marks[0].get("cy")) > float(marks[-1].get("cy"))


def test_signatures_and_labels_that_differ_are_said(tmp_path):
    table = modelport.load(table_model(tmp_path / "table"))
    fewer = table.extract(["price", "count", "name"], ["cost"])
    assert "Only the first has the output 'echo'" in str(report := modelport.diff(table, fewer)) and not report.same
    renamed = table.extract({"a": "price", "b": "count", "c": "name"})
    assert "The input 'price' (float32 [?, 1]) is 'a'" in str(report := modelport.diff(table, renamed)) and report.same
    modelport.load(EXAMPLE).save(tmp_path / "copy.pb", labels=list("abcd"))
    assert "labels differ" in invoke("diff", EXAMPLE, tmp_path / "copy.pb", code=1).stdout
    message = invoke("diff", EXAMPLE, identity_model(tmp_path / "other", -1, 3), code=1).stderr
    assert (
        "cannot be paired" in message
        and "'pixels' (int32 [?, 32, 32, 3])" in message
        and "'x' (float32 [?, 3])" in message
    )


def test_given_inputs_are_used_and_state_is_left_alone(tmp_path):
    first, second = scaling_model(tmp_path / "a", 2, -1), identity_model(tmp_path / "b", -1)
    assert (
        modelport.diff(first, second, [0.0]).same
        and not modelport.diff(first, second, [{"x": [0.0]}, {"x": [1.0]}]).same
    )
    save_accumulator(tmp_path / "counter")
    model = modelport.load(tmp_path / "counter")
    assert modelport.diff(model, model).same and modelport.diff(model, tmp_path / "counter").same


def test_convert_says_what_it_measured_on_and_where_a_copy_parts(deep, tmp_path, monkeypatch):
    command = ("convert", EXAMPLE, tmp_path / "small", "--to", "tfjs", "--quantize", "uint8", "--overwrite")
    assert "measured on seeded noise" in invoke(*command).stdout
    (tmp_path / "photos").mkdir()
    shutil.copy(SAMPLE, tmp_path / "photos")
    assert (
        "on 1 given input. The best class is the same for 100.0%"
        in invoke(*command, "--input", tmp_path / "photos").stdout
    )
    write, wrong = TfjsFormat.write, nudged(modelport.load(deep / "model.keras"))[1]._loaded.package
    monkeypatch.setattr(TfjsFormat, "write", lambda self, package, *more: write(self, wrong, *more))
    assert (
        "They part at 'layer57"
        in invoke("convert", deep / "model.keras", tmp_path / "copy", "--to", "tfjs", code=1).stderr
    )


def test_save_discards_what_does_not_load(tmp_path, monkeypatch):
    monkeypatch.setattr(
        TfjsFormat, "write", lambda self, package, path, *more: (path.mkdir(), (path / "model.json").write_text("{"))
    )
    with pytest.raises(modelport.ModelportError, match="does not load"):
        modelport.load(EXAMPLE).save(tmp_path / "copy", "tfjs")
    assert not list(tmp_path.iterdir())
