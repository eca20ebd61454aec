import json

import pytest

from batchyard.accounts.models import User
from batchyard.jobs.models import Job
from batchyard.retention import purge_deleted_jobs
from batchyard_jobflow.tasks import advance_due
from tests.support.flows import end_job
from tests.support.manifests import flow, job, queue, step, template


def test_a_step_starts_when_all_its_dependencies_have_ended(desk):
    desk.start(flow(step("d", "b", "c"), step("b", "a"), step("c", "a"), step("a")))
    assert (desk.running, desk.flow["phase"], list(desk.phases)) == (["a"], "Pending", list("abcd"))
    assert (desk.finish("a").running, desk.flow["phase"]) == (["b", "c"], "Running")
    assert (desk.finish("b").running, desk.flow["steps"]["d"]["message"]) == (["c"], "it waits for c")
    assert desk.finish("c").finish("d").flow["phase"] == "Completed"


@pytest.mark.parametrize("policy", [None, 0])
@pytest.mark.parametrize("way", ["fail", "cancel", "delete"])
def test_the_flow_ends_however_a_step_does(desk, way, policy):
    job_id = desk.start(flow(step("a"), step("b", "a"), abort_after=policy)).job("a").id
    if way == "fail":
        end_job(job_id, code=1)
    elif way == "delete":
        desk.api.ok("DELETE", f"jobs/{job_id}/", status=204)
        Job.objects.update(due_at=None)
        purge_deleted_jobs()
    else:
        desk.api.command(job_id, way)
    ended = desk.settle().flow
    assert ended["phase"] == ("Failed" if policy is None else "Aborted")
    assert ended["message"].startswith("step a failed: job flow-a ")
    assert (desk.phases, desk.running) == ({"a": "Failed", "b": "Skipped"}, [])


@pytest.mark.parametrize(("code", "skipped"), [(0, {"alarm", "after-alarm"}), (1, {"b", "c"})])
def test_conditions(desk, code, skipped):
    handlers = step("alarm", "b", when="failure"), step("after-alarm", "alarm")
    desk.start(flow(step("a"), step("b", "a"), step("c", "b"), *handlers, step("tidy", "c", when="always")))
    desk.finish("a", code=code)
    while desk.running:
        desk.finish(*desk.running)
    assert {name for name, phase in desk.phases.items() if phase == "Skipped"} == skipped
    assert (desk.phases["tidy"], desk.flow["phase"]) == ("Completed", "Failed" if code else "Completed")


def test_without_a_policy_other_branches_finish(desk):
    desk.start(flow(step("a"), step("x"), step("y", "x"))).finish("a", code=1)
    assert desk.finish("x").finish("y").flow["phase"] == "Failed"
    assert desk.phases == {"a": "Failed", "x": "Completed", "y": "Completed"}


def test_the_abort_policy_retries_then_stops_skips_and_cleans_up(desk):
    steps = step("a"), step("x"), step("y", "x"), step("tidy", "a", "y", when="always")
    desk.start(flow(*steps, abort_after=2))
    for backoff in (1, 2):
        assert desk.finish("a", code=1).wait(backoff - 0.1).running == ["x"]
        assert desk.wait(0.1).running == ["a", "x"]
    assert desk.finish("a", code=1).running == ["tidy"]
    assert desk.finish("tidy").flow["phase"] == "Aborted"
    assert desk.phases == {"a": "Failed", "x": "Aborted", "y": "Skipped", "tidy": "Completed"}
    assert list(Job.objects.values_list("is_expired", flat=True)) == [True] * 5


def test_a_timeout_stops_the_job_and_uses_a_retry(desk):
    desk.start(flow(step("a", timeout="1m", maxRetry=1, backoff=10)))
    assert desk.wait(59).running == ["a"]
    assert desk.wait(1).running == []
    assert "the step's timeout of 60 s" in desk.wait(10).wait(60).flow["message"]
    assert Job.objects.count() == 2


def test_fan_out_keeps_to_its_limit_and_gathers_outputs_in_order(desk):
    shards = step(
        "s", "plan", script="echo ${{ item.n }}", forEach="${{ steps.plan.outputs.all }}", parallelism=2
    )
    reader = job(env=[{"name": "ALL", "value": "${{ steps.s.outputs.score }}"}])["spec"]
    desk.start(flow(step("plan"), shards, step("sum", "s", job=reader)))
    assert desk.finish("plan", output='{"all": [{"n": 7}, {"n": 8}, {"n": 9}]}').running == ["s-0", "s-1"]
    assert desk.finish("s-1", output="score=b").running == ["s-0", "s-2"]
    assert desk.container("s-2")["command"][-1] == "echo 9"
    desk.finish("s-2", output="score=c").finish("s-0", output="\ufeffscore=a\r\n")
    assert desk.container("sum")["env"] == [{"name": "ALL", "value": '["a", "b", "c"]'}]


