"""Which versions of a model are being served, and how new ones take their place."""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from modelport.errors import FormatError, ModelportError, listing, printable
from modelport.formats.table import format_of
from modelport.loaded import LoadedModel
from modelport.serving.bases import open_base
from modelport.serving.config import ModelConfig
from modelport.serving.health import Health
from modelport.serving.loading import Served, prepare
from modelport.serving.memory import return_memory
from modelport.serving.warmup import replay
from modelport.serving.watching import Listing, list_files, local_path, neighbours, version_number
from modelport.storage.names import without_secrets

MOST_COMPARED = 8
"""How many versions are opened at the start in search of a clean warm-up, which many sound models never have."""
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 2, 600
log = logging.getLogger("modelport.serving")


@dataclass(frozen=True)
class Status:
    """The state of one version, in TensorFlow Serving's words."""

    number: int
    state: Literal["LOADING", "AVAILABLE", "END"]
    error: str = ""
    """Why the version was refused, or, for the one that is available, why its changed files were."""


class Offer(NamedTuple):
    """What requests may ask for. It is replaced whole, so a change of version needs no lock and drops nothing."""

    versions: Mapping[int, Served]
    labels: Mapping[str, int]


class _Refusal(NamedTuple):
    """A version is tried again when its files change, and, if it failed to load, after a while."""

    files: Listing
    pause: float
    due: float


