"""A job's own ConfigMap, under a real kubelet."""

import pytest

from tests.support.manifests import config_map, job
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubelet

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def test_a_job_reads_its_own_through_a_retry_and_leaves_the_namespaces_alone(kube, control, api):
    kube.create(CONFIG_MAPS, config_map(rate="theirs"))
    control.on_cluster(kube.config)
    named = {"name": "settings"}
    volumes = [
        {"name": "a", "configMap": named},
        {"name": "b", "projected": {"sources": [{"configMap": named}]}},
    ]
    reading = job(
        script="echo $(cat /a/rate) $(cat /a/bytes) $(cat /b/rate) $rate $ONE; exit 1",
        spec={"maxRetry": 1, "policies": [{"event": "PodFailed", "action": "RestartJob"}]},
        pod={"volumes": volumes},
        volumeMounts=[{"name": each, "mountPath": f"/{each}"} for each in "ab"],
        envFrom=[{"configMapRef": named}],
        env=[{"name": "ONE", "valueFrom": {"configMapKeyRef": named | {"key": "rate"}}}],
    )
    [job_id] = api.apply(config_map(rate="ours") | {"binaryData": {"bytes": "aGk="}}, reading)
    assert api.reaches(job_id, "Failed")["retries"] == 1
    assert api.prints(job_id, "ours") == "ours hi ours ours ours\n"
    eventually(lambda: not kube.ours(CONFIG_MAPS))
    assert kube.call("GET", f"{CONFIG_MAPS}/settings")["data"] == {"rate": "theirs"}
