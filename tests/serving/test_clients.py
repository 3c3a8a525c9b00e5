"""Slow, absent and large clients; the access log, metrics and CORS."""

import json
import socket
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime

import grpc
import numpy as np
import pytest

from modelport.serving.messages import decode, new
from modelport.serving.refusals import RefusalError
from modelport.serving.settings import ServerSettings
from modelport.serving.workers import Workers
from support.commands import scaling_model, spawn
from support.server import gated_model, serving, wait_for

PREDICT = "/v1/models/m:predict"
HEAD = f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\n".encode()


@pytest.fixture(scope="module")
def doubling(tmp_path_factory):
    return scaling_model(tmp_path_factory.mktemp("doubling"), 2, -1)


def sending(client, data):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), 60)
    connection.sendall(data)
    return connection


def whole(body):
    return HEAD + b"Content-Length: %d\r\n\r\n" % len(body) + body


def test_stalled_clients_hold_no_place_and_are_dropped_in_the_end(doubling, tmp_path):
    hurry = "from modelport.serving import connections as c\nc.HEADER_SECONDS, c.BODY_SECONDS, c.IDLE_SECONDS = 1, 3, 1"
    (tmp_path / "hurry.py").write_text(hurry)
    flags = "--workers", "1", "--queue", "1", "--plugin", tmp_path / "hurry.py"
    with serving(doubling, *flags) as client, ExitStack() as stack:
        starts = [whole(b"{}")[:-1]] * 20 + [HEAD, b"P", b""]
        stalled = [stack.enter_context(sending(client, start)) for start in starts]
        assert client.post(PREDICT, json={"inputs": [1] * 9000}).json() == {"outputs": [2] * 9000}
        assert [each.makefile("rb").read()[:12] for each in stalled] == [b"HTTP/1.1 408"] * 22 + [b""]
        with sending(client, HEAD + b"Cookie: ") as endless, pytest.raises(OSError):
            for _ in range(1000):
                endless.sendall(b"a" * 100_000)


def test_every_way_of_framing_a_request_gets_its_answer(doubling):
    body, upgrade = b'{"inputs": [1]}', b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
    requests = [
        whole(body).replace(b"Host", upgrade + b"Host"),
        whole(body).replace(b"Length: ", b"Length: " + b"0" * 5000),
        HEAD + upgrade + b"Transfer-Encoding: chunked\r\n\r\nf\r\n" + body + b"\r\n0\r\n\r\n",
        whole(body).replace(b"1.1", b"1.0"),
    ]
    with serving(doubling) as client:
        for size in (7, 10_000):
            with sending(client, b"") as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for start in range(0, len(data := b"".join(requests)), size):
                    connection.sendall(data[start : start + size])
                assert connection.makefile("rb").read().count(b'{"outputs":[2.0]}') == len(requests)


def test_an_abandoned_request_does_not_run(tmp_path):
    with serving(*gated_model(tmp_path), "--workers", "1") as client:
        try:
            with sending(client, whole(b'{"inputs": [1]}')), sending(client, whole(b'{"inputs": [2]}')):
                wait_for(lambda: "modelport_requests_admitted 2.0" in client.get("/metrics").text)
            wait_for(lambda: 'code="499",method="predict"} 2.0' in client.get("/metrics").text)
        finally:
            (tmp_path / "opened").touch()
        assert client.post(PREDICT, json={"inputs": [3]}).json() == {"outputs": [3]}
    assert not {"1", "2"} <= set((tmp_path / "seen").read_text().split()[-3:])


def test_large_bodies_share_a_budget_that_small_ones_do_not_need():
    workers = Workers(ServerSettings(workers=1, queue=9, body_bytes=2**27, timeout=None), print)
    for _ in range(4):
        workers.resize(0, 2**27)
    workers.resize(0, 100_000)
    with pytest.raises(RefusalError, match="too many large"):
        workers.resize(0, 2**27)
    workers.resize(2**27, 0)
    workers.resize(0, 2**27)


def test_twelve_photos_fit_in_a_request(doubling):
    x = np.random.default_rng(0).random(12 * 224 * 224 * 3)
    with serving(doubling) as client:
        body = json.dumps({"inputs": x.tolist()})
        assert len(body) > 32 * 2**20
        np.testing.assert_array_equal(
            np.float32(client.post(PREDICT, content=body).json()["outputs"]), 2 * np.float32(x)
        )


@pytest.mark.parametrize("format", ["json", "text"])
def test_the_access_log_and_the_metrics_of_each_model(doubling, format):
    request = new("PredictRequest", model_spec={"name": "m"})
    request.inputs["x"].CopyFrom(new("Tensor", dtype=1, tensor_shape={"dim": [{"size": 1}]}, float_val=[4]))
    before = datetime.now(UTC).replace(microsecond=0)
    with serving(doubling, "--access-log", format, "--grpc-port", "0", stdout=subprocess.PIPE) as client:
        client.post(PREDICT + "?token=secret", json={"inputs": [1], "note": "secret"})
        client.post(PREDICT, json={"inputs": ["secret"]})
        client.post("/v1/models/a%0A%1B[2J:predict", json={})
        with grpc.insecure_channel(client.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            response = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")(request.SerializeToString())
        assert decode("PredictResponse", response).outputs["y"].float_val == np.float32(8).tobytes()
        metrics = client.get("/metrics").text
        lines = [client.process.stdout.readline() for _ in range(5)]
        flags = "--port", "0", "--grpc-port", client.grpc.split(":")[1]
        with spawn("serve", doubling, *flags, stderr=subprocess.PIPE, text=True) as second:
            assert "--grpc-port" in second.stderr.read() and second.wait() == 1
    assert all(line[:-1].isprintable() and "secret" not in line for line in lines)
    if format == "text":
        assert f' 127.0.0.1 rest "POST {PREDICT}" "m" 1 200 ' in lines[0]
    else:
        logged = list(map(json.loads, lines))
        assert [(each["status"], each["version"]) for each in logged[:4]] == [
            (200, 1),
            (400, 1),
            (404, None),
            ("OK", 1),
        ]
        assert all(datetime.fromisoformat(each["time"]) >= before and each["duration_ms"] > 0 for each in logged)
        assert {each["client"] for each in logged} == {"127.0.0.1"}
    for protocol in ("rest", "grpc"):
        assert (
            f'modelport_model_requests_total{{code="200",method="predict",model="m",protocol="{protocol}"}} 1.0'
            in metrics
        )
    assert 'modelport_model_request_seconds_count{method="predict",model="m"} 2.0' in metrics
    assert 'modelport_request_seconds_bucket{le="+Inf",method="predict"} 2.0' in metrics
    assert 'modelport_model_available{model="m",version="1"} 1.0' in metrics and "[2J" not in metrics


@pytest.mark.parametrize("flags", [(), ("--cors", "https://a.example")])
def test_cors_is_for_the_origins_that_are_named(doubling, flags):
    with serving(doubling, *flags) as client:
        for origin in ("https://a.example", "https://b.example"):
            asking = {"origin": origin, "access-control-request-method": "POST"}
            for response in (client.options(PREDICT, headers=asking), client.post(PREDICT, headers={"origin": origin})):
                assert response.headers.get("access-control-allow-origin") == (origin if origin in flags else None)
