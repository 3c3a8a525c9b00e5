"""Running transfers side by side."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

MOST_PARALLEL = 20
"""As many connections as httpx keeps open."""

Job = Callable[[threading.Event], object]


def in_parallel(jobs: Sequence[Job]) -> None:
    """Run the jobs, a bounded number at once. Each gets an event that is set when one fails, or on Ctrl-C."""
    from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait  # It is slow to import.

    cancelled = threading.Event()
    pool = ThreadPoolExecutor(MOST_PARALLEL, "modelport-fetch")
    try:
        futures = [pool.submit(job, cancelled) for job in jobs]
        finished, _ = wait(futures, return_when=FIRST_EXCEPTION)
    except BaseException:
        cancelled.set()
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    cancelled.set()
    pool.shutdown(cancel_futures=True)
    for future in futures:
        if future in finished:
            future.result()
