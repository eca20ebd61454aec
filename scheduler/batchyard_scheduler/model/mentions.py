"""Names in a message that not every reader may see.

A mention carries its queue and owner inside the string, so they last when messages are joined and stored.
The database holds this format: a change to it needs a migration.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from batchyard_scheduler.model.job import Job

OTHER_JOB = "a job of another team"
_OTHER_QUEUE = "another team's queue"
_START, _SEPARATOR, _END = "\x02", "\x1f", "\x03"
_MENTION = re.compile(_START + _SEPARATOR.join([f"([^{_START}{_SEPARATOR}{_END}]*)"] * 4) + _END)


class Mention(NamedTuple):
    text: str
    substitute: str  # for a reader who may not see the text
    queue: str
    owner: str  # of the job; empty if only the queue is named


def mention_job(job: Job, text: str = "", substitute: str = OTHER_JOB) -> str:
    """`job NAME`, or other words that only those who may view the job can read."""
    # A simulated job has no user.
    return _encode(Mention(text or f"job {job.name}", substitute, job.queue, job.user or "-"))


def mention_queue(name: str) -> str:
    """For a queue that is not on the path of the job that the message is about."""
    return _encode(Mention(f"queue {name}", _OTHER_QUEUE, name, ""))


def mention_reservation(name: str, queue: str) -> str:
    return _encode(Mention(f"reservation {name}", "another team's reservation", queue, ""))


def has_mentions(message: str) -> bool:
    return _START in message


def redact(message: str, may_see: Callable[[Mention], bool]) -> str:
    def choose(match: re.Match[str]) -> str:
        mention = Mention(*match.groups())
        return mention.text if may_see(mention) else mention.substitute

    return _MENTION.sub(choose, message) if has_mentions(message) else message


def in_full(message: str) -> str:
    return _MENTION.sub(lambda match: match[1], message)


def mentions_in(message: str) -> list[Mention]:
    return [Mention(*each) for each in _MENTION.findall(message)]


def _encode(mention: Mention) -> str:
    return _START + _SEPARATOR.join(mention) + _END
