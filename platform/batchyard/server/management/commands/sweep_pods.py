from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from batchyard.controller.binder.operations import is_stray, rows_by_ref
from batchyard.jobs import store
from batchyard.leadership.models import Installation
from batchyard.server.management.commands._cluster import let_go_of, on_cluster, pods_by_installation


class Command(BaseCommand):
    help = "Lists the pods that Batchyard has made and this database does not know."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--delete", action="store_true", help="delete them, even those that run")
        parser.add_argument("--installation", metavar="ID", help="take those of another, such as a lost one")

    def handle(self, delete: bool, installation: str | None, **options: Any) -> None:
        ours = str(Installation.objects.get().uid)
        found = on_cluster(pods_by_installation)  # before the rows, since a row comes before its pod
        own = found.pop(installation or ours, [])
        pods = [pod for pod in own if pod.job]
        jobs = store.load({pod.job for pod in pods if pod.job}, lock=False)
        rows = {ref: row for job in jobs.values() for ref, row in rows_by_ref(job).items()}
        unknown = [pod for pod in pods if pod.ref not in rows or (rows[pod.ref].uid and is_stray(pod, rows))]
        if installation not in (None, ours):  # our own holders of shared GPUs go with their sharers
            unknown += [pod for pod in own if pod.shared_gpu and pod.shared_gpu.is_holder]
        for pod in unknown:
            self.stdout.write(f"{pod.ref.namespace}/{pod.ref.name} {pod.report.phase} {pod.node}")
        if delete:
            on_cluster(lambda cluster: let_go_of(cluster, unknown, delete=True))
        self.stdout.write(f"{'Deleted' if delete else 'Unknown'} pods: {len(unknown)}")
        for other in sorted(found.keys() - {ours}):
            self.stdout.write(f"Pods of installation {other}, which were left alone: {len(found[other])}")
