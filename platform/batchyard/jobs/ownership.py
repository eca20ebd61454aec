"""What Batchyard makes for a job is for that owner's jobs only, whichever of two jobs comes first.

A plugin's Secret or ConfigMap is named after its job, so a job could name it ahead of time and be given it
later. Such references are therefore stored. The name of a claim, or of a ConfigMap that was sent with
a job, holds the job's id, which nobody can foresee.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from uuid import UUID
from zlib import crc32

from django.db import connection
from django.db.models import Exists, OuterRef, Q, QuerySet

from batchyard.core.bulk import chunks
from batchyard.core.errors import Conflict
from batchyard.jobs.access import Objection, forbid
from batchyard.jobs.admission.references import CLAIM, CONFIG_MAP, SECRET, Named, references_in
from batchyard.jobs.models import Job, Pod, Reference
from batchyard.jobs.pods.config_maps import ID_IN_NAME
from batchyard.jobs.spec import (
    JobManifest,
)
from batchyard.jobs.state import PodPhase
from batchyard.manifests.kinds import Admitted

_PLUGIN_BY_KIND = {SECRET: "ssh", CONFIG_MAP: "svc"}  # each makes an object named JOB-PLUGIN
_PART_OF_AN_ID = re.compile(r"-[0-9a-f]{10}")
_LOCKS = 0x6279_6E73  # any number that other users of the database are unlikely to pick


def check_ownership(
    owner_id: int, jobs: Mapping[UUID, Admitted[JobManifest]]
) -> list[tuple[UUID, str, bool]]:
    """Call it in the transaction that stores the jobs. Returns the `Reference` rows to store with them."""
    used = {key: [each for each in references_in(job.manifest) if _makers(each)] for key, job in jobs.items()}
    made = {target: job for job in jobs.values() for target in _made_for(job)}
    users = {_namespace(jobs[key]) for key, named in used.items() if named}
    _lock(exclusive=users, shared={_namespace(job) for job in made.values()} - users)
    for key, named in used.items():
        if named:
            check_references(owner_id, jobs[key])
    if made:
        _check_unclaimed(owner_id, made)
    return [
        (key, target, jobs[key].has_other_authors)
        for key, named in used.items()
        for target in {f"{_namespace(jobs[key])}/{kind}/{name}" for kind, name, _ in named if kind != CLAIM}
    ]


def check_references(owner_id: int, job: Admitted[JobManifest]) -> None:
    """Whether a job of this user could use what this one names. It stores and locks nothing."""
    if named := [each for each in references_in(job.manifest) if _makers(each)]:
        forbid(job, _objections(owner_id, _namespace(job), named))


def _namespace(job: Admitted[JobManifest]) -> str:
    return str(job.manifest["metadata"]["namespace"])


def _made_for(job: Admitted[JobManifest]) -> Iterator[str]:
    for kind, plugin in _PLUGIN_BY_KIND.items():
        if plugin in job.manifest["spec"]["plugins"]:
            yield f"{_namespace(job)}/{kind}/{job.name}-{plugin}"


def _makers(named: Named) -> list[str]:
    """The names of the jobs that the object could have been made for."""
    kind, name, _ = named
    if kind == CLAIM:  # JOB-pvc-ID, or an ephemeral volume's, which begins with its pod's name
        hyphens = re.finditer("-", name[:64]) if _PART_OF_AN_ID.search(name) else ()
        return [name[: each.start()] for each in hyphens]
    job, _hyphen, suffix = name.rpartition("-")
    jobs = [job] if suffix == _PLUGIN_BY_KIND[kind] else []
    if kind == CONFIG_MAP:
        jobs += [name[: each.start()] for each in ID_IN_NAME.finditer(name)]
    return [job for job in jobs if 0 < len(job) < 64]


def _is_made_for(named: Named, name: str, key: UUID, plugins: Collection[str]) -> bool:
    if named.kind != SECRET and f"-{key.hex[-10:]}" in named.name:
        return True
    plugin = _PLUGIN_BY_KIND.get(named.kind)
    return plugin in plugins and named.name == f"{name}-{plugin}"


def _objections(owner_id: int, namespace: str, used: list[Named]) -> Iterator[Objection]:
    may_have_objects = Q(finished_at=None) | ~Q(auxiliary="") | Exists(_pods_in_cluster("id"))
    others = Job.objects.filter(may_have_objects, namespace=namespace).exclude(owner_id=owner_id)
    found: dict[str, list[tuple[UUID, dict[str, object]]]] = {}
    for names in chunks({name for each in used for name in _makers(each)}, 900):
        for name, key, plugins in others.filter(name__in=names).values_list("name", "id", "spec__plugins"):
            found.setdefault(name, []).append((key, plugins))
    stems = [each.name[:-2] for each in used if each.kind == CLAIM]
    successors = others.exclude(claim_stem="").values_list("claim_stem", flat=True)
    taken_over = {stem for some in chunks(stems, 900) for stem in successors.filter(claim_stem__in=some)}
    for each in used:
        if each.name[:-2] in taken_over or any(
            _is_made_for(each, name, key, plugins)
            for name in _makers(each)
            for key, plugins in found.get(name, ())
        ):
            yield each.place, f"{each.kind} {each.name} belongs to another user's job"


def _check_unclaimed(owner_id: int, made: Mapping[str, Admitted[JobManifest]]) -> None:
    running = _pods_in_cluster("job_id").exclude(phase__in=[PodPhase.SUCCEEDED, PodPhase.FAILED])
    others = Reference.objects.filter(Q(job__finished_at=None) | Exists(running))
    others = others.exclude(job__owner=owner_id, has_other_authors=False)
    for targets in chunks(made, 900):
        for target in others.filter(target__in=targets).values_list("target", flat=True)[:1]:
            _, kind, name = target.split("/")
            message = (
                f"another user's job uses a {kind} named {name}, as this job's would be; use another name"
            )
            raise Conflict(made[target].origin["metadata"]["name"].problem(message))


def _pods_in_cluster(job: str) -> QuerySet[Pod]:
    return Pod.objects.filter(job=OuterRef(job), gone=False)


def _lock(exclusive: set[str], shared: set[str]) -> None:
    """Locks namespaces, so that a job that creates an object and one that uses it cannot miss each other."""
    if connection.vendor == "postgresql":
        for namespace in sorted(exclusive | shared):
            function = "pg_advisory_xact_lock" + "_shared" * (namespace in shared)
            with connection.cursor() as cursor:
                cursor.execute(f"SELECT {function}(%s, %s)", [_LOCKS, crc32(namespace.encode()) >> 1])
