"""`modelport run`."""

from __future__ import annotations

import codecs
import glob
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modelport.cli.inputs import (
    COMPARE,
    PREPARATION_OPTIONS,
    is_literal,
    preparation_options,
    read_arguments,
    read_labels,
    size_option,
    split_argument,
    text_option,
)
from modelport.cli.options import SECONDS, Loading, is_given, json_option, load_model, loading_options, local_path
from modelport.cli.terminal import ProgressBar, note
from modelport.formats.choices import USUAL_RANGES

if TYPE_CHECKING:
    from modelport.data.answers.answer import Answer
    from modelport.data.answers.interpreter import Interpreter
    from modelport.data.input_files import InputReader, Sample
    from modelport.loaded import LoadedModel

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
SINGLE_SUFFIXES = (".npz", ".json", *PICTURE_SUFFIXES)
ROW_OUTPUT_SUFFIXES = (".jsonl", ".ndjson", ".csv", ".parquet")
TABLE_SUFFIXES = (*ROW_OUTPUT_SUFFIXES, ".tsv", ".xls", ".xlsx", ".xlsm", ".ods")
ONLY_FOR_BATCHES = (
    "resume",
    "batch_size",
    "columns",
    "keep",
    "decimal",
    "encoding",
    "header_line",
    "no_header",
    "ray_address",
)
ONLY_FOR_ONE_RUN = ("texts", "profile")
CLASSES_SHOWN = 5


def _parse_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is not a known text encoding, as cp1252 and utf-16 are") from None
    return codecs.lookup(name).name


@click.command("run")
@click.argument("source", metavar="MODEL")
@click.argument("arguments", metavar="[NAME=]INPUT...", nargs=-1)
@text_option
@preparation_options(may_compare=True)
@size_option
@click.option("--raw", is_flag=True, help="Give a string input each file's exact bytes, whatever its suffix.")
@click.option("--signature", metavar="NAME", help="The signature to run. [default: serving_default]")
@click.option(
    "--output", "outputs", metavar="NAME", multiple=True, help="An output, tensor or layer to compute. Repeatable."
)
@click.option("--timeout", type=SECONDS, metavar="SECONDS", help="Stop a longer run.")
@click.option(
    "-o",
    "--out",
    "destination",
    type=local_path,
    metavar="FILE",
    help="Write to this file: .png for a picture, .npz or .json, or for a batch .jsonl, .csv or .parquet.",
)
@click.option("--overwrite", is_flag=True, help="Replace that file if it exists.")
@json_option
@click.option("--top", type=click.IntRange(min=1), metavar="N", help="Classes to show. [default: 5, or 1 in a batch]")
@click.option(
    "--min-score", type=click.FloatRange(0, 1), metavar="SCORE", help="Leave out boxes and bodies below this."
)
@click.option("--profile", is_flag=True, help="Show where the time goes, on standard error.")
@click.option("--resume", is_flag=True, help="Batch: continue a run that was stopped.")
@click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Batch: inputs for each call of the model. It states that the model keeps its rows apart.",
)
@click.option(
    "--column",
    "columns",
    metavar="[NAME=]COLUMN",
    multiple=True,
    help="Batch: a column of the table that feeds this input. Repeatable.",
)
@click.option("--keep", metavar="COLUMN", multiple=True, help="Batch: copy this column to the results. Repeatable.")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="Batch: the decimal mark of a CSV file.")
@click.option("--encoding", type=_parse_encoding, metavar="NAME", help="Batch: a table's encoding. [default: utf-8]")
@click.option("--header-line", type=click.IntRange(min=1), metavar="N", help="Batch: a CSV file's header is on line N.")
@click.option("--no-header", is_flag=True, help="Batch: a CSV file has no header, so every row is data.")
@click.option(
    "--ray",
    "ray_address",
    metavar="[ADDRESS]",
    is_flag=False,
    flag_value="local",
    help="Batch: run on the Ray cluster at ADDRESS, or on a new one on this machine.",
)
@loading_options()
def command(source: str, arguments: Sequence[str], loading: Loading, **options: Any) -> None:
    """Run a model on one input, or on a folder or table of them.

    An INPUT is an image, a sound, a .npy, .npz or .json file, a JSON number or list, or any file for a string input.
    Where the model has several inputs, write NAME=INPUT for each.

    A folder, a pattern such as 'photos/**/*.jpg', several files, or a .csv, .tsv, .jsonl or .parquet table makes it a
    batch run, which writes one row for each input.
    """
    is_batch = _is_batch(arguments, options["destination"], options["raw"])
    _check_usage(is_batch, options)
    # A batch keeps the cores busy with one run each, which beats sharing every run between them.
    model = load_model(source, {**loading, "threads": loading["threads"] or (1 if is_batch else None)})
    if options["outputs"] or any("=" in argument for argument in (*arguments, *options["texts"], *options["columns"])):
        model = model.opened()  # The names may be those of inner tensors.
    labels = read_labels(options["labels"], model) if options["labels"] else model.package.labels
    run = _run_batch if is_batch else _compare_ranges if options["pixel_range"] == COMPARE else _run_once
    run(model, arguments, {**options, "label_list": labels})


