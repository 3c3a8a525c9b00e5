"""Folders, patterns and files as the inputs of a batch."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from modelport.batch.items import BatchInputs, Item
from modelport.errors import InputError
from modelport.graph.dtypes import STRING, Array
from modelport.images import takes_images
from modelport.input_files import ARRAY_SUFFIXES, NUMPY_SUFFIXES, InputReader

MOST_FILES_PER_BATCH = 16
# HEIC is here although Pillow cannot read it unaided: a phone's photos should fail loudly, and not be passed over.
IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
SYSTEM_CLUTTER = frozenset({"Thumbs.db", "desktop.ini", "__MACOSX"})


def open_files(places: Sequence[str], reader: InputReader, ignore: Path | None) -> BatchInputs:
    """Every file that is named or matched, and from folders those of a kind that the model takes, except `ignore`."""
    suffixes = _suffixes(reader)
    places = [os.path.expanduser(place) for place in places]
    ignored = ignore.resolve() if ignore else None

    def candidates(place: str) -> Iterator[tuple[str, bool]]:
        for path, is_named in _expand(place):
            if not (ignored and os.path.basename(path) == ignored.name and Path(path).resolve() == ignored):
                yield path, is_named or path.lower().endswith(suffixes)

    count = skipped = 0
    example = None
    for place in places:
        before = count
        for path, is_wanted in candidates(place):
            count += is_wanted
            skipped += not is_wanted
            example = example or (None if is_wanted else path)
        if count == before:
            raise InputError(f"{place!r} gives no files" + (f" that end in {', '.join(suffixes)}" if skipped else ""))

    def items() -> Iterator[Item]:
        for place in places:
            # Workers on a cluster have another working folder.
            yield from (Item((path,), os.path.abspath(path)) for path, is_wanted in candidates(place) if is_wanted)

    notes = [f"Skipping {skipped:,} of the files, such as {example!r}: the model does not take their kind."]
    return BatchInputs(
        items=items,
        count=count,
        columns=["file"],
        decoder=_decode,
        most_per_batch=MOST_FILES_PER_BATCH,
        notes=notes if skipped else (),
    )


def _decode(reader: InputReader, path: str) -> dict[str, Array]:
    if not os.path.isfile(path) and os.path.exists(path):  # Reading a pipe could wait for ever.
        raise InputError(f"{path!r} is not a regular file")
    return reader.read(Path(path))


def _suffixes(reader: InputReader) -> tuple[str, ...]:
    if len(reader.specs) == 1:
        (spec,) = reader.specs.values()
        if spec.dtype == STRING:
            return ("",)
        if spec.shape is None or reader.options.size:
            return (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)
        if takes_images(spec):
            # Beside pictures, a JSON file is nearly always their annotations.
            return (*IMAGE_SUFFIXES, *(NUMPY_SUFFIXES if len(spec.shape) == 4 else ARRAY_SUFFIXES))
    return ARRAY_SUFFIXES


def _expand(place: str) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it was asked for by name or pattern as opposed to found in a folder."""
    if os.path.isdir(place):
        yield from ((path, False) for path in _walk(place))
    elif os.path.lexists(place):
        yield place, True
    elif glob.has_magic(place):
        yield from ((path, True) for path in sorted(glob.iglob(place, recursive=True)) if not os.path.isdir(path))
    else:
        raise InputError(f"there is no file or folder {place!r}")


def _walk(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename!r} cannot be listed: {error.strerror}")

    def visible(names: list[str]) -> list[str]:
        return sorted(name for name in names if not name.startswith(".") and name not in SYSTEM_CLUTTER)

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = visible(folders)
        yield from (os.path.join(parent, name) for name in visible(files))
