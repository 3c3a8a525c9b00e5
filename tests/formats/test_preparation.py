"""Where a pixel range comes from, and that it and the labels outlast every conversion."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import modelport
from support.commands import EXAMPLE, SAMPLE, identity_model, invoke
from support.graphs import graph_model, placeholder
from support.needs import corpus, corpus_case
from support.shipped import zipped
from support.web import Site, files_of

WHITE = Image.new("RGB", (8, 8), "white")
WIDE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 50, 3), np.uint8))
TARGETS = {"tfjs": "copy", "savedmodel": "copy", "graphdef": "copy.pb", "tflite": "copy.tflite"}
KERNEL = np.ones((1, 1, 3, 2), "f")


def after(start):
    return graph_model(lambda: tf.nn.conv2d(start(placeholder([1, 8, 8, 3])), KERNEL, 1, "SAME"))


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        (lambda x: x / 255, "dividing by 255"),
        (lambda x: tf.image.resize(x, (4, 4)) * (1 / 127.5) - 1, "dividing by 127.5"),
        (lambda x: (x - 128) / 128, "subtracting 128"),
        (lambda x: x[..., ::-1] - [103.939, 116.779, 123.68], "subtracting 103.9, 116.8, 123.7"),
    ],
)
def test_a_graph_that_scales_shows_its_range(start, reason):
    model = after(start)
    assert modelport.load_image(WHITE, model).max() == 255
    assert reason in model.summary()["image"]["reason"]
    assert modelport.load_image(WHITE, model, pixel_range=(0, 1)).max() == 1


@pytest.mark.parametrize(
    "start",
    [
        lambda x: x,
        lambda x: x * 2 - 1,
        lambda x: x * 255,
        lambda x: x * 255 - 127.5,
        lambda x: x / 255 + tf.tanh(x),
        lambda x: x / 6,
    ],
    ids=["nothing", "from 0 to 1", "up", "up and centred", "one path", "another divisor"],
)
def test_any_other_graph_is_refused(start):
    model = after(start)
    for call in (model.predict, lambda image: modelport.load_image(image, model)):
        with pytest.raises(modelport.InputError, match="pixel_range="):
            call(WHITE)


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "exported"])
def test_a_rescaling_layer_shows_the_range_even_after_it_is_folded(tmp_path, name):
    source = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(2, 1)])
    (source.export if name == "exported" else source.save)(tmp_path / name)
    assert "dividing by 255" in invoke("inspect", tmp_path / name).stdout
    invoke("convert", tmp_path / name, tmp_path / "copy.tflite")
    assert modelport.load_image(WHITE, modelport.load(tmp_path / "copy.tflite")).max() == 255


@pytest.mark.parametrize("second", TARGETS)
@pytest.mark.parametrize("first", TARGETS)
def test_what_convert_records_outlasts_another_conversion(tmp_path, first, second):
    source = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Softmax()])
    source.save(tmp_path / "model.keras")
    (tmp_path / "names.txt").write_text("rød\ngrøn\nblå\n", "utf-8")
    one, two = tmp_path / "1" / TARGETS[first], tmp_path / "2" / TARGETS[second]
    stated = ("--range", "-1,1", "--fit", "letterbox", "--labels", tmp_path / "names.txt")
    invoke("convert", tmp_path / "model.keras", one, "--to", first, *stated)
    invoke("convert", one, two, "--to", second)
    model = modelport.load(two)
    expected = modelport.load_image(
        WIDE, modelport.load(tmp_path / "model.keras"), pixel_range=(-1, 1), fit="letterbox"
    )
    np.testing.assert_allclose(modelport.load_image(WIDE, model), expected, atol=1e-6)
    assert model.labels == ["rød", "grøn", "blå"]


def test_an_onnx_export_states_the_preparation(tmp_path):
    import onnxruntime

    modelport.load(identity_model(tmp_path / "model", 1, 8, 8, 3)).save(
        tmp_path / "a.onnx", pixel_range=(0, 1), fit="crop"
    )
    stated = onnxruntime.InferenceSession(tmp_path / "a.onnx").get_modelmeta().custom_metadata_map["preparation"]
    assert json.loads(stated) == {"pixel_range": [0, 1], "fit": "crop"}


def test_labels_that_do_not_fit_are_not_recorded(tmp_path):
    (tmp_path / "names.txt").write_text("a\nb\n")
    command = (
        "convert",
        EXAMPLE,
        tmp_path / "a.pb",
        "--labels",
        tmp_path / "names.txt",
    )
    assert "names 2 classes" in invoke(*command, code=1).stderr and not (tmp_path / "a.pb").exists()


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("format", TARGETS)
def test_a_label_file_counts_beside_every_format(tmp_path, format, is_remote):
    target = tmp_path / "out" / TARGETS[format]
    modelport.load(identity_model(tmp_path / "model", 1, 2)).save(target, format)
    ((target if target.is_dir() else target.parent) / "labels.txt").write_text("no\nyes\n")
    with Site(files_of(target.parent)) as site:
        assert modelport.load(f"{site.url}/{target.name}" if is_remote else target).labels == ["no", "yes"]


@pytest.mark.parametrize("place", ["download.zip", "download", "download/model.savedmodel"])
def test_teachable_machines_savedmodel_is_fed_as_its_own_code_does(tmp_path, place):
    shutil.copytree(corpus_case("sm-teachable-machine").model, tmp_path / "download/model.savedmodel")
    (tmp_path / "download/labels.txt").write_text("0 ant\n1 bee\n2 cat\n3 dog\n")
    (tmp_path / "download.zip").write_bytes(zipped(files_of(tmp_path / "download")))
    model, photo = modelport.load(tmp_path / place), Image.open(corpus() / "photo.jpg").resize((400, 260))
    expected = np.asarray(ImageOps.fit(photo, (224, 224), Image.Resampling.BILINEAR)) / 127.5 - 1
    np.testing.assert_allclose(modelport.load_image(photo, model)[0], expected, atol=0.01)
    assert model.labels == ["ant", "bee", "cat", "dog"]


@pytest.mark.parametrize("name", ["tflite-int8-yolov8", "tflite-ssd-uint8-postprocess"])
@pytest.mark.parametrize("format", TARGETS)
def test_a_converted_detector_finds_the_same_person(tmp_path, name, format):
    source, photo = modelport.load(corpus_case(name).model), Image.open(corpus() / "photo.jpg").crop((0, 0, 384, 280))
    source.save(tmp_path / TARGETS[format], format)
    expected, found = (model.predict(photo).boxes[0] for model in (source, modelport.load(tmp_path / TARGETS[format])))
    assert found.label == expected.label == "person"
    np.testing.assert_allclose(found[2:], expected[2:], atol=8)


def test_a_damaged_record_is_refused(tmp_path):
    modelport.load(identity_model(tmp_path / "model", 1, 8, 8, 3)).save(tmp_path / "copy", "tfjs", fit="crop")
    path = tmp_path / "copy" / "model.json"
    path.write_text(path.read_text().replace('"crop"', '"fold"'))
    assert "damaged record" in invoke("run", path, SAMPLE, code=1).stderr