def _reader(model: LoadedModel, options: dict[str, Any]) -> InputReader:
    from modelport.data.input_files import FileOptions, InputReader

    stated = model.package.preparation.overridden(**{name: options[name] for name in PREPARATION_OPTIONS})
    package = replace(model.package, labels=options["label_list"], preparation=stated)
    files = FileOptions(size=options["size"], raw=options["raw"])
    return InputReader(package, options["signature"], files, model.options.limits)


def _is_batch(arguments: Sequence[str], destination: Path | None, raw: bool) -> bool:
    unnamed = [value for name, value in map(split_argument, arguments) if name is None and not is_literal(value)]
    if len(unnamed) > 1 or (destination and destination.suffix.lower() in ROW_OUTPUT_SUFFIXES):
        return True
    return any(
        os.path.isdir(value)
        or (glob.has_magic(value) and not os.path.exists(value))
        or (value.lower().endswith(TABLE_SUFFIXES) and not raw)
        for value in unnamed
    )


def _check_usage(is_batch: bool, options: dict[str, Any]) -> None:
    for parameter in command.params:
        if parameter.name in (ONLY_FOR_ONE_RUN if is_batch else ONLY_FOR_BATCHES) and is_given(parameter.name):
            kind = "a single run" if is_batch else "a batch run, over a folder, a pattern or a table"
            raise click.UsageError(f"{parameter.opts[0]} is only for {kind}")
    destination, suffixes = options["destination"], ROW_OUTPUT_SUFFIXES if is_batch else SINGLE_SUFFIXES
    if destination and destination.suffix.lower() not in suffixes:
        kind = (
            "a batch run writes .jsonl, .csv or .parquet"
            if is_batch
            else "it writes .png, .npz, .json, .jsonl, .csv or .parquet"
        )
        raise click.UsageError(f"-o cannot write {destination.name!r}: {kind}")
    if destination and destination.is_dir():
        raise click.UsageError(f"-o cannot write {str(destination)!r}, which is a folder")
    is_picture = not destination or destination.suffix.lower() in PICTURE_SUFFIXES
    if options["pixel_range"] == COMPARE and (is_batch or options["profile"] or not is_picture):
        raise click.UsageError("--range compare is for one photo, without --profile, and with it -o writes a picture")
    if options["resume"] and (options["overwrite"] or not destination):
        raise click.UsageError("--resume needs -o, and does not go with --overwrite")
    if options["no_header"] and (options["header_line"] or options["columns"] or options["keep"]):
        raise click.UsageError("--no-header does not go with --header-line, --column or --keep, which need a header")


def _answer(
    model: LoadedModel, arguments: Sequence[str], options: dict[str, Any]
) -> tuple[Sample, Interpreter, Answer]:
    from modelport.data.answers.interpreter import Interpreter

    reader, call = _reader(model, options), (options["signature"], options["outputs"] or None)
    sample = read_arguments(reader, arguments, options["texts"])
    results = [model.run(inputs, *call, timeout=options["timeout"]) for inputs in sample.runs()]
    interpreter = Interpreter(reader.package, model.options, *call, options["min_score"])
    return sample, interpreter, interpreter.answer(sample, results)


