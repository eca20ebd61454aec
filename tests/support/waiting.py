import time


def eventually(read, test=bool, seconds=60):
    """The first value of `read` that passes. The limit is only there to end a test that is stuck."""
    began = time.monotonic()
    while not test(value := read()):
        assert time.monotonic() < began + seconds, f"still {value!r}"
        pause_since(began)
    return value


def pause_since(began):
    """A long wait asks less often, since asking takes the CPU from what is being waited for."""
    time.sleep(min(0.03 + (time.monotonic() - began) / 10, 0.3))
