"""The Artifacts tab of a job's page."""

from typing import Any

from django.http import HttpRequest

from batchyard.jobs.files import artifacts
from batchyard.jobs.models import Job
from batchyard_client.archives import Kind
from batchyard_frontend.pages import page_of


def artifact_tab(request: HttpRequest, job: Job) -> dict[str, Any]:
    """Lists the pods, and the files of the chosen one, or else of the first that has any."""
    if job.logs_expired:
        return {}
    pods = artifacts.pods_with_artifacts(job).order_by("-attempt", "task", "index")
    pod_page = page_of(request, pods, 20, "pods")
    rows = [(pod, artifacts.summary_of(pod)) for pod in pod_page.rows]
    with_files = [pod for pod, summary in rows if summary.files]
    chosen = next((pod for pod in with_files if str(pod.id) == request.GET.get("of")), None)
    chosen = chosen or next(iter(with_files), None)
    members = [each.member for each in artifacts.entries_of(chosen)] if chosen else []
    page = page_of(request, [each for each in members if each.kind is not Kind.FOLDER], 100)
    return {
        "summaries": [summary for _, summary in rows],
        "pod_page": pod_page,
        "chosen": chosen,
        "page": page,
        "files": [
            (artifacts.as_text(each.name), artifacts.as_text(each.target), each.size) for each in page.rows
        ],
    }
