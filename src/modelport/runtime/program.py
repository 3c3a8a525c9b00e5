"""A compiled request: arrays in, arrays out, stoppable."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from modelport.graph.dtypes import Array
from modelport.runtime.deadlines import deadline, out_of_time
from modelport.runtime.ort.session import RunControl, Session, run_control


@dataclass(frozen=True)
class Program:
    compute: Callable[[Sequence[Array], RunControl | None], list[Array]]
    """From the feeds and then the variables' values, to the fetches and then the values of `assigns`."""
    sessions: Sequence[Session]
    assigns: tuple[str, ...] = ()
    loops: bool = False
    cache_key: str | None = None
    is_quick: bool = False

    def run(self, arrays: Sequence[Array], timeout: float | None = None) -> list[Array]:
        if self.loops and threading.current_thread() is threading.main_thread():
            return self._run_aside(arrays, timeout)
        if timeout is None:
            return self.compute(arrays, None)
        with deadline(timeout) as control:
            return self.compute(arrays, control)

    def _run_aside(self, arrays: Sequence[Array], timeout: float | None) -> list[Array]:
        """Python does not see Ctrl-C while ONNX Runtime has the thread, so another one runs what may never end."""
        control = run_control()
        results: list[Array] = []
        failures: list[BaseException] = []
        finished = threading.Event()

        def work() -> None:
            try:
                results.extend(self.compute(arrays, control))
            except BaseException as error:
                failures.append(error)
            finished.set()

        worker = threading.Thread(target=work, name="modelport-run", daemon=True)
        worker.start()
        try:
            if not finished.wait(timeout):
                raise out_of_time(timeout or 0)
        except BaseException:
            # It stops after the current op. Waiting for that keeps a later run from overlapping with it.
            control.terminate = True
            finished.wait()
            worker.join()
            failures.clear()
            raise
        worker.join()  # Until it ends, it holds this program, and a fork would count it.
        if failures:
            raise failures.pop()  # Its traceback leads to this list, which must not lead back to it.
        return results
