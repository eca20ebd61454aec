from typing import Any

from django.core.management.base import BaseCommand

from batchyard.leadership.models import Installation


class Command(BaseCommand):
    help = "Lets the scheduler use another cluster. Pods on the old one count as lost, and run again."

    def handle(self, **options: Any) -> None:
        Installation.objects.update(cluster_id="")
