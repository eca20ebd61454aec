"""A pod's kept artifacts: the contents of its files in one stored file, and an index in another."""

import json
from collections.abc import Iterator, Sequence
from datetime import timedelta
from enum import StrEnum
from io import BytesIO
from typing import IO, NamedTuple
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from batchyard.core.errors import NotFound, Unavailable
from batchyard.core.ids import new_id
from batchyard.jobs.files import storage
from batchyard.jobs.models import Artifacts, Job, JobEvent, Pod
from batchyard.jobs.state import PodPhase
from batchyard_client.archives import CHUNK, END, Kind, Member, exactly

MAX_ENTRIES = 10_000  # files, folders and links of one pod
NOT_KEPT = "ArtifactsNotKept"  # the type of the job's event
LOST = "nothing was kept: the pod went before its artifacts could be collected"


class Entry(NamedTuple):
    member: Member
    offset: int = 0  # of a file's content


class Copy(NamedTuple):
    """What one reading of a pod has given."""

    entries: Sequence[Entry]
    content: IO[bytes]
    problem: str
    has_loss: bool


class State(StrEnum):
    RUNNING = "Running"
    COLLECTING = "Collecting"
    COLLECTED = "Collected"


class Summary(NamedTuple):
    id: UUID  # the pod's
    task: str
    index: int  # type: ignore[assignment]
    attempt: int
    state: State
    files: int = 0
    size: int = 0
    problem: str = ""
    has_loss: bool = False


def begin(job_id: UUID, pod_id: UUID) -> bool:
    """Whether the pod's artifacts are still to be collected. A new leader finds such pods by their rows."""
    if row := Artifacts.objects.filter(pod=pod_id).first():
        return not row.is_final
    if is_wanted := Job.objects.filter(id=job_id, deleted_at=None, logs_expired=False).exists():
        Artifacts.objects.bulk_create([Artifacts(pod_id=pod_id, job_id=job_id)], ignore_conflicts=True)
    return is_wanted


def keep(job_id: UUID, pod_id: UUID, copy: Copy, is_final: bool, only_if_first: bool = False) -> None:
    """Replaces an earlier copy that is not final."""
    rows = Artifacts.objects.filter(pod=pod_id, is_final=False, **{"key": ""} if only_if_first else {})
    if not rows.exists():
        return
    key = f"{_folder(job_id)}/{new_id().hex}" if copy.entries else ""
    if key:
        storage.save(f"{key}.data", copy.content)
        storage.save(f"{key}.json", BytesIO(json.dumps(copy.entries).encode()))
    with transaction.atomic():
        if row := rows.select_for_update().first():
            key, row.key, row.problem, row.has_loss = row.key, key, copy.problem, copy.has_loss
            row.files = sum(each.member.kind is not Kind.FOLDER for each in copy.entries)
            row.size = sum(each.member.size for each in copy.entries)
            _save(row, is_final)
    if key:  # no row names it
        storage.delete(f"{key}.data", f"{key}.json")


def note_failure(pod_id: UUID, cause: str) -> None:
    """This becomes the pod's problem, unless a later try succeeds."""
    Artifacts.objects.filter(pod=pod_id, is_final=False, key="").update(problem=f"nothing was kept: {cause}")


@transaction.atomic
def give_up(pod_id: UUID, cause: str = "") -> None:
    """Makes final what there is of the pod's artifacts."""
    if cause:
        note_failure(pod_id, cause)
    if row := Artifacts.objects.select_for_update().filter(pod=pod_id, is_final=False).first():
        row.problem, row.has_loss = row.problem or LOST, True
        _save(row, is_final=True)


def drop_artifacts(jobs: list[UUID]) -> None:
    for job_id in Job.objects.filter(id__in=jobs, spec__has_key="artifacts").values_list("id", flat=True):
        if names := storage.names_in(_folder(job_id)):
            storage.delete(*names, _folder(job_id))
    Artifacts.objects.filter(job__in=jobs).delete()


