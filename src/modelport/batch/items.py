"""What every kind of batch input gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from modelport.data.input_files import InputReader, Sample
from modelport.graph.dtypes import Array

Decoder: TypeAlias = Callable[[InputReader, Any], Sample]
"""Turns an item's payload into the model's inputs, or raises InputError. It pickles, and runs on a worker."""


class Item(NamedTuple):
    """One input of a batch, not yet decoded: a file's path, or a row of a table."""

    key: tuple[Any, ...]
    """What the result row starts with: one value for each of `BatchInputs.columns`."""
    payload: Any


@dataclass(frozen=True, kw_only=True)
class BatchInputs:
    """A folder or a table, opened: how to list its items, and how a worker decodes one."""

    items: Callable[[], Iterator[Item]]
    """Streams the items, in the same order every time."""
    count: int
    columns: Sequence[str]
    decoder: Decoder
    column_decoder: Callable[[InputReader, Sequence[Any]], dict[str, Array] | None] | None = None
    """Decodes many payloads into one batch, or gives None or an InputError if some need `decoder`. It pickles."""
    contents: Callable[[Any], bytes]
    """Gives bytes that differ wherever an item's payload stands for another input. It pickles."""
    layout: object = None
    """What else decides how a payload is decoded, as plain data."""
    kept_batches: Callable[[int], Iterator[Any]] | None = None
    """Streams the kept columns as Arrow's record batches of a size, where they have types that JSON would lose."""
    most_per_batch: int
    notes: Sequence[str] = ()
    """What was skipped or taken for granted, for the user to see."""
