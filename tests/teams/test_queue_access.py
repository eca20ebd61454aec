"""What a submitter writes keeps nothing from another queue, and reads nothing of another user's."""

import pytest

from batchyard.jobs.models import Job
from tests.support.flows import end_job
from tests.support.manifests import container, cronjob, flow, job, priority_class, queue, step, template

SSH = {"spec": {"plugins": {"ssh": [], "svc": []}}}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture(autouse=True)
def trusted_submitters(settings):
    """In place of the suite's own, which lifts the local back end's rule."""
    settings.CLUSTER = "kubernetes"


def refused(api, manifest, status=403):
    answer = api.send("POST", "apply/", manifest)
    assert answer.status == status, answer.content
    return answer.json["detail"]


def volume(**source):
    return {"pod": {"volumes": [{"name": "it", **source}]}}


def ways_to_read_secret(name):
    key = {"name": name, "key": "k", "optional": True}
    return [
        volume(secret={"secretName": name}),
        volume(projected={"sources": [{"secret": {"name": name}}]}),
        volume(csi={"driver": "d", "nodePublishSecretRef": {"name": name}}),
        volume(azureFile={"secretName": name, "shareName": "s"}),
        volume(cephfs={"monitors": ["m"], "secretRef": {"name": name}}),
        {"env": [{"name": "A", "valueFrom": {"secretKeyRef": key}}]},
        {"envFrom": [{"secretRef": {"name": name}}]},
        {"pod": {"initContainers": [container(name="init", envFrom=[{"secretRef": {"name": name}}])]}},
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"pod": {"priorityClassName": "system-node-critical"}},
        {"pod": {"priorityClassName": "system-cluster-critical"}},
        {"namespace": "kube-system"},
        {"spec": {"priorityClassName": "huge"}},
        {"spec": {"priorityClassName": "system-node-critical"}},
    ],
)
def test_a_job_that_could_never_be_evicted_needs_a_privilege(api, alice, fields):
    api.apply(priority_class("huge", 2_000_000_000), priority_class("system-node-critical", 5))
    api.allow(namespaces=["*"])
    assert refused(alice, job(**fields)).endswith("access.allow to hold criticalPriority")
    api.allow(allow=["criticalPriority"])
    alice.submit(job(**fields))


def test_a_job_cannot_be_made_critical_later(api, alice):
    api.apply(priority_class("huge", 2_000_000_000))
    alice.command(alice.submit(job()), "priority", 403, priorityClassName="huge")


@pytest.mark.parametrize(
    "fields",
    [
        {"pod": {"terminationGracePeriodSeconds": 601}},
        {"livenessProbe": {"exec": {"command": ["false"]}, "terminationGracePeriodSeconds": 601}},
    ],
)
def test_a_grace_period_has_a_limit_that_a_site_admin_can_raise(api, alice, fields):
    alice.submit(job("within", pod={"terminationGracePeriodSeconds": 600}))
    detail = refused(alice, job(**fields))
    assert "terminationGracePeriodSeconds: queue default does not allow a grace period above 600 s" in detail
    api.allow(maxGracePeriod="1h")
    alice.submit(job(**fields))


def test_only_site_admins_run_local_processes_unless_the_queue_allows_it(api, alice, settings):
    settings.CLUSTER = "local"
    for manifest in (job(), flow(step("a")), cronjob("@daily")):
        assert refused(alice, manifest).endswith("access.allow to hold localProcesses")
        api.apply(manifest)
    [hers] = alice.apply(template())
    assert alice.send("POST", f"templates/{hers}/submit/").status == 403

    api.allow(allow=["localProcesses"])
    alice.command(job_id := alice.submit(job("hers")), "suspend")
    api.allow(allow=[])
    api.command(job_id, "resume", 403)  # the commands are still hers


@pytest.mark.parametrize("fields", ways_to_read_secret("wandb"))
def test_in_the_shared_namespace_a_job_reads_only_listed_secrets(api, alice, fields):
    api.allow(namespaces=["default", "ml"], secrets=["other"])
    assert "does not allow the Secret wandb" in refused(alice, job(**fields))
    alice.submit(job(namespace="ml", **fields))
    api.allow(secrets=["wandb"])
    alice.submit(job(**fields))


