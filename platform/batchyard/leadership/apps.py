from typing import Any

from django.apps import AppConfig
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate


class LeadershipConfig(AppConfig):
    name = "batchyard.leadership"
    label = "control"  # the prefix of the existing tables' names

    def ready(self) -> None:
        post_migrate.connect(self._seed, sender=self)
        connection_created.connect(_bound_silence)
        connection_created.connect(_read_times_quickly)

    def _seed(self, **details: Any) -> None:
        for model in ("Installation", "Lease"):
            self.get_model(model)._default_manager.get_or_create(pk=1)


def _bound_silence(connection: BaseDatabaseWrapper, **details: Any) -> None:
    """A process that freezes, or whose machine vanishes, must not keep others from its locked rows."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SET idle_in_transaction_session_timeout = '30s'; SET tcp_user_timeout = '30s'")


def _read_times_quickly(connection: BaseDatabaseWrapper, **details: Any) -> None:
    if connection.vendor == "postgresql":
        from batchyard.core.timestamps import UtcLoader  # SQLite's users need not load psycopg

        connection.connection.adapters.register_loader("timestamptz", UtcLoader)
