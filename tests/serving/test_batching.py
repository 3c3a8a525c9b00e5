"""Requests that run together get what each would get alone."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import modelport
from modelport.serving.config import read_batching
from modelport.serving.settings import BatchSettings
from support.server import serving

TABLE = np.arange(40_000 * 8, dtype=np.float32).reshape(8, -1)  # Too much work to be answered without a worker.


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    b = modelport.SavedModelBuilder()
    x = b.placeholder("x", "int32", [None])
    rows = b.op("Max", b.op("Sqrt", b.op("Square", b.op("GatherV2", b.variable("table", TABLE), x, 0))), 1)
    b.add_signature("serving_default", {"x": x}, {"y": rows})
    b.add_signature("mixing", {"x": x}, {"y": b.op("Cumsum", rows, 0)})
    b.add_signature("total", {"x": x}, {"y": b.op("Sum", rows, 0, keep_dims=True)})
    b.save(folder := tmp_path_factory.mktemp("batching") / "model")
    # The wait is so long that a batch runs only when it is full.
    with serving(folder, "--max-batch", "6", "--batch-wait", "30", "--workers", "1") as client:
        yield client


def together(client, requests, signature=""):
    """The answers, and how many requests ran in a batch."""

    def batched():
        return float(re.search(r"modelport_batch_requests_sum (\S+)", client.get("/metrics").text)[1])

    def ask(rows):
        response = client.post("/v1/models/m:predict", json={"inputs": rows, "signature_name": signature})
        return response.json().get("outputs", response.status_code)

    before = batched()
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(ask, requests)), batched() - before


def alone(rows):
    return pytest.approx(TABLE[rows, -1].tolist())


def test_each_request_gets_its_own_rows(client):
    for requests in ([[1], [2, 3], [4, 5, 6]], [[row % 8, 0] for row in range(12)]):
        assert together(client, requests) == ([alone(rows) for rows in requests], len(requests))


def test_a_bad_request_disturbs_no_other(client):
    answers, _ = together(client, [[1, 2], [3, 99], [4, 5], ["a"]])
    assert answers == [alone([1, 2]), 400, alone([4, 5]), 400]


def test_a_request_that_fills_a_batch_does_not_wait(client):
    assert together(client, [[1] * 7]) == ([alone([1] * 7)], 0)


@pytest.mark.parametrize("signature", ["mixing", "total"])
def test_rows_that_affect_each_other_never_run_together(client, signature):
    assert together(client, [[row] for row in range(6)], signature) == ([alone([row]) for row in range(6)], 0)


def test_tensorflow_servings_parameters(tmp_path):
    text = "max_batch_size { value: 128 } batch_timeout_micros { value: 0 } num_batch_threads { value: 8 }"
    (file := tmp_path / "batching.config").write_text(text + " allowed_batch_sizes: 64")
    assert read_batching(file, BatchSettings(32, 1)) == (128, 0)
