"""The embedded broker: kombu's filesystem transport, made atomic.

The stock one lets a consumer read a file that is half written, which loses the message and ends
the worker. Here a message appears by a rename, and is claimed by one.
"""

import time
from pathlib import Path
from queue import Empty
from typing import Any
from uuid import uuid4

from kombu.transport import filesystem, virtual
from kombu.utils.json import dumps, loads

_LONGEST_WAIT = 0.2


class Channel(filesystem.Channel):
    # Tasks are sent straight to a queue. Without fan-out, no routing table needs to be on disk.
    supports_fanout = False
    get_table = virtual.Channel.get_table  # type: ignore[assignment]

    @property
    def data_folder_in(self) -> str:
        return str(self.transport_options["folder"])

    def _put(self, queue: str, payload: Any, **options: Any) -> None:  # type: ignore[override]
        message = Path(self.data_folder_in, f"{time.time_ns():020}_{uuid4().hex}.{queue}.msg")
        draft = message.with_suffix(".draft")
        draft.write_text(dumps(payload))
        draft.rename(message)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for message in sorted(Path(self.data_folder_in).glob(f"*.{queue}.msg")):
            try:
                claimed = message.rename(message.with_suffix(".claimed"))
            except FileNotFoundError:
                continue
            text = claimed.read_text()
            claimed.unlink()
            return loads(text)
        raise Empty


class Transport(filesystem.Transport):
    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None, **options: Any) -> None:
        """Celery notices SIGTERM only between calls, and would make each last 2 s."""
        super().drain_events(connection, timeout=min(timeout or _LONGEST_WAIT, _LONGEST_WAIT), **options)
