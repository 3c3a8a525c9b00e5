"""Reads the inputs that two models are compared on."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from modelport.data.folders import suffixes_for, walk
from modelport.data.input_files import InputReader
from modelport.errors import InputError
from modelport.tasks.diff.outputs import Arrays


def read_runs(reader: InputReader, path: Path) -> Iterator[Arrays]:
    """Stream the inputs of a file, or of each file in a folder that suits the model."""
    files = [path]
    if path.is_dir():
        suffixes = suffixes_for(reader)
        files = [file for name in walk(str(path)) if name.lower().endswith(suffixes) and (file := Path(name)).is_file()]
        if not files:
            raise InputError(f"{str(path)!r} has no files that end in {', '.join(suffixes)}")
    for file in files:
        yield from reader.read(file).runs()