def test_an_unlisted_pull_secret_is_left_out_with_a_warning(api, alice):
    api.allow(secrets=["ours"])
    pulling = job(pod={"imagePullSecrets": [{"name": "theirs"}, {"name": "ours"}]})
    answer = alice.ok("POST", "jobs/", pulling, 201)
    assert answer["manifest"]["spec"]["tasks"][0]["template"]["spec"]["imagePullSecrets"] == [
        {"name": "ours"}
    ]
    [warning] = answer["warnings"]
    assert "imagePullSecrets: is left out, since queue default does not allow the Secret theirs" in warning
    assert alice.ok("POST", "apply/", pulling)["results"][0]["action"] == "unchanged"


@pytest.mark.parametrize(
    "fields",
    [
        *ways_to_read_secret("mpi-ssh"),
        {"pod": {"imagePullSecrets": [{"name": "mpi-ssh"}]}},
        volume(configMap={"name": "mpi-svc"}),
        {"envFrom": [{"configMapRef": {"name": "mpi-svc"}}]},
    ],
)
def test_a_plugins_objects_are_for_their_owners_jobs_only(api, alice, bob, fields):
    api.allow(secrets=["*"])
    alice.submit(job("mpi", **SSH))
    for other in (bob, api):
        assert "belongs to another user's job" in refused(other, job(**fields))
    assert bob.send("POST", "jobs/check/", job(**fields)).status == 403
    alice.submit(job(**fields))


def test_naming_a_secret_before_it_is_made_does_not_get_it(api, alice, bob):
    api.allow(secrets=["*"])
    waiting = bob.submit(job(**volume(secret={"secretName": "mpi-ssh", "optional": True})))
    assert "another user's job uses a Secret named mpi-ssh" in refused(alice, job("mpi", **SSH), 409)
    alice.submit(job("other", **SSH))
    bob.cancel(waiting)
    alice.submit(job("mpi", **SSH))


def test_a_secret_that_only_looks_like_a_jobs_can_be_shared(api, alice, bob):
    api.allow(secrets=["git-ssh"])
    alice.submit(job("git"))
    for number, user in enumerate((alice, bob)):
        user.submit(job(f"job-{number}", **volume(secret={"secretName": "git-ssh"})))
    assert Job.objects.count() == 3


def test_a_jobs_claims_are_for_their_owners_jobs_only_also_after_it_has_ended(alice, bob):
    job_id = alice.submit(job("train", spec={"volumes": [{"mountPath": "/out", "volumeClaim": CLAIM}]}))
    end_job(job_id)
    name = f"train-pvc-{job_id[-10:]}00"
    copy = CLAIM | {"dataSource": {"kind": "PersistentVolumeClaim", "name": name}}
    ways = [
        {"spec": {"volumes": [{"mountPath": "/in", "volumeClaimName": name}]}},
        {"spec": {"volumes": [{"mountPath": "/in", "volumeClaim": copy}]}},
        volume(persistentVolumeClaim={"claimName": name}),
        volume(ephemeral={"volumeClaimTemplate": {"spec": copy}}),
        volume(persistentVolumeClaim={"claimName": f"train-worker-0-{job_id[-10:]}-1-scratch"}),
    ]
    for number, fields in enumerate(ways):
        assert "belongs to another user's job" in refused(bob, job(**fields))
        alice.submit(job(f"job-{number}", **fields))


def test_a_job_that_names_no_namespace_gets_its_queues_only_one(api):
    [first] = api.apply(queue("ml", access={"namespaces": ["research"]}), job("first", queue="ml"))
    second = api.submit(job("second", queue="ml"), **{"Idempotency-Key": "K"})
    assert {api.job(each)["namespace"] for each in (first, second)} == {"research"}
    assert api.submit(job("second", queue="ml"), **{"Idempotency-Key": "K"}) == second
    assert api.apply(job("first", queue="ml"), job("second", queue="ml")) == [first, second]
    assert (
        "in namespace research is named first"
        in api.send("POST", "jobs/", job("first", queue="ml")).refusal[1]
    )
    assert "does not allow the namespace default" in refused(api, job(queue="ml", namespace="default"))


def test_a_clone_of_anothers_job_goes_only_where_its_author_may_submit(api, alice):
    api.apply(queue("closed"))
    hers = alice.submit(job())
    assert (
        "was written by alice, who could not submit"
        in api.command(hers, "clone", 403, queue="closed")["detail"]
    )
    assert api.command(hers, "clone", 201)["owner"] == "admin"
