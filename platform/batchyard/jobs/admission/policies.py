from typing import get_args

from batchyard.jobs.spec import LifecyclePolicy, PolicyAction, PolicyEvent
from batchyard.manifests.durations import read_seconds
from batchyard.manifests.field import Field

EVENTS: tuple[PolicyEvent, ...] = get_args(PolicyEvent)
ACTIONS: tuple[PolicyAction, ...] = get_args(PolicyAction)


def read_policies(field: Field) -> list[LifecyclePolicy]:
    policies, seen = [], set[object]()
    for entry in field.items():
        policy = _read_policy(entry)
        for trigger in policy["events"] if "events" in policy else [policy["exitCode"]]:
            what = "exitCode" if "exitCode" in policy else "event"
            if trigger in seen:
                entry.fail(f"duplicate {what} {trigger}: an earlier policy of this list has it")
            seen.add(trigger)
        if "*" in seen and sum(isinstance(each, str) for each in seen) > 1:
            entry.fail("the event * cannot stand in one list with another event")
        policies.append(policy)
    return policies


def _read_policy(entry: Field) -> LifecyclePolicy:
    entry.only("event", "events", "exitCode", "action", "timeout", "maxRetry")
    written = [each for each in (entry["event"], *entry["events"].items()) if each.text()]
    events = list(dict.fromkeys(each.choice(EVENTS) for each in written))
    if bool(events) == bool(entry["exitCode"]):
        entry.fail("needs either an event or an exitCode, and not both")
    action = entry["action"].required().choice(ACTIONS)
    policy: LifecyclePolicy
    if events:
        policy = {"events": events, "action": action}
    else:
        policy = {"exitCode": entry["exitCode"].integer(low=1), "action": action}
    if entry["timeout"]:
        policy["timeout"] = read_seconds(entry["timeout"])
    if entry["maxRetry"]:
        policy["maxRetry"] = entry["maxRetry"].integer()
    warnings = (
        ("JobUpdated" in events, "the event JobUpdated is never raised"),
        ("PodPending" in events and "timeout" not in policy, "PodPending has no effect without a timeout"),
        ("maxRetry" in policy and "Restart" not in action, f"maxRetry has no effect on {action}"),
        (action == "RestartPartition", "Batchyard has no partitions, so RestartPartition restarts the task"),
    )
    for applies, warning in warnings:
        if applies:
            entry.warn(warning)
    return policy
