"""Finds a checkpoint from its prefix, its folder or any of its files."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from modelport.errors import FormatError, InputError, listing
from modelport.formats.base import only_one
from modelport.formats.package import Package, ReadOptions
from modelport.formats.tensorflow.names import INDEX_MAGIC, INDEX_SUFFIX, VARIABLES_FOLDER
from modelport.storage import Source

if TYPE_CHECKING:
    from modelport.formats.tensorflow.read.restore import Checkpoint

STATE_FILE = "checkpoint"
SAVED_MODEL_PREFIX = f"{VARIABLES_FOLDER}/variables"

_NAME_THE_SAVE = "Name the save to open."
_ONE_FILE_SHARD = re.compile(r"-\d{5}-of-(\d{5})$")
_MEMBER = re.compile(r"(.+)\.(index|meta|data-\d{5}-of-\d{5})")


def read_checkpoint(source: Source, prefix: str, options: ReadOptions) -> Package:
    checkpoint = _open(source, prefix, options)
    package = Package(
        format="checkpoint",
        weights=checkpoint.weights,
        why_not_runnable="a checkpoint holds variables but no graph. Put its .meta file beside it, or open the "
        "SavedModel that was exported from it",
        files=checkpoint.files,
    )
    if options.weights_only or not source.store.has_file(meta := _meta_file(prefix)):
        return package
    from modelport.formats.tensorflow.read.training_graph import with_training_graph

    return with_training_graph(package, source, meta, checkpoint, options)


def _meta_file(prefix: str) -> str:
    return _ONE_FILE_SHARD.sub("", prefix) + ".meta"


def companion_files(source: Source, index: str) -> list[str]:
    """The graph that TensorFlow 1 saves beside a checkpoint, and the state file if that led to this save."""
    state = [STATE_FILE] if source.name in (None, STATE_FILE) else []
    return list(filter(source.store.has_file, [_meta_file(index.removesuffix(INDEX_SUFFIX)), *state]))


def open_given_weights(source: Source, options: ReadOptions) -> Checkpoint:
    """The checkpoint that `weights=` names."""
    prefix = find_prefix(source)
    if prefix is None:
        raise InputError(
            f"weights= must name a checkpoint, but there is none at {source.store.describe(source.name or '')}"
        )
    return _open(source, prefix, options)


def _open(source: Source, prefix: str, options: ReadOptions) -> Checkpoint:
    from modelport.formats.tensorflow.read.bundle import Bundle
    from modelport.formats.tensorflow.read.one_file import OneFileCheckpoint

    if not source.store.exists(prefix + INDEX_SUFFIX):
        shard = _ONE_FILE_SHARD.search(prefix)
        count = int(shard[1]) if shard else 0
        files = [f"{_ONE_FILE_SHARD.sub('', prefix)}-{number:05d}-of-{count:05d}" for number in range(count)]
        return OneFileCheckpoint(source.store, files or [prefix], options)
    return Bundle(source.store, prefix, options)


def own_files(folder: Source) -> set[str]:
    """The files of the checkpoint in `folder`, unless it holds none or several."""
    members = filter(None, map(_MEMBER.fullmatch, folder.store.names() or ()))
    data = [member for member in members if member[2].startswith("data")]
    indexes = {member[1] + INDEX_SUFFIX for member in data}
    return {STATE_FILE, *indexes, *(member[0] for member in data)} if len(indexes) == 1 else set()


def find_prefix(source: Source) -> str | None:
    """What the names of the checkpoint's files start with, or None if `source` is no checkpoint."""
    store, name = source.store, source.name
    if name is None:
        return _find_in_folder(source)
    if store.exists(name + INDEX_SUFFIX):
        return name
    member = _MEMBER.fullmatch(name)
    if member and store.exists(member[1] + INDEX_SUFFIX):
        return member[1]
    if not store.exists(name):
        return _first_one_file(source, name)
    if name == STATE_FILE:
        return _find_in_folder(source)
    if member and member[2] == "meta" and (first := _first_one_file(source, member[1])):
        return first
    if member:
        raise FormatError.at(
            store.describe(name),
            f"is one file of a checkpoint, whose index {member[1] + INDEX_SUFFIX!r} is missing",
            "Copy or download every file of the checkpoint.",
        )
    return name if _is_table(source, name) else None


