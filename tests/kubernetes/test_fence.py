"""A leader that loses its lease while a write is on its way out does not send it."""

import asyncio
import os
import threading

import pytest

from batchyard.cluster.interface import ClusterError, PodRef
from batchyard.cluster.kubernetes.backend import KubernetesCluster
from batchyard.core.io_loop import IoLoop

pytestmark = pytest.mark.apiserver


def pod(name):
    spec = {"containers": [{"name": "main", "image": "busybox"}]}
    return {"metadata": {"name": name, "namespace": "default"}, "spec": spec}


@pytest.mark.parametrize("is_connected", [False, True])
def test_a_write_that_has_begun_is_not_sent_once_the_lease_is_in_doubt(kube, is_connected):
    leads, loop = threading.Event(), IoLoop()
    cluster = KubernetesCluster(os.environ["KUBECONFIG"], leads.is_set)

    async def lose_and_regain():
        leads.set()
        await (cluster.dry_run_pod(pod("any")) if is_connected else cluster.resource_quotas("default"))
        creation = asyncio.create_task(cluster.create_pod(pod("late")))
        if not is_connected:
            await asyncio.sleep(0)  # it gets as far as connecting
        leads.clear()
        with pytest.raises(ClusterError) as refusal:
            await creation
        with pytest.raises(ClusterError) as reading:
            await cluster.get_pod(PodRef("default", "late"))
        leads.set()
        await cluster.create_pod(pod("in-time"))
        await cluster.close()
        return refusal.value.is_transient, reading.value.status

    assert loop.submit(lose_and_regain()).result() == (True, 404)
    loop.close()
    assert [each["metadata"]["name"] for each in kube.pods()] == ["in-time"]
