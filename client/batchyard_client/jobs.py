"""Jobs: submitting, finding, changing and waiting for them."""

from datetime import datetime
from typing import Any

from batchyard_client.model import Model
from batchyard_client.resource import Resource


class Job(Model):
    id: str
    name: str
    namespace: str
    queue: str
    phase: str
    submitted_at: datetime
    finished_at: datetime | None
    warnings: list[str] = []


class Jobs(Resource):
    def submit(self, manifest: dict[str, Any]) -> Job:
        return Job(self._http.call("POST", "jobs/", manifest))

    def get(self, job: Job | str, namespace: str | None = None) -> Job:
        return Job(self._http.call("GET", f"jobs/{self.id_of(job, namespace)}/"))

    def id_of(self, job: Job | str, namespace: str | None = None) -> str:
        return job.id if isinstance(job, Job) else self._client.id_of("jobs", job, namespace)
