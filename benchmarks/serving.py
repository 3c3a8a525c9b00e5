"""Loads `modelport serve` on loopback, and checks each answer. Linux only.

python benchmarks/serving.py [soak] [echo] [batching] [images] [memory]
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import orjson

import modelport
from modelport.graph.tensor_proto import write_tensor
from modelport.serving.messages import decode, new

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.commands import scaling_model
from support.needs import CORPUS
from support.server import serving

ECHO = """
import orjson, sys, uvicorn
from starlette import applications, responses, routing
from modelport.serving.server import listen

async def app(scope, receive, send):
    body = orjson.dumps(orjson.loads((await receive())["body"]))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})

async def endpoint(request):
    return responses.Response(orjson.dumps(orjson.loads(await request.body())), media_type="application/json")

if sys.argv[1] == "Starlette":
    app = applications.Starlette(routes=[routing.Route("/{path:path}", endpoint, methods=["POST"])])
listener = listen("127.0.0.1", 0)
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error", proxy_headers=False)).run([listener])
"""


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(process, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


async def rest_client(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def ask(body, name="m"):
        writer.write(
            f"POST /v1/models/{name}:predict HTTP/1.1\r\nHost: x\r\n".encode()
            + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
        )
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        assert head.startswith(b"HTTP/1.1 200"), answer
        return answer

    return ask


async def grpc_client(address):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.aio.insecure_channel(address, options).unary_unary("/tensorflow.serving.PredictionService/Predict")


def predict_request(x, key="x"):
    request = new("PredictRequest", model_spec={"name": "m"})
    write_tensor(request.inputs[key], x)
    return request.SerializeToString()


def rate(process, connect, body, clients, requests):
    """Requests a second of the server's processor time, after a first round that compiles."""

    async def load():
        async def one(ask):
            for _ in range(requests // clients):
                await ask(body)

        asks = [await connect() for _ in range(clients)]
        for _ in range(2):
            before = cpu_seconds(process)
            await asyncio.gather(*map(one, asks))
        return requests // clients * clients / (cpu_seconds(process) - before)

    return asyncio.run(load())


def rest_rate(client, *arguments):
    return rate(client.process, lambda: rest_client(client.base_url.port), *arguments)


def soak(root, clients=64, requests=20_000):
    """Version 2 is published after a quarter of the requests, and the config file pins version 3 after half."""
    (root / "m").mkdir()
    for number in (1, 2, 3):
        scaling_model(root / f"made-{number}", number, -1)
    (root / "made-1").rename(root / "m/1")
    config, entry = root / "models.config", "model_config_list { config { name: 'm' base_path: 'm' %s } }"
    config.write_text(entry % "")
    outcomes = Counter()

    async def one(client, index):
        is_rest, newest = index % 2, 1
        ask = await (rest_client(client.base_url.port) if is_rest else grpc_client(client.grpc))
        for x in range(index + 1, requests + 1, clients):
            try:
                if is_rest:
                    (y,) = json.loads(await ask(b'{"instances": [%d]}' % x))["predictions"]
                else:
                    response = decode("PredictResponse", await ask(predict_request(np.float32([x]))))
                    (y,) = np.frombuffer(response.outputs["y"].float_val, np.float32)
                is_right, newest = y / x in range(newest, 4), int(y / x)
                outcomes[f"version {newest} by {'REST' if is_rest else 'gRPC'}" if is_right else "wrong"] += 1
            except (AssertionError, OSError, EOFError, grpc.RpcError):
                outcomes["error"] += 1
            if outcomes.total() == requests // 4:
                (root / "made-2").rename(root / "m/2")
            if outcomes.total() == requests // 2:
                config.write_text(entry % "model_version_policy { specific { versions: 3 } }")
                (root / "made-3").rename(root / "m/3")
            await asyncio.sleep(0.01)  # So that the REST clients, which are quicker, see every change too.

    async def load(client):
        await asyncio.gather(*(one(client, index) for index in range(clients)))

    with serving(None, "--config", config, "--grpc-port", "0", "--poll", "0.1") as client:
        before = megabytes(client.process)
        asyncio.run(load(client))
        time.sleep(2)
        print(f"soak: {dict(sorted(outcomes.items()))}; {before:.0f} MB before, {megabytes(client.process):.0f} after")
    assert {outcome.partition(" by")[0] for outcome in outcomes} == {"version 1", "version 2", "version 3"}


def echo(root):
    body = b'{"instances": [1.0]}'
    with serving(scaling_model(root / "tiny", 2, -1)) as client:
        for stack in ("bare ASGI", "Starlette"):
            with subprocess.Popen([sys.executable, "-c", ECHO, stack], stdout=subprocess.PIPE) as peer:
                try:
                    connect = partial(rest_client, int(peer.stdout.readline()))
                    rounds = [
                        (rest_rate(client, body, 16, 8000), rate(peer, connect, body, 16, 8000)) for _ in range(5)
                    ]
                finally:
                    peer.terminate()
            ours, theirs = np.median(rounds, axis=0)
            print(f"tiny model: {ours:,.0f} requests a CPU-second, {ours / theirs:.2f} of an echo's on {stack}")


def batching(root):
    b, random = modelport.SavedModelBuilder(), np.random.default_rng(0)
    y = x = b.placeholder("x", "float32", [None, 64])
    for shape in ((64, 2048), (2048, 2048), (2048, 2048), (2048, 10)):
        y = b.op("Tanh", y @ (random.normal(size=shape) / 32).astype("f"))
    b.add_signature("serving_default", {"x": x}, {"y": y})
    b.save(root / "dense")
    body, rates = json.dumps({"instances": random.random((1, 64)).tolist()}).encode(), []
    for flags in ((), ("--max-batch", "32")):
        with serving(root / "dense", "--threads", "1", *flags) as client:
            rates.append(rest_rate(client, body, 64, 2048))
    print(
        "dense model: {:,.0f} requests a CPU-second, and {:,.0f} in batches:".format(*rates),
        f"{rates[1] / rates[0]:.1f}",
    )


def images(_root):
    model, x = (
        CORPUS / "cases/sm-teachable-machine/model",
        np.random.default_rng(0).random((1, 224, 224, 3), np.float32),
    )
    (key,) = modelport.load(model).signatures["serving_default"].inputs
    with serving(model, "--threads", "1", "--grpc-port", "0") as client:
        by_rest = rest_rate(client, json.dumps({"instances": x.tolist()}).encode(), 4, 60)
        by_grpc = rate(client.process, lambda: grpc_client(client.grpc), predict_request(x, key), 4, 300)
    print(f"image model: {by_grpc:.0f} requests a CPU-second by gRPC, {by_rest:.0f} by REST: {by_grpc / by_rest:.1f}")


def memory(root):
    body = orjson.dumps({"instances": [1.5] * 4_500_000})
    with serving(scaling_model(root / "tiny", 2, -1)) as client:
        before = megabytes(client.process)
        client.post("/v1/models/m:predict", content=body).raise_for_status()
        time.sleep(2)
        sizes = len(body) / 1e6, before, megabytes(client.process, "VmHWM"), megabytes(client.process)
    print("one request of {:.0f} MB: {:.0f} MB before, {:.0f} at the peak, {:.0f} after".format(*sizes))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (soak, echo, batching, images, memory)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
