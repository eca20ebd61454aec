"""With Kubernetes' own volume controllers and a kubelet."""

import pytest

from tests.support.manifests import job
from tests.support.storage import HOST, claim_spec, collection_of, ephemeral, storage_class, using, volume

pytestmark = pytest.mark.kubelet


def test_a_gang_shares_its_own_claim_and_each_pod_has_an_ephemeral_volume(kube, control, api, tmp_path):
    manifests = [storage_class(provisioner=None)]
    for name, size in (("scratch-1", 1), ("scratch-2", 1), ("shared", 5)):
        (folder := tmp_path / name).mkdir()
        manifests.append(
            volume(name, size=size, on={HOST: ["node-0"]}, driver=None, local={"path": str(folder)})
        )
    for each in manifests:
        kube.create(collection_of(each), each)
    control.on_cluster(kube.config)
    manifest = job(
        script="touch /shared/$HOSTNAME /scratch/$HOSTNAME",
        replicas=2,
        pod=using(ephemeral()),
        volumeMounts=[{"name": "v0", "mountPath": "/scratch"}],
        spec={"volumes": [{"mountPath": "/shared", "volumeClaim": claim_spec(size=5)}]},
    )
    api.reaches(api.submit(manifest), "Completed", seconds=120)
    files = [len(list((tmp_path / name).iterdir())) for name in ("scratch-1", "scratch-2", "shared")]
    assert files == [1, 1, 2]
