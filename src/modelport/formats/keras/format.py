"""The format `keras`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modelport.formats.base import Format
from modelport.formats.keras.names import ARCHIVE_SUFFIX, FORMAT, HDF5_SUFFIXES

if TYPE_CHECKING:
    from modelport.formats.package import Package, ReadOptions
    from modelport.storage import Source


class KerasFormat(Format):
    """A model or its weights as Keras 1, 2 or 3 saves them: .h5, .keras, or JSON with a file of weights."""

    name = FORMAT
    title = "Keras models"
    file_suffixes = model_suffixes = (*HDF5_SUFFIXES, ARCHIVE_SUFFIX)
    archive_suffixes = (ARCHIVE_SUFFIX,)

    def recognise(self, source: Source) -> str | None:
        from modelport.formats.keras.read.finding import find_model

        return find_model(source)

    def read(self, source: Source, name: str, options: ReadOptions) -> Package:
        from modelport.formats.keras.read.reader import read

        return read(source, name, options)
