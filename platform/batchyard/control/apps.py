from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class ControlConfig(AppConfig):
    name = "batchyard.control"

    def ready(self) -> None:
        post_migrate.connect(self._seed, sender=self)

    def _seed(self, **details: Any) -> None:
        for model in ("Installation", "Lease"):
            self.get_model(model)._default_manager.get_or_create(pk=1)
