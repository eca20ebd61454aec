"""The files that a job's pods have left."""

import builtins
import time
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Literal

from batchyard_client.downloading import Progress, unpack_answer
from batchyard_client.errors import NotFound
from batchyard_client.jobs import Job
from batchyard_client.model import Model
from batchyard_client.resource import Resource

_PATIENCE_SECONDS = 180


class PodArtifacts(Model):
    """What was kept of one attempt at one replica."""

    id: str
    task: str
    index: int
    attempt: int
    state: Literal["Running", "Collecting", "Collected"]
    files: int
    size: int
    problem: str
    """What could not be kept, and why."""

    @property
    def is_whole(self) -> bool:
        """Whether all that the pod wrote has been kept. It may have left a path unwritten."""
        return self.state == "Collected" and not self.raw["hasLoss"]


class ArtifactEntry(Model):
    path: str
    kind: Literal["file", "folder", "symlink"]
    size: int
    target: str


class Artifacts(Resource):
    def list(self, job: Job | str) -> Iterator[PodArtifacts]:
        """One for every pod that has started, in the order of placement."""
        return map(PodArtifacts, self._http.each(self._path(job), limit=1000))

    def entries(self, job: Job | str, pod: PodArtifacts) -> builtins.list[ArtifactEntry]:
        answer = self._http.call("GET", f"{self._path(job)}{pod.id}/")
        return [ArtifactEntry(each) for each in answer["entries"]]

    def latest(
        self, job: Job | str, *, task: str | None = None, index: int | None = None, attempt: int | None = None
    ) -> builtins.list[PodArtifacts]:
        """Each replica's latest attempt that has ended, or else its running one. It waits for collection."""
        wanted, began = {"task": task, "index": index, "attempt": attempt}, time.monotonic()
        job = self._client.jobs.id_of(job)
        while True:
            pods = [
                pod
                for pod in self.list(job)
                if all(each in (None, pod.raw[key]) for key, each in wanted.items())
            ]
            pods.sort(key=lambda pod: (pod.state != "Running", pod.attempt))
            latest = {(pod.task, pod.index): pod for pod in pods}
            waited = time.monotonic() - began
            if waited > _PATIENCE_SECONDS or all(each.state != "Collecting" for each in latest.values()):
                return [latest[key] for key in sorted(latest)]
            time.sleep(min(0.1 + waited / 10, 2))

    def download(
        self,
        job: Job | str,
        to: str | PathLike[str],
        *,
        task: str | None = None,
        index: int | None = None,
        attempt: int | None = None,
        path: str | None = None,
        on_progress: Progress | None = None,
    ) -> builtins.list[PodArtifacts]:
        """Unpacks the `latest` artifacts, or only `path` of them. Returns the pods, with any `problem`.

        If the job has several pods and no `index` is given, each gets a folder, such as `worker-0`.
        """
        job = self._client.jobs.get(job)
        assert job.manifest
        spec = job.manifest["spec"]
        if "artifacts" not in spec:
            raise NotFound(f"job {job.name} names no artifacts; give --artifact PATH when you submit one")
        pods = self.latest(job, task=task, index=index, attempt=attempt)
        replicas = [each["replicas"] for each in spec["tasks"] if task in (None, each["name"])]
        is_lone = len(pods) <= 1 and (sum(replicas) if index is None else len(replicas)) <= 1
        absent = []
        for pod in (each for each in pods if each.state != "Running"):
            folder = Path(to) if is_lone else Path(to, Path(f"{pod.task}-{pod.index}").name)
            try:
                unpack_answer(
                    self._http, f"{self._path(job)}{pod.id}/archive/", folder, on_progress, path=path
                )
            except NotFound:
                absent.append(pod)
        if path and len(absent) == len(pods):
            raise NotFound(f"job {job.name} has no artifact {path}")
        return pods

    def _path(self, job: Job | str) -> str:
        return f"jobs/{self._client.jobs.id_of(job)}/artifacts/"
