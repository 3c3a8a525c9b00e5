"""Runs a written file in LiteRT, where that is installed."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from modelport.errors import UnsupportedError, printable
from modelport.formats.base import TargetRuntime
from modelport.graph.dtypes import Array


def start(path: Path) -> TargetRuntime | None:
    if find_spec("ai_edge_litert") is None:
        return None
    from ai_edge_litert.interpreter import Interpreter

    def run(signature: str, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        try:
            # From bytes, since Windows could not move a file that LiteRT has mapped.
            runner = Interpreter(model_content=path.read_bytes()).get_signature_runner(signature)
            results: Mapping[str, Array] = runner(**inputs)
        except (RuntimeError, ValueError) as error:
            cause = f"LiteRT cannot run the written model, so it was discarded: {printable(str(error)[:500])}"
            raise UnsupportedError(
                cause, remedy="Fix the inputs' sizes with --input-shape, or write another format."
            ) from None
        return results

    return TargetRuntime("LiteRT", run)
