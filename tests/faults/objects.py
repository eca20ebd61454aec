"""What kubectl's users do during a run, and what must hold of their objects in the end."""

import asyncio
from contextlib import suppress

from batchyard.cluster.kinds import CRDS
from batchyard.manifests.crds import crd_of
from tests.faults.patience import PATIENCE, Stuck, wait_until
from tests.support.objects import collection, conditions

_KINDS = ("Job", "JobFlow")


class Objects:
    """Requests are sent in the background, so that the rest of the load goes on while the cluster is down."""

    def __init__(self, kube):
        self.deleted = set()  # the names of the jobs whose objects were deleted while they ran
        self._kube = kube
        self._requests = []
        for kind in _KINDS:
            kube.do("POST", CRDS, crd_of(kind))
        wait_until("the CRDs are served", lambda: all(kube.do("GET", collection(kind)) for kind in _KINDS))

    def create(self, manifest):
        self._requests.append(self._kube.loop.submit(self._create(manifest)))

    def create_and_delete(self, manifest):
        """For a job that would never end. Its object is deleted once its status says that it runs."""

        async def work():
            path = await self._create(manifest)
            while not (await self._kube.call("GET", path) or {}).get("status", {}).get("running"):
                await asyncio.sleep(0.5)
            while await self._kube.call("DELETE", path):
                pass

        self.deleted.add(manifest["metadata"]["name"])
        self._requests.append(self._kube.loop.submit(work()))

    def await_requests(self):
        with suppress(TimeoutError):  # the records will show what is stuck
            while self._requests:
                self._requests.pop().result(PATIENCE)

    def close_all(self):
        """Deletes the objects that say that they have completed. The rest are left behind."""
        with suppress(Stuck):
            wait_until("every object has completed", self._delete_completed, 0.5)

    def leftovers(self):
        return [
            f"{each['kind']} object {each['metadata']['name']} {each.get('status')}" for each in self._all()
        ]

    def breaches(self, jobs):
        """Takes the jobs as the REST API lists them."""
        for name in self.deleted:
            if (phases := [each["phase"] for each in jobs if each["name"] == name]) != ["Terminated"]:
                yield f"the object of {name} was deleted, but its jobs are {phases}"

    def _all(self):
        return [each for kind in _KINDS for each in self._kube.do("GET", collection(kind))["items"]]

    def _delete_completed(self):
        for each in (found := self._all()):
            if conditions(each.get("status", {})).get("Completed"):
                self._kube.do("DELETE", f"{collection(each['kind'])}/{each['metadata']['name']}")
        return not found

    async def _create(self, manifest):
        path = f"{collection(manifest['kind'])}/{manifest['metadata']['name']}"
        while not (
            await self._kube.call("POST", collection(manifest["kind"]), manifest)
            or await self._kube.call("GET", path)
        ):
            await asyncio.sleep(0.3)
        return path
