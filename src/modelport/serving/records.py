"""What is kept of each request: metrics, and a line of the access log. Neither holds any part of a body."""

from __future__ import annotations

import json
import sys
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from modelport.serving.catalog import Catalog
from modelport.serving.refusals import BROKEN, OK, Code

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, float("inf"))
_MOST_PATH_CHARACTERS = 300


@dataclass(slots=True)
class Visit:
    protocol: str
    client: str
    verb: str
    path: str
    """Without its query, where tokens travel."""
    started: float = field(default_factory=time.perf_counter)
    method: str = ""
    """Empty outside the API."""
    model: str = ""
    version: int | None = None
    code: Code = BROKEN
    received: int = 0
    sent: int = 0


class Records(Collector):
    """The event loop alone counts requests, so plain numbers do, at a tenth of the cost of Prometheus's own."""

    def __init__(self, catalog: Catalog, access_log: str | None, admitted: Callable[[], int]) -> None:
        self._catalog, self._format, self._admitted = catalog, access_log, admitted
        self._counts: Counter[tuple[str, str, str, int]] = Counter()
        self._times: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0] * (len(LATENCY_BUCKETS) + 1))
        """The count in each bucket, and then the sum."""
        self._registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=self._registry)
        self.batches = prometheus_client.Summary(
            "modelport_batch_requests", "Requests in each batch of several.", registry=self._registry
        )
        self._registry.register(self)

    def add(self, visit: Visit) -> None:
        seconds = time.perf_counter() - visit.started
        if visit.method:
            model = visit.model if visit.model in self._catalog.models else ""  # Clients must not add series.
            self._counts[model, visit.protocol, visit.method, visit.code.http] += 1
            if visit.code is OK:
                times = self._times[model, visit.method]
                times[bisect_left(LATENCY_BUCKETS, seconds)] += 1
                times[-1] += seconds
        if self._format:
            with suppress(OSError):  # A full disk or a closed pipe must not fail requests.
                sys.stdout.write(_line(visit, seconds, self._format))
                sys.stdout.flush()

    def page(self) -> bytes:
        return prometheus_client.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        for prefix, names in (("modelport", ["method"]), ("modelport_model", ["model", "protocol", "method"])):
            counts: Counter[tuple[str, ...]] = Counter()
            for (*labels, code), count in self._counts.items():
                counts[*map(str, labels[-len(names) :]), str(code)] += count
            requests = CounterMetricFamily(f"{prefix}_requests", "API requests answered.", labels=[*names, "code"])
            for key, count in counts.items():
                requests.add_metric(key, count)
            yield requests
            yield self._latencies(f"{prefix}_request_seconds", [name for name in names if name != "protocol"])
        yield GaugeMetricFamily("modelport_requests_admitted", "Running or waiting.", self._admitted())
        available = self._catalog.available()
        versions = GaugeMetricFamily("modelport_model_available", "1 for each version.", labels=["model", "version"])
        for model, numbers in available.items():
            for number in numbers:
                versions.add_metric([model, str(number)], 1)
        yield versions
        if len(available) == 1 and (numbers := next(iter(available.values()))):
            yield GaugeMetricFamily("modelport_model_version", "The only model's newest version.", numbers[0])

    def _latencies(self, name: str, names: list[str]) -> Metric:
        merged: defaultdict[tuple[str, ...], list[list[float]]] = defaultdict(list)
        for key, times in self._times.items():
            merged[key[-len(names) :]].append(times)
        family = HistogramMetricFamily(name, "Time to answer a request that succeeded, waiting included.", labels=names)
        bounds = [str(float(bound)) for bound in LATENCY_BUCKETS[:-1]]
        for labels, rows in merged.items():
            *counts, total = map(sum, zip(*rows, strict=True))
            family.add_metric(labels, list(zip([*bounds, "+Inf"], accumulate(counts), strict=True)), total)
        return family


def _line(visit: Visit, seconds: float, format: str) -> str:
    fields = {
        "time": datetime.fromtimestamp(time.time() - seconds, UTC).isoformat(timespec="milliseconds"),
        "client": visit.client,
        "protocol": visit.protocol,
        "request": f"{visit.verb} {visit.path[:_MOST_PATH_CHARACTERS]}",
        "model": visit.model[:_MOST_PATH_CHARACTERS] or None,
        "version": visit.version,
        "status": visit.code.http if visit.protocol == "rest" else visit.code.grpc,
        "duration_ms": round(1000 * seconds, 3),
        "request_bytes": visit.received,
        "response_bytes": visit.sent,
    }
    if format == "json":
        return json.dumps(fields) + "\n"
    # What a client chose is quoted and escaped, so that it stays text and forges no line.
    words = ("-" if v is None else json.dumps(v) if k in ("request", "model") else str(v) for k, v in fields.items())
    return " ".join(words) + "\n"
