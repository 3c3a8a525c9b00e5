import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

import modelport
from support.commands import EXAMPLE, SAMPLE, STRING, identity_model, invoke, scaling_model, table_model
from support.needs import corpus, corpus_case, node_modules
from support.tfjs_files import INT32


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outputs(*arguments):
    return json.loads(invoke("run", *arguments, "--json").stdout)


def test_the_example_names_the_shape():
    result = invoke("run", EXAMPLE, SAMPLE, "--top", "2")
    _, best, _ = result.stdout.splitlines()
    assert best.split()[0] == "star" and float(best.split()[1].rstrip("%")) > 95
    assert result.stderr == ""


def test_a_profile_names_the_models_own_nodes():
    result = invoke("run", EXAMPLE, SAMPLE, "--profile", "--json")
    assert list(json.loads(result.stdout)) == ["probabilities", "answer"]
    assert "Share" in result.stderr and "sequential/conv2d_1/" in result.stderr


def test_tfjs_loads_the_example_and_agrees(tmp_path):
    node_modules()
    model = modelport.load(EXAMPLE)
    noise = np.random.default_rng(0).integers(100, 140, (1, 32, 32, 3))
    pixels = np.concatenate([modelport.load_image(SAMPLE, model), noise])
    script = """
const tf = require("@tensorflow/tfjs"), fs = require("fs"), folder = process.argv[1];
const json = JSON.parse(fs.readFileSync(folder + "/model.json"));
const weightData = new Uint8Array(fs.readFileSync(folder + "/" + json.weightsManifest[0].paths[0])).buffer;
const model = tf.loadGraphModelSync([json, weightData]);
const pixels = tf.tensor(JSON.parse(fs.readFileSync(0)), undefined, "int32");
console.log(JSON.stringify(model.predict(pixels).arraySync()));
"""
    node = subprocess.run(
        ["node", "-e", script, EXAMPLE], input=json.dumps(pixels.tolist()), capture_output=True, text=True, check=True
    )
    np.testing.assert_allclose(model.run(pixels)["probabilities"], json.loads(node.stdout.splitlines()[-1]), atol=1e-5)


def test_a_teachable_machine_zip_prints_class_names(tmp_path):
    folder = corpus_case("tm-image").model.parent
    count = modelport.load(folder).signatures["serving_default"].outputs["sequential_11"].shape[1]
    labels = [f"kind {index}" for index in range(count)]
    metadata = {"tmVersion": "2.4.7", "packageName": "@teachablemachine/image", "labels": labels, "imageSize": 224}
    with zipfile.ZipFile("model.zip", "w") as archive:
        archive.write(folder / "model.json", "model.json")
        archive.write(folder / "weights.bin", "weights.bin")
        archive.writestr("metadata.json", json.dumps(metadata))
    square = Image.open(corpus() / "photo.jpg").resize((224, 224))
    wide = Image.new("RGB", (324, 224), "red")
    wide.paste(square, (50, 0))
    wide.save("photo.png")
    (scores,) = modelport.load(folder).run(np.asarray(square, np.float32)[None] / 127 - 1).values()
    result = invoke("run", "model.zip", "photo.png")
    assert result.stdout.splitlines()[1].split() == [*labels[scores.argmax()].split(), f"{scores.max():.2%}"]
    assert result.stderr == ""


def test_a_range_is_never_assumed(tmp_path):
    model = identity_model(tmp_path / "model", -1, 1, 1, 3)
    Image.new("RGB", (4, 4), (255, 0, 51)).save("photo.png")
    refused = invoke("run", model, "photo.png", "--json", code=1)
    assert refused.stdout == "" and "--range" in refused.stderr
    given = invoke("run", model, "photo.png", "--json", "--range", "-1,1")
    assert np.allclose(json.loads(given.stdout)["y"], [1, -1, -0.6]) and given.stderr == ""


@pytest.mark.parametrize("argument", ["a.npy", "one.npy", "a.npz", "named.npz", "a.json", "named.json", "[1, 2]"])
@pytest.mark.parametrize("prefix", ["", "x="])
def test_arrays_come_in_every_form(tmp_path, prefix, argument):
    np.save("a.npy", [[1.0, 2.0]])
    np.save("one.npy", [1, 2])
    np.savez("a.npz", [[1, 2]])
    np.savez("named.npz", x=[[1, 2]])
    (tmp_path / "a.json").write_text("[[1, 2]]\r\n", "utf-8-sig")
    (tmp_path / "named.json").write_text('{"x": [1, 2]}')
    assert outputs(scaling_model(tmp_path / "model", 3, -1, 2), prefix + argument) == {"y": [[3, 6]]}


def test_several_inputs_are_named(tmp_path):
    model = table_model(tmp_path / "model")
    np.savez("both.npz", price=[[2.5]], count=[[2]])
    expected = {"cost": [[5]], "echo": ["a=b"]}
    assert outputs(model, "price=2.5", "count=2", "--text", "name=a=b") == expected
    assert outputs(model, "both.npz", "--text", "name=a=b") == expected
    assert outputs(model, "both.npz", "--output", "cost") == {"cost": [[5]]}
    assert "'price' is given twice" in invoke("run", model, "both.npz", "price=1", code=1).stderr
    assert "NAME=2.5" in invoke("run", model, "2.5", code=1).stderr
    assert "missing input: 'name'" in invoke("run", model, "both.npz", code=1).stderr


