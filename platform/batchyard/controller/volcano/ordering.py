"""At a cut-over, running jobs are taken over first. Until then, their queues' quotas would look unused."""

import math
import time
from uuid import UUID

from batchyard.cluster.interface import Cluster, ClusterError, Object
from batchyard.cluster.kinds import VOLCANO_KINDS
from batchyard.controller.volcano.inheritance import TAKING_OVER
from batchyard.controller.volcano.manifests import phase_of, was_begun_by_volcano
from batchyard.core.bulk import chunks
from batchyard.custom_resources.models import CustomObject
from batchyard.jobs.models import Job
from batchyard.jobs.state import Phase

_LONGEST_WAIT = 120.0  # an awaited object may have been deleted


class RunningFirst:
    def __init__(self) -> None:
        self._awaited: frozenset[str] = frozenset()  # it is replaced whole, since three threads read it
        self._deadline = -math.inf

    async def begin(self, cluster: Cluster) -> None:
        try:
            jobs = (await cluster.request("GET", f"/apis/{VOLCANO_KINDS['Job']}"))["items"]
        except ClusterError as error:
            if error.is_transient:
                raise
            jobs = []  # nor will they be served
        running = (job for job in jobs if phase_of(job) == Phase.RUNNING and was_begun_by_volcano(job))
        self._deadline = time.monotonic() + _LONGEST_WAIT
        self._awaited = frozenset(job["metadata"]["uid"] for job in running)

    def must_wait(self, item: Object) -> bool:
        awaited = self._awaited
        return bool(awaited) and item["metadata"]["uid"] not in awaited

    def catch_up(self) -> None:
        """A job that has been refused, or whose takeover has failed, holds up no others."""
        settled: set[str] = set(self._awaited if time.monotonic() > self._deadline else ())
        for uids in chunks(self._awaited, 900):
            targets = dict(CustomObject.objects.filter(uid__in=uids).values_list("uid", "target"))
            jobs = Job.objects.filter(id__in=[UUID(each) for each in targets.values() if each])
            held = set(map(str, jobs.filter(reason_code=TAKING_OVER).values_list("id", flat=True)))
            settled |= {uid for uid, target in targets.items() if target not in held}
        if settled:
            self._awaited -= settled
