import time
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from batchyard.leadership import lease
from batchyard.leadership.models import Installation
from batchyard.server.management.commands._cluster import let_go_of, on_cluster, pods_by_installation


class Command(BaseCommand):
    help = "For an uninstall: takes Batchyard's finalizer off its pods, which run on and can then be deleted."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--wait", type=int, default=0, metavar="SECONDS", help="how long the schedulers may take to stop"
        )

    def handle(self, wait: int, **options: Any) -> None:
        deadline = time.monotonic() + wait
        while lease.live().exists():
            if time.monotonic() >= deadline:
                raise CommandError("a scheduler is running, and needs the finalizers; stop it first")
            time.sleep(0.5)
        pods = on_cluster(pods_by_installation).get(str(Installation.objects.get().uid), [])
        held = [pod for pod in pods if pod.has_finalizer]
        on_cluster(lambda cluster: let_go_of(cluster, held, delete=False))
        self.stdout.write(f"Released pods: {len(held)}")
