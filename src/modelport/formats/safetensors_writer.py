"""Writes weights as one safetensors file."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from modelport.errors import UnsupportedError, listing
from modelport.formats.bookkeeping import without_bookkeeping
from modelport.formats.package import Package
from modelport.graph.dtypes import name_of

_HEADER_KEY = "__metadata__"


def write(package: Package, path: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    weights = without_bookkeeping(package.weights)
    foreign = [
        f"{name} ({name_of(weight.dtype)})"
        for name, weight in weights.items()
        if weight.dtype.kind == "O" or weight.dtype.names or weight.dtype == np.complex128 or name == _HEADER_KEY
    ]
    if foreign:
        raise UnsupportedError(f"safetensors cannot hold {listing(foreign)}: write 'npz' or 'checkpoint' instead")
    # The library takes each array's memory as it lies, whatever its strides.
    arrays = {name: np.require(weight.read(), requirements="C") for name, weight in weights.items()}
    try:
        save_file(arrays, path)
    except SafetensorError as error:  # Such as a full disk.
        raise OSError(str(error)) from error
