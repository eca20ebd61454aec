import re
from pathlib import Path

from batchyard.cluster.interface import Object
from batchyard.cluster.pod_spec import termination_path

_LIMIT = 4096  # a kubelet keeps the last so many bytes


class TerminationMessage:
    """A process cannot have a file mounted, so the path is replaced where the container names it."""

    def __init__(self, spec: Object, folder: Path) -> None:
        self._file = folder / f"{spec['name']}.message"
        path = termination_path(spec)
        named = re.compile(rf"(?<![\w./-]){re.escape(path)}(?![\w./-])")
        self.redirected = spec | {
            key: [named.sub(lambda _: str(self._file), each) for each in spec.get(key, ())]
            for key in ("command", "args")
        }
        self.redirected["env"] = [
            each | {"value": str(self._file)} if each.get("value") == path else each
            for each in spec.get("env", ())
        ]

    def take(self) -> Object:
        if not self._file.is_file():
            return {}
        try:
            with self._file.open("rb") as file:
                file.seek(max(0, self._file.stat().st_size - _LIMIT))
                message = file.read(_LIMIT).decode(errors="replace")
            self._file.unlink()
        except OSError:
            return {}
        return {"message": message}
