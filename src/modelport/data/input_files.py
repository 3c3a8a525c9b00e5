"""Reads a model's inputs from the files that people have: images, sounds, NumPy files, JSON, text and raw bytes."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from modelport.data.images import IMAGE_SUFFIXES, ImageInput, ImageSource, NotAnImageError, Picture, UnknownRangeError
from modelport.data.inputs import find_tensor, runnable_graph, spec_of
from modelport.data.json_arrays import from_json, parse_json
from modelport.data.paths import as_path, read_text
from modelport.data.sounds import SOUND_SUFFIXES, SoundSource, load_windows
from modelport.errors import InputError, listing
from modelport.formats.images import takes_images
from modelport.formats.package import Package
from modelport.graph.casting import cast_harmlessly
from modelport.graph.dtypes import STRING, Array
from modelport.graph.ir import Ref, Shape, Signature, TensorSpec
from modelport.graph.signatures import choose_signature
from modelport.graph.traversal import reachable
from modelport.limits import Limits

NUMPY_SUFFIXES = (".npy", ".npz")
ARRAY_SUFFIXES = (*NUMPY_SUFFIXES, ".json")
_FILE_SUFFIXES = (*IMAGE_SUFFIXES, *SOUND_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """What the user says about how files become arrays, beside the model's `Preparation`: `--size` and `--raw`."""

    size: tuple[int, int] | None = None
    raw: bool = False
    """Whether a string input gets a file's bytes as they are, whatever its suffix."""


class Sample(NamedTuple):
    """The arrays for one run, and what they were made from."""

    inputs: dict[str, Array]
    picture: Picture | None = None
    windows: Sequence[dict[str, Array]] = ()
    """For a sound, the arrays for each of its windows, of which `inputs` is the first."""

    def runs(self) -> Sequence[dict[str, Array]]:
        return self.windows or [self.inputs]


