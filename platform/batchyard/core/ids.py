import secrets
import threading
import time
from datetime import datetime
from uuid import UUID

_lock = threading.Lock()
_last_tick = 0


def new_id() -> UUID:
    """A version 7 UUID: ids sort by age, so the primary key also orders lists."""
    global _last_tick
    with _lock:
        tick = _last_tick = max(_last_tick + 1, time.time_ns() * 4096 // 10**6)
    return _id_of(tick)


def id_at(moment: datetime) -> UUID:
    """An id that sorts among those that were made at that time."""
    return _id_of(int(moment.timestamp() * 1000 * 4096))


def _id_of(tick: int) -> UUID:
    milliseconds, fraction = divmod(tick, 4096)
    return UUID(int=milliseconds << 80 | 7 << 76 | fraction << 64 | 2 << 62 | secrets.randbits(62))
