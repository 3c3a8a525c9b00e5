"""The arguments that give a model its inputs: `[NAME=]FILE`, `[NAME=]JSON` and `--text [NAME=]TEXT`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from modelport.cli.options import Command, local_path
from modelport.cli.terminal import note
from modelport.errors import InputError
from modelport.formats.choices import DECODERS, FITS

if TYPE_CHECKING:
    from modelport.data.input_files import InputReader, Sample
    from modelport.graph.dtypes import Array
    from modelport.loaded import LoadedModel

COMPARE = "compare"
PREPARATION_OPTIONS = ("pixel_range", "fit", "sample_rate", "decode")


def _parse_range(value: str) -> tuple[float, float]:
    try:
        low, high = map(float, re.split(r"\.\.|[,:]", value))
    except ValueError:
        low = high = math.nan
    if low == high or not math.isfinite(high - low):
        raise click.BadParameter("write two different numbers, as in 0,1 or -1,1 or 0,255")
    return low, high


def _parse_size(value: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,4})(?:x([1-9]\d{0,4}))?", value)
    if not match:
        raise click.BadParameter("write WIDTHxHEIGHT, as in 640x480, or one number for a square")
    return int(match[1]), int(match[2] or match[1])


text_option = click.option(
    "--text", "texts", metavar="[NAME=]TEXT", multiple=True, help="The value of a string input. Repeatable."
)
size_option = click.option(
    "--size", metavar="WxH", type=_parse_size, help="Resize images to this, where the model leaves the size free."
)


def preparation_options(*, may_compare: bool = False, only: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Add the options that state a model's `Preparation`, and its labels, or `only` some of them."""
    options = {
        "pixel_range": click.option(
            "--range",
            "pixel_range",
            metavar="LOW,HIGH",
            type=lambda value: value if may_compare and value == COMPARE else _parse_range(value),
            help="The values of black and white in an image input, as in -1,1."
            + f" '{COMPARE}' shows the answer under each usual range." * may_compare,
        ),
        "fit": click.option("--fit", type=click.Choice(FITS), help="How a photo gets the input's proportions."),
        "sample_rate": click.option(
            "--sample-rate", type=click.IntRange(min=1), metavar="HZ", help="The rate at which the model takes sound."
        ),
        "decode": click.option(
            "--decode", type=click.Choice(DECODERS), metavar="NAME", help=f"The outputs' layout: {', '.join(DECODERS)}."
        ),
        "labels": click.option("--labels", type=local_path, metavar="FILE", help="Class names, one on each line."),
    }
    return lambda command: reduce(
        lambda wrapped, name: options[name](wrapped), reversed(only or list(options)), command
    )


def read_given(reader: InputReader, arguments: Sequence[str], texts: Sequence[str]) -> Iterable[Mapping[str, Array]]:
    """The runs that `--input` and `--text` stand for: one for each file without a name, or else one for them all."""
    from modelport.tasks.diff.given import read_runs

    parts = list(map(split_argument, arguments))
    if texts or any(name or is_literal(value) for name, value in parts) or (len(parts) > 1 and len(reader.specs) > 1):
        return read_arguments(reader, arguments, texts).runs()
    return chain.from_iterable(read_runs(reader, Path(value).expanduser()) for _, value in parts)


def read_labels(path: Path, model: LoadedModel) -> list[str]:
    from modelport.data.paths import read_text
    from modelport.formats.labels import class_counts, from_lines

    labels = from_lines(read_text(path), class_counts(model.signatures.values()))
    if labels.doubt:
        note(f"In {str(path)!r}, {labels.doubt}.")
    return labels.names


def split_argument(argument: str) -> tuple[str | None, str]:
    """Split `NAME=REST`, or give None for the name. A JSON value and the name of a file that exists stay whole."""
    name, equals, rest = argument.partition("=")
    if not (name and equals) or os.path.exists(argument) or is_literal(argument):
        name, rest = "", argument
    if "://" in name or not is_literal(rest):
        local_path(argument)  # This refuses a URL before its parts can turn up in a message.
    return name or None, rest


def read_arguments(reader: InputReader, arguments: Sequence[str], texts: Sequence[str]) -> Sample:
    """What the arguments stand for. An answer is about a photo only if there is just one."""
    from modelport.data.input_files import Sample

    parts = [_read_argument(reader, *split_argument(argument)) for argument in arguments]
    for text in texts:
        name, equals, rest = text.partition("=")
        if not (equals and name in reader.specs):
            name, rest = reader.only_input("TEXT"), text
        parts.append(Sample({name: reader.array(name, rest.encode("utf-8", "surrogateescape"))}))
    inputs = {}
    for part in parts:
        for name, array in part.inputs.items():
            if name in inputs:
                raise InputError(f"input {name!r} is given twice")
            inputs[name] = array
    pictures, sounds = (
        [part.picture for part in parts if part.picture],
        [part.windows for part in parts if part.windows],
    )
    if len(sounds) > 1 and max(map(len, sounds)) > 1:
        raise InputError("where a model takes several sounds, none can be longer than its input")
    windows = [{**inputs, **window} for window in sounds[0]] if sounds else []
    return Sample(inputs, pictures[0] if len(pictures) == 1 else None, windows)


def _read_argument(reader: InputReader, name: str | None, value: str) -> Sample:
    from modelport.data.input_files import Sample
    from modelport.data.json_arrays import parse_json

    if not is_literal(value):
        return reader.read(Path(value).expanduser(), name)
    name = name or reader.only_input(value)
    return Sample({name: reader.array(name, parse_json(value, repr(value)))})


def is_literal(value: str) -> bool:
    """Whether this is a JSON number, boolean or list, and no file's name."""
    return not os.path.exists(value) and bool(re.fullmatch(r"\[.*\]|-?\d[\d.eE+-]*|true|false", value, re.DOTALL))
