"""Which failure, if any, keeps each pod from starting, as its events tell."""

from collections.abc import Container
from math import inf
from operator import attrgetter

from batchyard.cluster.observed import ObservedPod, PodStatus
from batchyard.cluster.start_events import ATTACH_FAILED, ATTACHED, FAILURES, PULL_ENDS, PULLING, StartEvent

_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff")


class StartFailures:
    """A failure stands until the pod is seen to be past it, however old: repeats are rate-limited."""

    def __init__(self) -> None:
        self._latest: dict[str, dict[tuple[str, str], StartEvent]] = {}  # by pod uid, reason and volume
        self._hidden: dict[str, PodStatus] = {}  # by pod uid: what its status says, while its events say more

    def note(self, event: StartEvent) -> None:
        """Events may come in any order, and before their pod."""
        events, key = self._latest.setdefault(event.uid, {}), (event.reason, event.volume)
        if event.at >= events.get(key, event).at:
            events[key] = event

    def keep_only(self, uids: Container[str]) -> None:
        self._latest = {uid: events for uid, events in self._latest.items() if uid in uids}
        self._hidden = {uid: report for uid, report in self._hidden.items() if uid in uids}

    def shown_on(self, pod: ObservedPod) -> ObservedPod:
        """Returns the pod with the reason from its events, if its status has none or an outdated one."""
        report = pod.report
        if pod.uid not in self._latest or report.phase != "Pending":
            return pod
        if report.reason in (*FAILURES, PULLING):  # an earlier call set this reason
            report = self._hidden.pop(pod.uid, report)
        if report.reason in _PULL_ERRORS and self._is_pulling(pod.uid):
            reason, message = PULLING, f"its image is being pulled again, after: {report.message}"
        elif not (report.reason or pod.has_sandbox) and (failure := self._standing(pod.uid)):
            reason, message = failure.reason, f"{failure.reason}: {failure.message}"
        else:
            return pod._replace(report=report)
        self._hidden[pod.uid] = report
        return pod._replace(report=report._replace(reason=reason, message=message))

    def _is_pulling(self, uid: str) -> bool:
        """A kubelet leaves the last pull's error in the status for as long as the next pull takes."""
        times = {each.reason: each.at for each in self._latest[uid].values()}
        return times.get(PULLING, 0) > max((times[each] for each in PULL_ENDS if each in times), default=inf)

    def _standing(self, uid: str) -> StartEvent | None:
        events = self._latest[uid]

        def is_over(failure: StartEvent) -> bool:
            attached = events.get((ATTACHED, failure.volume)) if failure.reason == ATTACH_FAILED else None
            return any(each and each.at >= failure.at for each in (events.get((PULLING, "")), attached))

        failures = (each for each in events.values() if each.reason in FAILURES and not is_over(each))
        return max(failures, key=attrgetter("at"), default=None)
