"""Reads PostgreSQL's times in C. Django's reader is in Python, which is slow over a large backlog."""

from datetime import UTC, datetime

from psycopg.abc import Buffer
from psycopg.adapt import Loader


class UtcLoader(Loader):
    timezone = UTC  # Django would put its own reader back if this were not the connection's

    def load(self, data: Buffer) -> datetime:
        return datetime.fromisoformat(str(data, "ascii")).astimezone(UTC)
