import gc


def collect_rarely() -> None:
    """A scheduler holds millions of small objects that live long, which the collector would keep walking."""
    gc.set_threshold(100_000, 50, 100)
