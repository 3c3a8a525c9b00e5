"""The requests of TensorFlow Serving's REST documentation, on that project's own test models."""

import gzip
import json
import math
import random

import pytest

from modelport.cli.serve import default_name
from support.commands import STRING
from support.needs import corpus_case
from support.server import serving
from support.tfjs_files import node, placeholder, write_graph

MODEL = "/v1/models/m"


@pytest.fixture(scope="module", params=["sm-half-plus-two-tf1-classify", "sm-half-plus-two-tf2-regress"])
def half_plus_two(request, tmp_path_factory):
    base = tmp_path_factory.mktemp("versions")
    (base / "00000123").symlink_to(corpus_case(request.param).model)
    with serving(base) as client:
        client.method = "tensorflow/serving/" + ("regress" if "tf1" in request.param else "predict")
        yield client


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    nodes = [
        placeholder("tag", -1, dtype=STRING),
        placeholder("signal", -1, -1),
        node("doubled", "Add", "signal", "signal"),
        node("tag_bytes", "Identity", "tag"),
        node("text", "Identity", "tag"),
    ]
    with serving(write_graph(tmp_path_factory.mktemp("model"), nodes), "--max-body", "200000") as client:
        yield client


def post(client, path, body):
    response = client.post(MODEL + path, content=body if isinstance(body, str | bytes) else json.dumps(body))
    assert response.headers["content-type"] == "application/json"
    return response.status_code, response.json()


