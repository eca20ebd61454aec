import gc
import warnings
from typing import Any

from django.conf import settings
from django.urls import get_resolver
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from batchyard.logs.following import MOST_FOLLOWERS
from batchyard.manifests.kubernetes_schema import load_pod_schema
from batchyard.server.web_worker import WebWorker

_DRAIN_SECONDS = 15  # less than `up` and Kubernetes wait before they kill


class _IntoOurLog(Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True


def run_web_server(bind: str) -> None:
    # WhiteNoise serves straight from the installed apps, so there is no collected folder to miss.
    warnings.filterwarnings("ignore", "No directory at")
    from batchyard.server.wsgi import application

    # Loaded before the workers fork, so that they share it and no first request is slow.
    get_resolver().check()
    load_pod_schema()
    gc.freeze()

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            options = {
                "bind": bind,
                "workers": settings.WEB_WORKERS,
                "worker_class": WebWorker,
                "threads": MOST_FOLLOWERS + 8,
                "keepalive": 30,
                "graceful_timeout": _DRAIN_SECONDS,
                "logger_class": _IntoOurLog,
                "loglevel": "warning",
                "control_socket_disable": True,
            }
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            return application

    Server().run()
