"""The scheduler does no I/O: its caller passes in a function that gets the answers."""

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
    """The default objects to nothing."""

    refusals: Mapping[str, str] = {}  # why, by node
    unresolvable: tuple[str, ...] = ()  # those of the nodes where no eviction would help
    scores: Mapping[str, int] = {}  # from 0 to 10, by node
    error: str = ""
    further_victims: Mapping[
        str, tuple[str, ...]
    ] = {}  # by node: pods' keys, whose eviction lifts its refusal


AskExtender = Callable[[Question], Answer]


def recorded(answers: Mapping[str, Answer]) -> AskExtender:
    return lambda question: answers.get(question.digest, Answer())


def recording(ask: AskExtender, answers: dict[str, Answer]) -> AskExtender:
    return lambda question: answers.setdefault(question.digest, ask(question))