class Versions:
    """Serves the sound versions that a policy picks from a folder of numbered ones, or else one model."""

    def __init__(
        self,
        name: str,
        config: ModelConfig,
        load: Callable[[str], LoadedModel],
        weights: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """`weights` is where `load` finds the weights, if they are not with the model, and `headers` what it sends."""
        self.config, self._name, self._load = config, name, load
        self._base = open_base(config.base_path, headers or {})
        self._outside = [path] if weights and (path := local_path(weights)) else []
        self._companions: list[Path] = []
        """The other files of a model that is named by its main file, whose folder may hold anything."""
        self.offer = Offer({}, {})
        self.statuses: Mapping[int, Status] = {}
        self._files: dict[int, Listing] = {}
        self._refused: dict[int, _Refusal] = {}
        self._last_seen: dict[int, Listing] = {}
        """The files at the last look. A version is opened only when two looks agree."""
        self._only_number: int | None = None
        """The version's number, if the base path is one model and no folder of versions."""
        self._trouble = ""

    @property
    def current(self) -> Served:
        """The newest version that is available."""
        versions = self.offer.versions
        return versions[max(versions)]

    def start(self, *, must_serve: bool = False) -> None:
        """Load what is there, without waiting for a second look. With `must_serve`, only an empty folder may fail."""
        try:
            places = self._places(is_missing_a_fault=must_serve)
            if self._only_number is not None and must_serve:
                self._start_with_only(self._only_number, places[self._only_number])
            elif self._only_number is None and self.config.policy.numbers is None:
                self._start_with_best(places)
            self._follow(places, at_once=True)
        except ModelportError as error:
            if must_serve:
                raise
            self._note_trouble(str(error))
        if must_serve and self.statuses and not self.offer.versions:
            newest, place = self.statuses[max(self.statuses)], without_secrets(self._base.source)
            raise FormatError(f"no version in {place!r} can be served. Version {newest.number}: {newest.error}")

    def reconfigure(self, config: ModelConfig) -> None:
        """Take another policy or other labels, from the next look on."""
        if config.policy != self.config.policy:
            self._refused.clear()
        self.config = config

    def refresh(self) -> None:
        """Look at the files once, and change to the versions that the policy picks, once they stop changing."""
        try:
            self._follow(self._places())
        except ModelportError as error:  # A store that does not answer changes nothing.
            self._note_trouble(str(error))

    def _places(self, *, is_missing_a_fault: bool = False) -> Mapping[int, str]:
        """The versions that the policy allows, newest first."""
        base, numbers = self._base, self.config.policy.numbers
        is_open = not self.offer.versions
        places = base.versions(numbers) if is_open or self._only_number is None else {}
        if is_open:
            is_awaited = base.is_empty() and not (is_missing_a_fault and base.path and not base.path.exists())
            own_number = version_number(Path(without_secrets(base.source)).name) or 1
            only_number = None if places or is_awaited else own_number
            if only_number != self._only_number:  # What was taken for one model has become a folder of versions.
                self._only_number, self._refused, self.statuses = only_number, {}, {}
        if self._only_number is not None:
            places = {self._only_number: base.source}
        allowed = {number: place for number, place in places.items() if numbers is None or number in numbers}
        missing = sorted((numbers or set()) - allowed.keys() - self.offer.versions.keys())
        lacking = f"version {', '.join(map(str, missing))}" if missing else "version" if is_open and not allowed else ""
        self._note_trouble(lacking and f"there is no {lacking} in {without_secrets(base.source)!r} yet")
        return allowed

    def _note_trouble(self, trouble: str) -> None:
        if trouble and trouble != self._trouble:
            log.warning("Model %r: %s", self._name, printable(trouble))
        self._trouble = trouble

    def _follow(self, places: Mapping[int, str], *, at_once: bool = False) -> None:
        before, self._last_seen, count = self._last_seen, {}, self.config.policy.newest
        kept: list[int] = []
        waiting = 0
        for number, place in places.items():
            if len(kept) == count:
                break
            if count is None or len(kept) + waiting < count or number in self.offer.versions:
                files = self._last_seen[number] = self._list(number, place)
                # A version that is still being copied may load, with the end of a file not yet written.
                is_steady = at_once or before.get(number) == files or self._was_refused(number, files)
                if (is_due := self._is_due(number, files)) and not is_steady:
                    waiting += 1
                elif is_due:
                    self._try(number, place, files, places)
            if number in self.offer.versions:
                kept.append(number)
        self._retire(kept or list(self.offer.versions))

    def _was_refused(self, number: int, files: Listing) -> bool:
        return number in self._refused and self._refused[number].files == files

    def _is_due(self, number: int, files: Listing) -> bool:
        if refusal := self._refused.get(number):
            return files != refusal.files or time.monotonic() >= refusal.due
        return files != self._files.get(number)

    def _retire(self, kept: list[int]) -> None:
        """Serve only these. A label moves when its new version is available, and until then holds on to its old one."""
        old, labels = self.offer, dict(self.config.labels)
        for label, number in labels.items():
            if number not in kept and old.labels.get(label, number) != number and old.labels[label] in old.versions:
                labels[label] = old.labels[label]
        pinned = {number for label, number in labels.items() if number != self.config.labels[label]}
        ended = old.versions.keys() - {*kept, *pinned}
        self.offer = Offer({number: served for number, served in old.versions.items() if number not in ended}, labels)
        del old
        for number in ended:
            del self._files[number]
            self._refused.pop(number, None)
            self._report(Status(number, "END"))
        if ended:
            return_memory()

    def _start_with_only(self, number: int, place: str) -> None:
        if self._base.path and not os.path.isdir(self._base.path):
            self._find_companions(self._load(place))
        files = self._list(number, place)
        self._install(self._open(number, place), files)

    def _start_with_best(self, places: Mapping[int, str]) -> None:
        """Choose as a server would have that saw the versions arrive, so that a restart publishes no refused one."""
        listings: dict[int, Listing] = {}
        healths: dict[int, Health] = {}
        served = None
        for number, place in places.items():
            listings[number], served = self._list(number, place), None  # One at a time is in memory.
            try:
                served = self._open(number, place)
            except Exception as error:
                self._refuse(number, listings[number], _reason(error), may_pass=True)
                continue
            healths[number] = served.health
            if served.health.is_flawless or (len(healths) >= MOST_COMPARED and not served.health.nan_weights):
                break
        if not healths:
            return
        best = min(healths)
        for number in sorted(healths):
            if reason := healths[number].regression(healths[best]):
                self._refuse(number, listings[number], reason)
            else:
                best = number
        self._install(served if served and served.number == best else self._open(best, places[best]), listings[best])

    def _list(self, number: int, place: str) -> Listing:
        # What a refused model lacks may be a file whose name is not known yet.
        awaited = neighbours(self._companions) if number in self._refused else []
        return self._base.files(place) | list_files([*self._outside, *self._companions, *awaited])

    def _find_companions(self, model: LoadedModel) -> None:
        if (path := self._base.path) and self._only_number is not None and not os.path.isdir(path):
            self._companions = [path.parent / name for name in model.package.files]

    def _open(self, number: int, place: str) -> Served:
        opened = self._load(place)
        requests = format_of(opened.package).warm_up_requests(opened.package)
        served = prepare(number, opened)
        replay(served, requests)
        return served

    def _try(self, number: int, place: str, files: Listing, places: Mapping[int, str]) -> None:
        if number not in self.offer.versions and not self._was_refused(number, files):
            self._report(Status(number, "LOADING"))
        try:
            self._admit(self._open(number, place), place, files, places)
        except Exception as error:  # Whatever is wrong with a new version, the old one must go on serving.
            self._refuse(number, files, _reason(error), may_pass=True)
        return_memory()

    def _admit(self, served: Served, place: str, files: Listing, places: Mapping[int, str]) -> None:
        number = served.number
        if self._list(number, place) != files:
            return self._refuse(number, files, "its files changed while it was being opened", may_pass=True)
        if (working := self._replaced_by(number, places)) and (reason := served.health.regression(working.health)):
            return self._refuse(number, files, reason)
        self._find_companions(served.model)
        self._refused.pop(number, None)
        # `files` may list the neighbours that were watched while it was refused, and these no longer count.
        unwatched = set(map(str, neighbours(self._companions))) - {path for path, _ in self._list(number, place)}
        self._install(served, frozenset(entry for entry in files if entry[0] not in unwatched))
        log.info("Version %d of %r is available.", number, self._name)

    def _replaced_by(self, number: int, places: Mapping[int, str]) -> Served | None:
        """The version whose requests this one would take over, unless the user has asked for it by its number."""
        versions = self.offer.versions
        if number in versions or not versions or self.config.policy.numbers is not None:
            return versions.get(number)
        return self.current if number > self.current.number or self.current.number not in places else None

    def _refuse(self, number: int, files: Listing, reason: str, *, may_pass: bool = False) -> None:
        """`may_pass` is for a failure that need not lie in the files, such as one of the network or of memory."""
        last = self._refused.get(number)
        pause = min(2 * last.pause, LAST_RETRY_SECONDS) if last and last.files == files else FIRST_RETRY_SECONDS
        self._refused[number] = _Refusal(files, pause, time.monotonic() + pause if may_pass else math.inf)
        if number in self.offer.versions:
            status = Status(number, "AVAILABLE", f"Its changed files were refused: {reason}")
            outcome = "stays as it was, since its changed files were refused"
        else:
            status, outcome = Status(number, "END", reason), "cannot be served"
        if status != self.statuses.get(number):
            log.warning("Version %d of %r %s: %s", number, self._name, outcome, printable(reason))
        self._report(status)

    def _install(self, served: Served, files: Listing) -> None:
        self.offer = self.offer._replace(versions={**self.offer.versions, served.number: served})
        self._files[served.number] = files
        self._report(Status(served.number, "AVAILABLE"))
        for name, problem in served.health.hopeless.items():
            log.warning("Signature %r of %r %s", name, self._name, printable(problem))
        if nan_weights := [name for name, _ in served.health.nan_weights]:
            log.warning("Version %d of %r has NaN in %s.", served.number, self._name, listing(nan_weights))

    def _report(self, status: Status) -> None:
        # Replaced whole, because requests read it on another thread.
        self.statuses = dict(sorted({**self.statuses, status.number: status}.items(), reverse=True))


def _reason(error: Exception) -> str:
    return str(error) or type(error).__name__
