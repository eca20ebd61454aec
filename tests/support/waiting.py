import time


def eventually(read, test=bool, seconds=30):
    """The first value of `read` that passes. The limit is only there to end a test that is stuck."""
    deadline = time.monotonic() + seconds
    while not test(value := read()):
        assert time.monotonic() < deadline, f"still {value!r}"
        time.sleep(0.03)
    return value
