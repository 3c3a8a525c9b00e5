"""One ONNX Runtime session, with its errors put into the model's own terms."""

from __future__ import annotations

import ctypes
import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import onnxruntime

from modelport import forking
from modelport.errors import InputError, LimitError, ModelportError, UnsupportedError, printable
from modelport.graph.dtypes import Array
from modelport.runtime.options import EngineOptions
from modelport.runtime.ort.providers import is_cpu_only, providers_of

VERSION: str = onnxruntime.__version__
RunControl: TypeAlias = onnxruntime.RunOptions
FATAL_ONLY = 4
WRONG_OPTIMIZERS = ["NoopElimination", "SkipLayerNormFusion"]
"""One reads float64 as float32, and so drops `x + 1e-50`. The other's kernel loses digits, and is slower."""
_REQUANTIZING_OPTIMIZERS = ["DoubleQDQPairsRemover", "WeightBiasQuantization"]
"""One replaces two scales in a row by a third. The other rounds the weights of a float layer between quantized ones."""
# The serializer ends names with a step's number, and ONNX Runtime keeps them inside the names of what it fuses.
_STEP_NUMBER = re.compile(r"__(\d+)(?:_\d+)?(?![\w./-]*__\d)")
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned while running \w+ node\. Name:'[^']*' "
    r"Status Message: |\S+\.(?:cc|h|cpp):\d+ (?:.*?\(.*?\)(?: const)?(?: \[with .*?\])? |\w+ )?"
)


def run_control() -> RunControl:
    """Make the control of one run. Setting its `terminate` stops that run after the current op."""
    control = RunControl()
    control.log_severity_level = FATAL_ONLY
    return control


@dataclass(frozen=True)
class SessionSpec:
    """All that a session is made from."""

    model: bytes
    places: Sequence[tuple[str, str | None]]
    """For each step, the model's own node and what to say if it fails."""
    weights: Mapping[str, Array]
    """The initializers that `model` only refers to."""
    may_fold: bool = True
    """ONNX Runtime may compute the steps on constants once, and keep the results. It sets no limit on their sum."""
    is_random: bool = False
    is_light: bool = False
    """It has too little work to share out, so it gets no threads of its own."""
    is_quick: bool = False
    """A run ends within a fraction of a millisecond, whatever its inputs hold."""
    is_long: bool = False
    """It has thousands of small steps. ONNX Runtime's own passes would double its start, and save little."""
    fed: Mapping[str, Array] = field(default_factory=dict)
    """Weights that are inputs of `model`, and are passed with each run."""


class _Runtime:
    """An InferenceSession, which only the process that made it may destroy if it has threads or a device."""

    def __init__(self, session: onnxruntime.InferenceSession, *, is_only_memory: bool) -> None:
        self.session, self.is_only_memory, self._owner = session, is_only_memory, os.getpid()
        # Past the Python wrapper, whose checks take as long as a small model does and cannot fail here.
        self.run = getattr(session, "_sess", session).run  # Private, so a test says when it goes.

    # The class holds these, because a module's names may be gone when the interpreter shuts down.
    _getpid = staticmethod(os.getpid)
    _add_reference = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))

    def __del__(self) -> None:
        if not self.is_only_memory and self._getpid() != self._owner:
            # Its destructor would wait for ever for threads that a forked child lacks. Every reference that Python
            # code holds is dropped at exit, so it gets one that nothing holds.
            self._add_reference(self.session)