@pytest.mark.parametrize(
    ("name", "content", "flags", "expected"),
    [
        ("a.txt", "\ufeffné\r\nb\r\n".encode(), [], "né\nb"),
        ("a.txt", b"a\r\n", ["--raw"], "a\r\n"),
        ("a.json", b'["a"]', [], "a"),
        ("a.json", b'["a"]', ["--raw"], '["a"]'),
        ("a.json", b'{"b64": "/wA="}', [], {"b64": "/wA="}),
        ("a=b.jpg", b"\xff\x00", [], {"b64": "/wA="}),
    ],
)
def test_string_inputs_take_text_and_raw_files(tmp_path, name, content, flags, expected):
    (tmp_path / name).write_bytes(content)
    assert outputs(identity_model(tmp_path / "model", -1, dtype=STRING), name, *flags) == {"y": [expected]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b"[1, 2", "'a.json' is not valid JSON"),
        ("a.json", b"[[1, 2], [3]]", "different lengths"),
        ("a.json", b'[1, "2"]', "must be int32, but holds '2'"),
        ("a.json", b"[1, null]", "holds null"),
        ("a.json", b"[1, 2.5]", "holds 2.5"),
        ("a.json", b"[1, 3000000000]", "3000000000"),
        ("a.json", b"[1, 2, 3]", "must have shape [?, 2], but has [3]"),
        ("a.json", b'{"z": [1, 2]}', "no input 'z'"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.json", "[1, 2]".encode("utf-16"), "'a.json' is not UTF-8 text. Save it as UTF-8"),
        ("a.json", "[1, 2]".encode("utf-16-le"), "'a.json' is not UTF-8 text"),
        ("a.npy", b"", "'a.npy' cannot be read"),
        ("a.npy", b"\x80\x04N.", "pickled"),
        ("a.npz", b"PK\x03\x04 cut short", "'a.npz' cannot be read"),
        ("a.bin", b"RIFF", ".npy, .npz and .json"),
        ("a.png", None, "'a.png' cannot be read: No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_inputs_are_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert message in invoke("run", identity_model(tmp_path / "model", -1, 2, dtype=INT32), name, code=1).stderr


def test_outputs_are_saved_and_nothing_is_overwritten_unasked(tmp_path):
    arguments = ["run", table_model(tmp_path / "model"), "price=0.1", "count=NaN.json", "--text", "name=é"]
    (tmp_path / "NaN.json").write_text("NaN")
    invoke(*arguments, "-o", "out.npz")
    with np.load("out.npz") as saved:
        assert np.isnan(saved["cost"]).all() and saved["cost"].dtype == np.float32
        assert saved["echo"].tolist() == ["é".encode()]
    (tmp_path / "out.json").write_text("mine")
    assert "--overwrite" in invoke(*arguments, "-o", "out.json", code=1).stderr
    assert (tmp_path / "out.json").read_text() == "mine"
    invoke(*arguments, "-o", "out.json", "--overwrite")
    assert json.loads((tmp_path / "out.json").read_text()) == {"cost": [["NaN"]], "echo": ["é"]}


@pytest.mark.parametrize(
    ("values", "flags", "expected"),
    [
        ([[0.25, 0.75]], [], ["class 1  75.00%", "class 0  25.00%"]),
        ([[0.25, 0.75]], ["--labels", "labels.txt"], ["dog\\x1b  75.00%", "cat      25.00%"]),
        ([[-3, 8]], ["--labels", "labels.txt"], ["dog\\x1b   8", "cat      -3"]),
        ([[0, 1], [1, 0]], ["--top", "1"], ["example 0", "class 1  100.00%", "example 1", "class 0  100.00%"]),
        ([[-3, 8]], [], ["[[-3.,  8.]]"]),
        ([list(range(101))], [], ["min 0, mean 50, max 100"]),
    ],
)
def test_the_summary_suits_the_output(tmp_path, values, flags, expected):
    (tmp_path / "labels.txt").write_text("cat\r\ndog\x1b\r\n", "utf-8-sig")
    printed = invoke("run", identity_model(tmp_path / "model", -1, -1), json.dumps(values), *flags).stdout
    assert [line.strip() for line in printed.splitlines()[1:]] == expected


def test_an_estimator_names_its_own_classes(tmp_path):
    model = corpus_case("sm-source-language-estimator").model
    lines = invoke("run", model, __file__).stdout.splitlines()
    assert lines[lines.index("scores: float32 [1, 54]") + 1].split()[0] == "py"


def test_a_signature_can_be_chosen():
    model = corpus_case("sm-half-plus-two-tf2-regress").model
    assert outputs(model, "4", "--signature", "regress_x2_to_y3") == {"outputs": [5]}
    assert "'regress_x_to_y'" in invoke("run", model, "4", "--signature", "absent", code=1).stderr


def test_a_json_value_may_hold_an_equals_sign_or_a_url(tmp_path):
    model = identity_model(tmp_path / "model", -1, dtype=STRING)
    assert outputs(model, '["ftp://a/?b=1"]') == outputs(model, 'x=["ftp://a/?b=1"]') == {"y": ["ftp://a/?b=1"]}


def test_a_plain_run_imports_neither_richs_renderer_nor_the_batch_code():
    script = f"""
import sys
from modelport.cli import main
sys.stdout.isatty = sys.stderr.isatty = lambda: True
main(["run", {str(EXAMPLE)!r}, {str(SAMPLE)!r}], standalone_mode=False)
assert not {{"rich.console", "modelport.batch"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)


def test_weights_may_be_elsewhere(tmp_path):
    shutil.copy(EXAMPLE / "model.json", tmp_path)
    assert outputs("model.json", SAMPLE, "--weights-from", EXAMPLE) == outputs(EXAMPLE, SAMPLE)
