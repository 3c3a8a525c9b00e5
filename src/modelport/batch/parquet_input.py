"""A Parquet file as the inputs of a batch."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

from modelport.batch.items import BatchInputs, Item
from modelport.batch.tables import MOST_ROWS_PER_BATCH, TableOptions, column_choices, row_inputs, row_size
from modelport.data.input_files import InputReader, Sample
from modelport.data.json_arrays import example_from_json
from modelport.errors import InputError, UnsupportedError, listing
from modelport.graph.dtypes import STRING

_PANDAS_INDEX = "__index_level_"


def import_arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UnsupportedError(
            "Parquet files need PyArrow", remedy="Install it: pip install 'modelport[parquet]'"
        ) from None
    return pyarrow


def open_parquet(path: Path, reader: InputReader, options: TableOptions) -> BatchInputs:
    arrow = import_arrow()
    if options.decimal or options.header_line or options.no_header or options.encoding:
        raise InputError("--decimal, --encoding, --header-line and --no-header are for text, and this is Parquet")

    def unreadable(error: Exception) -> InputError:
        return InputError(f"{str(path)!r} cannot be read as Parquet: {error}")

    def batches(columns: Sequence[str], size: int = MOST_ROWS_PER_BATCH) -> Iterator[Any]:
        try:
            with arrow.parquet.ParquetFile(path) as file:
                yield from file.iter_batches(size, columns=list(dict.fromkeys(columns)))
        except (OSError, arrow.ArrowException) as error:
            raise unreadable(error) from None

    try:
        with arrow.parquet.ParquetFile(path) as file:
            names, count = file.schema_arrow.names, file.metadata.num_rows
    except (OSError, arrow.ArrowException) as error:
        raise unreadable(error) from None
    if not count:
        raise InputError(f"{str(path)!r} has no rows")
    decoder = _choose_columns(path, names, reader, options)
    read = list(chain(*decoder.columns.values()))
    if twice := [name for name in (*read, *options.keep) if names.count(name) > 1]:
        raise InputError(f"{str(path)!r} has several columns called {listing(dict.fromkeys(twice))}")

    def items() -> Iterator[Item]:
        records = chain.from_iterable(batch.to_pylist() for batch in batches([*read, *options.keep]))
        for row, record in enumerate(records, 1):
            yield Item(
                (row, *(_plain(record[name]) for name in options.keep)), (row, {name: record[name] for name in read})
            )

    def kept_batches(size: int) -> Iterator[Any]:
        return (batch.select(list(options.keep)) for batch in batches(options.keep, size))

    return BatchInputs(
        items=items,
        count=count,
        columns=["row", *options.keep],
        decoder=decoder,
        contents=_contents,
        layout=decoder,
        kept_batches=kept_batches if options.keep else None,
        most_per_batch=MOST_ROWS_PER_BATCH,
    )


def _choose_columns(path: Path, names: Sequence[str], reader: InputReader, options: TableOptions) -> _RecordDecoder:
    """Inputs take the columns of their names. An only input may take all that are not kept, if they fill it exactly."""
    choices = column_choices(reader, options)
    if all(name in names for name in options.keep):
        for choice in choices:
            if all(name in names for name in chain(*choice.values())):
                return _RecordDecoder(choice)
        rest = [name for name in names if name not in options.keep and not name.startswith(_PANDAS_INDEX)]
        if len(reader.specs) == 1 and not options.columns:
            ((key, spec),) = reader.specs.items()
            if reader.takes_examples or len(rest) in (1, row_size(spec)):
                return _RecordDecoder({key: rest}, reader.takes_examples)
    missing = [name for name in chain(options.keep, *choices[0].values()) if name not in names]
    raise InputError(
        f"{str(path)!r} lacks {listing(missing)}; it has {listing(names)}", remedy="Choose columns with --column"
    )


def _plain(cell: Any) -> Any:
    """A kept cell as JSON can hold it."""
    return json.loads(json.dumps(cell, default=str), parse_constant=lambda _: None)


def _contents(payload: tuple[int, dict[str, Any]]) -> bytes:
    return ascii(payload[1]).encode()


@dataclass(frozen=True)
class _RecordDecoder:
    """Turns one row into the model's inputs, or into a tf.Example for a model that parses those."""

    columns: Mapping[str, Sequence[str]]
    makes_examples: bool = False

    def __call__(self, reader: InputReader, payload: tuple[int, dict[str, Any]]) -> Sample:
        row, record = payload[0], {name: float(x) if isinstance(x, Decimal) else x for name, x in payload[1].items()}
        try:
            if self.makes_examples:
                example = example_from_json({name: x for name, x in record.items() if x is not None}, "the example")
                return row_inputs(reader, {key: [example] for key in self.columns})
            if len(record) == 1 and STRING not in [spec.dtype for spec in reader.specs.values()]:
                (cell,) = record.values()
                # Hugging Face's datasets keep a photo or a sound as a file's bytes beside its path.
                if isinstance(file := cell.get("bytes") if isinstance(cell, dict) else cell, bytes):
                    return reader.thing(file)
            return row_inputs(reader, {key: [record[name] for name in names] for key, names in self.columns.items()})
        except InputError as error:
            raise error.within(f"row {row}") from None