def test_fan_out_over_nothing_completes(desk):
    desk.start(flow(step("a", forEach=[]), step("b", "a", forEach="${{ steps.a.outputs.x }}")))
    assert (desk.flow["phase"], Job.objects.count()) == ("Completed", 0)


def test_a_missing_output_fails_the_step_that_needs_it(desk):
    desk.start(flow(step("a"), step("b", "a", script="${{ steps.a.outputs.scor }}")))
    assert (
        "step a wrote no output scor; did you mean score?"
        in desk.finish("a", output="score=1").flow["message"]
    )


def test_a_retry_runs_no_finished_work_again(desk):
    fan = step("b", "a", forEach=[0, 1], script="${{ steps.a.outputs.result }}")
    desk.start(flow(step("a"), fan, step("c", "b"), step("x"), step("tidy", "c", when="always")))
    desk.finish("a", "x", output="kept").finish("b-0").finish("b-1", code=1).finish("tidy")
    assert (desk.command("retry")["phase"], desk.running) == ("Running", ["b-1"])
    assert desk.container("b-1")["env"][0]["value"] == "kept"
    assert desk.finish("b-1").finish("c").finish("tidy").flow["phase"] == "Completed"
    assert [len(item["jobs"]) for item in desk.flow["steps"]["b"]["items"]] == [1, 2]
    desk.command("retry", 409)


def test_a_suspended_flow_starts_nothing(desk):
    assert desk.start(flow(step("a"), step("b", "a"))).command("suspend")["phase"] == "Suspended"
    assert (desk.finish("a").running, desk.phases["a"]) == ([], "Completed")
    assert (desk.command("resume")["phase"], desk.running) == ("Running", ["b"])


def test_a_step_that_a_retry_starts_afresh_still_names_its_earlier_job(desk):
    desk.start(flow(step("a"), step("alarm", "a", when="failure"))).finish("a", code=1).finish("alarm")
    desk.command("retry")
    alarm = desk.finish("a").flow["steps"]["alarm"]
    assert (alarm["phase"], alarm["items"]) == ("Skipped", [])
    assert alarm["earlierJobs"] == [{"id": str(desk.job("alarm").id), "name": "flow-alarm"}]


def test_a_second_abort_stops_the_always_steps(desk):
    desk.start(flow(step("a"), step("tidy", "a", when="always"))).command("abort")
    assert desk.running == ["tidy"]
    desk.command("abort")
    assert (desk.flow["phase"], desk.flow["message"], desk.running) == ("Aborted", "aborted by admin", [])


def test_a_run_keeps_its_templates_and_a_clone_takes_todays(desk):
    steps = step("a"), step("b", "a", template="stage")
    desk.start(template(script="old"), flow(*steps, parameters=[{"name": "n", "default": 1}]))
    desk.api.apply(template(script="new"))
    assert desk.finish("a").container("b")["command"][-1] == "old"
    clone = desk.command("clone", 201, parameters={"n": "2"})
    assert clone["manifest"]["spec"]["parameters"][0]["default"] == 2
    assert desk.finish("flow-2-a").container("flow-2-b")["command"][-1] == "new"


def test_a_run_takes_no_other_job_for_its_own(desk):
    stranger = desk.api.submit(job("flow-a"))
    desk.start(flow(step("a"), step("b", "a")))
    end_job(stranger)
    [own] = desk.settle().running
    assert desk.finish(own).running == ["b"]


def test_steps_run_as_the_owner_for_as_long_as_the_owner_may(desk, alice, bob):
    desk.api = alice
    assert desk.start(flow(step("a"), step("b", "a"))).job("a").owner.username == "alice"
    assert bob.send("POST", f"flows/{desk.id}/abort/").status == 404
    User.objects.filter(username="alice").update(is_active=False)
    desk.finish("a")
    User.objects.update(is_active=True)
    assert "the account of alice is disabled" in desk.flow["message"]


def test_a_step_waits_for_room_in_a_full_queue(desk):
    desk.start(queue("small", maxWaitingJobs=1), flow(step("a"), step("b"), queue="small"))
    assert "limits waiting jobs to 1" in desk.flow["steps"]["b"]["message"]
    assert desk.finish("a").wait(5).running == ["b"]


