"""Stores code snapshots, says who may use them, and removes those that nothing needs.

Knowing a digest gives no right to the code. A user has one by sending it, or by managing a job that runs it.
"""

import gzip
import hashlib
import heapq
import json
from collections.abc import Collection
from datetime import timedelta
from pkgutil import resolve_name
from tempfile import TemporaryFile
from typing import IO

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from batchyard.accounts.audit import AuditedChange, audit
from batchyard.accounts.models import User
from batchyard.core.bulk import chunks
from batchyard.core.errors import Conflict, Forbidden, TooLarge, Unavailable
from batchyard.core.ids import id_at, new_id
from batchyard.jobs.admission.files import DIGEST
from batchyard.jobs.files import storage
from batchyard.jobs.models import Job, Snapshot, Upload
from batchyard.jobs.spec import JobManifest, JobSpec
from batchyard.manifests.kinds import Admitted
from batchyard.manifests.registry import MANIFEST_KINDS
from batchyard.queues.permissions import Permissions, Role
from batchyard_client.archives import CHUNK, BadArchive, Kind, Member, Readable, read_members
from batchyard_client.code import LARGEST_SHOWN, too_much_code
from batchyard_client.wording import byte_size

MAX_FILES = 50_000
_UNUSED = timedelta(days=1)
_IN_USE = timedelta(hours=1)  # between sending a snapshot and submitting its job, nothing else keeps it
_NOTED_EVERY = timedelta(minutes=10)  # so that a sweep's jobs do not all write one row
_LEAST_CHARGE = 2**20  # of a snapshot against its user's quota, which so bounds their number too
_NAME_BYTES = 16 * 2**20  # of all the names in one archive
_TEMPLATES = "batchyard_jobflow.stored:all_templates"  # a layer above this one


def largest_archive() -> int:
    """Headers and data that does not compress make an archive a little larger than its files."""
    return settings.CODE_CAP_BYTES + settings.CODE_CAP_BYTES // 50 + 8 * 2**20


def archive_too_large() -> TooLarge:
    return TooLarge(f"the archive holds more than the limit of {byte_size(settings.CODE_CAP_BYTES)} of code")


def store_code(user: User, body: Readable, name: str) -> Upload:
    """Takes a tar archive in gzip. Sending one again changes nothing, unless the storage has lost it."""
    permissions = Permissions(user)
    if not any(map(permissions.may_submit, permissions.known_queues())):
        raise Forbidden(f"{user.username} is a submitter of no queue, and so cannot send code")
    try:
        with TemporaryFile() as file:
            digest = _receive(body, file)
            facts = {"archive_size": file.tell(), **_inspect(file)}
            _make_room(user, digest, facts["archive_size"])
            known, key = _in_use(digest), f"{storage.CODE_FOLDER}/{new_id().hex}.tar.gz"
            if known and storage.exists(known.key):
                return _record(user, name, digest, facts, known.key)
            storage.save(key, file)
    except OSError as error:
        raise Unavailable(f"the code could not be stored: {error.strerror or error}") from None
    return _record(user, name, digest, facts, key)


def usable_snapshot(permissions: Permissions, digest: str) -> Snapshot | None:
    """None both if there is none and if it is another user's. Asking keeps it for a while."""
    user = permissions.user
    if not user.is_superuser and not Upload.objects.filter(user=user, snapshot=digest).exists():
        jobs = Job.objects.filter(references__target=reference_to(digest), deleted_at=None)
        administered = permissions.rows_of(jobs, permissions.queues(Role.ADMIN))
        if not (jobs.filter(owner=user) | jobs.filter(administered)).exists():
            return None
    return _in_use(digest)


def check_code(permissions: Permissions, job: Admitted[JobManifest]) -> None:
    if (code := job.manifest["spec"].get("code")) and not usable_snapshot(permissions, code["digest"]):
        message = (
            f"{permissions.user.username} has no such code: it is another user's, or was never sent, or is "
            "past its retention. Send the folder with --code"
        )
        raise Forbidden(job.origin["spec"]["code"].problem(message))


def reference_to(digest: str) -> str:
    return f"/Code/{digest}"


def code_references(spec: JobSpec) -> list[str]:
    return [reference_to(spec["code"]["digest"])] if "code" in spec else []


def remove_unused_code() -> None:
    """A snapshot stays for as long as the logs of a job that has it, or while a manifest names it."""
    cutoff = timezone.now() - _UNUSED
    old = Snapshot.objects.filter(used_at__lt=cutoff)
    unneeded = _unneeded(list(old.values_list("digest", flat=True)), Job.objects.filter(logs_expired=False))
    for digests in chunks(unneeded, 500):
        _remove(old.filter(digest__in=digests))
    newest = f"{storage.CODE_FOLDER}/{id_at(cutoff).hex}"
    files = {name for name in storage.names_in(storage.CODE_FOLDER) if name < newest}
    storage.delete(*files.difference(Snapshot.objects.values_list("key", flat=True)))


