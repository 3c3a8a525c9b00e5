"""Opens a batch's inputs, hands them to workers in chunks, and writes the finished rows in order."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from modelport.batch.csv_input import open_csv
from modelport.batch.files import open_files
from modelport.batch.items import BatchInputs, Item
from modelport.batch.job import FinishedChunk, Job, Tally
from modelport.batch.jsonl_input import open_jsonl
from modelport.batch.parquet_input import open_parquet
from modelport.batch.parquet_output import ParquetRows, spooled
from modelport.batch.results_file import ResultsFile, locked
from modelport.batch.tables import TableOptions
from modelport.data.input_files import InputReader
from modelport.errors import InputError, UnsupportedError
from modelport.runtime.cores import usable_cores

TABLE_READERS = {
    ".csv": open_csv,
    ".tsv": open_csv,
    ".jsonl": open_jsonl,
    ".ndjson": open_jsonl,
    ".parquet": open_parquet,
}
WORKBOOK_SUFFIXES = (".xls", ".xlsx", ".xlsm", ".ods")


def open_inputs(
    places: Sequence[str], reader: InputReader, options: TableOptions, destination: Path | None
) -> BatchInputs:
    """Open one table, or any number of folders, patterns and files."""
    if not reader.options.raw and (book := next((p for p in places if p.lower().endswith(WORKBOOK_SUFFIXES)), None)):
        raise InputError(
            f"{book!r} is a spreadsheet's workbook, which is not read", remedy='Save the sheet as "CSV UTF-8".'
        )
    tables = [Path(place) for place in places if Path(place).suffix.lower() in TABLE_READERS and not reader.options.raw]
    if not tables:
        if options != TableOptions():
            raise InputError(
                "--column, --keep, --decimal, --encoding, --header-line and --no-header are for a table, "
                "and the inputs are files"
            )
        return open_files(places, reader, destination)
    if len(places) > 1:
        raise InputError(f"{str(tables[0])!r} is a table, and a batch run takes one table and nothing else")
    if destination and destination.exists() and destination.samefile(tables[0]):
        raise InputError(f"{str(destination)!r} is the input, so it cannot take the results")
    return TABLE_READERS[tables[0].suffix.lower()](tables[0], reader, options)


def run_batch(
    job: Job,
    inputs: BatchInputs,
    destination: Path | None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    ray_address: str | None = None,
    plugins: Sequence[str] = (),
    progress: Callable[[Tally], None] = lambda tally: None,
) -> Tally:
    """Write a row for each input to `destination`, or to standard output."""
    if job.keeps_state and (resume or ray_address):
        raise UnsupportedError(
            "this model keeps state from one input to the next, so they must all run in order in one process",
            remedy="Leave out --resume and --ray.",
        )
    items, tally = inputs.items(), Tally()
    with ExitStack() as stack:
        write: Callable[[FinishedChunk], None] = partial(_print, sys.stdout.buffer)  # Ray's output is redirected later.
        if destination:
            stack.enter_context(locked(destination))
            if isinstance(job.rows, ParquetRows):
                destination = stack.enter_context(
                    spooled(destination, job.rows, inputs, resume=resume, overwrite=overwrite)
                )
            elif destination.exists() and not (resume or overwrite):
                raise InputError(
                    f"{str(destination)!r} already exists",
                    remedy="Continue it with --resume, or replace it with --overwrite.",
                )
            file = stack.enter_context(ResultsFile(destination, job, job.identity(plugins)))
            write = file.add
            if resume:
                tally = file.skip_finished(items)
        chunks = iter(lambda: list(islice(items, job.batch_size)), [])
        if ray_address and tally.rows < inputs.count:
            from modelport.batch.cluster import on_ray

            results = on_ray(job, chunks, ray_address)
        else:
            results = _on_threads(job, chunks)
        for finished in stack.enter_context(closing(results)):
            write(finished)
            tally.add(finished.tally)
            progress(tally)
    return tally


def _print(stream: BinaryIO, finished: FinishedChunk) -> None:
    stream.write(finished.rows)
    stream.flush()


def _on_threads(job: Job, chunks: Iterator[list[Item]]) -> Generator[FinishedChunk]:
    """Decoders and ONNX Runtime release the interpreter lock, so threads fill the cores with one copy of the model."""
    workers = 1 if job.keeps_state else max(1, usable_cores() // job.threads)
    pending: deque[Future[FinishedChunk]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for chunk in chunks:
            pending.append(pool.submit(job, chunk))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