@pytest.mark.parametrize(("code", "left"), [(0, 0), (1, 1)])
def test_jobs_are_deleted_only_after_success(desk, code, left):
    desk.start(flow(step("a"), jobRetainPolicy="delete")).finish("a", code=code)
    assert len(desk.api.get(f"jobs/?parent=flow/{desk.id}")["results"]) == left


def test_deleting_a_flow_deletes_its_jobs(desk):
    desk.start(flow(step("a"), step("b", "a", when="always"))).api.ok(
        "DELETE", f"flows/{desk.id}/", status=204
    )
    assert desk.settle().api.get("jobs/")["results"] == desk.api.get("flows/")["results"] == []


def test_an_output_can_name_a_later_steps_queue(desk):
    later = step("b", "a", job=job(queue="${{ steps.a.outputs.queue }}")["spec"])
    desk.start(queue("big"), flow(step("a"), later)).finish("a", output="queue=big")
    assert desk.job("b").queue == "big"


def test_a_flow_with_a_fraction_of_a_second_can_be_cloned(desk):
    clone = desk.start(flow(step("a", backoff="700ms"))).command("clone", 201)
    assert clone["manifest"]["spec"]["steps"][0]["backoff"] == 0.7


def test_a_fraction_from_a_reference_serves_as_text(desk):
    made = template(parameters=[{"name": "x"}], command=["echo", "${{ params.x }}"])
    desk.start(made, flow(step("a", template="stage", forEach=[0.5], parameters={"x": "${{ item }}"})))
    assert desk.container("a-0")["command"] == ["echo", "0.5"]


def test_an_output_that_is_not_a_number_spoils_no_other(desk):
    desk.start(flow(step("a"))).finish("a", output='{"loss": NaN, "epoch": 3}')
    assert desk.flow["steps"]["a"]["outputs"] == {"loss": "NaN", "epoch": 3}


def test_a_wide_flow_starts_jobs_in_its_first_turn(desk):
    desk.api.apply(flow(*(step(f"s{number}") for number in range(100))))
    advance_due()
    assert desk.running


def test_items_wait_for_a_full_queue_together(desk, django_assert_max_num_queries):
    desk.start(queue("small", maxWaitingJobs=1), flow(step("a", forEach=list(range(200))), queue="small"))
    with django_assert_max_num_queries(60):
        desk.wait(5)
    assert desk.finish("a-0").wait(5).running == ["a-1"]


def test_a_full_queue_holds_up_no_item_of_another(desk):
    fan = step("a", forEach=["small", "small", "default"], job=job(queue="${{ item }}")["spec"])
    assert desk.start(queue("small", maxWaitingJobs=1), flow(fan)).running == ["a-0", "a-2"]


def test_outputs_with_many_keys_are_gathered_when_they_are_needed(desk):
    reader = job(command=["echo", "${{ steps.a.outputs.last }}"])["spec"]
    desk.start(flow(step("a", forEach=[0, 1]), step("b", "a", job=reader)))
    desk.finish("a-0", output="\n".join(f"k{n}=1" for n in range(150))).finish("a-1", output="last=x")
    assert len(desk.flow["steps"]["a"]["outputs"]) == 100
    assert desk.container("b")["command"][-1] == '[null, "x"]'


@pytest.mark.parametrize(
    ("ends", "policy", "scores"),
    [
        ((0, 1, 0), None, '["7", null, "7"]'),
        ((1, 1, 1), None, "[null, null, null]"),
        ((0, 1), 0, '["7", null, null]'),
    ],
    ids=["one failed", "all failed", "aborted"],
)
def test_an_item_that_fails_hides_no_other_items_outputs(desk, ends, policy, scores):
    reader = job(command=["echo", "scores: ${{ steps.a.outputs.score }}"])["spec"]
    desk.start(
        flow(step("a", forEach=[0, 1, 2]), step("b", "a", job=reader, when="always"), abort_after=policy)
    )
    for index, code in enumerate(ends):
        desk.finish(f"a-{index}", code=code, output="score=7")
    assert desk.container("b")["command"][-1] == f"scores: {scores}"
    assert desk.flow["steps"]["a"]["outputs"] == ({} if all(ends) else {"score": json.loads(scores)})
    desk.finish("b").command("retry")
    desk.finish(*desk.running, output="score=7")
    assert desk.container("b")["command"][-1] == 'scores: ["7", "7", "7"]'


def test_a_mistyped_output_of_a_partly_failed_step_is_named(desk):
    reader = step("b", "a", script="echo ${{ steps.a.outputs.scor }}", when="always")
    desk.start(flow(step("a", forEach=[0, 1]), reader)).finish("a-0", output="score=7").finish("a-1", code=1)
    assert "step a wrote no output scor; did you mean score?" in desk.flow["steps"]["b"]["message"]