def _receive(body: Readable, file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := body.read(CHUNK):
        digest.update(chunk)
        file.write(chunk)
        if file.tell() > largest_archive():
            raise archive_too_large()
    return f"sha256:{digest.hexdigest()}"


def _inspect(file: IO[bytes]) -> dict[str, int]:
    """Refuses what a pod could not unpack within its folder. It reads no further than the limits."""
    kinds, size, name_bytes = {"": Kind.FOLDER}, 0, 0
    largest: list[tuple[int, str]] = []
    count = files = 0
    file.seek(0)
    try:
        for member, _ in read_members(gzip.GzipFile(fileobj=file)):
            name_bytes += _check_member(member, kinds)
            count, files, size = count + 1, files + (member.kind is not Kind.FOLDER), size + member.size
            largest = heapq.nlargest(LARGEST_SHOWN, [*largest, (member.size, member.name)])
            if size > settings.CODE_CAP_BYTES:
                raise too_much_code(
                    "the archive", f"at least {byte_size(size)}", settings.CODE_CAP_BYTES, largest
                )
            if max(count, len(kinds) - 1) > MAX_FILES or name_bytes > _NAME_BYTES:
                raise TooLarge(f"the archive is over the limit of {MAX_FILES:,} files and folders")
    except gzip.BadGzipFile:
        raise BadArchive("the code must be a whole tar archive, compressed with gzip") from None
    return {"size": size, "files": files}


def _check_member(member: Member, kinds: dict[str, Kind]) -> int:
    """Adds the member and its folders to `kinds`, and returns the length of the names that it has added."""
    name, added = member.name, len(member.name) + len(member.target)
    if member.kind is Kind.OTHER:
        raise BadArchive(f"{name!r} is a device or a pipe, which code cannot hold")
    if member.kind is Kind.HARD_LINK and kinds.get(member.target) is not Kind.FILE:
        raise BadArchive(f"{name!r} is a hard link to no earlier file of the archive")
    if name in kinds and (kinds[name], member.kind) != (Kind.FOLDER, Kind.FOLDER):
        raise BadArchive(f"{name!r} is in the archive twice")
    kinds[name] = member.kind
    while (name := name.rpartition("/")[0]) not in kinds:
        kinds[name], added = Kind.FOLDER, added + len(name)
    if kinds[name] is not Kind.FOLDER:
        raise BadArchive(f"{member.name!r} is inside {name!r}, which is a {kinds[name]}")
    return added


def _in_use(digest: str) -> Snapshot | None:
    """A removal checks `used_at` under the row's lock, so what this returns is not removed soon."""
    rows, now = Snapshot.objects.filter(digest=digest), timezone.now()
    if (found := rows.first()) and found.used_at < now - _NOTED_EVERY and not rows.update(used_at=now):
        return None
    return found


@transaction.atomic
def _record(user: User, name: str, digest: str, facts: dict[str, int], key: str) -> Upload:
    """Of two first uploads at once, the file of one is left over, and is removed as unused."""
    now = timezone.now()
    snapshot, _ = Snapshot.objects.update_or_create(
        digest=digest, defaults={**facts, "key": key, "used_at": now}
    )
    upload, is_new = Upload.objects.update_or_create(
        user=user, snapshot=snapshot, defaults={"name": name, "sent_at": now}
    )
    if is_new:
        audit(user.username, AuditedChange("create", "Code", digest[:63], "", None, {"name": name, **facts}))
    return upload


def _make_room(user: User, digest: str, size: int) -> None:
    """Gives up the user's least recently used snapshots, of those that only finished jobs have."""
    own = Snapshot.objects.filter(upload__user=user).exclude(digest=digest).order_by("used_at")
    charges = {key: max(each, _LEAST_CHARGE) for key, each in own.values_list("digest", "archive_size")}
    excess = sum(charges.values()) + max(size, _LEAST_CHARGE) - settings.CODE_QUOTA_BYTES
    if excess <= 0:
        return
    idle, freed = own.filter(used_at__lt=timezone.now() - _IN_USE), []
    for each in _unneeded(list(idle.values_list("digest", flat=True)), Job.objects.unfinished()):
        if excess > 0:
            freed.append(each)
            excess -= charges.get(each, 0)
    if excess > 0:
        raise Conflict(
            f"{user.username}'s code would take more than the {byte_size(settings.CODE_QUOTA_BYTES)} that "
            "one user may store. All of it is less than an hour old, or is needed by unfinished jobs, flows, "
            "templates or schedules"
        )
    for digests in chunks(freed, 500):
        Upload.objects.filter(user=user, snapshot__in=idle.filter(digest__in=digests)).delete()
        is_sent = Exists(Upload.objects.filter(snapshot=OuterRef("pk")))
        _remove(Snapshot.objects.filter(~is_sent, digest__in=digests))


def _unneeded(digests: Collection[str], jobs: QuerySet[Job]) -> list[str]:
    """Those of the digests that none of the jobs has, and that no flow, template or schedule names."""

    def is_used(digest: str) -> bool:
        return jobs.filter(references__target=reference_to(digest)).exists()

    if not (unused := [each for each in digests if not is_used(each)]):
        return []
    readers = [kind.future_jobs for kind in MANIFEST_KINDS.values() if kind.future_jobs]
    manifests = (each for reader in (*readers, _TEMPLATES) for each in resolve_name(reader)())
    named = {digest for each in manifests for digest in DIGEST.findall(json.dumps(each))}
    return [each for each in unused if each not in named]


def _remove(snapshots: QuerySet[Snapshot]) -> None:
    with transaction.atomic():
        keys = dict(snapshots.select_for_update().values_list("digest", "key"))
        Snapshot.objects.filter(digest__in=keys).delete()
    storage.delete(*keys.values())
