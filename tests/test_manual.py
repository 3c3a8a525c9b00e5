"""The README's and the manual's examples run as they are written, and their links lead somewhere."""

import re
import runpy
import shlex
import shutil
from pathlib import Path
from unittest import mock

import click
import numpy as np
import pytest
from PIL import Image

import modelport
from modelport.cli import main
from modelport.formats.custom_layers import registered_layers
from modelport.lowering.custom import registered_ops
from support.commands import EXAMPLE, SAMPLE, invoke, table_model
from support.layer_models import library
from support.needs import ROOT, corpus, corpus_case

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")])
ONLY_PARSED = {
    r"://|load\(url": "it needs a remote host",
    r"\$MODEL": "it needs a package from npm",
    r"\bray\b": "it needs a cluster",
    r"modelport serve": "it never ends",
    r"modelport check hand": "it shows a damaged model",
    r"loss_of": "it is TensorFlow's side",
    r"SerializeToString": "it needs the reader's own records",
}
"""Patterns for the examples that cannot run here, with the reasons."""


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def commands(page):
    """Each modelport command, with the lines that it is shown to print."""
    for block in blocks(page, "console", "sh"):
        for command, shown in re.findall(r"^(?:\$ )?(modelport .*)\n((?:(?!\$ |modelport |cut ).*\n)*)", block, re.M):
            yield command, shown.removesuffix("...\n")


def runs_here(example):
    return not any(re.search(pattern, example) for pattern in ONLY_PARSED)


def keras_files():
    keras = library("keras2")
    layers = keras.layers
    stack = [layers.Flatten(), layers.Rescaling(1, name="lambda_1"), layers.Dense(4, name="embedding")]
    model = keras.Sequential([layers.Input((8, 8, 3)), *stack, layers.Dense(2, name="dense_2")])
    model.save("model.h5")
    model.save("model.keras")
    model.save_weights("best.h5")
    Path("model.json").write_text(model.to_json())
    return {"x": np.ones((1, 8, 8, 3), "f4")}


def tensorflow_files():
    builder = modelport.SavedModelBuilder()
    product = builder.placeholder("input", "float32", [None, 3]) @ builder.variable("dense/bias", np.eye(3, dtype="f4"))
    features = builder.op("Relu", product, name="pool_3")
    builder.add_signature("serving_default", {"x": "input"}, {"y": builder.op("Softmax", features, name="softmax")})
    builder.save("export/1")
    model = modelport.load("export/1")
    model.save("frozen.pb")
    modelport.save_weights({"dense/kernel": np.eye(3)}, "train", format="checkpoint")
    for path in Path("train").glob("variables.*"):
        path.rename(path.with_stem("model.ckpt-1000"))
    return {"model": model, "bias": np.ones((3, 3), "f4"), "batch": np.ones((1, 3), "f4"), "image": np.ones((1, 3))}


def builder_files():
    builder = modelport.SavedModelBuilder()
    logits = builder.placeholder("input", "float32", [None, 3]) * builder.variable("scale", np.ones(3, "f4"))
    builder.add_signature("serving_default", {"input": "input"}, {"logits": logits})
    builder.save("source")
    modelport.load("source").save("web_model", "tfjs")


def batch_files():
    Path("photos").mkdir()
    shutil.copy("photo.jpg", "photos")
    modelport.load(table_model(Path("table"))).save("saved_model", "savedmodel")
    Path("customers.csv").write_text("id,price,count,name\n7,2.5,2,Ann\n")


def langid_files():
    shutil.copy(corpus() / "saft" / "lang_id-2019-10.model", "lang_id.model")
    Path("reviews.txt").write_text("Guten Morgen, wie geht es?\n")
    shapes = {"embedding_0": (1000, 4), "layer_0/weights": (4, 3), "layer_0/bias": (3,)}
    bias = modelport.load("lang_id.model").weights["layer_1/bias"] + 1
    return {"bias": bias, "arrays": {name: np.ones(shape, "f4") for name, shape in shapes.items()}}


def ppljs_files():
    Path("face").mkdir()
    op = '{"props": {"name": "conv1"}, "hostDataOffset": 0, "data": {"weight": {"size": 2}, "bias": {"size": 1}}}'
    for document, weights in (("face/model.json", "face/model.dat"), ("net.json", "net.bin")):
        Path(document).write_text(f'{{"ops": [{op}]}}')
        Path(weights).write_bytes(bytes(12))
    return {"bias": np.ones(1, "f4")}


SET_UPS = {
    "batch.md": batch_files,
    "builder.md": builder_files,
    "converting.md": tensorflow_files,
    "inside.md": tensorflow_files,
    "keras.md": keras_files,
    "langid.md": langid_files,
    "layers.md": keras_files,
    "ppljs.md": ppljs_files,
    "savedmodel.md": tensorflow_files,
    "tfjs.md": tensorflow_files,
}
"""For each page, a function that writes the files that it speaks of, and gives the variables that it assumes."""


@pytest.fixture
def variables(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    Image.open(SAMPLE).convert("RGB").save("photo.jpg")
    shutil.copytree(EXAMPLE, "hand")
    for name in ("model", "my_model"):
        shutil.make_archive(name, "zip", EXAMPLE)
    with mock.patch.dict(registered_ops), mock.patch.dict(registered_layers):
        yield {"modelport": modelport, "np": np, **(SET_UPS.get(page.name, dict)() or {})}


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each_page([page for page in PAGES if blocks(page, "python") and page.name != "architecture.md"])
def test_python_examples_run(page, variables):
    for example in blocks(page, "python"):
        code = compile(example, page.name, "exec")
        if runs_here(example):
            exec(code, variables)


@each_page([page for page in PAGES if any(commands(page))])
def test_commands_run_and_print_what_is_shown(page, variables):
    for command, shown in commands(page):
        _, name, *arguments = shlex.split(command)
        if runs_here(command):
            assert invoke(name, *arguments).stdout.startswith(shown), command
        else:
            main.get_command(click.Context(main), name).make_context(name, arguments)


def test_the_readme_draws_the_pose_that_it_shows(tmp_path):
    command, shown = next(commands(ROOT / "README.md"))
    places = {"$MODEL": corpus_case("human-movenet-lightning").model, "pose.png": tmp_path / "pose.png"}
    places["examples/photo.jpg"] = ROOT / "examples/photo.jpg"
    printed = invoke(*(places.get(word, word) for word in shlex.split(command)[1:])).stdout
    assert re.sub(r"\.\d+%", "", printed).startswith(re.sub(r"\.\d+%", "", shown))
    assert np.abs(np.asarray(Image.open(tmp_path / "pose.png"), float) - Image.open(ROOT / "docs/pose.jpg")).mean() < 4


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page([ROOT / "CONTRIBUTING.md", ROOT / "docs/architecture.md"])
def test_the_paths_that_newcomers_are_sent_to_exist(page):
    paths = set(re.findall(r"`([a-z_]+/[a-z_/]*(?:\.\w+)?)`", page.read_text("utf-8")))
    homes = [ROOT, ROOT / "src/modelport", *(ROOT / "src/modelport").glob("*/"), ROOT / "src/modelport/formats/keras"]
    assert paths and [path for path in paths if not any((home / path).exists() for home in homes)] == []


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/generate_api_reference.py"))
    assert script["TARGET"].read_text("utf-8") == script["page"](), "run scripts/generate_api_reference.py"
