import time

PATIENCE = 150  # seconds; only there to end a run that is stuck


class Stuck(Exception):
    pass


def wait_until(what, read, pause=0.05):
    """Gives the first value of `read` that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (value := read()):
        if time.monotonic() > deadline:
            raise Stuck(f"waited {PATIENCE} s in vain until {what}")
        time.sleep(pause)
    return value
