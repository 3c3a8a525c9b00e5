"""The results as Markdown tables and an SVG chart."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from peers.runners import IN_PROCESS, OWN_OP, TFJS

PEERS = [*(name for name in IN_PROCESS if name not in ("modelport", OWN_OP)), TFJS]
Times = Mapping[str, Mapping[str, float]]
"""Seconds, by model and then by runtime."""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def mean_ratio(times: Times, peer: str) -> tuple[float, int]:
    """The geometric mean of the peer's time over modelport's, and the number of models that the peer ran."""
    ratios = [row[peer] / row["modelport"] for row in times.values() if peer in row]
    return statistics.geometric_mean(ratios) if ratios else math.nan, len(ratios)


def lead(times: Times) -> str:
    ratios = [min(row[p] for p in PEERS if p in row) / row["modelport"] for row in times.values() if len(row) > 1]
    mean = statistics.geometric_mean(ratios) if ratios else math.nan
    return f"On {len(ratios)} CNNs, modelport is **{mean:.2f} times as fast as the fastest peer on each**."


def means(times: Times) -> str:
    found = {peer: mean_ratio(times, peer) for peer in PEERS}
    rows = ([peer, f"{ratio:.2f}", f"{count} of {len(times)}"] for peer, (ratio, count) in found.items())
    return table(["runtime", "its time over modelport's", "models that it ran"], rows)


def per_model(times: Times, peers: Sequence[str] = PEERS) -> str:
    def cells(row: Mapping[str, float]) -> list[str]:
        ours = row["modelport"]
        return [f"{ours * 1000:.3g}", *(f"{row[peer] / ours:.2f}" if peer in row else "-" for peer in peers)]

    return table(["model", "modelport, ms", *peers], ([name, *cells(row)] for name, row in times.items()))


def cold_starts(results: Mapping[str, tuple[float, float]]) -> str:
    rows = ([name, f"{seconds:.2f}", f"{megabytes:.0f}"] for name, (seconds, megabytes) in results.items())
    return table(["runtime", "seconds to the first answer", "peak MB"], rows)


def chart(times: Times) -> str:
    bars = sorted([("modelport", 1.0), *((p, mean_ratio(times, p)[0]) for p in PEERS)], key=lambda bar: bar[1])
    left, top, pitch, scale = 110, 44, 30, 440 / bars[-1][1]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{top + pitch * len(bars) + 8}" '
        'font-family="sans-serif" font-size="14" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Time on one thread, modelport = 1 (shorter is faster)</text>',
    ]
    for index, (name, ratio) in enumerate(bars):
        y, colour = top + index * pitch, "#1f6fb2" if name == "modelport" else "#a9b1b8"
        parts += [
            f'<text x="{left - 8}" y="{y + 15}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * scale:.1f}" height="20" fill="{colour}"/>',
            f'<text x="{left + ratio * scale + 6:.1f}" y="{y + 15}">{ratio:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
