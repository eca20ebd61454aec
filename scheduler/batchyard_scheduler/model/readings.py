from collections.abc import Mapping
from typing import Any, NamedTuple


class Readings(NamedTuple):
    @classmethod
    def from_manifest(cls, node: Mapping[str, Any]) -> "Readings | None":
        return None
