from collections.abc import Mapping
from typing import Any, NamedTuple

POLICIES = ("none", "best-effort", "restricted", "single-numa-node")


class NumaLayout(NamedTuple):
    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> "NumaLayout":
        return cls()
