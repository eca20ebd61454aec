from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from batchyard_scheduler.model.shape import Requirement, Term


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    namespace: str
    name: str
    selector: Term | None  # None selects no pod, and an empty one every pod
    allowed: int

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "DisruptionBudget":
        written, selector = (manifest.get("spec") or {}).get("selector"), None
        if written is not None:
            labels = sorted((written.get("matchLabels") or {}).items())
            selector = tuple(Requirement(key, "In", (value,)) for key, value in labels) + tuple(
                Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
                for each in written.get("matchExpressions") or ()
            )
        allowed = (manifest.get("status") or {}).get("disruptionsAllowed", 0)
        return cls(manifest["metadata"]["namespace"], manifest["metadata"]["name"], selector, allowed)

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (
            namespace == self.namespace
            and self.selector is not None
            and all(each.holds(labels.get(each.key)) for each in self.selector)
        )
