from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connections

from tests.support.manifests import GPU, job, node, queue
from tests.support.teams import publish_cluster


def gpus(count):
    return {GPU: count}


@pytest.mark.parametrize(
    ("queues", "cause"),
    [
        (
            [queue("a", guarantee=gpus(9), capability=gpus(8))],
            f"spec.guarantee.{GPU}: queue a is guaranteed 9 {GPU}, above the capability of a, which is 8",
        ),
        (
            [
                queue("org", capability=gpus(8)),
                *(queue(name, parent="org", guarantee=gpus(5)) for name in "ab"),
            ],
            f"the queues below org are guaranteed 10 {GPU}, above the capability of org, which is 8",
        ),
        ([queue("org"), queue("a", parent="ogr")], "spec.parent: there is no queue ogr; did you mean org?"),
        ([queue("a", parent="b"), queue("b", parent="a")], "spec.parent: makes a cycle: a -> b -> a"),
        ([queue("a", parent="a")], "makes a cycle: a -> a"),
        ([queue("a", weight=-1)], "spec.weight: must be between 0 and 65,535"),
        ([queue("a", minRuntime="soon")], "spec.minRuntime: must be a length of time"),
        ([queue("a", state="Shut")], "spec.state: must be one of Open, Closing, Closed"),
    ],
)
def test_a_contradiction_is_refused_with_its_numbers(api, queues, cause):
    status, detail = api.send("POST", "apply/", queues).refusal
    assert (status, cause in detail, len(api.get("queues/")["results"])) == (400, True, 1), detail


def test_lowering_a_parents_ceiling_below_its_childs_guarantee_is_refused(api):
    api.apply(queue("a", parent="org", guarantee={"resource": gpus(4)}), queue("org"))
    assert api.send("PATCH", "queues/org/", {"spec": {"capability": gpus(3)}}).status == 400


def test_promising_more_than_the_parent_has_earns_a_warning(api):
    queues = [queue("org", deserved=gpus(8)), *(queue(name, parent="org", deserved=gpus(6)) for name in "ab")]
    [warning] = api.ok("POST", "apply/", queues)["warnings"]
    assert (
        f"deserved amounts add up to 12 {GPU}, but queue org has 8, so they shrink in proportion" in warning
    )


@pytest.mark.parametrize(
    ("edit", "place", "words"),
    [
        (queue("b", guarantee=gpus(6), deserved=gpus(4)), f"guarantee.{GPU}", "counts as deserving 6"),
        (queue("a", parent="org", capability={"cpu": 9}), "capability.cpu", "org above it holds it to 8"),
        (queue("org", capability={"cpu": 2}), "capability.cpu", "org above it holds it to 2"),
        (queue("b", nodeSelector={"pool": "slow"}), "nodeSelector", "has no node where pool is slow"),
        (queue("b", deserved={"memory": 16}), "deserved.memory", "16 is 16 bytes; did you mean 16Gi?"),
        (
            queue("b", parent="org", guarantee=gpus(100)),
            f"guarantee.{GPU}",
            "the cluster has 24, so they shrink in proportion; a guarantee is never lent, "
            "so 2 other queues have a ceiling of 0",
        ),
        (queue("b", guarantee=gpus(24)), f"guarantee.{GPU}", "2 other queues have a ceiling of 0"),
        (queue("b", guarantee={f"{GPU}@H100": 25}), f"guarantee.{GPU}@H100", "but the cluster has 24"),
        (queue("b", parent="default"), "parent", "a job that names no queue is then refused"),
        (queue("b", parent="a"), "parent", "queue a stops taking jobs"),
    ],
)
def test_a_queue_that_will_not_do_what_it_seems_to_is_stored_with_a_warning(api, edit, place, words):
    publish_cluster(node("n1", gpu=24, labels={"pool": "fast", f"{GPU}.product": "H100"}))
    sound = [
        queue("org", capability={"cpu": 8}, nodeSelector={"pool": "fast"}),
        queue("a", parent="org", capability={"cpu": 4, "memory": "16Gi"}),
    ]
    assert api.ok("POST", "apply/", sound)["warnings"] == []
    [warning] = api.ok("POST", "apply/", edit)["warnings"]
    assert (f"spec.{place}: " in warning, words in warning) == (True, True), warning


