"""What a source is when no reader takes it: missing, damaged on the way, or a file of another kind."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from modelport.errors import FRESH_COPY, FormatError, ModelportError, UnsupportedError, closest, listing
from modelport.formats.base import Format
from modelport.storage import Source, diagnose

_FROM_CORE_ML = "Run it with coremltools, or open the model that it was made from."
_FROM_NUMPY = "Open it with numpy.load."
_MOST_FILES_EXAMINED, _MOST_FOLDERS_SEARCHED = 50, 500


class _MagicNumber(NamedTuple):
    start: bytes
    """A pattern for the file's first bytes."""
    what: str
    remedy: str


_OTHER_MODELS = (
    _MagicNumber(rb"....ORTM", "an ONNX Runtime model", "Run it with onnxruntime."),
    _MagicNumber(rb"\x08[\x01-\x1f]\x12[\x80-\xff]*[\x00-\x7f]\x0a", "a Core ML model", _FROM_CORE_ML),
    _MagicNumber(rb"\x80[\x02-\x05]", "a Python pickle", "Opening a pickle runs code, so modelport never does."),
    _MagicNumber(rb"GGUF", "a GGUF model", "Run it with llama.cpp."),
    _MagicNumber(rb'....\x00{4}\{\s*"', "a safetensors file, with weights but no graph", "Open it with safetensors."),
    _MagicNumber(rb"\x93NUMPY", "a NumPy array", _FROM_NUMPY),
)
_OTHER_FILES = (
    _MagicNumber(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", "an image", "Name the model first, then its inputs."),
    _MagicNumber(rb"%PDF-", "a PDF document", "Name the model's file or folder."),
    _MagicNumber(
        rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY",
        "a 7z, RAR, Zstandard, xz or bzip2 archive",
        "Unpack it first.",
    ),
    _MagicNumber(rb"\x00{64}", "a file that starts with zeros, as an unfinished download does", "Get a fresh copy."),
)
_OTHER_LAYOUTS = {
    "data.pkl": ("a PyTorch file, which holds a pickle", "Open it with PyTorch, if you trust it."),
    "tfhub_module.pb": ("a TF1 Hub module without its graph", "Download the whole module, with its saved_model.pb."),
}
"""Each key is a file that shows what kind of folder holds it."""
_OTHER_SUFFIXES = (".pkl", ".safetensors", ".gguf")


def explain(source: Source, formats: Sequence[Format]) -> ModelportError:
    """The error for a source that none of `formats` recognised."""
    *titles, last = (format.title for format in formats if format.title)
    remedy = f"Name a model that modelport opens: it reads {', '.join(titles)} and {last}."
    try:
        if source.name is None:
            return _explain_folder(source, formats, remedy)
        return explain_file(source, source.name, remedy)
    except ModelportError as error:
        return error


def explain_file(source: Source, name: str, remedy: str = FRESH_COPY) -> ModelportError:
    """The error for a file that is no model. `remedy` is for one whose contents do not show what it is."""
    store, place = source.store, source.store.describe(name)
    if not store.exists(name) and not store.remote:
        neighbours = [*(store.names() or ()), *store.folders()]
        hint = f" The closest names there are {closest(name, neighbours)}." if neighbours else ""
        return FormatError(f"{place} does not exist", place=place, remedy=f"Check the path.{hint}")
    head = source.head(name)
    if error := _identify(place, head):
        return error
    if name.lower().endswith(".json") or head.lstrip().startswith((b"{", b"[")):
        document = source.json(name)
        keys = f": its keys are {listing(document)}" if isinstance(document, dict) else ""
        fault = f"is JSON, but has neither a modelTopology nor a weightsManifest{keys}"
    elif re.search(r"shard\d+(of\d+)?(\.bin)?$|\.bin$|\.data-\d+-of-\d+$", name):
        fault, remedy = "seems to hold weights alone", "Name the file that describes them, or its folder."
    else:
        fault = f"is not a model, or is damaged: it starts with {head[:16]!r}"
    return FormatError(f"{place} {fault}", place=place, remedy=remedy)


def _identify(place: str, head: bytes) -> ModelportError | None:
    """The error for a file whose first bytes show what it is."""
    if not head:
        return FormatError(f"{place} is empty", place=place, remedy=FRESH_COPY)
    if found := diagnose(head):
        return found.error(place, "is not a model")
    for kinds, error in ((_OTHER_MODELS, UnsupportedError), (_OTHER_FILES, FormatError)):
        for start, what, remedy in kinds:
            if re.match(start, head, re.DOTALL):
                return error(f"{place} is {what}, which modelport does not open", place=place, remedy=remedy)
    return None


def _explain_folder(source: Source, formats: Sequence[Format], remedy: str) -> ModelportError:
    store = source.store
    place, names = store.describe(""), store.names()
    main_files = list(dict.fromkeys(name for format in formats for name in format.main_files))
    if main_file := next(filter(store.exists, main_files), None):
        return explain_file(source, main_file, remedy)
    if names is None:
        try:
            store.size(main_files[0])
        except ModelportError as error:  # It tells what the server answered.
            cause = f"there is no {' or '.join(main_files)} under {place}: {error.cause}"
            return type(error)(cause, place=place, remedy=error.remedy)
        raise AssertionError("a file that does not exist has no size")
    for name, (what, advice) in _OTHER_LAYOUTS.items():
        if name in names:
            return UnsupportedError(f"{place} is {what}", place=place, remedy=advice)
    if "Manifest.json" in names and store.names("Data/com.apple.CoreML"):
        return UnsupportedError(f"{place} is a Core ML package", place=place, remedy=_FROM_CORE_ML)
    if ".npz/" in f"{place}/" or (names and all(name.endswith(".npy") for name in names)):
        return UnsupportedError(f"{place} holds NumPy arrays (.npz), not a model", place=place, remedy=_FROM_NUMPY)
    folders = store.folders()
    if inner := _models_below(source, formats, main_files):
        cause = f"{place} is not itself a model, but holds some in {listing(inner, _MOST_FILES_EXAMINED)}"
        return FormatError(cause, place=place, remedy="Name one of those.")
    suffixes = (*_OTHER_SUFFIXES, *(suffix for format in formats for suffix in format.file_suffixes))
    for name in names[:_MOST_FILES_EXAMINED]:
        if name.endswith(suffixes):
            if found := _identify(store.describe(name), source.head(name)):
                return found
            if name.endswith(".json"):
                source.json(name)  # This raises if the file is damaged, and it may be the model's.
    held = f"it holds {listing([*names, *folders])}" if names or folders else "it is empty"
    return FormatError(f"there is no model in {place}: {held}", place=place, remedy=remedy)


def _models_below(source: Source, formats: Sequence[Format], main_files: Sequence[str]) -> list[str]:
    """The folders and files at any depth whose names are those of models. Only the nearest folders are searched."""
    store, found = source.store, list[str]()
    suffixes = tuple(suffix for format in formats for suffix in format.model_suffixes)
    pending = list(store.folders())
    for folder in islice(pending, _MOST_FOLDERS_SEARCHED):
        names = [name for name in store.names(folder) or () if not posixpath.basename(name).startswith(".")]
        if any(posixpath.basename(name) in main_files for name in names):
            found.append(folder)
        else:
            found += [name for name in names if name.lower().endswith(suffixes)]
            pending += [inner for inner in store.folders(folder) if not posixpath.basename(inner).startswith(".")]
    return sorted(found)