@pytest.mark.parametrize("version", ["", "/versions/123"])
def test_status_and_metadata(half_plus_two, version):
    assert half_plus_two.get(MODEL + version).json() == {
        "model_version_status": [
            {"version": "123", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        ]
    }
    metadata = half_plus_two.get(f"{MODEL}{version}/metadata").json()
    assert metadata["model_spec"] == {"name": "m", "signature_name": "", "version": "123"}
    signature = metadata["metadata"]["signature_def"]["signature_def"]["regress_x_to_y"]
    assert signature["method_name"] == half_plus_two.method
    assert signature["inputs"]["inputs"]["dtype"] == "DT_STRING"
    output = signature["outputs"]["outputs"]
    assert output["dtype"] == "DT_FLOAT" and output["name"].endswith(":0")
    assert output["tensor_shape"] == {
        "dim": [{"size": "-1", "name": ""}, {"size": "1", "name": ""}],
        "unknown_rank": False,
    }


@pytest.mark.parametrize("version", ["", "/versions/123"])
@pytest.mark.parametrize(
    ("method", "request_body", "expected"),
    [
        ("predict", {"instances": [1.0, 2.0, 5.0]}, {"predictions": [2.5, 3.0, 4.5]}),
        ("predict", {"instances": [{"x": 1}, {"x": 2}], "signature_name": ""}, {"predictions": [2.5, 3.0]}),
        ("predict", {"inputs": [1.0, 2.0, 5.0]}, {"outputs": [2.5, 3.0, 4.5]}),
        ("predict", {"inputs": {"x": [1.0]}, "signature_name": "serving_default"}, {"outputs": [2.5]}),
        (
            "predict",
            {"signature_name": "regress_x_to_y", "instances": [{"b64": "Cg8KDQoBeBIIEgYKBAAAgD8="}]},
            {"predictions": [[2.5]]},
        ),
        (
            "regress",
            {"signature_name": "regress_x_to_y", "examples": [{"x": 1.0}, {"x": [2.0]}]},
            {"results": [2.5, 3.0]},
        ),
        (
            "regress",
            {"signature_name": "regress_x_to_y2", "context": {"x": 2.0}, "examples": [{}, {"other": "a"}]},
            {"results": [4.0, 4.0]},
        ),
        (
            "classify",
            {"signature_name": "classify_x_to_y", "examples": [{"x": 1.0}, {"x": 2.0}]},
            {"results": [[["", 2.5]], [["", 3.0]]]},
        ),
    ],
    ids=["rows", "named rows", "columns", "named columns", "b64", "regress", "context", "classify"],
)
def test_documented_requests(half_plus_two, version, method, request_body, expected):
    assert post(half_plus_two, f"{version}:{method}", request_body) == (200, expected)


@pytest.mark.parametrize(
    ("verb", "path", "code", "message"),
    [
        ("POST", "/v1/models/half:predict", 404, "Servable not found for request: Latest(half)"),
        ("POST", f"{MODEL}/versions/7:predict", 404, "Servable not found for request: Specific(m, 7)"),
        ("GET", "/v1/models/half", 404, "Could not find any versions of model half"),
        ("GET", f"{MODEL}/versions/7", 404, "Could not find version 7 of model m"),
        ("POST", f"{MODEL}/labels/stable:predict", 400, "Unrecognized servable version label: stable"),
        ("GET", f"{MODEL}:predict", 400, f"Malformed request: GET {MODEL}:predict"),
        ("POST", f"{MODEL}:explain", 400, f"Malformed request: POST {MODEL}:explain"),
        ("DELETE", MODEL, 405, "Method Not Allowed"),
        ("GET", "/", 404, "Not Found"),
    ],
)
def test_wrong_addresses(mixed, verb, path, code, message):
    response = mixed.request(verb, path, content=b"{}")
    assert (response.status_code, response.json()) == (code, {"error": message})


def test_several_inputs_and_outputs(mixed):
    rows = [{"tag": "né", "signal": [0.1, 2]}, {"tag": {"b64": "/wA="}, "signal": [3, 4]}]
    assert post(mixed, ":predict", {"instances": rows})[1]["predictions"] == [
        {"doubled": [0.2, 4.0], "tag_bytes": {"b64": "bsOp"}, "text": "né"},
        {"doubled": [6.0, 8.0], "tag_bytes": {"b64": "/wA="}, "text": {"b64": "/wA="}},
    ]
    columns = {"tag": ["a"], "signal": [[math.inf], [-math.inf], [math.nan]]}
    assert mixed.post(f"{MODEL}:predict", content=json.dumps({"inputs": columns})).text.replace(" ", "") == (
        '{"outputs":{"doubled":[[Infinity],[-Infinity],[NaN]],"tag_bytes":[{"b64":"YQ=="}],"text":["a"]}}\n'
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "not valid JSON"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "must be a JSON object"),
        ({}, "either 'instances' or 'inputs'"),
        ({"instances": [1], "inputs": [1]}, "not both"),
        ({"instances": []}, "at least one item"),
        ({"instances": [1]}, "instance 0 must be an object with the keys 'signal', 'tag'"),
        ({"instances": [{"tag": "a"}]}, "but has 'tag'"),
        ({"inputs": {"tag": ["a"]}}, "lacks 'signal'"),
        ({"inputs": {"tag": [1], "signal": [[1]]}}, "'tag' must be string, but holds 1"),
        ({"inputs": {"tag": ["\ud800"], "signal": [[1]]}}, "cannot hold"),
        ({"inputs": {"tag": [{"b64": "*"}], "signal": [[1]]}}, "not base64"),
        ({"inputs": {"tag": ["a"], "signal": [[1], [1, 2]]}}, "different lengths"),
        ({"inputs": {"tag": ["a"], "signal": [[1e300]]}}, "float32 cannot hold"),
        ({"inputs": {"tag": ["a"], "signal": [[10**400]]}}, "float32 cannot hold"),
        ({"inputs": {"tag": ["a"], "signal": [[[1]]]}}, "must have shape"),
        ({"inputs": 1, "signature_name": "other"}, "no signature 'other'"),
        ({"inputs": 1, "signature_name": 1}, "must be a string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_bodies_are_explained(mixed, body, message):
    code, response = post(mixed, ":predict", body)
    assert code == 400 and message in response["error"]


def test_no_body_gets_a_server_error(half_plus_two):
    generator = random.Random(0)
    leaves = [
        None,
        True,
        0,
        -1,
        2**63,
        2**64,
        1.5,
        1e39,
        math.nan,
        "",
        "x",
        "\ud800",
        {"b64": "AA"},
        {"b64": 1},
        [],
        {},
    ]

    def value(depth):
        kind = generator.randrange(3) if depth else 0
        children = [value(depth - 1) for _ in range(generator.randint(1, 2))] if kind else None
        names = generator.sample(["x", "inputs", "\ud800"], 2)
        return dict(zip(names, children, strict=False)) if kind == 2 else children or generator.choice(leaves)

    codes = set()
    for _ in range(400):
        method, key = generator.choice(
            [("predict", "instances"), ("predict", "inputs"), ("classify", "examples"), ("regress", "examples")]
        )
        name = generator.choice(["", "regress_x_to_y", "classify_x_to_y", "regress_x2_to_y3"])
        context = {"context": value(2)} if generator.random() < 0.2 else {}
        codes.add(post(half_plus_two, f":{method}", {key: value(3), "signature_name": name, **context})[0])
    assert codes == {200, 400}


def test_the_body_limit_holds_however_the_body_comes(mixed):
    path, large = f"{MODEL}:predict", b" " * 200_001
    assert mixed.post(path, content=large).status_code == 413
    assert mixed.post(path, content=iter([large[:100_000], large[100_000:]])).status_code == 413
    zipped = {"content-encoding": "gzip"}
    assert mixed.post(path, content=gzip.compress(large), headers=zipped).status_code == 413
    assert mixed.post(path, content=b"{}", headers=zipped).status_code == 400
    fitting = gzip.compress(b'{"instances": [{"tag": "a", "signal": [1]}]}')
    assert mixed.post(path, content=fitting, headers=zipped).status_code == 200
    for unsound in (fitting[:-8], fitting + gzip.compress(b"more")):
        assert mixed.post(path, content=unsound, headers=zipped).status_code == 400


def test_health_and_metrics(mixed):
    def refusals():
        lines = mixed.get("/metrics").text.splitlines()
        counter = 'modelport_requests_total{code="400",method="classify"} '
        return sum(float(line.removeprefix(counter)) for line in lines if line.startswith(counter))

    assert mixed.get("/health").json() == {"status": "ok", "model": "m", "version": "1"}
    before = refusals()
    assert "Use :predict" in post(mixed, ":classify", {"examples": [{}]})[1]["error"]
    assert refusals() == before + 1
    assert "modelport_model_version 1.0" in mixed.get("/monitoring/prometheus/metrics").text


@pytest.mark.parametrize(
    "source",
    ["/a/pets", "/a/pets/3", "/a/pets/model.json", "/a/pets.tar.gz", "https://example.com/pets/model.json?k=1"],
)
def test_the_default_name(source):
    assert default_name(source) == "pets"
