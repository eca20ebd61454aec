import gc
import warnings
from typing import Any

from django.conf import settings
from django.urls import get_resolver
from gunicorn.app.base import BaseApplication

from batchyard.logs.following import MOST_FOLLOWERS
from batchyard.manifests.kubernetes_schema import load_pod_schema


def run_web_server(bind: str) -> None:
    # WhiteNoise serves straight from the installed apps, so there is no collected folder to miss.
    warnings.filterwarnings("ignore", "No directory at")
    from batchyard.wsgi import application

    # Loaded before the workers fork, so that they share it and no first request is slow.
    get_resolver().check()
    load_pod_schema()
    gc.freeze()

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            options = {
                "bind": bind,
                "workers": settings.WEB_WORKERS,
                "worker_class": "gthread",
                "threads": MOST_FOLLOWERS + 8,
                "keepalive": 30,
                "graceful_timeout": 3,
                "loglevel": "warning",
                "control_socket_disable": True,
            }
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            return application

    Server().run()
