import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_ARENA_MAX = -8


def collect_rarely() -> None:
    """A scheduler holds millions of small objects that live long, which the collector would keep walking."""
    gc.set_threshold(100_000, 50, 100)


def reuse_freed_memory() -> None:
    """glibc would give each thread an arena, and each would keep the largest block that it ever freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


@contextmanager
def gc_paused() -> Iterator[None]:
    """What is made meanwhile joins the oldest generation, without being walked on the way there."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()
        gc.enable()
