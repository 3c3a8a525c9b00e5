import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

import modelport
from modelport.formats.preparation import Preparation
from modelport.loaded import LoadedModel
from support.commands import STRING, identity_model, table_model
from support.tfjs_files import ints, node, placeholder, text, write_graph

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)


@pytest.fixture
def model_of(tmp_path):
    return lambda *shape, **options: modelport.load(identity_model(tmp_path / "model", *shape, **options))


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def pixels(image, model, **options):
    return modelport.load_image(image, model, pixel_range=(0, 255), **options)


@pytest.mark.parametrize(
    ("orientation", "stored"),
    {
        1: PIXELS,
        2: PIXELS[:, ::-1],
        3: PIXELS[::-1, ::-1],
        4: PIXELS[::-1],
        5: PIXELS.transpose(1, 0, 2),
        6: np.rot90(PIXELS),
        7: PIXELS[::-1, ::-1].transpose(1, 0, 2),
        8: np.rot90(PIXELS, -1),
    }.items(),
    ids=range(1, 9),
)
def test_photos_are_turned_upright(model_of, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data, model = encoded(Image.fromarray(stored), exif=exif), model_of(-1, -1, -1, 3)
    for source in (data, io.BytesIO(data), Image.open(io.BytesIO(data))):
        np.testing.assert_array_equal(pixels(source, model), PIXELS[None])


def palette_image():
    image = Image.new("P", (2, 2), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("data", "expected"),
    {
        "grey": (encoded(Image.new("L", (2, 2), 7)), [7, 7, 7, 255]),
        "one bit": (encoded(Image.new("1", (2, 2), 1)), [255, 255, 255, 255]),
        "palette": (encoded(palette_image()), [10, 20, 30, 255]),
        "gif": (encoded(palette_image(), "GIF"), [10, 20, 30, 255]),
        "clear palette": (encoded(palette_image(), transparency=1), [10, 20, 30, 0]),
        "alpha": (encoded(Image.new("RGBA", (2, 2), (0, 255, 0, 51))), [0, 255, 0, 51]),
        "grey alpha": (encoded(Image.new("LA", (2, 2), (0, 51))), [0, 0, 0, 51]),
        "16-bit": (encoded(Image.new("I;16", (2, 2), 1000)), [1000 / 257] * 3 + [255]),
        "16-bit tiff": (encoded(Image.new("I;16B", (2, 2), 0x4040), "TIFF"), [64] * 3 + [255]),
        "cmyk": (encoded(Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "JPEG"), [255, 0, 0, 255]),
    }.values(),
    ids=["L", "1", "P", "GIF", "P clear", "RGBA", "LA", "I;16", "I;16B", "CMYK"],
)
def test_every_mode_gives_every_channel_count(model_of, data, expected):
    *colour, alpha = expected
    on_white = np.array(colour) * alpha / 255 + (255 - alpha)
    np.testing.assert_allclose(pixels(data, model_of(1, 2, 2, 4))[0, 0, 0], expected, atol=1e-3)
    np.testing.assert_allclose(pixels(data, model_of(1, 2, 2, 3))[0, 0, 0], on_white, atol=1e-3)
    np.testing.assert_allclose(pixels(data, model_of(1, 2, 2, 1))[0, 0, 0], on_white @ [0.299, 0.587, 0.114], atol=0.05)


@pytest.mark.parametrize(
    ("declared", "size", "expected"),
    [
        ((-1, 10, 8, 3), None, (1, 10, 8, 3)),
        ((2, 10, 8, 3), None, (2, 10, 8, 3)),
        ((1, 3, 10, 8), None, (1, 3, 10, 8)),
        ((1, 3, -1, -1), None, (1, 3, 5, 6)),
        ((-1, -1, -1, -1), None, (1, 5, 6, 3)),
        ((1, 10, -1, 3), None, (1, 10, 12, 3)),
        ((1, -1, 12, 3), None, (1, 10, 12, 3)),
        ((1, -1, -1, 3), (8, 10), (1, 10, 8, 3)),
        ((-1, -1, 3), None, (5, 6, 3)),
        ((3, 10, 8), None, (3, 10, 8)),
        ((-1, 28, 28), None, (1, 28, 28)),
        ((-1, 784), (28, 28), (1, 784)),
    ],
    ids=str,
)
def test_the_array_fits_the_input(model_of, declared, size, expected):
    assert pixels(Image.fromarray(PIXELS), model_of(*declared), size=size).shape == expected


def test_channels_come_first_where_the_model_wants_them(model_of):
    np.testing.assert_array_equal(pixels(Image.fromarray(PIXELS), model_of(1, 3, 5, 6))[0], PIXELS.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("dtype", "pixel_range", "expected"),
    [
        ("DT_FLOAT", (0, 1), PIXELS / 255),
        ("DT_FLOAT", (-1, 1), PIXELS / 127.5 - 1),
        ("DT_FLOAT", (1, 0), 1 - PIXELS / 255),
        ("DT_INT32", None, PIXELS),
    ],
    ids=["float", "signed", "inverted", "integer"],
)
def test_pixel_ranges(model_of, dtype, pixel_range, expected):
    model = model_of(1, 5, 6, 3, dtype={"type": dtype})
    array = modelport.load_image(Image.fromarray(PIXELS), model, pixel_range=pixel_range)
    assert array.dtype == model.signatures["serving_default"].inputs["x"].dtype
    np.testing.assert_allclose(array[0], expected, atol=1e-6)


@pytest.mark.parametrize(("width", "height"), [(31, 10), (10, 31), (47, 20), (20, 47), (7, 5)])
def test_a_recipe_crops_and_scales_as_teachable_machine_does(model_of, width, height):
    plain = model_of(1, 10, 10, 3)
    recipe = Preparation(pixel_range=(-1, 255 / 127 - 1), fit="crop", on_canvas=True)
    model = modelport.Model(LoadedModel(replace(plain._loaded.package, preparation=recipe), plain._loaded.options))
    image = Image.fromarray(np.random.default_rng(1).integers(0, 256, (height, width, 3), np.uint8))
    # cropTo draws the whole picture, scaled and rounded up, at a whole offset on a square canvas.
    scaled = [int(np.ceil(side * (10 / min(width, height)))) for side in (width, height)]
    canvas = Image.new("RGB", (10, 10))
    canvas.paste(image.resize(scaled, Image.Resampling.BILINEAR), [-((side - 10) // 2) for side in scaled])
    np.testing.assert_allclose(modelport.load_image(image, model)[0], np.asarray(canvas) / 127 - 1, atol=1.01 / 127)
    assert modelport.load_image(Image.new("RGB", (4, 4), "white"), model).max() == pytest.approx(255 / 127 - 1)
    assert modelport.load_image(Image.new("RGBA", (10, 10), (9, 9, 9, 0)), model).max() == -1


@pytest.mark.parametrize("size", [(31, 10), (10, 31), (47, 20), (7, 5)])
def test_a_crop_and_a_letterbox_are_those_of_pillow(model_of, size):
    image, model = Image.fromarray(PIXELS).resize(size), model_of(1, 12, 12, 3)
    cropped = ImageOps.fit(image, (12, 12), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(pixels(image, model, fit="crop")[0], cropped, atol=1)
    inner = np.asarray(ImageOps.contain(image, (12, 12), Image.Resampling.BILINEAR))
    borders = [((12 - side) // 2, (13 - side) // 2) for side in inner.shape[:2]]
    np.testing.assert_array_equal(pixels(image, model, fit="letterbox")[0], np.pad(inner, [*borders, (0, 0)]))


def test_an_array_is_a_picture_only_as_bytes(model_of):
    model = model_of(1, 5, 6, 3)
    np.testing.assert_array_equal(pixels(PIXELS, model)[0], PIXELS)
    for array in (PIXELS / 255, PIXELS[None], PIXELS[..., :2]):
        with pytest.raises(modelport.InputError, match=r"only as uint8.*pass it to `run`"):
            pixels(array, model)


def test_a_colour_photo_becomes_grey_for_a_graph_that_needs_it(tmp_path):
    convolution = node("y", "Conv2D", "x", "kernel", strides=ints(1, 1, 1, 1), padding=text("SAME"))
    write_graph(tmp_path, [placeholder("x", -1, -1, -1, -1), convolution], {"kernel": np.ones((1, 1, 1, 2), "f")})
    grey = Image.fromarray(PIXELS).convert("F")
    np.testing.assert_allclose(pixels(PIXELS, modelport.load(tmp_path))[0, ..., 0], grey, atol=0.05)


def test_the_image_input_is_found_among_others(tmp_path):
    nodes = [placeholder("photo", 1, 2, 2, 3), placeholder("gain", 1), node("y", "Mul", "photo", "gain")]
    model = modelport.load(write_graph(tmp_path, nodes))
    assert pixels(Image.fromarray(PIXELS), model).shape == (1, 2, 2, 3)
    with pytest.raises(modelport.InputError, match="input="):
        pixels(Image.fromarray(PIXELS), modelport.load(table_model(tmp_path / "table")))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n%%EndComments\n", "not an image"),
        (encoded(Image.fromarray(PIXELS).resize((99, 99)), "JPEG")[:-400], "truncated"),
        (encoded(Image.new("F", (2, 2)), "TIFF"), "no fixed range"),
    ],
    ids=["html", "postscript", "cut short", "float"],
)
def test_bad_files_are_named(tmp_path, model_of, data, message):
    (tmp_path / "photo.jpg").write_bytes(data)
    with pytest.raises(modelport.InputError, match=rf"photo\.jpg.*{message}"):
        pixels(tmp_path / "photo.jpg", model_of(1, 2, 2, 3))


def test_an_enormous_picture_is_refused_before_it_is_decoded(model_of):
    with pytest.raises(modelport.LimitError, match="too large"):
        pixels(b"P5 60000 60000 255 ", model_of(1, 2, 2, 3))


@pytest.mark.parametrize(
    ("shape", "dtype", "size", "message"),
    [
        ((-1, 784), {"type": "DT_FLOAT"}, None, "flattened"),
        ((1, 8, 8, 3), {"type": "DT_FLOAT"}, (9, 8), "cannot be 9x8"),
        ((-1,), STRING, None, "cannot hold pixels"),
    ],
)
def test_inputs_that_take_no_such_image(model_of, shape, dtype, size, message):
    with pytest.raises(modelport.InputError, match=message):
        pixels(Image.fromarray(PIXELS), model_of(*shape, dtype=dtype), size=size)
