from typing import Any

from django.core.management.base import BaseCommand, CommandError

from batchyard.leadership import lease
from batchyard.leadership.models import Installation
from batchyard.server.management.commands._cluster import let_go_of, on_cluster, pods_by_installation


class Command(BaseCommand):
    help = "For an uninstall: takes Batchyard's finalizer off its pods, which run on and can then be deleted."

    def handle(self, **options: Any) -> None:
        if lease.live().exists():
            raise CommandError("a scheduler is running, and needs the finalizers; stop it first")
        pods = on_cluster(pods_by_installation).get(str(Installation.objects.get().uid), [])
        held = [pod for pod in pods if pod.has_finalizer]
        on_cluster(lambda cluster: let_go_of(cluster, held, delete=False))
        self.stdout.write(f"Released pods: {len(held)}")
