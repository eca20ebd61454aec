from typing import Any

from django.apps import AppConfig
from django.db.models.signals import pre_delete


class ReportsConfig(AppConfig):
    name = "batchyard.reports"

    def ready(self) -> None:
        pre_delete.connect(self._keep_usage, sender="jobs.Job")

    def _keep_usage(self, instance: Any, **details: Any) -> None:
        from batchyard.reports.metering import settle_job  # it needs the models loaded

        settle_job(instance.id)