def pods_with_artifacts(job: Job) -> QuerySet[Pod]:
    """The pods that have started, or that had something to keep all the same."""
    if "artifacts" not in job.spec:
        return job.pods.none()
    if job.logs_expired:
        raise NotFound(f"the artifacts of job {job.name} are past their retention, and have been deleted")
    has_any = Q(started_at__isnull=False) | Q(artifacts__files__gt=0)
    return job.pods.filter(has_any).select_related("artifacts")


def summary_of(pod: Pod) -> Summary:
    basics, row = (pod.id, pod.task, pod.index, pod.attempt), getattr(pod, "artifacts", None)
    if row:
        state = State.COLLECTED if row.is_final else State.COLLECTING
        return Summary(*basics, state, row.files, row.size, row.problem, row.has_loss)
    if not (pod.gone or pod.finished_at or pod.dismissal or pod.phase != PodPhase.RUNNING):
        return Summary(*basics, State.RUNNING)
    # A pod that has gone gets its row a moment later, unless the leader is killed in that moment.
    long_ago = timezone.now() - timedelta(seconds=settings.ARTIFACT_SECONDS)
    if pod.gone and (pod.finished_at or pod.placed_at) < long_ago:
        return Summary(*basics, State.COLLECTED, problem=LOST, has_loss=True)
    return Summary(*basics, State.COLLECTING)


def entries_of(pod: Pod, path: str = "") -> list[Entry]:
    """With a path, only that file or that folder and what it holds."""
    row, path = getattr(pod, "artifacts", None), path.strip("/")
    entries = []
    if row and row.key:
        with _open(f"{row.key}.json") as file:
            for (name, kind, *rest), offset in json.load(file):
                if not path or name == path or name.startswith(f"{path}/"):
                    entries.append(Entry(Member(name, Kind(kind), *rest), offset))
    if path and not entries:
        raise NotFound(f"pod {pod.task}-{pod.index} has no artifact {path}")
    return entries


def read_archive(pod: Pod, path: str = "") -> tuple[int, Iterator[bytes]]:
    """The length and the chunks of an uncompressed tar archive."""
    entries = entries_of(pod, path)
    file = _open(f"{pod.artifacts.key}.data") if entries else BytesIO()

    def chunks() -> Iterator[bytes]:
        with file:
            for member, offset in entries:
                yield member.header()
                file.seek(offset)
                yield from exactly(file, member.size)
                yield member.padding()
        yield END

    length = sum(len(each.header()) + each.size + len(each.padding()) for each, _ in entries)
    return length + len(END), _joined(chunks())


def read_file(pod: Pod, path: str) -> tuple[int, Iterator[bytes]]:
    found = [each for each in entries_of(pod, path) if each.member.name == path.strip("/")]
    if not found or found[0].member.kind is not Kind.FILE:
        raise NotFound(f"the artifact {path} is not a file")
    (member, offset), file = found[0], _open(f"{pod.artifacts.key}.data")

    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(offset)
            yield from exactly(file, member.size)

    return member.size, chunks()


def as_text(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="replace").decode().replace("\0", "")


def _joined(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The server changes threads for each chunk, which costs more than a small file does."""
    piece = bytearray()
    for chunk in chunks:
        piece += chunk
        if len(piece) >= CHUNK:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


def _open(name: str) -> IO[bytes]:
    try:
        return storage.read(name)
    except OSError as error:
        raise Unavailable(f"the artifacts cannot be read from the storage: {error.strerror}") from None


def _save(row: Artifacts, is_final: bool) -> None:
    row.is_final = is_final
    row.save()
    # In a gang, often only the first pod writes results.
    is_notable = row.has_loss or (row.problem and row.pod.index == 0)
    if is_final and is_notable and row.pod.started_at:
        message = f"pod {row.pod.task}-{row.pod.index}, attempt {row.pod.attempt}: {row.problem}"
        JobEvent.objects.create(job_id=row.job_id, at=timezone.now(), type=NOT_KEPT, message=message)


def _folder(job_id: UUID) -> str:
    return f"{storage.ARTIFACT_FOLDER}/{job_id}"
