"""What writing any format involves: checking the options, narrowing the model, and making the output appear whole."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelport.errors import InputError, ModelportError, UnsupportedError, listing
from modelport.formats.base import Format
from modelport.formats.editing import with_input_shapes
from modelport.formats.package import Package, ReadOptions
from modelport.formats.pixel_range import as_recorded
from modelport.formats.table import choose_format, find_occupant, format_of, known_names, read_package
from modelport.graph.signatures import choose_signature
from modelport.graph.weights import prefetch
from modelport.limits import Limits
from modelport.runtime.options import EngineOptions
from modelport.storage import open_source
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
    """Write `package` to `path`. `verify` sees what was to be written and what was; if it raises, nothing appears.

    Without it, what was written must at least load.
    """
    format = choose_format(path, format_name)
    offered = [option.name for option in format.options]
    if unknown := [name for name in options if name not in offered]:
        raise InputError(
            f"the format {format.name!r} has no option {listing(unknown)}; its options are {listing(offered)}"
        )
    if format.holds != "weights":
        if package.graph is None:
            raise UnsupportedError(f"this model cannot be written as {format.name}: {package.why_not_runnable}")
        if package.graph.onnx_header and format is not format_of(package):
            raise UnsupportedError(
                f"an ONNX model runs as it is, and cannot be written as {format.name}",
                remedy="Convert the model that it was made from.",
            )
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
        else:
            require_loadable(scratch, format, engine_options.limits)


def require_loadable(path: Path, format: Format, limits: Limits) -> None:
    try:
        if format.title:
            read_package(
                open_source(path, known_names(), limits=limits),
                ReadOptions(limits=limits, weights_only=format.holds == "weights"),
            )
    except ModelportError as error:
        raise error.within("the written model does not load, so it was discarded") from None
