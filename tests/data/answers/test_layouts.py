"""Each layout of outputs, from graphs that give set values."""

import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import modelport
from support.commands import EXAMPLE, SAMPLE, invoke, json_lines
from support.tensorflow_models import save_tf2

WIDE = Image.new("RGB", (200, 100), "grey")


@pytest.fixture
def model_of(tmp_path):
    """A model of 64x64 pixels from 0 to 255."""

    def build(function, labels=None, dtype=tf.uint8):
        save_tf2(tmp_path / "model", lambda x: function(tf.cast(x, tf.float32)), tf.TensorSpec([1, 64, 64, 3], dtype))
        if labels:
            (tmp_path / "model" / "labels.txt").write_text("\n".join(labels), "utf-8")
        return modelport.load(tmp_path / "model")

    return build


def giving(**arrays):
    return lambda x: {name: tf.constant(array, tf.float32) + 0 * x[0, 0, 0, 0] for name, array in arrays.items()}


@pytest.mark.parametrize(
    ("fit", "edges"),
    [("stretch", (50, 37.5, 150, 62.5)), ("crop", (75, 37.5, 125, 62.5)), ("letterbox", (50, 25, 150, 75))],
)
def test_the_detection_apis_boxes_lie_in_the_photo_under_every_fit(model_of, fit, edges):
    outputs = giving(
        detection_boxes=[[[0.375, 0.25, 0.625, 0.75], [0, 0, 1, 1], [0, 0, 1, 1]]],
        detection_classes=[[2, 1, 1]],
        detection_scores=[[0.9, 0.3, 0.8]],
        num_detections=[2],
    )
    model = model_of(outputs, ["ant", "bee"])
    assert model.predict(WIDE, fit=fit).boxes == [("bee", 0.9, *edges)]
    assert [box.label for box in model.predict(WIDE, fit=fit, min_score=0.1).boxes] == ["bee", "ant"]


def raw_yolo(rows, scale):
    table = np.zeros((84, 6), "f")  # The cells of 8, 16 and 32 pixels.
    table[: len(rows)] = np.multiply(rows, [scale] * 4 + [1, 1])
    return table.T[None]


@pytest.mark.parametrize("scale", [1, 1 / 64], ids=["pixels", "shares"])
def test_ultralytics_raw_boxes_are_suppressed_within_a_class(model_of, scale):
    rows = [(32, 32, 32, 16, 0.9, 0), (33, 32, 32, 16, 0.8, 0), (32, 32, 32, 16, 0, 0.7), (9, 30, 4, 4, 0.1, 0)]
    boxes = model_of(giving(y=raw_yolo(rows, scale)), ["ant", "bee"]).predict(WIDE, decode="yolo").boxes
    assert boxes == [("ant", 0.9, 50, 25, 150, 75), ("bee", 0.7, 50, 25, 150, 75)]


def test_ultralytics_suppressed_boxes_are_read_by_its_metadata(model_of, tmp_path):
    model_of(giving(y=[[[16, 24, 48, 40, 0.9, 1]] + [[0] * 6] * 299]), dtype=tf.float32)
    assert "--range" in invoke("run", tmp_path / "model", SAMPLE, code=1).stderr
    (tmp_path / "model" / "metadata.yaml").write_text("author: Ultralytics\ntask: detect\nnames:\n  0: ant\n  1: bee\n")
    assert modelport.load(tmp_path / "model").predict(WIDE).boxes == [("bee", 0.9, 50, 25, 150, 75)]


def test_movenet_for_several_bodies(model_of):
    rows = np.zeros((1, 6, 56), "f")
    rows[0, 2] = [0.5, 0.25, 0.75] * 17 + [0, 0, 1, 1, 0.6]
    (body,) = model_of(giving(y=rows)).predict(WIDE).keypoints
    assert (body[0], body[-1][0]) == (("nose", 50, 50, 0.75), "right ankle")


