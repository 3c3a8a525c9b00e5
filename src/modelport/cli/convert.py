"""`modelport convert`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modelport.cli.inputs import PREPARATION_OPTIONS, preparation_options, read_given, read_labels, text_option
from modelport.cli.options import Command, Loading, is_given, json_option, load_model, loading_options, local_path
from modelport.cli.terminal import byte_size, note, print_json, say
from modelport.formats.table import format_by_suffix, writable_formats

if TYPE_CHECKING:
    from modelport.tasks.convert import ConversionReport

_SHAPE = re.compile(r"(.+)=\[?((?:[0-9]+|\?|-1|None)(?:[,x] *(?:[0-9]+|\?|-1|None))*)?\]?")
_SIZE = re.compile(r"([0-9]+) *(?:([KMG])i?)?B?", re.IGNORECASE)


def _parse_shapes(_context: click.Context, _parameter: click.Parameter, values: Sequence[str]) -> dict[str, Any]:
    shapes = {}
    for value in values:
        if not (found := _SHAPE.fullmatch(value)):
            raise click.BadParameter(f"write it as NAME=1,224,224,3 with ? for a free dimension, not {value!r}")
        sizes = re.split("[,x] *", found[2]) if found[2] else []
        shapes[found[1]] = [int(size) if size.isdecimal() else None for size in sizes]
    return shapes


def _parse_bytes(value: str) -> int | None:
    if value == "none":
        return None
    if not (found := _SIZE.fullmatch(value)):
        raise click.BadParameter(f"write it as 4MB, 4194304, or none for one shard, not {value!r}")
    return int(found[1]) << 10 * " KMG".index((found[2] or " ").upper())


_OPTION_KINDS: dict[str, dict[str, Any]] = {
    "flag": {"is_flag": True},
    "text": {"metavar": "TEXT"},
    "size": {"metavar": "SIZE", "type": _parse_bytes},
}


def _format_options(command: Command) -> Command:
    """Add the options that the formats declare. One that several of them take has the help of each."""
    helps: dict[tuple[str, str], list[str]] = {}
    for format in writable_formats().values():
        for option in format.options:
            if option.kind:
                helps.setdefault((option.name, option.kind), []).append(f"For {format.name}: {option.help}.")
    for (name, kind), texts in helps.items():
        command = click.option(f"--{name.replace('_', '-')}", help=" ".join(texts), **_OPTION_KINDS[kind])(command)
    return command


@click.command("convert")
@click.argument("source")
@click.argument("target", type=local_path)
@click.option(
    "--to", "format", type=click.Choice(list(writable_formats())), help="The format. [default: by TARGET's suffix]"
)
@click.option("--signature", metavar="NAME", help="Write only this signature.")
@click.option(
    "--input-shape",
    "input_shapes",
    metavar="NAME=1,?,3",
    multiple=True,
    callback=_parse_shapes,
    help="Fix an input's shape; ? leaves a dimension free. Repeatable.",
)
@click.option("--from", "starts", metavar="[KEY=]TENSOR", multiple=True, help="Start at this tensor. Repeatable.")
@click.option("--output", "ends", metavar="[KEY=]TENSOR", multiple=True, help="End at this tensor. Repeatable.")
@_format_options
@click.option(
    "--input",
    "files",
    metavar="[NAME=]FILE",
    multiple=True,
    help="Verify on this input, or on a folder of them. Repeatable.",
)
@text_option
@preparation_options()
@click.option("--verify/--no-verify", default=True, help="Compare the written model with its source. [default: verify]")
@click.option("--overwrite", is_flag=True, help="Replace TARGET if it exists.")
@json_option
@loading_options()
def command(
    source: str,
    target: Path,
    format: str | None,
    signature: str | None,
    input_shapes: dict[str, Any],
    starts: Sequence[str],
    ends: Sequence[str],
    files: Sequence[str],
    texts: Sequence[str],
    labels: Path | None,
    verify: bool,
    overwrite: bool,
    as_json: bool,
    loading: Loading,
    **options: Any,
) -> None:
    """Write the model SOURCE to TARGET in another format.

    Both are then run on the same inputs, seeded ones unless you give some. If they disagree, nothing is written.

    --range, --fit, --sample-rate, --decode and --labels are recorded in TARGET, so that nobody has to give them again.
    """
    from modelport.data.input_files import FileOptions, InputReader
    from modelport.data.summary import stored_bytes
    from modelport.formats.editing import with_choices
    from modelport.loaded import LoadedModel
    from modelport.tasks.convert import convert

    format = format or format_by_suffix(target.suffix)
    if format is None:
        raise click.UsageError(f"the name {target.name!r} does not say which format to write: add --to FORMAT")
    model, inputs = load_model(source, loading), None
    if starts or ends:
        model, signature = model.extract(_keyed(starts), _keyed(ends), signature), None
    stated = {name: options.pop(name) for name in PREPARATION_OPTIONS}
    package = with_choices(model.package, read_labels(labels, model) if labels else None, **stated)
    model = LoadedModel(package, model.options, may_cache=model.may_cache)
    if files or texts:
        inputs = read_given(InputReader(package, signature, FileOptions(), model.options.limits), files, texts)
    report = convert(
        model,
        target,
        format,
        signature=signature,
        input_shapes=input_shapes,
        overwrite=overwrite,
        options={name: value for name, value in options.items() if is_given(name)},
        verify=verify,
        inputs=inputs,
    )
    stored = sum(map(stored_bytes, model.package.weights.values()))
    for text in report.notes:
        note(text)
    if as_json:
        sizes = {"source_weight_bytes": stored, "written_bytes": report.written_bytes}
        differences = [asdict(difference) for difference in report.differences]
        verification = {
            "verified": verify,
            "runtime": report.runtime,
            "differences": differences,
            "measured_on": report.measured_on,
            "top1_agreement": report.top1_agreement,
        }
        print_json({"target": str(target), "format": format, **sizes, **verification})
    else:
        sizes_text = f"{byte_size(report.written_bytes)}, from {byte_size(stored)} of weights"
        say(f"Wrote {target} as {format}: {sizes_text}.")
        say(_verdict(report) if verify else "Not verified.")


def _keyed(arguments: Sequence[str]) -> dict[str, str] | None:
    pairs = [(key, name or key) for key, _, name in (argument.partition("=") for argument in arguments)]
    if len(dict(pairs)) < len(pairs):
        raise click.UsageError("--from or --output gives one key twice")
    return dict(pairs) or None


def _verdict(report: ConversionReport) -> str:
    from modelport.tasks.diff.outputs import SEEDED

    worst = max(report.differences, key=lambda difference: difference.relative, default=None)
    if worst is None:
        return "There was nothing to compare."
    lead = "Quantization error" if report.is_quantized else "Verified"
    where = f", in {worst.name!r} ({worst.relative:.2g} of its range)" if worst.largest else ""
    ran = f" The copy was run by {report.runtime}." if report.runtime else ""
    if report.runtime == "modelport":
        ran = " The copy was run by modelport, which only read it back: its own runtime has not run it."
    measured = f" It was measured on {report.measured_on}." if report.measured_on else ""
    if report.is_quantized and report.measured_on == SEEDED:
        measured += " Real inputs can give a far larger error: give a folder of them with --input."
    elif report.is_quantized and report.top1_agreement is not None:
        measured += f" The best class is the same for {report.top1_agreement:.1%} of the examples."
    return f"{lead}: the largest difference is {worst.largest:.3g}{where}.{ran}{measured}"
