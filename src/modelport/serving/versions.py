"""Which version of a model is being served, and how a new one takes its place."""

from __future__ import annotations

import logging
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from modelport.errors import FormatError, ModelportError, UnsupportedError, printable
from modelport.graph.dtypes import STRING
from modelport.graph.ir import DEFAULT_SIGNATURE, Signature
from modelport.model import Model
from modelport.summary import example_shape, with_inferred_outputs

Listing: TypeAlias = frozenset[tuple[str, int, int]]
"""The path, size and time of each file of a version."""

WARM_UP_SECONDS = 30
log = logging.getLogger("modelport.serving")


@dataclass(frozen=True)
class Served:
    number: int
    model: Model
    signatures: Mapping[str, Signature]
    """As declared, whether or not `model` holds requests to their shapes."""


@dataclass(frozen=True)
class Status:
    number: int
    state: Literal["LOADING", "AVAILABLE", "END"]
    error: str = ""


class Versions:
    """Serves the newest sound version in a folder of numbered ones, or else one model.

    A request takes `current` once and keeps it, so a change of version needs no lock and drops nothing.
    """

    def __init__(self, source: str, load: Callable[[str], Model]) -> None:
        self._source, self._load = os.path.expanduser(source), load
        self.statuses: Mapping[int, Status] = {}
        self._broken: dict[int, Listing] = {}
        self._last_seen: tuple[int, Listing] | None = None
        folders = _numbered_folders(self._source)
        self.is_versioned = bool(folders)
        if not folders:
            self._install(_open(_number(Path(source).name) or 1, source, load))
            return
        if not any(self._try(number, folder) for number, folder in folders.items()):
            newest = self.statuses[max(folders)]
            raise FormatError(f"no version in {source!r} can be served. Version {newest.number}: {newest.error}")

    def refresh(self) -> None:
        """Look at the folder once, and change to its newest sound version if that has stopped changing."""
        for number, folder in _numbered_folders(self._source).items():
            if number == self.current.number:
                return
            files = _list_files(folder)
            if self._broken.get(number) == files:
                continue
            # A version that is still being copied may load, with the end of a weight file not yet written.
            is_settled, self._last_seen = self._last_seen == (number, files), (number, files)
            if not is_settled or self._try(number, folder):
                return

    @contextmanager
    def watched(self, seconds: float) -> Iterator[None]:
        """Refresh on a thread, this often, while the block lasts."""
        stop = threading.Event()

        def watch() -> None:
            while self.is_versioned and not stop.wait(seconds):
                self.refresh()

        thread = threading.Thread(target=watch, name="modelport-versions")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _try(self, number: int, folder: str) -> bool:
        files = _list_files(folder)
        self._report(Status(number, "LOADING"))
        try:
            served = _open(number, folder, self._load)
        except Exception as error:  # Whatever is wrong with a new version, the old one must go on serving.
            self._broken[number] = files
            self._report(Status(number, "END", str(error) or type(error).__name__))
            log.warning("Version %d cannot be served: %s", number, printable(str(error)))
            return False
        self._broken.pop(number, None)
        self._install(served)
        log.info("Version %d is available.", number)
        return True

    def _install(self, served: Served) -> None:
        self.current: Served = served
        ended = [Status(status.number, "END") for status in self.statuses.values() if status.state == "AVAILABLE"]
        self._report(*ended, Status(served.number, "AVAILABLE"))

    def _report(self, *changes: Status) -> None:
        # Replaced whole, because requests read it on another thread.
        merged = {**self.statuses, **{status.number: status for status in changes}}
        self.statuses = dict(sorted(merged.items(), reverse=True))


def _number(name: str) -> int | None:
    return int(name) if name.isascii() and name.isdigit() else None


def _numbered_folders(base: str) -> dict[int, str]:
    """Newest first. Nothing, if `base` cannot be listed just now."""
    try:
        with os.scandir(base) as entries:
            found = [(n, entry.path) for entry in entries if (n := _number(entry.name)) is not None and entry.is_dir()]
    except (OSError, ValueError):
        return {}
    return dict(sorted(found, reverse=True))


def _list_files(folder: str) -> Listing:
    files = set()
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with suppress(OSError):
                status = os.stat(path)
                files.add((path, status.st_size, status.st_mtime_ns))
    return frozenset(files)


def _open(number: int, source: str, load: Callable[[str], Model]) -> Served:
    # Pickling reads and checks every weight, and gives a model that no longer needs files that may be replaced.
    model: Model = pickle.loads(pickle.dumps(load(source), pickle.HIGHEST_PROTOCOL))
    declared = with_inferred_outputs(model._package, model._options)
    if model.format == "savedmodel":
        model = _without_shape_checks(model)
    _warm_up(model, declared)
    return Served(number, model, declared)


def _without_shape_checks(model: Model) -> Model:
    """TensorFlow Serving feeds whatever shape it is sent. Its own manual sends [1.0, 2.0] to an input of [?, 1]."""
    signatures = {
        name: replace(signature, inputs={key: replace(spec, shape=None) for key, spec in signature.inputs.items()})
        for name, signature in model.signatures.items()
    }
    return Model(replace(model._package, signatures=signatures), model._options)


def _warm_up(model: Model, signatures: Mapping[str, Signature]) -> None:
    """Compile every signature before a request has to wait for it, and raise if the main one cannot run."""
    faults: dict[str, ModelportError] = {}
    if not signatures:
        reason = "it has no signature" if model._package.graph else model._package.why_not_runnable
        raise UnsupportedError(f"this {model.format} model cannot be served: {reason}")
    for name, signature in signatures.items():
        blanks = {
            key: np.full(example_shape(spec.shape), b"" if spec.dtype == STRING else 0, spec.dtype)
            for key, spec in signature.inputs.items()
        }
        try:
            model.run(blanks, name, timeout=WARM_UP_SECONDS)
        except (FormatError, UnsupportedError) as error:
            # With a guessed size, the guess may be what is wrong.
            is_sized = all(spec.shape is not None and None not in spec.shape[1:] for spec in signature.inputs.values())
            if is_sized or model.summary()["signatures"][name]["unsupported_ops"]:
                faults[name] = error
        except ModelportError:
            pass  # A sound model may well refuse blank inputs.
    model.reset()
    if DEFAULT_SIGNATURE in faults or len(faults) == len(signatures):
        raise faults.get(DEFAULT_SIGNATURE) or next(iter(faults.values()))
    for name, fault in faults.items():
        log.warning("Signature %r cannot be run: %s", name, printable(str(fault)))
