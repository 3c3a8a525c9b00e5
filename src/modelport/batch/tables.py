"""What tables of all kinds share: which column feeds which input."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modelport.data.input_files import InputReader, Sample
from modelport.graph.dtypes import STRING
from modelport.graph.ir import TensorSpec

MOST_ROWS_PER_BATCH = 256
USUAL_TEXT_COLUMN = "text"


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What the user says about a table. The fields are the command's options."""

    columns: Sequence[str] = ()
    """Each is `INPUT=COLUMN`, or `COLUMN` for the only input. Several columns for one input make a vector."""
    keep: Sequence[str] = ()
    decimal: str | None = None
    header_line: int | None = None
    no_header: bool = False
    encoding: str | None = None


def column_choices(reader: InputReader, options: TableOptions) -> list[dict[str, list[str]]]:
    """The ways to feed the inputs from columns, best first. By default an input takes the column of its name."""
    asked: dict[str, list[str]] = {}
    for entry in options.columns:
        name, equals, column = entry.partition("=")
        if not (equals and name in reader.specs):
            name, column = reader.only_input("COLUMN"), entry
        asked.setdefault(name, []).append(column)
    choices = [{name: asked.get(name, [name]) for name in reader.specs}]
    if not asked and [spec.dtype for spec in reader.specs.values()] == [STRING]:
        choices.append({name: [USUAL_TEXT_COLUMN] for name in reader.specs})
    return choices


def row_size(spec: TensorSpec) -> int | None:
    """How many values one example has, where that is fixed."""
    shape = _row_shape(spec)
    return None if shape is None else math.prod(shape)


def _row_shape(spec: TensorSpec) -> tuple[int, ...] | None:
    if spec.shape is None:
        return None
    shape = spec.shape[1:] if spec.shape[:1] in ((None,), (1,)) else spec.shape
    known = tuple(size for size in shape if size is not None)
    return known if len(known) == len(shape) else None


def row_inputs(reader: InputReader, values: Mapping[str, Sequence[Any]]) -> Sample:
    """Make arrays from the values of each input's columns. Several values fill one example in row-major order."""
    inputs = {}
    for name, cells in values.items():
        array = reader.array(name, cells[0] if len(cells) == 1 else list(cells))
        spec = reader.specs[name]
        if len(cells) > 1 and array.size == row_size(spec):
            array = array.reshape([size or 1 for size in spec.shape or ()])
        inputs[name] = array
    return Sample(inputs)
