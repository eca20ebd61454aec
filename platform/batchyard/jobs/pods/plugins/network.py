"""The plugins env, svc and ssh: a pod's identity, and how it reaches the job's other pods."""

from batchyard.cluster.interface import Object
from batchyard.cluster.labels import JOB_ID_LABEL, SSH_KEYS_ANNOTATION
from batchyard.jobs.pods.plugins.base import Flags, JobPlugin, PodDraft, Site

_SSH_FOLDER = "/root/.ssh"


def selector(site: Site) -> dict[str, str]:
    """Selects the job's pods. The id rules out those of an earlier job of the same name."""
    job = site.job
    return {
        "volcano.sh/job-name": job.name,
        "volcano.sh/job-namespace": job.namespace,
        JOB_ID_LABEL: str(job.id),
    }


def _index_variables(pod: PodDraft, flags: Flags) -> None:
    pod.set_variables(dict.fromkeys(("VK_TASK_INDEX", "VC_TASK_INDEX"), str(pod.replica)), with_init=True)


def _host_variables(site: Site) -> dict[str, str]:
    variables: dict[str, str] = {}
    for task in site.tasks():
        prefix = f"VC_{task.replace('-', '_').upper()}"
        variables |= {
            f"{prefix}_HOSTS": ",".join(site.addresses(task)),
            f"{prefix}_NUM": str(site.replicas(task)),
        }
    return variables


def _svc_pod(pod: PodDraft, flags: Flags) -> None:
    name = f"{pod.site.job.name}-svc"
    if pod.site.is_local:
        pod.set_variables(_host_variables(pod.site) if flags["inject-hosts-env"] else {}, with_init=True)
        return
    pod.mount({"name": "batchyard-svc", "configMap": {"name": name}}, "/etc/volcano")
    keys = [
        f"VC_{task.replace('-', '_').upper()}_{end}" for task in pod.site.tasks() for end in ("HOSTS", "NUM")
    ]
    for container in pod.containers(with_init=True) if flags["inject-hosts-env"] else ():
        container.setdefault("env", []).extend(
            {"name": key, "valueFrom": {"configMapKeyRef": {"name": name, "key": key}}} for key in keys
        )


def _svc_objects(site: Site, flags: Flags) -> list[Object]:
    name, pods = site.job.name, {"matchLabels": selector(site)}
    hosts = {f"{task.replace('-', '_')}.host": "\n".join(site.addresses(task)) for task in site.tasks()}
    service = {
        "clusterIP": "None",
        "selector": selector(site),
        "publishNotReadyAddresses": flags["publish-not-ready-addresses"],
    }
    policy = {"podSelector": pods, "ingress": [{"from": [{"podSelector": pods}]}], "policyTypes": ["Ingress"]}
    objects: list[Object] = [
        {"kind": "Service", "metadata": {"name": name}, "spec": service},
        {"kind": "ConfigMap", "metadata": {"name": f"{name}-svc"}, "data": hosts | _host_variables(site)},
        {"kind": "NetworkPolicy", "metadata": {"name": name}, "spec": policy},
    ]
    return objects[:2] if flags["disable-network-policy"] else objects


def _ssh_pod(pod: PodDraft, flags: Flags) -> None:
    if pod.site.is_local:
        return
    path = flags["ssh-key-file-path"]
    secret = {
        "secretName": f"{pod.site.job.name}-ssh",
        "items": [
            {"key": key, "path": f".ssh/{key}"}
            for key in ("id_rsa", "id_rsa.pub", "authorized_keys", "config")
        ],
        "defaultMode": 0o600 if path == _SSH_FOLDER else 0o644,  # another path is for a user who is not root
    }
    pod.mount({"name": "batchyard-ssh", "secret": secret}, path, subPath=".ssh")


def _ssh_objects(site: Site, flags: Flags) -> list[Object]:
    lines = ["StrictHostKeyChecking no", "UserKnownHostsFile /dev/null"]
    for task in site.tasks():
        for index, address in enumerate(site.addresses(task)):
            lines += [
                f"Host {site.host(task, index)}",
                f"  HostName {address}",
                f"  Port {flags['ssh-port']}",
            ]
    metadata: Object = {"name": f"{site.job.name}-ssh"}
    data = {"config": "\n".join(lines) + "\n"}
    if public := flags["ssh-public-key"]:
        data |= {"id_rsa": flags["ssh-private-key"], "id_rsa.pub": public, "authorized_keys": public}
    else:
        metadata["annotations"] = {SSH_KEYS_ANNOTATION: "generated"}
    return [{"kind": "Secret", "metadata": metadata, "stringData": data}]


ENV = JobPlugin({}, _index_variables)
SVC = JobPlugin(
    {"publish-not-ready-addresses": False, "disable-network-policy": False, "inject-hosts-env": True},
    _svc_pod,
    _svc_objects,
)
SSH = JobPlugin(
    {"ssh-key-file-path": _SSH_FOLDER, "ssh-private-key": "", "ssh-public-key": "", "ssh-port": 22},
    _ssh_pod,
    _ssh_objects,
)
