"""Stops runs that pass their time limit. One thread watches them all, and ends when it finds none for a second."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from modelport.errors import LimitError, ModelportError
from modelport.runtime.ort.session import RunControl, run_control

_IDLE_SECONDS = 1.0


class _Watchdog:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._deadlines: dict[RunControl, float] = {}
        self._was_used = False
        self._next_look: float | None = None
        """None while there is no thread."""

    def watch(self, control: RunControl, end: float) -> None:
        with self._changed:
            self._deadlines[control], self._was_used = end, True
            if self._next_look is None:
                threading.Thread(target=self._work, name="modelport-deadlines", daemon=True).start()
                self._next_look = 0
            elif end < self._next_look:
                self._changed.notify()

    def release(self, control: RunControl) -> None:
        with self._changed:
            self._deadlines.pop(control, None)

    def _work(self) -> None:
        with self._changed:
            while self._deadlines or self._was_used:
                self._was_used = False
                now = time.monotonic()
                for control in [control for control, end in self._deadlines.items() if end <= now]:
                    control.terminate = True
                    del self._deadlines[control]
                self._next_look = min([now + _IDLE_SECONDS, *self._deadlines.values()])
                self._changed.wait(self._next_look - now)
            self._next_look = None


_watchdog = _Watchdog()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: _Watchdog.__init__(_watchdog))


def out_of_time(seconds: float) -> LimitError:
    return LimitError(f"the run passed its time limit of {seconds:g} seconds")


@contextmanager
def deadline(seconds: float) -> Iterator[RunControl]:
    """The control of a run that stops after its current op once `seconds` have passed. That is a LimitError."""
    control, end = run_control(), time.monotonic() + seconds
    _watchdog.watch(control, end)
    try:
        yield control
    except ModelportError:
        if not control.terminate:
            raise
    finally:
        _watchdog.release(control)
    if time.monotonic() >= end:
        raise out_of_time(seconds)
