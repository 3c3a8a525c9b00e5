"""`modelport serve` in a process of its own, on a free loopback port."""

import re
import subprocess
import time
from contextlib import contextmanager

import httpx

from modelport.serving.config import ModelConfig, Policy
from modelport.serving.versions import Versions
from support.commands import load_internal, spawn
from support.tfjs_files import node, placeholder, write_graph


@contextmanager
def serving(model, *flags, **options):
    """Gives a client, with the server's `.process`, and its `.grpc` address. The model is called `m`."""
    named = [model, "--name", "m"] if model else []
    with spawn("serve", *named, "--port", "0", *flags, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            with httpx.Client(base_url=address[0], trust_env=False, timeout=60) as client:
                client.process, client.grpc = process, next(iter(re.findall(r"gRPC at (\S+)", said)), None)
                yield client
        finally:
            process.terminate()
            process.wait(60)
        assert "Traceback" not in process.stderr.read()


def started(source, load=load_internal, weights=None, policy=Policy(), **options):  # noqa: B008 - it cannot change
    versions = Versions("m", ModelConfig(str(source), policy), load, weights, **options)
    versions.start(must_serve=True)
    return versions


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gated_model(folder):
    """y = x, but an x of 1 or more is noted in `seen`, and waits for a file called `opened`. Gives flags too."""
    plugin = folder / "gate.py"
    plugin.write_text(_GATE.format(folder=str(folder)))
    return write_graph(folder / "model", [placeholder("x", -1), node("y", "Gate", "x")]), "--plugin", plugin


_GATE = """
import pathlib, time
import modelport

@modelport.register_op("Gate")
def gate(x):
    if (x >= 1).any():
        with pathlib.Path({folder!r}, "seen").open("a") as seen:
            print(*x.astype(int), file=seen)
        while not pathlib.Path({folder!r}, "opened").exists():
            time.sleep(0.02)
    return x
"""
