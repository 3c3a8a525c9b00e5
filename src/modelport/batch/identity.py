"""What a batch run's results depend on, other than its inputs, as digests that hold no name, address or token."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from modelport.graph.digest import content_digest
from modelport.graph.weights import prefetch
from modelport.loaded import LoadedModel


def model_digest(model: LoadedModel) -> str:
    """The digest of the graph with its weights and assets, and of the signatures."""
    package = model.package
    prefetch(package.weights.values())
    return content_digest(package.graph, package.signatures)


def plugins_digest(plugins: Sequence[str]) -> str:
    """The digest of the imported plugins' code, in order, and of the user's other modules that they brought in."""
    if not plugins:
        return content_digest()
    files = [Path(name if name.endswith(".py") else sys.modules[name].__file__ or "") for name in plugins]
    files += _own_modules(plugins)
    return content_digest([file.read_bytes() for file in files if file.is_file()])


def _own_modules(plugins: Sequence[str]) -> Iterator[Path]:
    """The files of modules in a plugin's package, or imported from beside a plugin or from the working folder."""
    packages = {name.partition(".")[0] for name in plugins if not name.endswith(".py")}
    folders = {Path.cwd(), *(Path(name).resolve().parent for name in plugins if name.endswith(".py"))}
    for name, module in sorted(sys.modules.copy().items()):
        top = name.partition(".")[0]
        location = getattr(module, "__dict__", {}).get("__file__")  # Asking a lazy module for more would import it.
        if location and top != "modelport":
            file = Path(location)
            if top in packages or any(file == at / f"{top}.py" or file.is_relative_to(at / top) for at in folders):
                yield file
