"""The judge can fail, and the plan is what it claims."""

from dataclasses import replace

import pytest

from tests.faults.faults import KINDS
from tests.faults.invariants import breaches
from tests.faults.records import Outcome, Records, Run, Window
from tests.faults.runner import plan


def run(job="a", index=0, started=0, ended=1, attempt=1, outcome=Outcome.SUCCEEDED, **more):
    usual = Run(f"{job}{index}{started}", job, index, attempt, 2 if job == "a" else 1, "q", "n", 4)
    return replace(usual, started=started, ended=ended, outcome=outcome, **more)


def listed(name, **more):
    return {"name": name, "id": name.upper(), "phase": "Completed", "message": "", "retries": 0} | more


A, STEPS = [run(), run(index=1)], [run("f-1", started=2, ended=3), run("f-2", started=4, ended=5)]
STEP_JOBS = [listed("f-1"), listed("f-2")]
SOUND = Records(
    runs=A + STEPS,
    accepted_jobs={"a": "A"},
    accepted_flows={"f": "F"},
    steps={"f-1": [], "f-2": ["f-1"]},
    jobs=[listed("a"), *STEP_JOBS],
    flows=[listed("f")],
    leftovers=[],
    node_gpus=8,
    ceilings={("q",): 8},
)
STOPPED = {"outcome": Outcome.STOPPED}
BROKEN = {
    "a was accepted once, and is there 0 times": {"jobs": STEP_JOBS},
    "f-1 was accepted once, and is there 2 times": {"jobs": [*SOUND.jobs, listed("f-1")]},
    "f-1-x exists, but nobody asked for it": {"jobs": [*SOUND.jobs, listed("f-1-x", phase="Pending")]},
    "a has another id than it was accepted with": {"accepted_jobs": {"a": "B"}},
    "a is Pending: no room": {"jobs": [listed("a", phase="Pending", reason="no room"), *STEP_JOBS]},
    "f is Failed: why": {"flows": [listed("f", phase="Failed", message="why")]},
    "a is Completed, but only 1 of its pods succeeded": {"runs": [run(), run(index=1, **STOPPED), *STEPS]},
    "attempt 1 at pod 0 of a ran 2 times": {"runs": [*SOUND.runs, run(started=6, ended=7)]},
    "attempts 1 and 2 at pod 0 of f-2 ran at once": {
        "runs": [*SOUND.runs, run("f-2", started=4.5, ended=6, attempt=2)]
    },
    "a stayed partial for 500 s": {"runs": [run(started=-500), run(index=1), *STEPS]},
    "node n held 8 GPUs of 7 once pod 1 of a started": {"node_gpus": 7},
    "queue p and q held 8 GPUs of 6 once pod 1 of a started": {"ceilings": {("p", "q"): 6}},
    "a was charged 1 retries for 0 failures": {
        "jobs": [listed("a", retries=1), *STEP_JOBS],
        "runs": [run(started=-2, ended=-1, attempt=0, **STOPPED), *SOUND.runs],
    },
    "f-2 started before f-1 had ended": {"runs": [*A, STEPS[0], run("f-2", started=2.5, ended=5)]},
    "pod 0 of f-1 ran on n during w": {
        "windows": [Window("w", "n", "", 1, 2.5), Window("own", "n", "q", 0, 9), Window("far", "m", "", 0, 9)]
    },
    "left behind: Notices: 1": {"leftovers": ["Notices: 1"]},
    "a submission failed": {"complaints": ["a submission failed"]},
}


def test_sound_records_pass():
    assert breaches(SOUND) == []


@pytest.mark.parametrize("breach", BROKEN)
def test_a_breach_is_found(breach):
    assert breaches(replace(SOUND, **BROKEN[breach])) == [breach]


def test_a_gang_that_is_partial_in_the_end_is_found():
    assert "a stayed partial for good" in breaches(replace(SOUND, runs=[run(ended=None, outcome=None)]))


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.LOST])
def test_a_failure_or_a_lost_node_may_cost_a_retry(outcome):
    runs = [run(started=-2, ended=-1, attempt=0, outcome=outcome), *SOUND.runs]
    assert breaches(replace(SOUND, runs=runs, jobs=[listed("a", retries=1), *STEP_JOBS])) == []


def test_a_plan_follows_from_its_seed_and_has_every_kind():
    assert plan(7, 200) == plan(7, 200) != plan(8, 200)
    assert len(plan(7, 200)) == 200
    assert set(plan(7, len(KINDS))) == set(KINDS)
