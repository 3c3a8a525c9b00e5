"""`Format`: all that the rest of modelport knows about a file format.

Each format's folder has a `format.py` with a subclass, which `table.py` lists. Every command imports all of those, so
they import their readers and writers only inside the methods that need them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from modelport.errors import InputError, listing

if TYPE_CHECKING:
    from pathlib import Path

    from modelport.formats.package import Finding, Package, ReadOptions
    from modelport.graph.dtypes import Array
    from modelport.limits import Limits
    from modelport.runtime.options import EngineOptions
    from modelport.storage import Source


class WriteOption(NamedTuple):
    """A keyword of `Model.save` that a format takes."""

    name: str
    kind: Literal["flag", "text", "size"] | None = None
    """How the command line spells its value, or None for an option that only Python can give."""
    help: str = ""


class TargetRuntime(NamedTuple):
    """A runtime other than modelport's, which has opened a written copy."""

    name: str
    """The runtime's name, which `convert` reports."""
    run: Callable[[str, Mapping[str, Array]], Mapping[str, Array]]
    """Takes a signature's name and its inputs, and gives its outputs. Keys, dtypes and layouts are the source's."""


class Format:
    """A file format. A subclass overrides what applies to it: some formats are only read, and some only written."""

    name: ClassVar[str]
    """What `--to` takes and `model.format` gives."""
    variants: ClassVar[tuple[str, ...]] = ()
    """Other values of `model.format` that belong to this format."""

    # Its files

    main_files: ClassVar[tuple[str, ...]] = ()
    """The fixed names that mark a folder as a model of this format."""
    file_suffixes: ClassVar[tuple[str, ...]] = ()
    """The endings of its files. A URL that ends so is not taken for a folder."""
    model_suffixes: ClassVar[tuple[str, ...]] = ()
    """Those of them that a whole model in one file has."""
    archive_suffixes: ClassVar[tuple[str, ...]] = ()
    """The endings of its files that are zip archives, into which a URL may lead."""
    prefix_suffixes: ClassVar[tuple[str, ...]] = ()
    """The endings that a user leaves out, where a model is named by the prefix that its files share."""
    inner_folders: ClassVar[tuple[str, ...]] = ()
    """The names of folders in which a download holds the model, with the model's label files beside them."""

    def own_files(self, folder: Source) -> set[str]:
        """The files and folders that `--overwrite` deletes, or none unless `folder` holds one model of this format."""
        return set()

    def replaceable_files(self, folder: Source) -> set[str]:
        """The files beside that model that `--overwrite` keeps, unless the new model has one of the same name."""
        return set()

    # Reading

    title: ClassVar[str] = ""
    """What a message calls its models, in the plural. It is empty for a format that is not read."""
    keeps_training_ops: ClassVar[bool] = False
    """Whether its graphs usually hold ops that no signature needs, which `check` then does not list."""
    enforces_input_shapes: ClassVar[bool] = True
    """Whether its own runtime holds inputs to their declared shapes. `serve` does as that runtime does."""

    def recognise(self, source: Source) -> str | None:
        """The model's main file if `source` is in this format, and otherwise None. It must be cheap."""
        return None

    def read(self, source: Source, name: str, options: ReadOptions) -> Package:
        """Open the model whose main file is `name`, as `recognise` gave it."""
        raise NotImplementedError

    def check(self, source: Source, package: Package) -> Iterable[Finding]:
        """The faults that only this format can have, and that reading does not look for."""
        return ()

    def warm_up_requests(self, package: Package) -> bytes:
        """The records that TensorFlow Serving would replay before it serves the model."""
        return b""

    def files_to_pull(self, source: Source, package: Package) -> dict[str, str]:
        """The files that `pull` copies, the main one first, each with its name in the copy."""
        return {name: name for name in package.files}

    def adapt_pulled(self, folder: Path, names: Mapping[str, str], limits: Limits) -> None:
        """Mend what in a pulled copy works only on a web server. Its files are hard links: replace, never edit."""

    # Writing

    writes: ClassVar[Literal["file", "folder"] | None] = None
    """What `write` makes, or None for a format that is not written."""
    suffix: ClassVar[str] = ""
    """The ending of a target's name that chooses this format."""
    holds: ClassVar[Literal["weights", "one signature", "signatures"]] = "signatures"
    """How much of a model it stores. A copy of weights is verified by reading it, and any other by running it."""
    options: ClassVar[tuple[WriteOption, ...]] = ()

    def write(self, package: Package, path: Path, engine_options: EngineOptions, options: Mapping[str, Any]) -> None:
        """Write `package` to `path`, which does not exist yet. `options` holds only names that the format lists."""
        raise NotImplementedError

    def conversion_notes(self, package: Package, path: Path, limits: Limits) -> Iterable[str]:
        """Notes on what `package` holds and its copy at `path` has no place for. None of it may change a result."""
        return ()

    def target_runtime(self, package: Package, path: Path, options: Mapping[str, Any]) -> TargetRuntime | None:
        """The format's own runtime, started on the copy at `path`. With None, modelport loads and runs the copy."""
        return None

    def read_back(self, package: Package, path: Path) -> Mapping[str, Array] | None:
        """The weights of the copy at `path`, as the format's own library reads them. With None, modelport does."""
        return None


def only_one(source: Source, found: Sequence[str], noun: str = "models") -> str | None:
    """The one model that `recognise` found in a folder, or None. Among several, only the user can choose."""
    if len(found) > 1:
        symptom = f"holds {len(found)} {noun}: {listing(found, 50)}"
        raise InputError.at(source.store.describe(""), symptom, "Name the one to open.")
    return found[0] if found else None
