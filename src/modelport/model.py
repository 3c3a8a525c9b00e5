"""`load` and `Model`: the public functions that open a model, and the object that they give."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from modelport.data.paths import as_path
from modelport.errors import InputError, listing
from modelport.formats.package import Caution, ReadOptions, as_tags
from modelport.formats.table import known_names, read_package
from modelport.graph.dtypes import Array
from modelport.graph.ir import Signature
from modelport.graph.weights import WeightArrays, find_weight, prefetch
from modelport.limits import Limits
from modelport.recall import Notes, RecalledModel
from modelport.runtime.options import EngineOptions
from modelport.storage import Source, open_source

if TYPE_CHECKING:
    from modelport.data.answers.answer import Answer
    from modelport.data.images import ImageSource
    from modelport.data.sounds import SoundSource
    from modelport.loaded import LoadedModel

PathLike: TypeAlias = str | os.PathLike[str]
ModelSource: TypeAlias = PathLike | bytes | bytearray | memoryview | Mapping[str, Any] | list[Any]


class Model:
    """An opened model, which `load` gives. It may be shared between threads, and it pickles."""

    def __init__(self, held: LoadedModel | RecalledModel[LoadedModel]) -> None:
        self._held = held

    @property
    def _loaded(self) -> LoadedModel:
        if isinstance(held := self._held, RecalledModel):
            held = self._held = held.loaded()
        return held

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._loaded,)

    @property
    def format(self) -> str:
        """The name of the format that the model was read from, such as `"tfjs-graph"` or `"savedmodel"`."""
        return self._loaded.format

    @property
    def signatures(self) -> dict[str, Signature]:
        """The ways to call the model, as a `Signature` for each name. The usual one is `"serving_default"`."""
        return dict(self._loaded.signatures)

    @property
    def weights(self) -> Mapping[str, Array]:
        """The stored weights under the file's own names. Each is read when asked for, and is read-only."""
        return WeightArrays(self._loaded.package.weights)

    @property
    def labels(self) -> list[str] | None:
        """The names of the classes, or None if the export does not carry them."""
        labels = self._loaded.package.labels
        return None if labels is None else list(labels)

    def summary(self) -> dict[str, Any]:
        """What `modelport inspect --json` prints, as plain data. No weights are downloaded for it."""
        return self._loaded.summary()

    def run(
        self,
        inputs: Any,
        signature: str | None = None,
        outputs: Sequence[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        """Run the model, and return a dict of arrays. Strings go in as `str` or `bytes`, and come back as `bytes`.

        - `inputs`: a mapping from input keys or tensor names to arrays, or one array for a model with one input. A
          value is converted to the input's type only where that is harmless. A DataFrame gives its columns to the
          inputs of their names, and `[n]` serves for `[n, 1]`.
        - `signature`: the signature to run. By default it is `"serving_default"`, or the only one.
        - `outputs`: the output keys, tensor names or layer names to compute, in place of the signature's outputs.
        - `timeout`: the seconds after which the run stops with `LimitError`.
        """
        results = self._held.run(inputs, signature, outputs, timeout=timeout)
        return self._loaded.run(inputs, signature, outputs, timeout=timeout) if results is None else results

    def predict(
        self,
        thing: ImageSource | SoundSource,
        *,
        pixel_range: tuple[float, float] | None = None,
        fit: str | None = None,
        decode: str | None = None,
        size: tuple[int, int] | None = None,
        sample_rate: int | None = None,
        min_score: float | None = None,
        signature: str | None = None,
    ) -> Answer:
        """Prepare one photo, sound or text, run the model on it, and read its outputs.

        - `thing`: a path, an encoded file as bytes or open, a Pillow image, or the text for a model that takes one.
        - `pixel_range`, `fit`, `size`, `signature`: as for `load_image`.
        - `decode`: the layout of the outputs where the file does not show it, such as `"yolo"` or `"mask"`.
        - `sample_rate`: as for `load_audio`.
        - `min_score`: the least score of a box or a body, in place of the one that is usual for its kind.
        """
        from modelport.data.input_files import FileOptions

        loaded, options = self._loaded, FileOptions(size=size and (size[0], size[1]))
        reader = loaded.reader(
            signature, options, pixel_range=pixel_range, fit=fit, decode=decode, sample_rate=sample_rate
        )
        sample = reader.thing(thing)
        results = [loaded.run(inputs, signature) for inputs in sample.runs()]
        return loaded.interpreter(reader, signature, None, min_score).answer(sample, results)

    def reset(self) -> None:
        """Start assigned variables, mutable tables and stateful layers afresh."""
        self._loaded.reset()

    def with_weights(self, weights: Mapping[str, Any]) -> Model:
        """A new model with `weights`, a mapping from names to arrays, in place of those weights. This one stays."""
        from modelport.formats.editing import replace_weights
        from modelport.loaded import LoadedModel

        return Model(LoadedModel(replace_weights(self._loaded.package, weights), self._loaded.options))

    def extract(
        self,
        inputs: Sequence[str] | Mapping[str, str] | None = None,
        outputs: Sequence[str] | Mapping[str, str] | None = None,
        *,
        signature: str | None = None,
    ) -> Model:
        """A new model whose `serving_default` runs between some of this one's tensors. This one stays.

        - `inputs`: the keys, tensors or layers to start at, as a list or as `{new key: name}`. By default they are
          those of the signature's inputs that the outputs need.
        - `outputs`: those to end at, in the same forms. By default they are the signature's.
        - `signature`: the signature whose keys and tensors are meant.
        """
        return Model(self._loaded.extract(inputs, outputs, signature))

    def save(
        self,
        path: PathLike,
        format: str | None = None,
        *,
        signature: str | None = None,
        input_shapes: Mapping[str, Sequence[int | None]] | None = None,
        overwrite: bool = False,
        labels: Sequence[str] | None = None,
        pixel_range: tuple[float, float] | None = None,
        fit: str | None = None,
        decode: str | None = None,
        sample_rate: int | None = None,
        **options: Any,
    ) -> None:
        """Write the model, whole or not at all. Variables are saved with the values that they have now.

        - `path`: the file or folder to write.
        - `format`: the name of a format, such as `"onnx"` or `"tfjs"`. By default the suffix of `path` decides.
        - `signature`: the one signature to write.
        - `input_shapes`: for some input keys, a more definite shape, with None for a dimension that stays free.
        - `overwrite`: whether to replace what is at `path`.
        - `labels`, `pixel_range`, `fit`, `decode`, `sample_rate`: recorded in the export, in place of the model's own.
        - `options`: the format's own options, such as `quantize="uint8"`, which its page of the manual lists.
        """
        from modelport.formats.editing import with_choices
        from modelport.formats.writing import export

        stated = {"pixel_range": pixel_range, "fit": fit, "decode": decode, "sample_rate": sample_rate}
        package, engine_options = with_choices(self._loaded.current_package(), labels, **stated), self._loaded.options
        export(package, as_path(path), format, signature, input_shapes or {}, overwrite, options, engine_options)

    def __repr__(self) -> str:
        return f"<modelport.Model {self.format}, {len(self._loaded.package.weights)} weights>"

    def _repr_html_(self) -> str:
        from modelport.data.answers.answer import html_table
        from modelport.data.summary import overview

        summary = self.summary()
        ends = [
            (f"{name} {side.removesuffix('s')}", f"{key}: {spec}")
            for name, signature in self.signatures.items()
            for side in ("inputs", "outputs")
            for key, spec in getattr(signature, side).items()
        ]
        return html_table(
            [("Format", self.format), ("Parameters", f"{summary['parameters']:,}"), *overview(summary), *ends]
        )


def unwrap(model: Model) -> LoadedModel:
    """The object behind a public model, for the rest of this package."""
    return model._loaded


def load(
    source: ModelSource,
    *,
    weights: Any = None,
    tags: str | Collection[str] | None = None,
    ops: Mapping[str, Callable[..., Any]] | None = None,
    layers: Mapping[str, Callable[..., Any]] | None = None,
    threads: int | None = None,
    providers: Sequence[Any] | None = None,
    headers: Mapping[str, str] | None = None,
    fetch: Callable[[str], bytes] | None = None,
    progress: Callable[[float], None] | None = None,
    limits: Limits | Mapping[str, int] | None = None,
) -> Model:
    """Open a model, whose contents decide its format. Weights are read, or downloaded, when they are first needed.

    - `source`: the path or URL of a folder, a file or an archive; or the model as bytes or parsed JSON.
    - `weights`: where the weights are, if not beside the model: a folder, URL prefix, archive or file, bytes, or a
      mapping from file names to bytes.
    - `tags`: the tag set of a SavedModel, as a collection or as `"a,b"`.
    - `ops`: custom ops for this model alone, by name. Each is a function or `(function, outputs)`; see `register_op`.
    - `layers`: custom layers for this model alone, by name; see `register_layer`.
    - `threads`: the threads for one run. By default there is one for each core.
    - `providers`: ONNX Runtime's execution providers, in order of preference. By default the CPU computes.
    - `headers`: HTTP headers to send when fetching the model.
    - `fetch`: a function from a URL to its bytes, which takes the place of the built-in download.
    - `progress`: a function that is told the fraction downloaded. With it, the weights are downloaded at once.
    - `limits`: a `Limits`, or a mapping of the fields to change.
    """
    bounds = Limits.of(limits)
    engine_options = EngineOptions.checked(ops=ops, threads=threads, providers=providers, limits=bounds)
    opened = open_source(
        source, known_names(), weights=weights, headers=headers, fetch=fetch, progress=progress, limits=bounds
    )
    reading = ReadOptions(limits=bounds, tags=as_tags(tags), layers=layers or {})
    notes = None if progress else Notes.of(opened, reading, engine_options)
    if notes and notes.are_current():
        return Model(RecalledModel(notes, partial(_read, notes.source, reading, engine_options, notes)))
    loaded = _read(notes.source if notes else opened, reading, engine_options, notes)
    if progress:
        prefetch(loaded.package.weights.values())
    opened.progress.finish()
    return Model(loaded)


def _read(source: Source, reading: ReadOptions, options: EngineOptions, notes: Notes | None) -> LoadedModel:
    from modelport.loaded import LoadedModel

    package = read_package(source, reading)
    for finding in package.warnings:
        if isinstance(finding, Caution):
            finding.warn(stacklevel=3)
            notes = None  # So that the next process is warned too.
    return LoadedModel(package, options, may_cache=source.is_on_disk, notes=notes)


def load_weights(
    source: ModelSource,
    names: Iterable[str] | None = None,
    *,
    weights: Any = None,
    tags: str | Collection[str] | None = None,
    headers: Mapping[str, str] | None = None,
    fetch: Callable[[str], bytes] | None = None,
    progress: Callable[[float], None] | None = None,
    limits: Limits | Mapping[str, int] | None = None,
) -> dict[str, Array]:
    """Read weights as a dict of read-only arrays, without opening the graph. Only the bytes that they need are read.

    `names` are the weights to read, by default all of them. The other parameters are those of `load`.
    """
    bounds = Limits.of(limits)
    opened = open_source(
        source, known_names(), weights=weights, headers=headers, fetch=fetch, progress=progress, limits=bounds
    )
    stored = read_package(opened, ReadOptions(limits=bounds, tags=as_tags(tags), weights_only=True)).weights
    wanted = stored if names is None else [names] if isinstance(names, str) else names
    chosen = {name: find_weight(stored, name) for name in wanted}
    prefetch(chosen.values())
    opened.progress.finish()
    return {name: weight.read() for name, weight in chosen.items()}


def save_weights(
    arrays: Mapping[str, Any], path: PathLike, format: str | None = None, *, overwrite: bool = False, **options: Any
) -> None:
    """Write `arrays`, a mapping from names to arrays, whole or not at all.

    `format` is one that needs no graph: `"safetensors"`, `"npz"`, `"checkpoint"`, `"tfjs-weights"` or `"saft"`.
    `path`, `overwrite` and `options` are as for `Model.save`.
    """
    from modelport.formats.editing import weights_package
    from modelport.formats.writing import export

    export(weights_package(arrays), as_path(path), format, None, {}, overwrite, options, EngineOptions())


def load_image(
    image: ImageSource,
    model: Model,
    *,
    input: str | None = None,
    signature: str | None = None,
    pixel_range: tuple[float, float] | None = None,
    fit: str | None = None,
    size: tuple[int, int] | None = None,
) -> Array:
    """Turn a picture upright, and give it the channels, size, type and batch dimension that a model's input takes.

    - `image`: a path, encoded bytes, an open file, a Pillow image, or a uint8 array of height, width and channels.
    - `model`: the model that the array is for.
    - `input`: the input's key, where several inputs take images.
    - `signature`: the signature that the input belongs to, as for `Model.run`.
    - `pixel_range`: the values of black and white, such as `(-1, 1)`. By default they are what the export states,
      else what the graph scales from, else those of an integer input's type. Where none of these holds, it is needed.
    - `fit`: `"stretch"`, `"crop"` or `"letterbox"`. By default it is what the export states, and else `"stretch"`.
    - `size`: `(width, height)`, for an input that leaves them free or that takes flattened pixels.
    """
    from modelport.data.input_files import FileOptions

    reader = model._loaded.reader(
        signature, FileOptions(size=size and (size[0], size[1])), pixel_range=pixel_range, fit=fit
    )
    if input is not None and input not in reader.specs:
        raise InputError(f"the model has no input {input!r}; it has {listing(reader.specs)}")
    return reader.image_input(input).load(image).pixels


def load_audio(
    sound: SoundSource,
    model: Model,
    *,
    input: str | None = None,
    signature: str | None = None,
    sample_rate: int | None = None,
    window: int = 0,
) -> Array:
    """Give a sound the one channel, rate and length that a model's input takes, as a waveform or as a spectrogram.

    - `sound`: the path, the bytes or the open file of a WAV, FLAC, Ogg or MP3 file.
    - `model`, `input`, `signature`: as for `load_image`.
    - `sample_rate`: the model's rate in hertz. It is needed where the export does not state it.
    - `window`: which part to take of a sound that is longer than the input. `Model.predict` runs them all.
    """
    from modelport.data.input_files import FileOptions

    windows = model._loaded.reader(signature, FileOptions(), sample_rate=sample_rate).sound(sound, input).windows
    if not -len(windows) <= window < len(windows):
        raise InputError(f"the sound has {len(windows)} windows, so there is no window {window}")
    (array,) = windows[window].values()
    return array
