"""Memory-mapping that keeps no file descriptor open, so that a model may have any number of shards."""

from __future__ import annotations

import mmap
import os
import sys

if sys.platform == "win32":

    def map_file(descriptor: int, size: int) -> memoryview:
        return memoryview(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ))

elif sys.version_info >= (3, 13):

    def map_file(descriptor: int, size: int) -> memoryview:
        return memoryview(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ, trackfd=False))

else:
    # Before `trackfd`, each mmap object holds a copy of the descriptor, and macOS allows a process 256.
    import ctypes
    import weakref

    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
    _libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    _MAP_FAILED = ctypes.c_void_p(-1).value

    def map_file(descriptor: int, size: int) -> memoryview:
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == _MAP_FAILED:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        pages = (ctypes.c_ubyte * size).from_address(address)
        weakref.finalize(pages, _libc.munmap, address, size).atexit = False
        return memoryview(pages).cast("B").toreadonly()
