"""Folders, patterns and files as the inputs of a batch."""

from __future__ import annotations

import glob
import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from modelport.batch.items import BatchInputs, Item
from modelport.batch.record import LOCK_SUFFIX, RECORD_SUFFIX
from modelport.data.folders import suffixes_for, walk
from modelport.data.input_files import InputReader, Sample
from modelport.errors import InputError

MOST_FILES_PER_BATCH = 16
_WHY_SKIPPED = {
    "files": "the model does not take their kind",
    "folders": "a link to a folder, or a folder that a pattern matches, is searched only if you name it",
}


def open_files(places: Sequence[str], reader: InputReader, ignore: Path | None) -> BatchInputs:
    """Take each file that is named or matched, and those in folders that suit the model, but never `ignore`."""
    suffixes = suffixes_for(reader)
    places = [os.path.expanduser(place) for place in places]
    ignored = ignore.resolve() if ignore else None

    def candidates(place: str) -> Iterator[tuple[str, bool]]:
        for path, is_named in _expand(place):
            is_results = ignored and os.path.basename(path) == ignored.name and Path(path).resolve() == ignored
            if not (is_results or path.endswith((RECORD_SUFFIX, LOCK_SUFFIX))):
                yield path, not os.path.isdir(path) and (is_named or path.lower().endswith(suffixes))

    count = 0
    skipped: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for place in places:
        before = count
        for path, is_wanted in candidates(place):
            count += is_wanted
            if not is_wanted:
                kind = "folders" if os.path.isdir(path) else "files"
                skipped[kind] += 1
                examples.setdefault(kind, path)
        if count == before:
            raise InputError(
                f"{place!r} gives no files" + (f" that end in {', '.join(suffixes)}" if skipped["files"] else "")
            )

    def items() -> Iterator[Item]:
        for place in places:
            # Workers on a cluster have another working folder.
            yield from (Item((path,), os.path.abspath(path)) for path, is_wanted in candidates(place) if is_wanted)

    return BatchInputs(
        items=items,
        count=count,
        columns=["file"],
        decoder=_decode,
        contents=_contents,
        most_per_batch=MOST_FILES_PER_BATCH,
        notes=[
            f"Skipping {skipped[kind]:,} of the {kind}, such as {path!r}: {_WHY_SKIPPED[kind]}."
            for kind, path in examples.items()
        ],
    )


def _decode(reader: InputReader, path: str) -> Sample:
    if not os.path.isfile(path) and os.path.exists(path):  # Reading a pipe could wait for ever.
        raise InputError(f"{path!r} is not a regular file")
    return reader.read(Path(path))


def _contents(path: str) -> bytes:
    """The digest of a file, or nothing for one that cannot be read and so gets an error row."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return b""


def _expand(place: str) -> Iterator[tuple[str, bool]]:
    """Each file and each folder that is not searched, and whether it was asked for by name or pattern."""
    if os.path.isdir(place):
        yield from ((path, False) for path in walk(place))
    elif os.path.lexists(place):
        yield place, True
    elif glob.has_magic(place):
        matches = sorted(glob.iglob(place, recursive=True))
        yield from ((path, True) for path in matches if not ("**" in place and os.path.isdir(path)))
    else:
        raise InputError(f"there is no file or folder {place!r}")
