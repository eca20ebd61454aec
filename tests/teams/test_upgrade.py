from django.core.management import call_command

from batchyard.queues.models import Queue
from tests.support.manifests import job, queue


def test_queues_from_before_roles_keep_their_users_and_namespaces(transactional_db, api, alice):
    used = {"queue": "team", "namespace": "ml", "pod": {"serviceAccountName": "trainer"}}
    api.apply(queue("team", access={"namespaces": ["*"], "serviceAccounts": ["*"]}), job("old", **used))
    row = Queue.objects.get(name="team")
    del row.manifest["spec"]["access"]
    row.save()
    call_command("migrate", "queues", "0002", fake=True, verbosity=0)
    call_command("migrate", "queues", "0003", verbosity=0)
    call_command("migrate", fake=True, verbosity=0)
    alice.submit(job("new", **used))
    assert alice.send("POST", "jobs/", job(queue="team", namespace="kube-system")).status == 403
    assert [each["name"] for each in alice.get("jobs/")["results"]] == ["new"]
