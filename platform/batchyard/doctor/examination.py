from collections.abc import Iterator

from batchyard.doctor import parts
from batchyard.doctor.cluster import check_cluster
from batchyard.doctor.findings import Finding, Level
from batchyard.queues.policy import read_policy
from batchyard.queues.rules import Rules


def examine() -> Iterator[Finding]:
    """Runs every check that can still run, so that one fault hides few others."""
    yield from parts.check_settings()
    yield from parts.check_disk()
    yield (database := parts.check_database())
    yield parts.check_broker()
    yield parts.check_log_storage()
    yield parts.check_mail()
    if database.level is Level.FAULT:
        yield Finding(Level.OFF, "scheduler", "not checked, for lack of the database")
        yield from check_cluster(set(Rules().namespaces))
        return
    yield parts.check_scheduler()
    yield from parts.check_objects()
    yield from parts.check_volcano()
    if other_back_end := parts.check_back_end():
        yield other_back_end
    policy = read_policy()
    yield from check_cluster(
        {namespace for queue in policy.tree.top_down for namespace in policy.rules(queue.name).namespaces}
    )