class Session:
    """Runs a spec. A forked child makes its own InferenceSession, unless it can safely use its parent's."""

    def __init__(self, spec: SessionSpec, options: EngineOptions, profile_folder: str | None = None) -> None:
        self._spec, self._options, self._profile_folder = spec, options, profile_folder
        # ONNX Runtime may go on reading them.
        self._weights = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in spec.weights.values()]
        self._runtime, self._fork_depth = self._start(), forking.depth
        self._inputs = [value.name for value in self.runtime.get_inputs() if value.name not in spec.fed]
        self._outputs = [value.name for value in self.runtime.get_outputs()]

    @property
    def runtime(self) -> onnxruntime.InferenceSession:
        return self._runtime.session

    def _start(self) -> _Runtime:
        spec, settings = self._spec, onnxruntime.SessionOptions()
        settings.log_severity_level = FATAL_ONLY
        settings.intra_op_num_threads = threads = 1 if spec.is_light else self._options.threads or 0
        # Idle threads would otherwise spin between runs, against other sessions and the caller's own work.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        if spec.is_long and is_cpu_only(self._options):
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if self._profile_folder:
            import tempfile

            settings.enable_profiling = True
            settings.profile_file_prefix = str(Path(tempfile.mkdtemp(dir=self._profile_folder), "profile"))
        if any(complaint for _, complaint in spec.places):  # Keeps a check ahead of the op that it protects.
            settings.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        if self._weights:
            settings.add_external_initializers(list(spec.weights), self._weights)
        providers = providers_of(self._options)
        disabled = [*WRONG_OPTIMIZERS, *_REQUANTIZING_OPTIMIZERS, *([] if spec.may_fold else ["ConstantFolding"])]
        try:
            session = onnxruntime.InferenceSession(
                spec.model, settings, providers, enable_fallback=0, disabled_optimizers=disabled
            )
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise self._explain(error, UnsupportedError) from error
        return _Runtime(session, is_only_memory=is_cpu_only(self._options) and threads == 1)

    def _adopt(self) -> None:
        """Make the session this process's own, after a fork."""
        is_random = self._spec.is_random
        if is_random:  # Otherwise every child would draw the same numbers.
            onnxruntime.set_seed(secrets.randbits(31))
        # A thread that was cut off in a run may have held one of ONNX Runtime's locks.
        if is_random or not self._runtime.is_only_memory or forking.depth_of_crowded_fork > self._fork_depth:
            self._runtime = self._start()
        self._fork_depth = forking.depth

    def run(self, arrays: Sequence[Array], control: RunControl | None = None) -> list[Array]:
        if self._fork_depth != forking.depth:
            self._adopt()
        feeds = dict(zip(self._inputs, arrays))  # noqa: B905 - slower
        try:
            results: list[Array] = self._runtime.run(
                self._outputs, {**feeds, **fed} if (fed := self._spec.fed) else feeds, control
            )
        except Exception as error:
            raise self._explain(error, InputError) from error
        return results

    def kernel_times(self) -> Iterator[tuple[str, str, str, float]]:
        """Stop profiling. Yield the model's node, the kernel, the ONNX node and the seconds of each kernel call."""
        for event in json.loads(Path(self.runtime.end_profiling()).read_bytes()):
            # A loop's or branch's time is that of the nodes inside it.
            if event.get("cat") == "Node" and (kernel := event["args"]["op_name"]) not in ("Loop", "If"):
                origin, _ = self._place_of(event["name"]) or ("(added by ONNX Runtime)", None)
                yield origin, kernel, event["name"], event["dur"] / 1e6

    def _place_of(self, text: str) -> tuple[str, str | None] | None:
        """The innermost step that a message or a node's name mentions."""
        numbers = [int(number) for number in _STEP_NUMBER.findall(text) if int(number) < len(self._spec.places)]
        return self._spec.places[numbers[-1]] if numbers else None

    def _explain(self, error: Exception, kind: type[ModelportError]) -> ModelportError:
        text = str(error)
        origin, complaint = self._place_of(text) or (None, None)
        detail = complaint or printable(" ".join(_NOISE.sub("", text).split())[:400])
        if "allocate memory" in text or "bad_alloc" in text or isinstance(error, MemoryError):
            kind = LimitError
        return kind(f"ONNX Runtime failed: {detail}") if origin is None else kind(detail).within(f"node {origin!r}")
