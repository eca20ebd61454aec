from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ExtenderSettings:
    """What decisions depend on. Its address is the caller's business, and may be secret."""

    name: str
    filters: bool = False
    prioritizes: bool = False
    preempts: bool = False
    binds: bool = False
    weight: int = 1
    managed_resources: tuple[str, ...] = ()  # if any, it is asked only about pods that request one
    ignored_resources: tuple[str, ...] = ()  # it alone knows how much of these a node has
    is_ignorable: bool = False
