"""`modelport diff`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from modelport.cli.inputs import preparation_options, read_given, text_option
from modelport.cli.options import Loading, json_option, load_model, loading_options, local_path
from modelport.cli.terminal import print_json, say


@click.command("diff")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option(
    "--input",
    "files",
    metavar="[NAME=]FILE",
    multiple=True,
    help="Compare on this input of A, or on a folder of them. Repeatable.",
)
@text_option
@preparation_options(only=("pixel_range", "fit", "sample_rate"))
@click.option("--signature", metavar="NAME", help="Compare only this signature.")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="SHARE",
    help="How far floats may differ, as a share of an array's range. [default: 0.0005]",
)
@click.option("-o", "--out", "chart", type=local_path, metavar="FILE.svg", help="Draw the error along the graph.")
@click.option("--overwrite", is_flag=True, help="Replace that file if it exists.")
@json_option
@loading_options(without=("weights", "headers"))
def command(
    first: str,
    second: str,
    files: Sequence[str],
    texts: Sequence[str],
    signature: str | None,
    tolerance: float | None,
    chart: Path | None,
    overwrite: bool,
    as_json: bool,
    loading: Loading,
    **stated: Any,
) -> None:
    """Say whether two models are the same, and where they part.

    A and B may have different formats. The exit status is 0 if they agree, and 1 if not.
    """
    from modelport.data.comparison import TOLERANCE
    from modelport.data.input_files import FileOptions
    from modelport.storage.output import atomic_output
    from modelport.tasks.diff.chart import draw
    from modelport.tasks.diff.models import compare_models

    if chart and chart.suffix.lower() != ".svg":
        raise click.UsageError(f"-o cannot write {chart.name!r}: it writes .svg")
    one, two = load_model(first, loading), load_model(second, loading)
    tolerance, runs = TOLERANCE if tolerance is None else tolerance, None
    if files or texts:
        reader = one.reader(signature if signature in one.signatures else None, FileOptions(), **stated)
        runs = read_given(reader, files, texts)
    report = compare_models(one, two, runs, signature, tolerance, traces=bool(chart))
    if chart:
        with atomic_output(chart, is_folder=False, overwrite=overwrite) as path:
            path.write_text(draw(report, tolerance), "utf-8")
    if as_json:
        print_json(report.as_json())
    else:
        for line in str(report).splitlines():
            say(line)
    sys.stdout.flush()
    sys.exit(not report.same)
