from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from batchyard_scheduler.model.selectors import Term, label_selector, selects


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    namespace: str
    name: str
    selector: Term | None  # None selects no pod, and an empty one every pod
    allowed: int

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "DisruptionBudget":
        selector = label_selector((manifest.get("spec") or {}).get("selector"))
        allowed = (manifest.get("status") or {}).get("disruptionsAllowed", 0)
        return cls(manifest["metadata"]["namespace"], manifest["metadata"]["name"], selector, allowed)

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return namespace == self.namespace and selects(self.selector, labels)
