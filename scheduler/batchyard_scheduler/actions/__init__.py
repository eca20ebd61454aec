"""Actions own the loops; plugins own the policy. An action yields whenever no statement is open."""

from collections.abc import Callable, Iterator

from batchyard_scheduler.actions.allocate import allocate
from batchyard_scheduler.actions.evicting import consolidate, preempt, reclaim
from batchyard_scheduler.actions.stale_gangs import evict_stale_gangs
from batchyard_scheduler.cache.live import Cache
from batchyard_scheduler.framework.session import Session

BY_NAME: dict[str, Callable[[Session, Cache], Iterator[None]]] = {
    "allocate": allocate,
    "consolidate": consolidate,
    "reclaim": reclaim,
    "preempt": preempt,
    "stale-gangs": evict_stale_gangs,
}
