"""Recognises Teachable Machine's image models, which are the same in its TF.js and its Keras download."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from modelport.formats.keras.assembly import Assembly

_MOBILENET_ENDS = frozenset({"out_relu", "conv_pw_13_relu"})


def is_teachable_mobilenet(assembly: Assembly) -> bool:
    """Whether the model is one Sequential of two others: a MobileNet without its top, and a dense head."""
    rows = assembly.table
    nested = assembly.outline == ["Sequential", "Sequential"]
    return (
        nested
        and [row["class"] for row in rows[-2:]] == ["Dense"] * 2
        and any(row["name"] in _MOBILENET_ENDS for row in rows)
    )