def _run_once(model: LoadedModel, arguments: Sequence[str], options: dict[str, Any]) -> None:
    from modelport.cli import results
    from modelport.data.answers.answer import kind_of, names_classes

    sample, interpreter, answer = _answer(model, arguments, options)
    destination, top = options["destination"], options["top"] or CLASSES_SHOWN
    is_drawn = bool(destination) and destination.suffix.lower() in PICTURE_SUFFIXES
    if is_drawn:
        results.save_picture(results.picture_of(answer), destination, options["overwrite"])
    elif destination:
        results.save_answer(answer, top, destination, options["overwrite"])
    if options["as_json"]:
        click.echo(results.as_json(answer, top))
    elif is_drawn or not destination:
        results.print_answer(answer, interpreter, top, len(sample.windows))
    sizes, labels = sorted({x.shape[-1] for x in answer.outputs.values() if x.ndim}), options["label_list"]
    if (
        options["labels"]
        and len(labels) not in sizes
        and kind_of(answer) in ("classes", "tensors")
        and not names_classes(answer)
    ):
        note(f"The {len(labels):,} labels were not used: the outputs have {' or '.join(map(str, sizes))} classes.")
    if options["profile"]:
        timings = model.profile(sample.inputs, options["signature"], options["outputs"] or None, options["timeout"])
        results.print_profile(timings)


def _compare_ranges(model: LoadedModel, arguments: Sequence[str], options: dict[str, Any]) -> None:
    from modelport.cli import results
    from modelport.data.answers.drawing import side_by_side

    answers = {}
    for low, high in USUAL_RANGES:
        model.reset()
        sample, _, answers[f"{low:g},{high:g}"] = _answer(model, arguments, {**options, "pixel_range": (low, high)})
        if sample.picture is None or sample.picture.pixels.dtype.kind in "iu":
            raise click.UsageError("--range compare is for one photo, and for an input of floating-point numbers")
    if options["destination"]:
        sheet = side_by_side({f"--range {name}": results.picture_of(answer) for name, answer in answers.items()})
        results.save_picture(sheet, options["destination"], options["overwrite"])
    results.print_comparison(answers, options["top"] or CLASSES_SHOWN, as_json=options["as_json"])


def _run_batch(model: LoadedModel, arguments: Sequence[str], options: dict[str, Any]) -> None:
    from modelport.batch.job import Job, Tally
    from modelport.batch.pipeline import open_inputs, run_batch
    from modelport.batch.tables import TableOptions

    reader = _reader(model, options)
    if not arguments or any(split_argument(argument)[0] in reader.specs for argument in arguments):
        raise click.UsageError("a batch run takes folders, patterns, files or one table, without NAME=")
    destination = options["destination"]
    table_options = TableOptions(**{field.name: options[field.name] for field in fields(TableOptions)})
    inputs = open_inputs(arguments, reader, table_options, destination)
    job = Job(
        model,
        reader,
        inputs,
        signature=options["signature"],
        outputs=options["outputs"] or None,
        timeout=options["timeout"],
        top=options["top"],
        min_score=options["min_score"],
        batch_size=options["batch_size"],
        suffix=destination.suffix.lower() if destination else ".jsonl",
    )
    for sentence in inputs.notes:
        note(sentence)
    started, bar = time.monotonic(), ProgressBar("Running")

    def show(tally: Tally) -> None:
        rate = (tally.rows - tally.resumed) / max(time.monotonic() - started, 1e-3)
        bar(tally.rows / inputs.count, f"{tally.rows:,} of {inputs.count:,}, {rate:,.0f} a second")

    tally = run_batch(
        job,
        inputs,
        destination,
        resume=options["resume"],
        overwrite=options["overwrite"],
        ray_address=options["ray_address"],
        plugins=click.get_current_context().params["plugins"],
        progress=show,
    )
    bar.clear()
    resumed = f", {tally.resumed:,} of them from before" if tally.resumed else ""
    with_nan = f" NaN is in the results of {tally.rows_with_nan:,} of them." if tally.rows_with_nan else ""
    note(f"{tally.rows:,} rows{resumed}, in {time.monotonic() - started:.1f} s.{with_nan}")
    if tally.failures:
        note(f"Error: {tally.failures:,} of {tally.rows:,} inputs failed. The first: {tally.first_failure}")
        sys.exit(1)
