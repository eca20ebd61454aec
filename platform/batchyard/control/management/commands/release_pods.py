import asyncio
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from batchyard.cluster import connect
from batchyard.cluster.interface import Cluster, ClusterError, PodRef
from batchyard.cluster.marks import FINALIZER, INSTALLATION_LABEL
from batchyard.control import lease
from batchyard.control.models import Installation


class Command(BaseCommand):
    help = "Takes our finalizer off all this installation's pods, for an uninstall. It deletes none."

    def handle(self, **options: Any) -> None:
        if settings.CLUSTER != "kubernetes":
            raise CommandError("BATCHYARD_CLUSTER is not kubernetes, and only a cluster's pods outlive us")
        if lease.live().exists():
            raise CommandError("a scheduler still leads, and would make new pods; stop them all first")
        try:
            released = asyncio.run(self._release_all(connect(), str(Installation.objects.get().uid)))
        except ClusterError as error:
            raise CommandError(f"{error}; mend that and run this again") from None
        self.stdout.write(f"Pods released: {released}")

    async def _release_all(self, cluster: Cluster, installation: str) -> int:
        query, released = {"labelSelector": f"{INSTALLATION_LABEL}={installation}", "limit": "500"}, 0
        try:
            while True:
                page = await cluster.request("GET", f"/api/v1/pods?{urlencode(query)}")
                for pod in (each["metadata"] for each in page["items"] or ()):
                    if FINALIZER in pod.get("finalizers", ()):
                        await cluster.release_pod(PodRef(pod["namespace"], pod["name"]), pod["uid"])
                        released += 1
                if not page["metadata"].get("continue"):
                    return released
                query["continue"] = page["metadata"]["continue"]
        finally:
            await cluster.close()
