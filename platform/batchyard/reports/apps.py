from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_save, pre_delete


class ReportsConfig(AppConfig):
    name = "batchyard.reports"

    def ready(self) -> None:
        pre_delete.connect(self._keep_usage, sender="jobs.Job")
        post_save.connect(self._close_period, sender="queues.PastQueue")

    def _keep_usage(self, instance: Any, **details: Any) -> None:
        from batchyard.reports.metering import settle_job  # it needs the models loaded

        settle_job(instance.id)

    def _close_period(self, instance: Any, created: bool, **details: Any) -> None:
        from batchyard.reports.metering import close_period

        if created:
            close_period(instance.name, instance.key, is_deleted=instance.deleted_at is not None)
