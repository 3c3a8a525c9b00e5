"""Download speed and economy against a loopback server: `python benchmarks/delivery.py`."""

import statistics
import sys
import time
from pathlib import Path

import httpx
import numpy as np

import modelport

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.shipped import model_files
from support.web import Site

SHARDS = 32
DELAY_SECONDS = 0.1
REPEATS = 5


def model(weight_count, weight_bytes, shard_bytes):
    count = -(-weight_count * weight_bytes // shard_bytes)
    weights = {f"w{index}": np.full(weight_bytes // 4, index, np.float32) for index in range(weight_count)}
    return model_files([f"group1-shard{n + 1}of{count}.bin" for n in range(count)], weights, shard_bytes)


def median_seconds(action):
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def parallel_shards():
    with Site(model(SHARDS, 2**18, 2**18), delay=DELAY_SECONDS) as site, httpx.Client() as client:
        serial = median_seconds(lambda: [client.get(f"{site.url}/{name}") for name in site.files])
        ours = median_seconds(lambda: modelport.load_weights(f"{site.url}/model.json"))
    print(f"{SHARDS} shards of 256 KiB, {DELAY_SECONDS * 1000:.0f} ms of delay on each request, median of {REPEATS}:")
    print(f"  one after another {serial:.2f} s, modelport {ours:.2f} s: {serial / ours:.1f} times as fast")


def one_weight():
    files = model(200, 10**6, 2**22)
    print("One weight of 1,000,000 bytes, across two shards of a model of 200,000,000:")
    for ranges in (True, False):
        with Site(files, ranges=ranges) as site:
            modelport.load_weights(f"{site.url}/model.json", ["w104"])
        moved = site.sent - len(files["model.json"])
        kind = "honours" if ranges else "ignores"
        print(f"  the server {kind} Range: {moved:,} bytes beside the JSON, in {len(site.requests)} requests")


if __name__ == "__main__":
    parallel_shards()
    one_weight()
