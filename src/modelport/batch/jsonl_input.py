"""A JSON Lines file as the inputs of a batch."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelport.batch.items import BatchInputs, Item
from modelport.batch.tables import MOST_ROWS_PER_BATCH, TableOptions, column_choices, row_inputs
from modelport.data.input_files import InputReader, Sample
from modelport.data.json_arrays import example_from_json, parse_json
from modelport.data.paths import open_text
from modelport.errors import InputError, listing


def open_jsonl(path: Path, reader: InputReader, options: TableOptions) -> BatchInputs:
    def lines() -> Iterator[tuple[int, str]]:
        with open_text(path, options.encoding) as file:
            yield from ((number, line) for number, line in enumerate(file, 1) if not line.isspace())

    def items() -> Iterator[Item]:
        for row, (number, line) in enumerate(lines(), 1):
            members = _members(line) if options.keep else {}
            yield Item((row, *map(members.get, options.keep)), (number, line))

    if options.decimal or options.header_line or options.no_header:
        raise InputError("--decimal, --header-line and --no-header are for a CSV file, and this is JSON Lines")
    first = next((line.strip() for _, line in lines()), None)
    if first is None:
        raise InputError(f"{str(path)!r} has no rows")
    if first in ("[", "{"):
        raise InputError(f"{str(path)!r} spreads a JSON value over several lines, but JSON Lines has one on each line")
    for column in options.keep:
        if not any(column in _members(line) for _, line in lines()):
            raise InputError(f"no line of {str(path)!r} has the key {column!r} that --keep names")
    decoder = _LineDecoder(column_choices(reader, options), reader.takes_examples and not options.columns)
    return BatchInputs(
        items=items,
        count=sum(1 for _ in lines()),
        columns=["row", *options.keep],
        decoder=decoder,
        contents=_contents,
        layout=decoder,
        most_per_batch=MOST_ROWS_PER_BATCH,
    )


def _members(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):  # The decoder says what is wrong with it.
        return {}
    return record if isinstance(record, dict) else {}


def _contents(payload: tuple[int, str]) -> bytes:
    return payload[1].strip().encode()


@dataclass(frozen=True)
class _LineDecoder:
    """Turns one line into the model's inputs, or into a tf.Example for a model that parses those."""

    choices: Sequence[dict[str, list[str]]]
    makes_examples: bool

    def __call__(self, reader: InputReader, payload: tuple[int, str]) -> Sample:
        number, line = payload
        record = parse_json(line.rstrip(), f"line {number}", unique_keys=True)
        try:
            return row_inputs(reader, self._values(reader, record))
        except InputError as error:
            raise error.within(f"line {number}") from None

    def _values(self, reader: InputReader, record: Any) -> dict[str, list[Any]]:
        if not isinstance(record, dict):
            if len(reader.specs) != 1:
                raise InputError(f"expected an object with the keys {listing(reader.specs)}")
            return {name: [record] for name in reader.specs}
        for choice in self.choices:
            if all(column in record for columns in choice.values() for column in columns):
                return {name: [record[column] for column in columns] for name, columns in choice.items()}
        if self.makes_examples:
            return {name: [example_from_json(record, "the example")] for name in reader.specs}
        missing = [column for columns in self.choices[0].values() for column in columns if column not in record]
        raise InputError(f"it lacks {listing(missing)}; it has {listing(record)}", remedy="Choose keys with --column")