def test_an_idle_tree_keeps_what_it_deserves_and_has_no_demand(api):
    halves = (queue(name, parent="research", deserved=gpus(8), guarantee=gpus(2)) for name in "ab")
    api.apply(queue("research", deserved=gpus(16)), *halves)
    for size, deserved in ((24, ["16", "8", "8"]), (12, ["12", "6", "6"])):
        publish_cluster(node("n1", gpu=size))
        found = [api.get(f"queues/{name}/")["status"] for name in ("research", "a", "b")]
        assert [each["deserved"][GPU] for each in found] == deserved
        assert [each["demand"] for each in found] == [{}] * 3


def test_jobs_go_in_leaves(api):
    [job_id] = api.apply(queue("org"), job(queue="org"))
    assert "queue org has unfinished jobs" in api.send("POST", "queues/", queue("a", parent="org")).refusal[1]
    api.cancel(job_id)
    api.apply(queue("a", parent="org"))
    assert "queue org has queues below it (a)" in api.send("POST", "jobs/", job(queue="org")).refusal[1]
    assert api.send("DELETE", "queues/org/").status == 409


def test_volcanos_root_is_the_top(api):
    api.apply(queue("a", parent="root"), job(queue="a"))
    assert api.get("queues/a/")["status"]["state"] == "Open"


def test_a_closed_queue_is_closing_until_its_jobs_have_ended_and_takes_no_more(api):
    def states():
        return [
            each["status"]["state"] for each in api.get("queues/")["results"] if each["name"] != "default"
        ]

    [job_id] = api.apply(queue("org"), queue("team", parent="org"), job(queue="team"))
    api.ok("PATCH", "queues/org/", {"spec": {"state": "Closed"}})
    assert states() == ["Closing", "Closing"]
    assert api.send("POST", "jobs/", job("new", queue="team")).refusal[1].endswith("queue org is closed")
    api.cancel(job_id)
    assert states() == ["Closed", "Closed"]
    api.ok("PATCH", "queues/org/", {"spec": {"state": "Open"}})
    api.submit(job("new", queue="team"))


def test_limits_on_waiting_jobs_hold_for_a_subtree_and_for_each_user(api, alice, bob):
    api.apply(
        queue("org", maxWaitingJobs=3, maxWaitingJobsPerUser=2, access={"openToAll": True}),
        queue("team", parent="org"),
    )
    first, _ = alice.apply(job("a1", queue="team"), job("a2", queue="team"))
    assert alice.send("POST", "jobs/", job("a3", queue="team")).refusal == (
        429,
        "queue org limits waiting jobs to 2 for each user: 2 waiting, 1 submitted",
    )
    assert bob.send("POST", "apply/", [job("b1", queue="team"), job("b2", queue="team")]).status == 429
    alice.cancel(first)
    bob.apply(job("b1", queue="team"), job("b2", queue="team"))


def together(*calls):
    def call(each):
        with closing(connections["default"]):
            return each().status

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(call, calls))


def test_racing_requests_leave_no_job_without_a_queue_and_pass_no_limit(control, api):
    for name in "abcdef":
        api.apply(queue(name))
        submit, delete = (
            (lambda n=name: api.send("POST", "jobs/", job(n, queue=n))),
            (lambda n=name: api.send("DELETE", f"queues/{n}/")),
        )
        assert together(submit, delete) in ([201, 409], [400, 204])
    api.apply(queue("small", maxWaitingJobs=2))
    statuses = together(
        *(lambda n=n: api.send("POST", "jobs/", job(f"j{n}", queue="small")) for n in range(6))
    )
    assert sorted(statuses) == [201, 201, 429, 429, 429, 429]
    assert together(*[lambda: api.send("POST", "apply/", job("same"))] * 4) == [200] * 4
