"""What admins plan during a run: maintenance, reservations, and a budget that is spent again and again."""

import time
from datetime import UTC, datetime
from functools import partial
from itertools import count, cycle

from tests.faults.kubelet import NODE_GPUS, NODE_LABEL
from tests.faults.load import Refused, gang
from tests.faults.patience import wait_until
from tests.faults.records import Window
from tests.support import manifests
from tests.support.manifests import GPU

_NOTICE_SECONDS = 50  # a little more than a grace period and the scheduler's margin
_WINDOW_SECONDS = 10
_SYNC_SECONDS = 1.5  # within which a leader reads what has been spent
_METERING_SECONDS = 3  # the longest that one count takes
_OWNER = "speech"


class Planning:
    def __init__(self, client, kubelet, load):
        self.windows, self.complaints, self.budgets_spent = [], [], 0
        self._client, self._kubelet, self._load = client, kubelet, load
        self._names, self._owners = (f"window-{number}" for number in count()), cycle(["", _OWNER])
        # A zone in which it is noon, so that no budget renews during the run.
        self._zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"

    def plan_windows(self, over):
        """One after another, each on the node of a job that would never end by itself."""
        while not over.is_set():
            job = self._load.submit(gang(pods=1, queue="vision", first_attempt="lingers"))
            [run, *_] = wait_until(f"{job} starts", lambda job=job: self._kubelet.runs_of(job))
            self._keep_empty(run.node, next(self._owners), over)
            self._kubelet.finish(job)

    def spend_budget(self, over):
        """Each job spends what was added for it, so the next must wait for more."""
        self._set_budget(0)
        job = self._submit_costly()
        has_ended = partial(self._has_ended, over)
        while self._await(over, f"{job} ends", f"jobs/{self._load.jobs[job]}/", has_ended):
            if not self._await(over, "the budget is spent", "queues/metered/", _is_spent):
                break
            time.sleep(_SYNC_SECONDS)
            job = self._submit_costly()
            if self._await(over, f"{job} waits", f"jobs/{self._load.jobs[job]}/", _is_judged):
                self.budgets_spent += 1
            if self._kubelet.runs_of(job):
                self.complaints.append(f"{job} started, though its queue's budget was spent")
            self._add_to_budget(over)
        self._client.call("POST", "apply/", [manifests.queue("metered")])

    def _keep_empty(self, node, owner, over):
        name, start = next(self._names), int(time.time()) + _NOTICE_SECONDS
        times = (datetime.fromtimestamp(each, UTC).isoformat() for each in (start, start + _WINDOW_SECONDS))
        room = {"queue": owner, "resources": {GPU: NODE_GPUS}, "lend": False} if owner else {}
        try:
            self._client.call(
                "POST",
                "apply/",
                [manifests.reservation(name, *times, nodeSelector={NODE_LABEL: node}, **room)],
            )
        except Refused as error:  # the node may have been drained or removed, or be kept already
            if "be kept" not in str(error):
                raise
            return
        left, now = start - time.time(), time.monotonic()
        if over.wait(left + _WINDOW_SECONDS):
            self._client.call("POST", "apply/", [manifests.reservation(name, -2, -1, **room)])
        elif left > _NOTICE_SECONDS - 5:  # it was stored in good time
            self.windows.append(Window(name, node, owner, now + left, now + left + _WINDOW_SECONDS))

    def _submit_costly(self):
        return self._load.submit(gang(pods=1, gpus=4, seconds=3, queue="metered"))

    def _add_to_budget(self, over):
        """It waits for metering first, since a pod whose end has yet to be counted is charged up to now."""
        due = time.time() + _METERING_SECONDS
        self._await(over, "metering has caught up", "usage/", lambda usage: _counted_until(usage) >= due)
        accounts = _accounts(self._client.call("GET", "queues/metered/"))
        self._set_budget(sum(each["usedPart"] * float(each["hours"]) for each in accounts))

    def _set_budget(self, used):
        """It leaves less than one job costs."""
        budget = {"period": "day", "timeZone": self._zone, "hours": {GPU: round(used + 0.001, 3)}}
        self._client.call("POST", "apply/", [manifests.queue("metered", budget=budget)])

    def _has_ended(self, over, job):
        """A lost run is charged, so what was added may be spent before the job is done."""
        if job["reasonCode"] == "BudgetSpent" and _is_spent(self._client.call("GET", "queues/metered/")):
            self._add_to_budget(over)
        return job["finishedAt"]

    def _await(self, over, what, path, is_so):
        """False if the run is over first."""
        wait_until(what, lambda: over.is_set() or is_so(self._client.call("GET", path)), 0.5)
        return not over.is_set()


def _accounts(queue):
    return queue["status"].get("budget", ())


def _counted_until(usage):
    return datetime.fromisoformat(usage["countedUntil"]).timestamp() if usage["countedUntil"] else 0


def _is_spent(queue):
    return any(each["usedPart"] >= 1 for each in _accounts(queue))


def _is_judged(job):
    return job["reasonCode"] == "BudgetSpent" or job["startedAt"]
