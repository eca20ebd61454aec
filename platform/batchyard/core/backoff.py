def backoff(tries: int, first: float, most: float) -> float:
    """The seconds to wait after `tries` earlier waits: `first`, doubled each time, up to `most`."""
    return min(first * 2.0 ** min(tries, 64), most)
