import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from batchyard.cluster.interface import PodRef
from batchyard.logs.tail import CHUNK, read_tail


def pod_folder(root: Path, pod: PodRef) -> Path:
    return root / pod.namespace / pod.name


class LocalLogs:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(
        self, pod: PodRef, container: str, tail: int | None, follow_while: Callable[[], bool] | None = None
    ) -> Iterator[bytes]:
        path = pod_folder(self._root, pod) / f"{container}.log"
        if not path.exists():
            return
        with path.open("rb") as file:
            yield from read_tail(file, tail)
            while follow_while:
                goes_on = follow_while()
                yield from iter(lambda: file.read(CHUNK), b"")
                if not goes_on:
                    return
                time.sleep(0.1)

    def forget(self, pod: PodRef) -> None:
        shutil.rmtree(pod_folder(self._root, pod), ignore_errors=True)
