"""The containers that Batchyard adds to a pod for its code and artifacts, and what they run.

A pod may be unable to reach Batchyard, so the helpers only wait, and the leader runs commands in them. Plain
busybox can run every script here. The two sides signal to each other by files in the helpers' volume.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from batchyard.cluster.interface import Object
from batchyard.cluster.pod_spec import grace_seconds

CODE_HELPER = "batchyard-code"  # an init container, which ends once the working folder is there
ARTIFACT_HELPER = "batchyard-artifacts"  # a sidecar, which keeps the pod's volumes until they have been read
HELPERS = (CODE_HELPER, ARTIFACT_HELPER)
VOLUME, VOLUME_PATH = "batchyard-files", "/batchyard"
WORK = "work"  # the working folder, in that volume
LOCAL_MARKER = "code.done"  # beside a local pod's working folder, once the code is in that
POD_ROOT = "/pod"  # under this, the sidecar has the mounts of the pod's first container
CODE_WAIT_SECONDS = 900
GAVE_UP = 75  # the init container's exit code after that time, which is no fault of the job
LEAST_GRACE_SECONDS = 10

# A container's first process ignores a signal unless it has a handler.
AWAIT_CODE = f"""trap 'exit 1' TERM; n=0
until [ -e {WORK} ]; do
  [ $((n += 1)) -gt {CODE_WAIT_SECONDS * 10} ] && echo "the job's code did not arrive" && exit {GAVE_UP}
  sleep 0.1
done"""

# The kubelet signals a sidecar once the other containers have ended, and kills it after the grace period.
AWAIT_COLLECTION = """trap 'touch ended' TERM
until [ -e ended ]; do sleep 10 & wait $!; done
until [ -e collected ]; do sleep 0.1; done"""

# Takes the archive's length, and `shared` if the pod's containers may run as another user. The folder appears
# by one rename, so a cut or repeated delivery shows the pod no part of it.
UNPACK_CODE = f"""set -e -o pipefail; cd {VOLUME_PATH}; umask 022
new=$(mktemp -d new.XXXXXX); trap 'rm -rf "$new"' EXIT; mkdir "$new/{WORK}"
head -c "$1" | gunzip | tar -x -m -o -f - -C "$new/{WORK}"
if [ "$2" = shared ]; then mode=a+rwX; else mode=u+rwX; fi
find "$new/{WORK}" ! -type l -exec chmod $mode {{}} +
[ -e {WORK} ] || mv "$new/{WORK}" ."""

# Takes the tenths of a second to wait, and fails if the pod's containers still run after that.
AWAIT_END = f"""n=$1; until [ -e {VOLUME_PATH}/ended ]; do [ $((n -= 1)) -lt 0 ] && exit 1; sleep 0.1; done"""

# Takes paths. A name may hold a line break, but never two slashes in a row.
RECORD_END = b"//\n"
LIST_FILES = f"""cd {POD_ROOT} && find "$@" -exec stat -c '%f %s %Y %n//' {{}} +"""

# Takes the length of the names on its input. Many names make several archives, one after another.
PACK_FILES = f"""cd {POD_ROOT} && head -c "$1" | xargs -0 tar -c -f -"""

RELEASE = f"touch {VOLUME_PATH}/collected"


class HelperStatus(NamedTuple):
    awaits_code: bool
    shares_code: bool  # with containers that may run as another user than its helper
    holds_artifacts: bool
    stop_at: datetime | None  # when the kubelet tells the pod to stop, or has told it
    grace_seconds: int


def shell(script: str, *arguments: object) -> list[str]:
    return ["sh", "-c", script, "sh", *map(str, arguments)]


def user_of(spec: Object, container: Object) -> int | None:
    """None if only the container's image says."""
    context = spec.get("securityContext", {}) | container.get("securityContext", {})
    return context.get("runAsUser")  # type: ignore[no-any-return]


def read_helpers(metadata: Object, spec: Object, status: Object) -> HelperStatus | None:
    """None for a pod without helpers."""
    init = spec.get("initContainers")
    if not init or not any(each["name"] in HELPERS for each in init):
        return None
    statuses = status.get("initContainerStatuses") or ()
    running = {each["name"] for each in statuses if "running" in (each.get("state") or ())}
    users = {user_of(spec, each) for each in (*init, *spec["containers"]) if each["name"] != ARTIFACT_HELPER}
    stop_at, grace = None, metadata.get("deletionGracePeriodSeconds", grace_seconds(spec))
    if "deletionTimestamp" in metadata:
        stop_at = datetime.fromisoformat(metadata["deletionTimestamp"]) - timedelta(seconds=grace)
    elif "activeDeadlineSeconds" in spec and status.get("startTime"):  # no status shows that stop in time
        seconds = spec["activeDeadlineSeconds"]
        stop_at = datetime.fromisoformat(status["startTime"]) + timedelta(seconds=seconds)
    return HelperStatus(CODE_HELPER in running, len(users) > 1, ARTIFACT_HELPER in running, stop_at, grace)


def has_given_up(status: Object) -> bool:
    return any(
        each["name"] == CODE_HELPER
        and (each.get("state") or {}).get("terminated", {}).get("exitCode") == GAVE_UP
        for each in status.get("initContainerStatuses") or ()
    )
