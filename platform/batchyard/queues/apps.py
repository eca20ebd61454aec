from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class QueuesConfig(AppConfig):
    name = "batchyard.queues"

    def ready(self) -> None:
        post_migrate.connect(_seed, sender=self)


def _seed(**details: Any) -> None:
    from batchyard.queues.policy import ensure_default_queue

    ensure_default_queue()