class InputReader:
    """Makes arrays for the inputs of one signature. It may be shared between threads, and it pickles."""

    def __init__(self, package: Package, signature: str | None, options: FileOptions, limits: Limits) -> None:
        self._graph, self.package, self.limits = runnable_graph(package), package, limits
        signatures = package.signatures
        declared = signatures or signature is not None
        self._signature = signatures[choose_signature(signatures, signature)] if declared else Signature({}, {})
        self.specs = self._signature.inputs
        self.options = options
        self._image_inputs: dict[str, ImageInput] = {}

    def image_input(self, name: str | None = None) -> ImageInput:
        """How pictures are prepared for the named input, or else for the only one that takes images."""
        if name is None:
            candidates = [key for key, spec in self.specs.items() if len(self.specs) == 1 or takes_images(spec)]
            if len(candidates) != 1:
                remedy = "Say which takes the image with input=."
                raise InputError(f"the model's inputs are {listing(self.specs)}", remedy=remedy)
            (name,) = candidates
        if name not in self._image_inputs:
            place = self.package, self._signature, name, self.spec(name)
            self._image_inputs[name] = ImageInput.of(*place, self.options.size, self.limits)
        return self._image_inputs[name]

    def picture(self, image: ImageSource, name: str | None = None) -> Sample:
        image_input = self.image_input(name)
        picture = image_input.load(image)
        return Sample({image_input.key: picture.pixels}, picture)

    def thing(self, thing: ImageSource | SoundSource) -> Sample:
        """Read what `predict` is given. To a model of one string, a `str` is the text itself."""
        if len(self.specs) != 1:
            raise InputError(
                f"one thing cannot feed the model's inputs, which are {listing(self.specs)}",
                remedy="Prepare each, as with load_image, and give them to `run`.",
            )
        is_file = isinstance(thing, str) and thing.lower().endswith(_FILE_SUFFIXES) and os.path.isfile(thing)
        if [spec.dtype for spec in self.specs.values()] == [STRING] and isinstance(thing, str | bytes) and not is_file:
            return Sample({name: self.array(name, np.array(thing, object)) for name in self.specs})
        if isinstance(thing, str | os.PathLike):
            return self.read(as_path(thing))
        if isinstance(thing, bytes) or hasattr(thing, "read"):
            data = thing if isinstance(thing, bytes) else thing.read()
            return self.sound(data) if self.package.preparation.sample_rate else self.picture(data)
        return self.picture(thing)

    def sound(self, sound: SoundSource, name: str | None = None) -> Sample:
        name = name or self.only_input("SOUND")
        windows = [{name: x} for x in load_windows(sound, name, self.spec(name), self.package.preparation, self.limits)]
        return Sample(windows[0], windows=windows)

    @cached_property
    def takes_examples(self) -> bool:
        """Whether the one input is serialized tf.Example records."""
        nodes = reachable(self._graph, [Ref.parse(spec.name).node for spec in self._signature.outputs.values()])
        parses = any(node.op.startswith(("ParseExample", "ParseSingleExample")) for node in nodes)
        return parses and [spec.dtype for spec in self.specs.values()] == [STRING]

    def spec(self, name: str) -> TensorSpec:
        """The type and shape of an input key, or of any tensor in the graph."""
        if name in self.specs:
            return self.specs[name]
        return spec_of(self._graph, find_tensor(self._graph, self.specs, name, "input"))

    def only_input(self, what: str) -> str:
        """The key of the only input, which is meant where the user gave `what` without a name."""
        if len(self.specs) != 1:
            raise InputError(f"the model's inputs are {listing(self.specs)}", remedy=f"Name one, as in NAME={what}")
        return next(iter(self.specs))

    def read(self, path: Path, name: str | None = None) -> Sample:
        """Read a file as input `name`. Without a name it is for the only input, or names its own (.npz, JSON)."""
        suffix = path.suffix.lower()
        try:
            if suffix not in ARRAY_SUFFIXES or self.options.raw:
                name = name or self.only_input(str(path))
                return self._read_whole(path, name)
            content = (
                _read_numpy(path)
                if suffix in NUMPY_SUFFIXES
                else parse_json(read_text(path), _quoted(path), unique_keys=True)
            )
        except OSError as error:
            raise InputError(f"{_quoted(path)} cannot be read: {error.strerror or error}") from None
        if not isinstance(content, dict):
            content = {name or self.only_input(str(path)): content}
        elif name is not None:
            if name not in content and len(content) != 1:
                raise InputError(f"{_quoted(path)} has no array {name!r}; it has {listing(content)}")
            content = {name: content[name] if name in content else next(iter(content.values()))}
        elif list(content) == ["arr_0"]:  # What np.savez calls an array without a name.
            content = {self.only_input(str(path)): content["arr_0"]}
        return Sample({key: self.array(key, value, f" in {_quoted(path)}") for key, value in content.items()})

    def array(self, name: str, value: Any, place: str = "") -> Array:
        """Fit an array or parsed JSON to an input. One example gets the leading dimensions of size 1 that it lacks."""
        spec = self.spec(name)
        convert = cast_harmlessly if isinstance(value, np.ndarray) else from_json
        array = convert(value, spec.dtype, f"input {name!r}{place}")
        return array.reshape(_with_leading_ones(array.shape, spec))

    def _read_whole(self, path: Path, name: str) -> Sample:
        spec = self.spec(name)
        if spec.dtype == STRING:
            is_text = path.suffix.lower() == ".txt" and not self.options.raw
            return Sample({name: self.array(name, read_text(path).rstrip() if is_text else path.read_bytes())})
        if path.suffix.lower() in SOUND_SUFFIXES:
            return self.sound(path, name)
        try:
            return self.picture(path, name)
        except InputError as error:
            if (takes_images(spec) and not isinstance(error, NotAnImageError)) or isinstance(error, UnknownRangeError):
                raise
            path.stat()  # A mistyped name should not be reported as a wrong kind of file.
            raise InputError(
                error.cause, remedy=f"{error.remedy} Arrays are read from .npy, .npz and .json files.".strip()
            ) from None


def _with_leading_ones(shape: tuple[int, ...], spec: TensorSpec) -> tuple[int, ...]:
    declared: Shape = spec.shape
    if declared is None:
        # Text models that declare no rank nearly always want a batch.
        return (1,) if spec.dtype == STRING and not shape else shape
    missing = len(declared) - len(shape)
    if missing != 1 and (shape or missing < 1):
        return shape
    padded = (1,) * missing + shape
    return padded if all(want in (None, have) for want, have in zip(declared, padded, strict=True)) else shape


def _quoted(path: Path) -> str:
    return repr(str(path))


def _read_numpy(path: Path) -> Array | dict[str, Array]:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = "it is not one, or holds pickled objects, which are never loaded" if "pickle" in str(error) else error
        raise InputError(f"{_quoted(path)} cannot be read as a NumPy file: {reason}") from None
