import threading
from concurrent.futures import Future
from functools import cache

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from batchyard.core.disk import FULL, disk_problem

UNREACHABLE = "the database cannot be reached"

_DISK_FULL = "53100"  # PostgreSQL's SQLSTATE

_lock = threading.Lock()
_under_way: Future[str] | None = None


def database_problem(patience: float = 3) -> str:
    """Asks on a thread that callers share, so that a frozen database holds up only that one."""
    global _under_way
    with _lock:
        if _under_way is None or _under_way.done():
            _under_way = Future()
            threading.Thread(target=_answer, args=[_under_way], name="readiness", daemon=True).start()
        answer = _under_way
    try:
        return answer.result(patience)
    except (TimeoutError, DatabaseError):  # its text may name hosts and users, and anybody can ask
        return UNREACHABLE


def storage_problem() -> str:
    return disk_problem() or database_problem()


def cause_of(error: Exception) -> str:
    """Why the database failed, in words that anybody may read."""
    if getattr(error.__cause__, "sqlstate", None) == _DISK_FULL:
        return "the disk of the database server is full"
    if getattr(error.__cause__, "sqlite_errorname", None) == "SQLITE_FULL":
        return FULL
    # SQLite reports other writes to a full disk as I/O errors.
    return (not settings.DATABASE_URL and disk_problem()) or f"{UNREACHABLE}; try again"


def migration_problem() -> str:
    """Migrations of a later release are none, so that old processes serve on during an upgrade."""
    applied = MigrationRecorder(connection).applied_migrations()
    if settings.PRODUCTION and (missing := _migrations() - applied.keys()):
        return f"the database lacks migrations ({len(missing)}); run `batchyard manage migrate`"
    return ""


def _answer(answer: Future[str]) -> None:
    try:
        problem = migration_problem()
    except Exception as error:
        connection.close()
        answer.set_exception(error)
    else:
        connection.close()
        answer.set_result(problem)


@cache
def _migrations() -> set[tuple[str, str]]:
    return set(MigrationLoader(None).graph.nodes)
