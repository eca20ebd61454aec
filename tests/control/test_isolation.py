"""One user's large job, or their questions, cost the others little."""

import asyncio
from uuid import UUID

from batchyard.cluster.throttle import Retrier, Throttle
from batchyard.controller import answers
from batchyard.controller.publishers import diagnoses
from batchyard.jobs import lifecycle, store
from batchyard.jobs.models import Pod
from batchyard.leadership.models import Estimate, Query
from tests.support.manifests import job, node
from tests.support.waiting import eventually


def test_spare_pods_are_placed_in_one_step_and_each_stands_alone(control, api, monkeypatch):
    steps, place = [], lifecycle.place
    monkeypatch.setattr(
        lifecycle, "place", lambda job, places, *rest: steps.append(len(places)) or place(job, places, *rest)
    )
    key = api.submit(job("elastic", "sleep 60", replicas=7, minimum=2))
    control.on_local_nodes(node("n1"))
    eventually(lambda: len(api.pods(key)) == 7)
    assert steps == [2, 5]
    assert sorted(Pod.objects.values_list("placement", flat=True)) == [1, 1, 2, 3, 4, 5, 6]


def test_known_pods_are_used_only_until_the_job_changes(control, api):
    control.on_local_nodes(node("n1"))
    api.reaches(key := api.submit(job("long", "sleep 60")), "Running")
    control.stop()
    ids = [UUID(key)]
    known = store.load(ids, lock=False)
    assert store.load(ids, lock=False, known=known)[ids[0]].pods is known[ids[0]].pods
    api.command(key, "suspend")
    assert [pod.dismissal for pod in store.load(ids, lock=False, known=known)[ids[0]].pods.values()] == [
        "Stopped"
    ]


def test_one_partys_call_does_not_wait_for_all_of_anothers():
    async def run():
        retrier, order = Retrier(Throttle(), 2), []

        async def call(party):
            await retrier.retry(lambda: order.append(party) or asyncio.sleep(0), 1, party=party)

        await asyncio.gather(*map(call, ["large"] * 50 + ["small"]))
        return order.index("small")

    assert asyncio.run(run()) == 1


def test_a_long_estimate_is_worked_out_between_cycles_and_shared(control, api, monkeypatch):
    for name, value in (("_FIRST_SLICE", 0), ("_SLICE", 0), ("_KEPT_FOR", 10**6)):
        monkeypatch.setattr(answers, name, value)
    control.on_local_nodes(node("n1", gpu=1))
    api.reaches(api.submit(job("running", "sleep 60", gpu=1)), "Running")
    waiting = [api.submit(job(f"j{number}", gpu=1)) for number in range(4)]
    api.waits(waiting[-1], "NoNodeFits")
    assert api.get(f"jobs/{waiting[2]}/why/")["ahead"] == ["j0", "j1"]
    control.stop()
    assert [api.get(f"jobs/{each}/why/")["position"] for each in waiting] == [1, 2, 3, 4]
    late = api.submit(job("late", gpu=1))
    assert api.get(f"jobs/{late}/why/")["note"] == "its place in line has yet to be worked out"
    assert not Query.objects.exists()

    Estimate.objects.update(renew_at=Estimate.objects.get().as_of)
    control.start()
    eventually(lambda: api.get(f"jobs/{late}/why/")["position"] in (5, 6))


def test_a_backlog_gets_its_reasons_a_few_jobs_at_a_time(control, api, monkeypatch):
    sizes, link = [], store.set_diagnosis
    monkeypatch.setattr(diagnoses, "_JOBS_PER_TICK", 3)
    monkeypatch.setattr(store, "set_diagnosis", lambda ids, name: sizes.append(len(ids)) or link(ids, name))
    keys = api.apply(*(job(f"large-{each}", gpu=9) for each in range(8)))
    control.on_local_nodes(node("n1", gpu=8))
    for key in keys:
        api.waits(key, "PodTooLarge")
    assert sizes == [3, 3, 2]
