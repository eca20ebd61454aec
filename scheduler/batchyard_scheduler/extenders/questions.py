"""Calls to extenders, as values. The scheduler does no I/O, so its caller supplies `AskExtender`."""

from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import NamedTuple


class Question(NamedTuple):
    extender: str
    topic: str  # filter, prioritize or preempt
    job: str
    task: str
    nodes: tuple[str, ...]
    victims: Mapping[str, tuple[str, ...]] = {}  # pods' keys by node

    @property
    def digest(self) -> str:
        return blake2b(repr(self).encode(), digest_size=16).hexdigest()


class Answer(NamedTuple):
    """An extender's response. The default refuses no node."""

    refusals: Mapping[str, str] = {}  # why, by node
    unresolvable: tuple[str, ...] = ()  # the refused nodes where no eviction would help
    scores: Mapping[str, int] = {}  # from 0 to 10, by node
    error: str = ""
    # By node: the keys of pods whose eviction would lift the refusal.
    further_victims: Mapping[str, tuple[str, ...]] = {}


AskExtender = Callable[[Question], Answer]


def recorded(answers: Mapping[str, Answer]) -> AskExtender:
    return lambda question: answers.get(question.digest, Answer())


def recording(ask: AskExtender, answers: dict[str, Answer]) -> AskExtender:
    return lambda question: answers.setdefault(question.digest, ask(question))