@pytest.mark.parametrize(
    "ending", [tf.nn.softmax, lambda x: tf.argmax(x, -1), lambda x: x], ids=["softmax", "argmax", "logits"]
)
def test_classes_for_each_pixel(model_of, ending):
    photo = Image.new("RGB", (200, 100), "red")
    photo.paste("blue", (150, 0, 200, 100))
    answer = model_of(lambda x: {"y": ending(x)}, ["red", "green", "blue"]).predict(photo)
    np.testing.assert_array_equal(answer.mask, np.repeat([[0] * 150 + [2] * 50], 100, 0))
    assert answer.image.getpixel((10, 10)) == (255, 0, 0) and answer.image.getpixel((190, 10)) != (0, 0, 255)
    assert "red 75.00% of the photo; blue 25.00%" in repr(answer)


def test_a_letterbox_is_cut_from_a_resulting_picture(model_of):
    image = model_of(lambda x: {"y": 255 - x}).predict(Image.new("RGB", (200, 100), "red"), fit="letterbox").image
    assert image.size == (64, 32) and image.getcolors() == [(64 * 32, (0, 255, 255))]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: {"y": x[:, ::16, ::16]},
        lambda x: {"y": x * 40},
        lambda x: {"y": tf.concat([x, x], 3)},
        lambda x: {"y": tf.reduce_mean(x, [1, 2])},
        giving(boxes=np.ones((1, 10, 4)), scores=np.ones((1, 10))),
    ],
    ids=["features", "no pixels", "six channels", "embedding", "some detector"],
)
def test_what_is_not_certain_stays_tensors(model_of, tmp_path, function):
    answer = model_of(function).predict(WIDE)
    assert (answer.classes, answer.boxes, answer.keypoints, answer.image) == ([], [], [], None) and answer.outputs
    assert "--decode" in invoke("run", tmp_path / "model", SAMPLE, "-o", tmp_path / "out.png", code=1).stderr
    assert not (tmp_path / "out.png").exists()


@pytest.mark.parametrize("decode", ["movenet", "od-api", "ssd", "yolo", "mask", "image"])
def test_a_stated_layout_that_does_not_fit_is_refused(decode):
    with pytest.raises(modelport.InputError, match=f"layout of '{decode}'"):
        modelport.load(EXAMPLE).predict(SAMPLE, decode=decode)


def test_sigmoid_scores_are_classes(model_of):
    several = model_of(lambda x: {"y": tf.sigmoid(giving(y=[[2, 3, -1]])(x)["y"])}).predict(WIDE).classes
    assert [label for label, _ in several] == ["class 1", "class 0", "class 2"]
    one = model_of(lambda x: {"y": tf.sigmoid(giving(y=[[-2]])(x)["y"])}, ["cat", "dog"]).predict(WIDE).classes
    assert one == [("cat", pytest.approx(0.880797)), ("dog", pytest.approx(0.119203))]


def test_a_notebook_shows_labels_as_text(model_of):
    model = model_of(lambda x: {"y": tf.nn.softmax(x)}, ["<script>", "b", "c"])
    shown = model.predict(Image.new("RGB", (9, 9), "red"))._repr_html_()
    assert shown.startswith('<img src="data:image/png;base64,')
    for page in (shown, model._repr_html_()):
        assert "&lt;script&gt;" in page and "<script>" not in page


def test_batch_rows_carry_boxes(model_of, tmp_path):
    model_of(giving(detection_boxes=[[[0, 0, 1, 0.5]]], detection_classes=[[1]], detection_scores=[[0.75]]), ["ant"])
    WIDE.save(tmp_path / "a.png")
    (row,) = json_lines(invoke("run", tmp_path / "model", tmp_path / "*.png").stdout)
    assert row["boxes"] == [{"label": "ant", "score": 0.75, "left": 0, "top": 0, "right": 100, "bottom": 100}]


def test_ranges_are_compared_side_by_side(model_of, tmp_path):
    model_of(lambda x: {"y": tf.nn.softmax([[-0.5, 0.1, -1] + tf.reduce_mean(x) * [-1, 0, 0.1]])}, "abc", tf.float32)
    Image.new("L", (9, 9), 40).save(tmp_path / "dark.png")
    command = ("run", tmp_path / "model", tmp_path / "dark.png", "--range", "compare")
    header, best, *_ = invoke(*command).stdout.splitlines()
    assert header.split()[1::2] == ["0,1", "-1,1", "0,255"] and best.split()[1::2] == ["b", "a", "c"]
    assert json.loads(invoke(*command, "--json").stdout)["-1,1"]["answer"]["classes"][0]["label"] == "a"
