"""The jobs by id, in a table that is cheap to fork however long the backlog."""

from collections.abc import Iterator, MutableMapping

from batchyard_scheduler.model.job import Job

_MOST_RECENT, _RECENT_PART = 1000, 32


class JobTable(MutableMapping[str, Job]):
    """Forks share the older entries, which never change. Only the recent ones are copied."""

    __slots__ = ("_older", "_recent")

    def __init__(self) -> None:
        self._older: dict[str, Job] = {}
        self._recent: dict[str, Job | None] = {}  # None for an older entry that has been removed

    def fork(self) -> "JobTable":
        if len(self._recent) > _MOST_RECENT + len(self._older) // _RECENT_PART:
            older = self._older.copy()
            for key, job in self._recent.items():
                if job:
                    older[key] = job
                else:
                    del older[key]
            self._older, self._recent = older, {}
        twin = JobTable()
        twin._older, twin._recent = self._older, self._recent.copy()
        return twin

    def __getitem__(self, key: str) -> Job:
        job = self._recent[key] if key in self._recent else self._older[key]
        if job is not None:
            return job
        raise KeyError(key)

    def __setitem__(self, key: str, job: Job) -> None:
        self._recent[key] = job

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        if key in self._older:
            self._recent[key] = None
        else:
            del self._recent[key]

    def __iter__(self) -> Iterator[str]:
        return (key for key, job in (self._older | self._recent).items() if job)

    def __len__(self) -> int:
        return sum(1 for _ in self)
