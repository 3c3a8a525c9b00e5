"""Public models on a portrait, which also lies off centre in a wide photo, and on its side in a turned one."""

import json

import numpy as np
import pytest
from PIL import Image

import modelport
from support.commands import invoke
from support.needs import corpus, corpus_case

PERSON = (5, 10, 275, 380)
FACE = {"nose": (166, 91), "left eye": (185, 76), "right eye": (152, 75)}


@pytest.fixture(params=["square", "wide", "turned"])
def photo(request, tmp_path):
    """The file, the photo as it is meant to be seen, and how far right the portrait lies in it."""
    upright, left = Image.open(corpus() / "photo.jpg"), 0
    if request.param != "square":
        portrait, upright, left = upright, Image.new("RGB", (720, 384), (120, 130, 140)), 300
        upright.paste(portrait, (left, 0))
    exif = Image.Exif()
    exif[0x0112] = 6 if request.param == "turned" else 1
    stored = upright.transpose(Image.Transpose.ROTATE_90) if request.param == "turned" else upright
    stored.save(tmp_path / "photo.png", exif=exif)
    return tmp_path / "photo.png", upright, left


def drawn(name, photo, *options):
    """The command's answer, its picture, and where that differs from the photo."""
    path, upright, _ = photo
    result = invoke("run", corpus_case(name).model, path, "-o", path.with_name("out.png"), "--json", *options)
    image = Image.open(path.with_name("out.png"))
    return json.loads(result.stdout)["answer"], image, (np.asarray(image) != upright.resize(image.size)).any(2)


@pytest.mark.parametrize("name", ["tflite-ssd-uint8-postprocess", "tflite-int8-yolov8"])
def test_the_persons_box(name, photo):
    path, upright, left = photo
    answer, image, changed = drawn(name, photo)
    best = answer["boxes"][0]
    assert best["label"] == "person" and best["score"] > 0.5
    edges = [best[edge] for edge in ("left", "top", "right", "bottom")]
    np.testing.assert_allclose(edges, np.add(PERSON, (left, 0, left, 0)), atol=15)
    assert image.size == upright.size
    assert (
        changed[150, round(best["left"]) : round(best["left"]) + 2].any()
        and not changed[150, left + 30 : left + 250].any()
    )
    assert modelport.load(corpus_case(name).model).predict(path).boxes[0]._asdict() == best


def test_a_pose(photo):
    answer, _, changed = drawn("human-movenet-lightning", photo)
    (body,) = answer["keypoints"]
    assert len(body) == 17
    for point in body[:3]:
        x, y = np.add(FACE[point["name"]], (photo[2], 0))
        assert np.hypot(point["x"] - x, point["y"] - y) < 6 and changed[round(point["y"]), round(point["x"])]
    assert not changed[:50].any()


def test_a_mask(photo):
    path, upright, left = photo
    _, _, changed = drawn("human-selfie", photo, "--range", "0,1")
    matte = modelport.load(corpus_case("human-selfie").model).predict(path, pixel_range=(0, 1)).mask
    assert matte.size == upright.size
    for x, y in [(166, 91), (140, 280)]:  # The face and the suit.
        assert matte.getpixel((left + x, y)) > 240 and changed[y, left + x]
    for x, y in [(260, 40), (360, 100)]:  # The wall and the shuttle.
        assert matte.getpixel((left + x, y)) < 15 and not changed[y, left + x]


def test_an_upscaled_picture(photo):
    upright = photo[1]
    _, image, _ = drawn("upscaler-default", photo, "--range", "0,255")
    assert image.size == (2 * upright.width, 2 * upright.height)
    assert np.abs(np.asarray(image.reduce(2), float) - upright).mean() < 3


def test_a_face_from_the_object_detection_api(photo):
    face = modelport.load(corpus_case("human-handtrack").model).predict(photo[0]).boxes[0]
    x, y = np.add(FACE["nose"], (photo[2], 0))
    assert x - 80 < face.left < x < face.right < x + 80 and face.top < y < face.bottom < y + 80
