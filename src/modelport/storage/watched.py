"""A small model's folder that can tell a later process whether it still holds what a reader saw."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from modelport.errors import FormatError
from modelport.storage.local import MOST_COPIED_BYTES, FolderStore
from modelport.storage.versions import FileVersion

Questions = tuple[list[str], list[str], list[str]]
"""The files that were looked for, the folders whose files were listed, and those whose folders were."""


class WatchedFolder(FolderStore):
    """It copies each file at first sight and repeats each listing, so that no answer changes once it is given."""

    def __init__(self, store: FolderStore) -> None:
        super().__init__(store._shown, store._named)
        self._files: dict[str, Sequence[str]] = {}
        self._folders: dict[str, Sequence[str]] = {}
        self._room = MOST_COPIED_BYTES
        self._is_whole = True
        self._is_confirmed = False

    @property
    def place(self) -> tuple[str, str | None]:
        return str(self._root), self._named

    def exists(self, name: str) -> bool:
        if self._is_whole and super().exists(name):
            with suppress(FormatError):
                self._version(name)
        found = super().exists(name)
        self._is_whole &= name in self._versions
        return found

    def names(self, folder: str = "") -> Sequence[str]:
        if folder not in self._files:
            self._files[folder] = super().names(folder)
        return self._files[folder]

    def folders(self, folder: str = "") -> Sequence[str]:
        if folder not in self._folders:
            self._folders[folder] = super().folders(folder)
        return self._folders[folder]

    def pin(self, names: Iterable[str], *, keep: bool) -> None:
        if not self._is_confirmed:  # Confirmed copies are known to belong together, whatever became of their files.
            super().pin(names, keep=keep)

    def _find(self, name: str) -> FileVersion:
        try:
            file = super()._find(name)
            self._room -= file.size
            self._is_whole &= self._room >= 0
            if self._is_whole:
                file.keep_copy(file.read())
        except (FileNotFoundError, NotADirectoryError):
            raise
        except BaseException:
            self._is_whole = False
            raise
        return file

    def questions(self) -> Questions:
        return sorted(self._versions), sorted(self._files), sorted(self._folders)

    def confirm(self, questions: Questions, answers: str) -> bool:
        self._is_confirmed = self.answers(questions) == answers
        return self._is_confirmed

    def answers(self, questions: Questions) -> str | None:
        """A digest of the files' contents and of the listings. None if the files are too large, or cannot be read."""
        files, listed, searched = questions
        try:
            facts: list[Any] = [questions, *map(self.names, listed), *map(self.folders, searched)]
            for name in files:
                facts.append(self.exists(name) and self._is_whole and hashlib.sha256(self.read(name)).digest())
        except FormatError:
            return None
        return hashlib.sha256(ascii(facts).encode()).hexdigest() if self._is_whole else None
