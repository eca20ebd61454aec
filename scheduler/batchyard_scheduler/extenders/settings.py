from dataclasses import dataclass

from batchyard_scheduler.model.shape import PodShape


@dataclass(frozen=True, slots=True)
class Endpoint:
    """How an extender is reached. It may be secret, so snapshots leave it out."""

    url: str
    timeout_seconds: float = 5.0
    has_node_cache: bool = False
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    is_insecure: bool = False


@dataclass(frozen=True, slots=True)
class ExtenderSettings:
    name: str
    filter_verb: str = ""
    prioritize_verb: str = ""
    preempt_verb: str = ""
    bind_verb: str = ""
    weight: int = 1
    managed_resources: tuple[str, ...] = ()  # if set, only pods that request one are sent
    ignored_resources: tuple[str, ...] = ()  # only the extender accounts for these
    is_ignorable: bool = False
    endpoint: Endpoint | None = None

    def minds(self, shape: PodShape) -> bool:
        managed = self.managed_resources
        return not managed or any(name in shape.request or name in shape.uncounted for name in managed)
