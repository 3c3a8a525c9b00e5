"""`Answer`, which `Model.predict` gives."""

from __future__ import annotations

import base64
import html
import io
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from modelport.data.answers.classes import Scores
from modelport.data.answers.found import Box, Keypoint, Mask
from modelport.graph.dtypes import Array, name_of
from modelport.graph.ir import shape_text

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_SHOWN = 5
_NOTEBOOK_PIXELS = 640


@dataclass(frozen=True, kw_only=True, repr=False)
class Answer:
    """What a model made of one thing. Whatever its outputs do not certainly stand for is empty."""

    outputs: dict[str, Array]
    """What `Model.run` gives. For a sound of several windows, each output has those of all on its first axis."""
    boxes: list[Box] = field(default_factory=list)
    """Best first. Each has `label`, `score`, `left`, `top`, `right` and `bottom`."""
    keypoints: list[list[Keypoint]] = field(default_factory=list)
    """For each body, each point's name, x, y and score."""
    _kind: str = "tensors"
    _scores: Scores | None = None
    _photo: Image | None = None
    _mask: Mask | None = None
    _picture: Image | None = None

    @cached_property
    def classes(self) -> list[tuple[str, float]]:
        """Each class's label and score, best first."""
        return self._scores.ranked() if self._scores else []

    @property
    def mask(self) -> Image | None:
        """A Pillow image in the photo's size, with each pixel's class or a matte's opacity."""
        return self._mask and self._mask.image

    @cached_property
    def image(self) -> Image | None:
        """A Pillow image: the model's picture, or the photo with its mask, boxes or keypoints."""
        from modelport.data.answers.drawing import draw

        if self._photo is None or self._kind in ("classes", "tensors", "picture"):
            return self._picture
        return draw(self._photo, self._mask, self.boxes, self.keypoints)

    def __repr__(self) -> str:
        lines = "; ".join(" ".join(row) for row in answer_rows(self, _MOST_SHOWN))
        return f"<modelport.Answer {lines}>"

    def _repr_html_(self) -> str:
        picture = ""
        if self.image is not None:
            small = self.image.copy()
            small.thumbnail((_NOTEBOOK_PIXELS, _NOTEBOOK_PIXELS))
            picture = f'<img src="data:image/png;base64,{_png(small)}" alt="The answer">'
        return picture + html_table(answer_rows(self, _MOST_SHOWN))


def kind_of(answer: Answer) -> str:
    """What the outputs were read as: "classes", "boxes", "keypoints", "mask", "picture" or "tensors"."""
    return answer._kind


def names_classes(answer: Answer) -> bool:
    """Whether the answer has classes, and their names are known."""
    return bool(answer._scores and answer._scores.names)


def answer_rows(answer: Answer, top: int) -> list[Sequence[str]]:
    """The answer in words, as rows of a table."""
    if answer._kind == "boxes":
        edges = "left {:.0f}, top {:.0f}, right {:.0f}, bottom {:.0f}"
        return [(box.label, f"{box.score:.2%}", edges.format(*box[2:])) for box in answer.boxes] or [("nothing found",)]
    if answer._kind == "keypoints":
        bodies = enumerate(answer.keypoints, 1)
        points = ((f"body {n}: " * (len(answer.keypoints) > 1), *point) for n, body in bodies for point in body)
        rows = [(body + name, f"{score:.2%}", f"x {x:.0f}, y {y:.0f}") for body, name, x, y, score in points]
        return [*rows] or [("nobody found",)]
    if answer._mask:
        return [(label, f"{share:.2%}", "of the photo") for label, share in answer._mask.shares[:top]]
    if answer._picture:
        return [(f"a picture of {answer._picture.width}x{answer._picture.height}",)]
    if answer._scores:
        return answer._scores.rows(top)
    return [(name, f"{name_of(x.dtype)} {shape_text(x.shape)}") for name, x in answer.outputs.items()]


def answer_as_json(answer: Answer, top: int) -> dict[str, Any]:
    """The answer without its outputs, under the name of its kind. It is empty for tensors."""
    if answer._kind == "boxes":
        return {"boxes": [box._asdict() for box in answer.boxes]}
    if answer._kind == "keypoints":
        fields = ("name", "x", "y", "score")
        return {"keypoints": [[dict(zip(fields, point, strict=True)) for point in body] for body in answer.keypoints]}
    if answer._mask:
        shares = [{"label": label, "share": share} for label, share in answer._mask.shares]
        return {"mask": {"shares": shares, "png": _png(answer._mask.image)}}
    if picture := answer._picture:
        return {"picture": {"width": picture.width, "height": picture.height, "png": _png(picture)}}
    best = answer._scores.ranked(top) if answer._scores else []
    classes = [{"label": label, "score": x if math.isfinite(x) else json.dumps(x)} for label, x in best]
    return {"classes": classes} if classes else {}


def html_table(rows: Sequence[Sequence[object]]) -> str:
    cells = ("".join(f'<td style="text-align: left">{html.escape(str(cell))}</td>' for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def _png(image: Image) -> str:
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
