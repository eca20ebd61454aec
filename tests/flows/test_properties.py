"""Random flows, against a model of what each step should come to. PROPERTY_SEEDS runs more."""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from django.db import connection

from batchyard.jobs.lifecycle import commands
from batchyard.jobs.management import change_all
from batchyard.jobs.models import Job
from batchyard_jobflow.flows import engine
from batchyard_jobflow.models import Flow, Step
from batchyard_jobflow.tasks import advance_due
from tests.support.flows import end_job
from tests.support.manifests import flow, step, template


class Death(BaseException):
    pass


def random_steps(rng):
    steps = []
    for number in range(rng.randint(2, 8)):
        after = [each["name"] for each in steps if rng.random() < 0.4]
        when = rng.choice(["success"] * 3 + ["always"] + ["failure"] * bool(after))
        fan = {"forEach": list(range(rng.randint(0, 3))), "parallelism": 2} if rng.random() < 0.3 else {}
        steps.append(
            step(f"s{number}", *after, template="stage", when=when, maxRetry=rng.randint(0, 1), **fan)
        )
    return steps


def job_names(each):
    name = f"flow-{each['name']}"
    return [f"{name}-{index}" for index in each["forEach"]] if "forEach" in each else [name]


def expected(steps, failures):
    """Each step's phase and each name's number of jobs, where nothing aborts the flow."""
    phases, troubled, jobs = {}, set(), Counter()
    for each in steps:
        name, after = each["name"], each["dependsOn"]
        is_troubled = bool(troubled.intersection(after))
        runs = {"success": all(phases[other] == "Completed" for other in after), "failure": is_troubled}
        phases[name] = "Skipped"
        if runs.get(each["when"], True):
            jobs.update({job: min(failures[job], each["maxRetry"]) + 1 for job in job_names(each)})
            is_troubled = any(failures[job] > each["maxRetry"] for job in job_names(each))
            phases[name] = "Failed" if is_troubled else "Completed"
        if is_troubled:
            troubled.add(name)
    return phases, jobs


def check_running_jobs(steps):
    running = set(Job.objects.unfinished().values_list("name", flat=True))
    ended = set(Step.objects.exclude(finished_at=None).values_list("name", flat=True))
    assert running <= {name for each in steps for name in job_names(each)}, "a step started twice"
    for each in steps:
        if count := len(running.intersection(job_names(each))):
            assert ended >= set(each["dependsOn"]), "a step started early"
            assert count <= each.get("parallelism", 1)


def run_to_the_end(desk, rng, steps, failures):
    """Any number of things may happen between two wake-ups, and a worker may die before it commits."""
    for _ in range(2000):
        if Flow.objects.get().finished_at:
            return
        events = ["end", "end", "wake", "wake", "die", "wait", "suspend"]
        match rng.choice(events), list(Job.objects.unfinished()):
            case "suspend", [_, *_] as jobs:
                change_all({rng.choice(jobs).id: commands.suspend}, "admin")
            case "end", [_, *_] as jobs:
                job = rng.choice(jobs)
                change_all({job.id: commands.resume} if job.phase == "Aborted" else {}, "admin")
                end_job(job.id, code=int(Job.objects.filter(name=job.name).count() <= failures[job.name]))
            case "wake", _:
                advance_due()
            case "die", _:
                with suppress(Death), engine.advancing(desk.id) as worker:
                    worker.advance()
                    raise Death
            case "wait", _:
                desk.now += timedelta(seconds=1)
        check_running_jobs(steps)
    pytest.fail("the flow did not end")


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 12))))
def test_every_flow_ends_and_no_step_starts_early_or_twice(desk, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(engine, "_MOVES_PER_TRANSACTION", rng.choice([1, 3, 60]))
    steps, aborts = random_steps(rng), rng.random() < 0.4
    failures = Counter({name: rng.choice([0, 0, 0, 1, 2]) for each in steps for name in job_names(each)})
    desk.id = desk.api.apply(template(), flow(*steps, abort_after=0 if aborts else None))[-1]
    run_to_the_end(desk, rng, steps, failures)

    phases, jobs = expected(steps, failures)
    has_failed = "Failed" in phases.values()
    if aborts and has_failed:
        assert desk.flow["phase"] == "Aborted"
        assert all(desk.phases[each["name"]] != "Skipped" for each in steps if each["when"] == "always")
    else:
        assert (desk.phases, Counter(Job.objects.values_list("name", flat=True))) == (phases, jobs)
        assert desk.flow["phase"] == ("Failed" if has_failed else "Completed")
    assert not desk.running
    if has_failed:
        desk.command("retry")
        run_to_the_end(desk, rng, steps, Counter())
        assert (desk.flow["phase"], desk.phases) == ("Completed", expected(steps, Counter())[0])


def test_racing_workers_start_each_step_once(transactional_db, api):
    def work(_):
        while advance_due():
            pass
        connection.close()

    layers = [[f"s{layer}-{number}" for number in range(4)] for layer in range(3)]
    steps = [step(name, *(layers[n - 1] if n else ())) for n, layer in enumerate(layers) for name in layer]
    [flow_id] = api.apply(flow(*steps))
    with ThreadPoolExecutor(4) as pool:
        for layer in [*layers, []]:
            list(pool.map(work, range(4)))
            jobs = list(Job.objects.unfinished().order_by("name"))
            assert [job.name for job in jobs] == [f"flow-{name}" for name in layer]
            for job in jobs:
                end_job(job.id)
    assert api.flow(flow_id)["phase"] == "Completed"


def test_a_steps_queries_do_not_grow_with_the_flow(desk, django_assert_max_num_queries):
    counts = []
    for name, size in (("small", 3), ("large", 300)):
        chain = [step(f"s{n}", *[f"s{n - 1}"] * bool(n), template="stage") for n in range(size)]
        end_job(desk.start(template(), flow(*chain, name=name)).job(f"{name}-s0").id)
        with django_assert_max_num_queries(80) as captured:
            advance_due()
        counts.append(len(captured))
    assert counts[0] == counts[1]