def _is_table(source: Source, name: str) -> bool:
    """Whether the file ends as a one-file checkpoint does. A server is asked only about a name that suggests one."""
    store = source.store
    if (store.remote and "ckpt" not in name) or not store.exists(name):
        return False
    return store.read(name, max(store.size(name) - len(INDEX_MAGIC), 0)) == INDEX_MAGIC


def _first_one_file(source: Source, prefix: str) -> str | None:
    """The one-file checkpoint of this name, or its first shard."""
    prefix = re.sub(r"-\?{5}-of-\d{5}$", "", prefix)  # A state file names all shards by a pattern.
    shards = (name for name in source.store.names() or () if name.startswith(f"{prefix}-00000-of-"))
    return next((name for name in (prefix, *shards) if _is_table(source, name)), None)


def _find_in_folder(source: Source) -> str | None:
    store = source.store
    if store.exists(STATE_FILE) and (latest := _latest(source)):
        if not store.exists(latest + INDEX_SUFFIX):
            if first := _first_one_file(source, latest):
                return first
            present = _prefixes(store.names() or ())
            choice = f", or name one of the saves that are there: {listing(present, 50)}" if present else ""
            raise FormatError.at(
                store.describe(STATE_FILE),
                f"names {latest!r}, but {latest + INDEX_SUFFIX!r} is missing",
                f"Copy or download that save{choice}.",
            )
        return latest
    names = store.names()
    if prefixes := _prefixes(names or ()):
        return only_one(source, prefixes, "checkpoints")
    graphs = sorted(name.removesuffix(".meta") for name in names or () if name.endswith(".meta"))
    if old := [first for prefix in graphs if (first := _first_one_file(source, prefix))]:
        return only_one(source, old, "checkpoints")
    usual = [SAVED_MODEL_PREFIX] if names is not None else [SAVED_MODEL_PREFIX, "variables"]
    return next((prefix for prefix in usual if store.exists(prefix + INDEX_SUFFIX)), None)


def _prefixes(names: Iterable[str]) -> list[str]:
    # macOS leaves `._NAME` beside each file in archives and on shared drives.
    indexes = (name for name in names if name.endswith(INDEX_SUFFIX) and not name.startswith("._"))
    return sorted(name.removesuffix(INDEX_SUFFIX) for name in indexes)


def _latest(source: Source) -> str | None:
    """The prefix that the folder's state file names, or None if it names none."""
    from modelport.formats.tensorflow import messages

    try:
        text = source.text(STATE_FILE)
        # People edit the file by hand, and write a Windows path without doubling its backslashes.
        text = text.replace("\\", "/") if re.search(r'"[A-Za-z]:\\[^\\]', text) else text
        state = messages.decode_text("CheckpointState", text, source.store.describe(STATE_FILE))
    except FormatError as error:
        if not _prefixes(source.store.names() or ()):  # Another program's file, or a server's page for any name.
            return None
        raise FormatError(error.cause, place=error.place, remedy=_NAME_THE_SAVE) from None
    path: str = posixpath.normpath(state.model_checkpoint_path.replace("\\", "/"))
    if path == ".":
        return None
    # An absolute path is that of the machine that trained the model. A relative one starts at this folder.
    if re.match(r"/|\w+:/", path):
        return posixpath.basename(path)
    if path.startswith(".."):
        raise FormatError.at(
            source.store.describe(STATE_FILE), f"names {path!r}, which is outside its folder", "Name the save to open."
        )
    return path
