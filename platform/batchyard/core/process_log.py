"""The log that Batchyard's own processes write. Jobs' output is in `logs`."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from typing import Any

logger = logging.getLogger("batchyard")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def log_what_python_would_print() -> None:
    def log_crash(*error: Any) -> None:
        logger.critical("thread %s failed", threading.current_thread().name, exc_info=error)

    logging.captureWarnings(True)
    sys.excepthook = log_crash
    threading.excepthook = lambda crash: log_crash(crash.exc_type, crash.exc_value, crash.exc_traceback)
