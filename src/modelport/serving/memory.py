"""Gives freed memory back to the system."""

from __future__ import annotations

import ctypes
import gc
import sys

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim_heap() -> None:
    """The GNU C library otherwise keeps, for each thread, as much as that thread ever needed."""
    if _trim:
        _trim(0)


def return_memory() -> None:
    gc.collect()  # The traceback of a failed load holds its model in a cycle.
    trim_heap()


def collect_seldom() -> None:
    """A JSON image is 50,000 lists, and searching them for cycles takes longer than parsing them does."""
    gc.set_threshold(1_000_000)


def collect_young() -> None:
    gc.collect(0)
