"""The work on one chunk of inputs: decode, run, write rows. It is the same on a thread and on a cluster."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modelport.batch.identity import model_digest, plugins_digest
from modelport.batch.items import BatchInputs, Item
from modelport.batch.parquet_output import ParquetRows
from modelport.batch.record import RecordEntry, plain_entries, short_digest
from modelport.batch.rows import AnswerFields, CsvRows, JsonRows, RowFormat
from modelport.batch.runner import Example, Runner, row_of
from modelport.data.answers.answer import Answer
from modelport.data.answers.classes import may_name_classes
from modelport.data.answers.interpreter import Interpreter
from modelport.data.images import UnknownRangeError
from modelport.data.input_files import InputReader, Sample
from modelport.errors import InputError, LimitError, ModelportError
from modelport.graph.digest import content_digest
from modelport.graph.dtypes import Array, is_float
from modelport.graph.signatures import choose_signature
from modelport.loaded import LoadedModel

VALUES_PER_BATCH = 2**18
"""Larger batches no longer fit a core's cache, and run no faster."""
GUESSED_FREE_SIZE = 512


@dataclass
class Tally:
    """The counts of a run, or of one chunk, for the progress bar and the closing line."""

    rows: int = 0
    resumed: int = 0
    failures: int = 0
    rows_with_nan: int = 0
    first_failure: str | None = None

    def count(self, error: str | None, holds_nan: bool) -> None:
        self.rows += 1
        self.failures += error is not None
        self.rows_with_nan += holds_nan
        self.first_failure = self.first_failure or error

    def add(self, other: Tally) -> None:
        self.rows += other.rows
        self.failures += other.failures
        self.rows_with_nan += other.rows_with_nan
        self.first_failure = self.first_failure or other.first_failure


class FinishedChunk(NamedTuple):
    """The rows that a chunk of inputs gave."""

    rows: bytes
    entries: bytes
    """The rows' entries for the record."""
    tally: Tally


