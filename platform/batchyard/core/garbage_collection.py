import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_rarely() -> None:
    """A scheduler holds millions of small objects that live long, which the collector would keep walking."""
    gc.set_threshold(100_000, 50, 100)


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
