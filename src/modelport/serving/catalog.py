"""The models of one server: finds the version that a request names, and follows the config file."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from modelport.errors import ModelportError, printable
from modelport.serving.config import ModelConfig, parse_config, read_text
from modelport.serving.loading import Served
from modelport.serving.memory import collect_seldom, collect_young, return_memory, trim_heap
from modelport.serving.refusals import INVALID, NOT_FOUND, RefusalError
from modelport.serving.versions import Status, Versions, log


class Wanted(NamedTuple):
    """A model as a request names it."""

    name: str
    version: int | None = None
    label: str | None = None


class Catalog:
    def __init__(self, make_versions: Callable[[str, ModelConfig], Versions]) -> None:
        self._make_versions = make_versions
        self.models: Mapping[str, Versions] = {}
        """Replaced whole, because requests read it on another thread."""
        self._successors: dict[str, Versions] = {}
        """For a model whose base path was changed. The old one serves until the new one can."""
        self._file: Path | None = None
        self._applied = self._last_seen = ""
        self.has_litter = False
        """Whether large requests have come since memory was last given back."""

    def serve_one(self, name: str, config: ModelConfig, *, must_serve: bool) -> None:
        versions = self._make_versions(name, config)
        versions.start(must_serve=must_serve)
        self.models = {name: versions}

    def serve_file(self, path: Path) -> None:
        self._file, self._applied = path, read_text(path)
        self._apply(parse_config(self._applied, path), at_once=True)

    def find(self, wanted: Wanted) -> Served:
        name, number, label = wanted
        if not name:
            raise RefusalError(INVALID, "The request names no model")
        versions, labels = self.models[name].offer if name in self.models else ({}, {})
        if label is not None and (number := labels.get(label)) is None:
            raise RefusalError(INVALID, f"Unrecognized servable version label: {label}")
        if (served := versions.get(max(versions or [0]) if number is None else number)) is None:
            which = f"Latest({name})" if number is None else f"Specific({name}, {number})"
            raise RefusalError(NOT_FOUND, f"Servable not found for request: {which}")
        return served

    def statuses(self, wanted: Wanted) -> list[Status]:
        name, number, label = wanted
        if not name or label is not None:
            number = self.find(wanted).number
        model = self.models.get(name)
        if not (found := [s for s in (model.statuses.values() if model else ()) if number in (None, s.number)]):
            which = "any versions" if number is None else f"version {number}"
            raise RefusalError(NOT_FOUND, f"Could not find {which} of model {name}")
        return found

    def available(self) -> dict[str, list[int]]:
        """The numbers of each model's versions, newest first."""
        return {name: sorted(model.offer.versions, reverse=True) for name, model in self.models.items()}

    def refresh(self) -> None:
        for versions in (*self.models.values(), *self._successors.values()):
            versions.refresh()
        if ready := [name for name, versions in self._successors.items() if versions.offer.versions]:
            self.models = {**self.models, **{name: self._successors.pop(name) for name in ready}}
            return_memory()

    def reread(self) -> bool:
        """Whether an edit came into force. It counts once two looks agree, since half a file may well parse."""
        if self._file is None:
            return False
        try:
            text, failure = read_text(self._file), None
        except ModelportError as error:
            text, failure = "", str(error)
        before, self._last_seen = self._last_seen, failure or text
        if self._last_seen != before or before == self._applied:
            return False
        self._applied = before
        try:
            if failure is None:
                self._apply(parse_config(text, self._file), at_once=False)
                log.info("The changed config file is in force.")
                return True
        except ModelportError as error:
            failure = str(error)
        log.warning("The models stay as they were, since the config file was refused: %s", printable(failure))
        return False

    def _apply(self, configs: Mapping[str, ModelConfig], *, at_once: bool) -> None:
        known = {(name, v.config.base_path): v for name, v in (*self.models.items(), *self._successors.items())}
        # This alone can fail, so it comes before any change.
        chosen = {name: known.get((name, c.base_path)) or self._make_versions(name, c) for name, c in configs.items()}
        for name, versions in chosen.items():
            if configs[name].logs_requests:
                log.warning("The logging_config of %r has no effect: bodies are never logged.", name)
            versions.reconfigure(configs[name])
            if at_once:
                versions.start()
        staying = {name: old for name, old in self.models.items() if name in chosen and old.offer.versions}
        self._successors = {name: chosen[name] for name, old in staying.items() if old is not chosen[name]}
        self.models, self.has_litter = chosen | staying, True

    @contextmanager
    def watched(self, poll_seconds: float | None, config_seconds: float | None) -> Iterator[None]:
        """Look for versions and at the config file this often, on a thread, while the block lasts."""
        stop = threading.Event()

        def follow_config() -> None:
            if self.reread():  # Its versions need their two looks now, however seldom the others are looked for.
                self.refresh()
                stop.wait(min(config_seconds or 1, 1))
                self.refresh()

        chores = {follow_config: config_seconds, self.refresh: poll_seconds, self._tidy: 1}
        due = {chore: time.monotonic() + seconds for chore, seconds in chores.items() if seconds}

        def watch() -> None:
            while not stop.wait(due[chore := min(due, key=due.__getitem__)] - time.monotonic()):
                try:
                    chore()
                except Exception:  # The next look may fare better, and nothing else would make one.
                    log.exception("A look for changes failed.")
                due[chore] = time.monotonic() + (chores[chore] or 0)

        collect_seldom()
        thread = threading.Thread(target=watch, name="modelport-versions")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _tidy(self) -> None:
        collect_young()
        if self.has_litter:
            self.has_litter = False
            trim_heap()
