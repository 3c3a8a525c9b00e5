"""What writing any format involves: checking the options, narrowing the model, and making the output appear whole."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelport.errors import InputError, UnsupportedError, listing
from modelport.formats.editing import with_input_shapes
from modelport.formats.package import Package
from modelport.formats.pixel_range import as_recorded
from modelport.formats.table import choose_format, find_occupant
from modelport.graph.signatures import choose_signature
from modelport.graph.weights import prefetch
from modelport.runtime.options import EngineOptions
from modelport.storage.output import atomic_output


def export(
    package: Package,
    path: Path,
    format_name: str | None,
    signature: str | None,
    input_shapes: Mapping[str, Sequence[int | None]],
    overwrite: bool,
    options: Mapping[str, Any],
    engine_options: EngineOptions,
    verify: Callable[[Package, Path], None] | None = None,
) -> None:
    """Write `package` to `path`. `verify` sees what was to be written and what was; if it raises, nothing appears."""
    format = choose_format(path, format_name)
    offered = [option.name for option in format.options]
    if unknown := [name for name in options if name not in offered]:
        raise InputError(
            f"the format {format.name!r} has no option {listing(unknown)}; its options are {listing(offered)}"
        )
    if format.holds != "weights":
        if package.graph is None:
            raise UnsupportedError(f"this model cannot be written as {format.name}: {package.why_not_runnable}")
        if signature is not None:
            name = choose_signature(package.signatures, signature)
            package = replace(package, signatures={name: package.signatures[name]})
        package = with_input_shapes(package, input_shapes)
        package = replace(package, preparation=as_recorded(package, engine_options.limits))
    is_folder = format.writes == "folder"
    with atomic_output(path, is_folder=is_folder, overwrite=overwrite, find_occupant=find_occupant) as scratch:
        prefetch(package.weights.values())
        format.write(package, scratch, engine_options, options)
        if verify:
            verify(package, scratch)
