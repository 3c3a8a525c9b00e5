"""Loads `modelport serve` with concurrent clients on loopback while its model changes version, and checks each answer.

python benchmarks/serving.py [--clients 64] [--requests 20000]
"""

import argparse
import http.client
import json
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.commands import scaling_model
from support.server import serving

FACTORS = {"version 1": 2, "version 2": 3}


def ask(port, numbers, on_answer):
    """One client on one connection. Gives each request's outcome and its seconds."""
    results, has_seen_new = [], False
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        for x in numbers:
            started = time.perf_counter()
            try:
                connection.request("POST", "/v1/models/m:predict", json.dumps({"instances": [x]}))
                response = connection.getresponse()
                body = json.loads(response.read())
            except (OSError, http.client.HTTPException, ValueError):
                connection.close()
                outcome = "error"
            else:
                matching = (name for name, factor in FACTORS.items() if body == {"predictions": [factor * x]})
                outcome = next(matching, "wrong") if response.status == 200 else "error"
            has_seen_new |= outcome == "version 2"
            results.append(
                ("wrong" if has_seen_new and outcome == "version 1" else outcome, time.perf_counter() - started)
            )
            on_answer(x)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--requests", type=int, default=20_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        base, publishing = Path(scratch), threading.Lock()
        scaling_model(base / "1", FACTORS["version 1"], -1)

        def publish_after_a_third(x):
            if x > options.requests // 3 and publishing.acquire(blocking=False):
                scaling_model(base / "2", FACTORS["version 2"], -1)

        with serving(base, "--poll", "0.1") as client, ThreadPoolExecutor(options.clients) as pool:
            shares = [range(first + 1, options.requests + 1, options.clients) for first in range(options.clients)]
            started = time.perf_counter()
            answers = pool.map(lambda share: ask(client.base_url.port, share, publish_after_a_third), shares)
            results = [result for answer in answers for result in answer]
            seconds = time.perf_counter() - started
    outcomes = Counter(outcome for outcome, _ in results)
    median, slow = np.percentile([1000 * latency for _, latency in results], [50, 99])
    print(f"{len(results):,} requests from {options.clients} clients: {len(results) / seconds:,.0f} a second")
    print(f"latency: median {median:.1f} ms, 99th percentile {slow:.1f} ms")
    print(", ".join(f"{name}: {outcomes[name]:,}" for name in (*FACTORS, "error", "wrong")))
    return 0 if set(outcomes) == set(FACTORS) else 1


if __name__ == "__main__":
    sys.exit(main())
