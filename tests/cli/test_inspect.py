import json
import shutil
import textwrap

import numpy as np
import pytest

import modelport
from support.commands import EXAMPLE, invoke, scaling_model, table_model
from support.needs import corpus_case
from support.tfjs_files import node, placeholder, write_graph, write_group, write_json


def test_json_is_the_summary():
    summary = json.loads(invoke("inspect", EXAMPLE, "--json").stdout)
    assert summary == modelport.load(EXAMPLE).summary()
    assert summary["format"] == "tfjs-graph"
    assert summary["signatures"]["serving_default"]["inputs"] == {
        "pixels": {"name": "pixels:0", "dtype": "int32", "shape": [None, 32, 32, 3]}
    }
    assert summary["weight_bytes"] == (EXAMPLE / "group1-shard1of1.bin").stat().st_size == 4 * summary["parameters"]
    assert summary["ops"]["Conv2D"] == 3
    assert summary["unsupported_ops"] == {}


def test_weights_are_listed_on_request(tmp_path):
    model = scaling_model(tmp_path, [1, 2, 3], -1, 3)
    assert "factor" not in invoke("inspect", model).stdout
    assert "factor  float32  [3]" in invoke("inspect", model, "--weights").stdout
    assert json.loads(invoke("inspect", model, "--weights", "--json").stdout)["weights"] == [
        {"name": "factor", "dtype": "float32", "shape": [3], "bytes": 12, "quantization": None}
    ]


def test_output_shapes_that_the_file_lacks_are_worked_out(tmp_path):
    outputs = modelport.load(scaling_model(tmp_path, [[1], [2]], -1, 1, 3)).summary()["signatures"]["serving_default"]
    assert outputs["outputs"]["y"]["shape"] == [None, 2, 3]


def test_no_weight_file_is_needed(tmp_path):
    shutil.copy(EXAMPLE / "model.json", tmp_path)
    fetched = []

    def fetch(url):
        fetched.append(url.rpartition("/")[2])
        return (tmp_path / fetched[-1]).read_bytes()

    assert modelport.load("custom://models/model.json", fetch=fetch).summary()["weight_count"] == 14
    assert not any(name.endswith(".bin") for name in fetched)


def test_unsupported_ops_are_listed_until_a_plugin_defines_them(tmp_path):
    write_graph(tmp_path, [placeholder("x", 2), node("a", "Twice", "x"), node("y", "Twice", "a")])
    assert "Cannot be run without 'Twice'" in invoke("inspect", tmp_path).stdout
    plugin = tmp_path / "plugin.py"
    plugin.write_text("import modelport\nmodelport.register_op('Twice')(lambda x: 2 * x)\n")
    assert "Unsupported" not in invoke("inspect", tmp_path, "--plugin", plugin).stdout
    assert json.loads(invoke("run", tmp_path, "[1, 2]", "--json", "--plugin", plugin).stdout) == {"y": [4, 8]}
    assert "no_such_plugin" in invoke("inspect", tmp_path, "--plugin", "no_such_plugin", code=1).stderr


def weights_only(folder):
    return write_json(folder / "manifest.json", [write_group(folder, {"w": np.ones(2, np.float32)})])


def hostile_names(folder):
    name = 'x"); raise SystemExit("\x1b[2J\u202e'
    return write_graph(folder, [placeholder(name, -1), node("y", "Identity", name)], generatedBy="\x1b]0;title\x07")


@pytest.mark.parametrize("make", [lambda _: EXAMPLE, table_model, weights_only, hostile_names], ids=list("abcd"))
def test_the_python_call_runs_as_printed(tmp_path, make):
    printed = invoke("inspect", make(tmp_path)).stdout
    assert "\x1b" not in printed and "\u202e" not in printed
    names = {}
    exec(textwrap.dedent(printed.partition("In Python\n")[2]), names)
    assert names.get("outputs") or names["weights"]


def test_a_layers_model_shows_its_layers():
    model = corpus_case("keras3-dense").model
    layers = modelport.load(model).summary()["layers"]
    lines = invoke("inspect", model).stdout.splitlines()
    last = next(line for line in lines if line.startswith(f"{layers[-1]['name']} "))
    assert "Dense" in last and "[?, " in last and last.endswith(f"{layers[-1]['parameters']:,}")


def test_a_saved_model_shows_every_signature():
    printed = invoke("inspect", corpus_case("sm-half-plus-two-tf1-classify").model).stdout
    assert "Signature classify_x_to_y (classify)" in printed and "Signature regress_x_to_y (regress)" in printed