class Job:
    """Turns a chunk of inputs into finished rows: it decodes them, runs the model, and spells out the results.

    It holds all that this takes and it pickles, so threads share one job and each Ray worker gets a copy.
    """

    def __init__(
        self,
        model: LoadedModel,
        reader: InputReader,
        inputs: BatchInputs,
        *,
        signature: str | None = None,
        outputs: Sequence[str] | None = None,
        timeout: float | None = None,
        top: int | None = None,
        min_score: float | None = None,
        suffix: str = ".jsonl",
        batch_size: int | None = None,
    ) -> None:
        self._model, self._reader, self._decode, self._contents = model, reader, inputs.decoder, inputs.contents
        self._runner = Runner(model, signature, outputs, timeout, batch_size_given=batch_size is not None)
        self.keeps_state = self._runner.keeps_state
        self.threads = model.options.threads or 1
        self._interpreter = Interpreter(reader.package, model.options, signature, outputs, min_score)
        labels, specs = reader.package.labels, self._runner.output_specs
        self._decode_columns = inputs.column_decoder
        self._shows_classes = bool(top or labels is not None or may_name_classes(specs))
        fields = AnswerFields(top, self._interpreter.may_give)
        self.rows: RowFormat = (
            CsvRows(inputs.columns, fields, labels, specs)
            if suffix == ".csv"
            else (ParquetRows if suffix == ".parquet" else JsonRows)(inputs.columns, fields)
        )
        self._options = {
            "the labels": None if labels is None else list(labels),
            "--signature": choose_signature(model.signatures, signature),
            "--output": list(self._runner.output_specs),
            "--range, --fit, --size, --sample-rate, --decode or --raw": (
                reader.package.preparation.as_record(),
                reader.options,
            ),
            "--top or --min-score": (top, min_score),
            "the columns that are read or kept": (inputs.columns, inputs.layout),
        }
        shapes = [(spec.shape or ())[1:] for spec in reader.specs.values()]
        values = sum(math.prod(size or GUESSED_FREE_SIZE for size in shape) for shape in shapes)
        self.batch_size = batch_size or max(1, min(inputs.most_per_batch, VALUES_PER_BATCH // max(values, 1)))

    def identity(self, plugins: Sequence[str]) -> dict[str, str]:
        """Digests of all that the rows depend on other than their inputs, under the names that a refusal uses."""
        return {
            "the model": model_digest(self._model),
            "the plugins": plugins_digest(plugins),
            **{name: content_digest(value) for name, value in self._options.items()},
        }

    def input_digest(self, item: Item) -> bytes:
        return short_digest(ascii(item.key).encode() + self._contents(item.payload))

    def __call__(self, items: Sequence[Item]) -> FinishedChunk:
        # Taken first, so that a file that changes in between is seen to have changed.
        digests = [self.input_digest(item) for item in items]
        if (batch := self._by_columns(items)) is not None:
            return self._finish_batch(items, digests, batch)
        samples = [self._decoded(item) for item in items]
        outputs = iter(self._runner.run([run for each in samples if isinstance(each, Sample) for run in each.runs()]))
        answers = [
            self._answer(each, [next(outputs) for _ in each.runs()]) if isinstance(each, Sample) else each
            for each in samples
        ]
        return self._finish(items, digests, answers)

    def _by_columns(self, items: Sequence[Item]) -> Example | None:
        """The outputs of all items, if they can be decoded and run as one batch."""
        try:
            inputs = self._decode_columns and self._decode_columns(self._reader, [item.payload for item in items])
        except (InputError, LimitError):
            return None
        return self._runner.run_batch(inputs) if inputs else None

    def _finish_batch(self, items: Sequence[Item], digests: Sequence[bytes], outputs: Example) -> FinishedChunk:
        if self._shows_classes or any(map(_holds_nan, outputs.values())):
            answers = [self._answer(Sample({}), [row_of(outputs, index)]) for index in range(len(items))]
            return self._finish(items, digests, answers)
        rows = self.rows.results([item.key for item in items], outputs)
        return FinishedChunk(b"".join(rows), plain_entries(digests, rows), Tally(len(rows)))

    def fail(self, item: Item, error: ModelportError) -> FinishedChunk:
        """The error row of an input that cannot be run."""
        return self._finish([item], [self.input_digest(item)], [error])

    def _finish(
        self, items: Sequence[Item], digests: Sequence[bytes], results: Sequence[Answer | ModelportError]
    ) -> FinishedChunk:
        tally = Tally()
        rows, entries = [], []
        for item, digest, result in zip(items, digests, results, strict=True):
            if isinstance(result, ModelportError):
                error, holds_nan = str(result), False
                row = self.rows.failure(item.key, error)
            else:
                error, holds_nan = None, any(map(_holds_nan, result.outputs.values()))
                row = self.rows.result(item.key, result, labelled=not holds_nan)
            tally.count(error, holds_nan)
            rows.append(row)
            entries.append(RecordEntry(digest, short_digest(row), len(row), error is not None, holds_nan).pack())
        return FinishedChunk(b"".join(rows), b"".join(entries), tally)

    def _decoded(self, item: Item) -> Sample | ModelportError:
        try:
            return self._decode(self._reader, item.payload)
        except UnknownRangeError:
            raise
        except (InputError, LimitError) as error:
            return error

    def _answer(self, sample: Sample, results: Sequence[Example | ModelportError]) -> Answer | ModelportError:
        if failures := [result for result in results if isinstance(result, ModelportError)]:
            return failures[0]
        try:
            return self._interpreter.answer(sample, [each for each in results if not isinstance(each, ModelportError)])
        except InputError as error:
            return error


def _holds_nan(array: Array) -> bool:
    return (is_float(array.dtype) or array.dtype.kind == "c") and bool(np.isnan(array).any())
