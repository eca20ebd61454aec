import pytest

from batchyard.core.errors import Invalid
from batchyard.manifests.field import Field
from batchyard.manifests.kinds import admit, warnings_of
from tests.support.manifests import GPU, container, job


def annotated(notes, **fields):
    manifest = job(**fields)
    manifest["spec"]["tasks"][0]["template"]["metadata"] = {"annotations": notes}
    return manifest


def limits_of(manifest):
    admitted = admit(Field(manifest)).manifest
    assert admit(Field(admitted)).manifest == admitted
    return [
        each.get("resources", {}).get("limits")
        for each in admitted["spec"]["tasks"][0]["template"]["spec"]["containers"]
    ]


def test_every_form_of_a_share_becomes_a_limit():
    assert (
        limits_of(job(gpu=0.5))
        == limits_of(job(gpu="500m"))
        == limits_of(annotated({"gpu-fraction": ".50"}))
        == [{GPU: "0.5"}]
    )
    two = {"containers": [container(), container(name="model")]}
    notes = {"gpu-memory": "2048", "gpu-fraction-container-name": "model"}
    assert limits_of(annotated(notes, pod=two))[1] == {"batchyard.io/gpu-memory": "2Gi"}


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (job(gpu=1.5), "a share never spans two GPUs"),
        (job(gpu=0.0005), "a multiple of 0.001"),
        (job(resources={"limits": {"amd.com/gpu": 0.5}}), f"only {GPU} can be shared"),
        (job(resources={"limits": {"batchyard.io/gpu-memory": 8000}}), "add a unit"),
        (
            job(pod={"containers": [container(gpu=0.5), container(name="b", gpu=1)]}),
            "nothing else in the pod",
        ),
        (annotated({"gpu-fraction": "1"}), "above 0 and below 1"),
        (annotated({"gpu-fraction": "half"}), "is not a quantity"),
        (annotated({"gpu-memory": "2Gi"}), "a whole number of MiB"),
        (annotated({"gpu-fraction": "0.5", "gpu-memory": "1"}), "together with gpu-fraction"),
        (annotated({"gpu-fraction": "0.5", "gpu-fraction-num-devices": "2"}), "never spans two"),
        (annotated({"gpu-fraction": "0.5"}, gpu=1), "whose containers ask for GPUs"),
        (job(pod={"resourceClaims": [{"name": "gpu"}]}), "needs either resourceClaimName"),
        (job(resources={"claims": [{"name": "gpu"}]}), "the pod has no claim 'gpu'"),
    ],
)
def test_a_faulty_request_is_refused_with_its_cause(manifest, words):
    with pytest.raises(Invalid, match=words):
        admit(Field(manifest))


def test_naming_gpus_in_the_environment_earns_a_warning():
    [warning] = warnings_of([admit(Field(job(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])))])
    assert "is left out" in warning.message


@pytest.mark.parametrize(
    ("prefix", "key"), [(None, "NVIDIA_VISIBLE_DEVICES"), ("NVIDIA_", "VISIBLE_DEVICES")]
)
def test_a_jobs_own_config_map_cannot_name_gpus(prefix, key):
    def importing(prefix, value):
        spec = {"configMaps": [{"name": "env", "data": {key: value}}]}
        return Field(job(gpu=1, spec=spec, envFrom=[{"prefix": prefix, "configMapRef": {"name": "env"}}]))

    with pytest.raises(Invalid, match=f"envFrom.0.: would set NVIDIA_VISIBLE_DEVICES, from the key {key}"):
        admit(importing(prefix, "all"))
    for harmless in (importing(prefix, "none"), importing("MY_", "all")):
        assert admit(harmless).manifest["spec"]["configMaps"]
