"""Draws the error along a graph, as SVG."""

from __future__ import annotations

import math
from html import escape

from modelport.errors import printable
from modelport.tasks.diff.report import DiffReport

_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 900, 380, 60, 50, 880, 340
_LEAST, _MOST = -9, 1
"""Powers of ten. Equal tensors lie on the lowest line, and those without a measure on the highest."""


def draw(report: DiffReport, tolerance: float) -> str:
    points = report.tensors or report.outputs

    def height(relative: float) -> float:
        power = math.log10(min(max(relative, 10.0**_LEAST), 10.0**_MOST))
        return round(_BOTTOM - (power - _LEAST) / (_MOST - _LEAST) * (_BOTTOM - _TOP), 1)

    def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#333") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(printable(words))}</text>'

    def rule(relative: float, style: str) -> str:
        return f'<path d="M{_LEFT} {height(relative)}H{_RIGHT}" {style}/>'

    first = report.first_tensor
    verdict = f"The models part at {first.name} ({first.op})" if first else str(report).partition("\n")[0]
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(_LEFT, 20, verdict, colour="#c22" if first else "#333"),
    ]
    parts.append(
        text(_LEFT, 38, "The largest difference in each tensor, as a share of its range. Dashed: the tolerance.")
    )
    for power in range(_LEAST, _MOST + 1):
        label = "0" if power == _LEAST else f"{10.0**power:g}"
        parts += [rule(10.0**power, 'stroke="#e4e4e4"'), text(_LEFT - 6, height(10.0**power) + 4, label, "end")]
    parts.append(rule(tolerance, 'stroke="#666" stroke-dasharray="5"'))
    places = [
        (round(_LEFT + (n + 0.5) / len(points) * (_RIGHT - _LEFT), 1), height(x.relative)) for n, x in enumerate(points)
    ]
    parts.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in places)}" fill="none" stroke="#26a"/>')
    for (x, y), each in zip(places, points, strict=True):
        style = 'r="5" fill="#c22"' if each is first else 'r="2" fill="#26a"'
        title = f"<title>{escape(printable(each.name))}: {each.relative:.2g}</title>"
        parts.append(f'<circle cx="{x}" cy="{y}" {style}>{title}</circle>')
    if points:
        parts += [
            text(_LEFT, _BOTTOM + 22, points[0].name[-60:]),
            text(_RIGHT, _BOTTOM + 22, points[-1].name[-60:], "end"),
        ]
    size = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" font-family="sans-serif" font-size="13"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>\n' + "\n".join(parts) + "\n</svg>\n"
