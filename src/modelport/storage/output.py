"""Output that appears whole or not at all."""

from __future__ import annotations

import ctypes
import filecmp
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from modelport.errors import InputError, ModelportError, listing, printable
from modelport.storage.occupants import bystanders

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def atomic_output(path: Path, *, is_folder: bool, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write in place of `path`, and move the result there if the block succeeds.

    The yielded path has the target's name and does not exist yet. Files written beside it move too.
    """
    shown = printable(str(path))
    target = prepare_target(path, is_folder=is_folder, overwrite=overwrite)
    with (
        reporting_disk(path),
        tempfile.TemporaryDirectory(
            prefix=".modelport-", suffix=".partial", dir=target.parent, ignore_cleanup_errors=True
        ) as scratch,
    ):
        new, old = Path(scratch, "new", target.name), Path(scratch, "old")
        new.parent.mkdir()
        old.mkdir()
        yield new
        _flush(new.parent)
        # Writing may have taken long, and something else may be there by now.
        kept = _check_target(target, shown, is_folder, overwrite)
        if is_folder:
            _install_folder(new, target, old, kept)
        else:
            _install_files(new, target, old, overwrite)


def prepare_target(path: Path, *, is_folder: bool, overwrite: bool) -> Path:
    """Where `path` really is, with the folders above it made. Refuses what `atomic_output` would refuse."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    with reporting_disk(path):
        _check_target(target, printable(str(path)), is_folder, overwrite)
        target.parent.mkdir(parents=True, exist_ok=True)
    return target


@contextmanager
def reporting_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise ModelportError(f"{printable(str(path))} could not be written: {cause}. Nothing was changed.") from error


def _check_target(target: Path, shown: str, is_folder: bool, overwrite: bool) -> list[str]:
    """Refuse a target that must not be replaced. Gives the files in it that are not the model's."""
    if not target.exists():
        return []
    if not (target.is_dir() if is_folder else target.is_file()):
        raise InputError(f"{shown} exists and is not a {'folder' if is_folder else 'file'}: choose another name")
    if is_folder and (target.samefile(os.curdir) or os.path.ismount(target)):
        raise InputError(f"{shown} is the working folder or a mount point, and cannot be replaced: name a folder in it")
    if is_folder and not any(target.iterdir()):
        return []
    kept = bystanders(target, shown) if is_folder else []
    if not overwrite:
        raise InputError(
            f"{shown} already exists: choose another name, or replace it with --overwrite (overwrite=True)"
        )
    return kept


def _flush(folder: Path) -> None:
    """Bring the bytes to disk before the names, so that a late "disk full" or a power cut leaves no empty shell."""
    for path in folder.rglob("*"):
        if path.is_file():
            with open(path, "rb+") as file:
                os.fsync(file.fileno())


def link_or_copy(old: Path, new: Path) -> None:
    try:
        os.link(old, new, follow_symlinks=False)
    except (OSError, NotImplementedError):
        shutil.copy2(old, new, follow_symlinks=False)


def _same_contents(old: Path, new: Path) -> bool:
    return old.is_file() and new.is_file() and filecmp.cmp(old, new, shallow=False)


def _install_folder(new: Path, target: Path, old: Path, kept: list[str]) -> None:
    kept = [name for name in kept if not _same_contents(target / name, new / name)]
    if clashes := [name for name in kept if os.path.lexists(new / name)]:
        raise InputError(
            f"the new model would replace {listing(clashes)}, which the old one does not own: move it away"
        )
    for name in kept:
        link_or_copy(target / name, new / name)
    if not target.exists():
        new.rename(target)
        return
    shutil.copymode(target, new)
    if not _exchange(new, target):
        _move_all([(target, old / target.name), (new, target)])


def _install_files(new: Path, target: Path, old: Path, overwrite: bool) -> None:
    companions = sorted(path.name for path in new.parent.iterdir() if path != new)
    if not companions:
        new.replace(target)
        return
    # The main file goes first and comes last, so that it is never seen with another model's companions.
    present = [path for name in (target.name, *companions) if (path := target.with_name(name)).exists()]
    for path in present:
        _check_target(path, printable(str(path)), False, overwrite)
    arrivals = [(new.with_name(name), target.with_name(name)) for name in (*companions, target.name)]
    _move_all([(path, old / path.name) for path in present] + arrivals)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Rename each in turn, and put everything back if one fails."""
    done = []
    try:
        for origin, destination in moves:
            origin.rename(destination)
            done.append((origin, destination))
    except BaseException:
        for origin, destination in reversed(done):
            destination.rename(origin)
        raise


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return bool(rename and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)
