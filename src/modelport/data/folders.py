"""Finds a model's inputs in a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator

from modelport.data.images import IMAGE_SUFFIXES
from modelport.data.input_files import ARRAY_SUFFIXES, NUMPY_SUFFIXES, InputReader
from modelport.data.sounds import SOUND_SUFFIXES
from modelport.errors import InputError
from modelport.formats.images import takes_images
from modelport.graph.dtypes import STRING

SYSTEM_CLUTTER = frozenset({"Thumbs.db", "desktop.ini", "__MACOSX"})


def suffixes_for(reader: InputReader) -> tuple[str, ...]:
    """The endings of the files that a model takes."""
    if len(reader.specs) == 1:
        (spec,) = reader.specs.values()
        if spec.dtype == STRING:
            return ("",)
        if reader.package.preparation.sample_rate:
            return (*SOUND_SUFFIXES, *NUMPY_SUFFIXES, *(() if takes_images(spec) else (".json",)))
        if spec.shape is None or reader.options.size:
            return (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)
        if takes_images(spec):
            # Beside pictures, a JSON file is nearly always their annotations.
            return (*IMAGE_SUFFIXES, *(NUMPY_SUFFIXES if len(spec.shape) == 4 else ARRAY_SUFFIXES))
    return ARRAY_SUFFIXES


def walk(folder: str) -> Iterator[str]:
    """Each visible file at any depth, in order of name, and each link to a folder, which is not followed."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename!r} cannot be listed: {error.strerror}")

    def visible(names: list[str]) -> list[str]:
        return sorted(name for name in names if not name.startswith(".") and name not in SYSTEM_CLUTTER)

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = visible(folders)
        yield from (os.path.join(parent, name) for name in visible(files))
        yield from filter(os.path.islink, (os.path.join(parent, name) for name in folders))
