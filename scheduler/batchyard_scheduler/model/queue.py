from dataclasses import dataclass, field

from batchyard_scheduler.model.resources import Resources


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    capability: Resources = field(default_factory=dict)  # a missing resource has no ceiling
