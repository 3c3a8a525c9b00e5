"""One ONNX Runtime session, with its errors put into the model's own terms."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnxruntime

from modelport.engine.options import EngineOptions
from modelport.errors import InputError, LimitError, ModelportError, UnsupportedError, listing, printable
from modelport.graph.dtypes import Array

_FATAL_ONLY = 4
_WRONG_OPTIMIZERS = ["NoopElimination"]  # It reads float64 as float32, and so drops `x + 1e-50`.
# The serializer ends names with a step's number, and ONNX Runtime keeps them inside the names of what it fuses.
_STEP_NUMBER = re.compile(r"__(\d+)(?:_\d+)?(?![\w./-]*__\d)")
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned while running \w+ node\. Name:'[^']*' "
    r"Status Message: |\S+\.(?:cc|h|cpp):\d+ (?:.*?\(.*?\)(?: const)?(?: \[with .*?\])? |\w+ )?"
)


def session_options(options: EngineOptions) -> onnxruntime.SessionOptions:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    settings.intra_op_num_threads = options.threads or 0
    # Idle threads would otherwise spin between runs, against other sessions and the caller's own work.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return settings


def providers_of(options: EngineOptions) -> Sequence[Any]:
    available = onnxruntime.get_available_providers()
    names = [entry if isinstance(entry, str) else entry[0] for entry in options.providers or ()]
    if missing := [name for name in names if name not in available]:
        raise InputError(f"this ONNX Runtime has no provider {listing(missing)}; it has {listing(available)}")
    return options.providers or ["CPUExecutionProvider"]


@dataclass(frozen=True)
class Blueprint:
    """All that a session is made from."""

    model: bytes
    places: Sequence[tuple[str, str | None]]
    """For each step, the model's own node and what to say if it fails."""
    weights: Mapping[str, Array]
    """The initializers that `model` only refers to."""


class Session:
    def __init__(
        self, blueprint: Blueprint, options: EngineOptions, settings: onnxruntime.SessionOptions | None = None
    ) -> None:
        self.places = blueprint.places
        settings = settings or session_options(options)
        if any(complaint for _, complaint in self.places):  # Keeps a check ahead of the op that it protects.
            settings.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        weights = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in blueprint.weights.values()]
        if weights:
            settings.add_external_initializers(list(blueprint.weights), weights)
        self._weights = weights  # ONNX Runtime may go on reading them.
        providers = providers_of(options)
        try:
            self.runtime = onnxruntime.InferenceSession(
                blueprint.model, settings, providers, enable_fallback=0, disabled_optimizers=_WRONG_OPTIMIZERS
            )
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise self._explain(error, UnsupportedError) from error
        # Past the Python wrapper, whose checks take as long as a small model does and cannot fail here.
        self._run = getattr(self.runtime, "_sess", self.runtime).run
        self._inputs = [value.name for value in self.runtime.get_inputs()]
        self._outputs = [value.name for value in self.runtime.get_outputs()]

    def run(self, arrays: Sequence[Array], control: onnxruntime.RunOptions | None = None) -> list[Array]:
        try:
            results: list[Array] = self._run(self._outputs, dict(zip(self._inputs, arrays)), control)  # noqa: B905 - slower
        except Exception as error:
            raise self._explain(error, InputError) from error
        return results

    def place_of(self, text: str) -> tuple[str, str | None] | None:
        """The innermost step that a message or a node's name mentions."""
        numbers = [int(number) for number in _STEP_NUMBER.findall(text) if int(number) < len(self.places)]
        return self.places[numbers[-1]] if numbers else None

    def _explain(self, error: Exception, kind: type[ModelportError]) -> ModelportError:
        text = str(error)
        origin, complaint = self.place_of(text) or (None, None)
        detail = complaint or printable(" ".join(_NOISE.sub("", text).split())[:400])
        if "allocate memory" in text or "bad_alloc" in text or isinstance(error, MemoryError):
            kind = LimitError
        return kind(f"ONNX Runtime failed: {detail}" if origin is None else f"node {origin!r}: {detail}")
