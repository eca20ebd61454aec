"""kubectl, a real kubelet and a real garbage collector."""

import pytest

from tests.support.manifests import flow, job, queue, step, template
from tests.support.objects import kubectl
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubelet


def test_kubectl_applies_waits_for_and_deletes_jobs_and_flows(objects, kube, control, flow_worker, api):
    control.on_cluster(kube.config)
    folder = [
        job("hello", "echo hello from a gang", queue="team", replicas=2),
        job("fails", "exit 3"),
        job("endless", "sleep 600", pod={"terminationGracePeriodSeconds": 0}),
        flow(step("first", template="stage"), step("second", "first"), queue="team"),
        template(),
        queue("team", access={"namespaces": ["default"]}),
    ]
    kubectl("apply", "--filename", "-", manifests=folder)
    kubectl("wait", "--for=condition=Completed", "--timeout=100s", "byjob/hello", "byflow/flow")
    kubectl("wait", "--for=condition=Failed", "byjob/fails")
    kubectl("wait", "--for=jsonpath={.status.state.phase}=Running", "byjob/endless")
    assert "code 3" in kubectl("describe", "byjob/fails").stdout
    hello, endless = (
        kubectl("get", "byjob", name, "--output=jsonpath={.status.id}").stdout
        for name in ("hello", "endless")
    )

    kubectl("delete", "--cascade=foreground", "--filename", "-", manifests=folder)
    api.reaches(endless, "Terminated")
    eventually(lambda: not kube.live_pods(endless))
    assert api.job(hello)["phase"] == "Completed"
    api.prints(hello, "hello from a gang")
