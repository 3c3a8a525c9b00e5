"""The table of formats, and the questions that are put to all of them. Nothing else names a format's folder."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modelport.errors import InputError, listing
from modelport.formats.base import Format
from modelport.formats.keras.format import KerasFormat
from modelport.formats.npz.format import NpzFormat
from modelport.formats.onnx.format import OnnxFormat
from modelport.formats.ppljs.format import PpljsFormat
from modelport.formats.safetensors.format import SafetensorsFormat
from modelport.formats.saft.format import SaftFormat
from modelport.formats.tensorflow.format import CheckpointFormat, GraphDefFormat, SavedModelFormat
from modelport.formats.tfjs.format import TfjsFormat, TfjsWeightsFormat
from modelport.formats.tflite.format import TfliteFormat
from modelport.graph.collector import collector_paused

if TYPE_CHECKING:
    from pathlib import Path

    from modelport.formats.package import Package, ReadOptions
    from modelport.storage import KnownNames, Source
    from modelport.storage.output import Occupant

FORMATS: list[Format] = [
    TfjsFormat(),
    TfjsWeightsFormat(),
    PpljsFormat(),
    SavedModelFormat(),
    GraphDefFormat(),
    CheckpointFormat(),
    SaftFormat(),
    KerasFormat(),
    TfliteFormat(),
    OnnxFormat(),
    SafetensorsFormat(),
    NpzFormat(),
]
"""A source is opened by the first that recognises it."""


def format_of(package: Package) -> Format:
    """The format that `package` was read from."""
    return next(format for format in FORMATS if package.format in (format.name, *format.variants))


def writable_formats() -> dict[str, Format]:
    return {format.name: format for format in FORMATS if format.writes}


def format_by_suffix(suffix: str) -> str | None:
    return next((format.name for format in FORMATS if suffix and format.suffix == suffix.lower()), None)


def choose_format(path: Path, name: str | None) -> Format:
    """The format to write: the one named, or else the one that the suffix of `path` stands for."""
    formats = writable_formats()
    remedy = f"Choose one of {listing(formats, len(formats))}."
    if name is None and (name := format_by_suffix(path.suffix)) is None:
        raise InputError(f"the name {path.name!r} does not say which format to write", remedy=remedy)
    if name not in formats:
        raise InputError(f"there is no format {name!r} to write", remedy=remedy)
    return formats[name]


def known_names() -> KnownNames:
    """The file names of all formats, which `open_source` needs."""
    from modelport.storage import KnownNames

    return KnownNames(
        main_files=tuple(dict.fromkeys(name for format in FORMATS for name in format.main_files)),
        file_suffixes=tuple(suffix for format in FORMATS for suffix in format.file_suffixes),
        archive_suffixes=tuple(suffix for format in FORMATS for suffix in format.archive_suffixes),
        prefix_suffixes=tuple(suffix for format in FORMATS for suffix in format.prefix_suffixes),
        inner_folders=tuple(folder for format in FORMATS for folder in format.inner_folders),
    )


def find_occupant(folder: Source) -> Occupant | None:
    """The files of the one model in a folder that is to be replaced, which `atomic_output` needs."""
    from modelport.storage.output import Occupant

    for format in FORMATS:
        if owned := format.own_files(folder):
            return Occupant(owned, format.replaceable_files(folder))
    return None


def read_package(source: Source, options: ReadOptions) -> Package:
    """Open `source` as whichever format its contents show."""
    from modelport.formats.teachable import with_teachable_preparation
    from modelport.storage.remote.store import reading_structure

    with collector_paused(), reading_structure(source):
        for format in FORMATS:
            if (name := format.recognise(source)) is not None:
                return with_teachable_preparation(format.read(source, name, options))
    from modelport.formats.foreign import explain

    raise explain(source, FORMATS)
