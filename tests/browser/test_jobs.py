import pytest
from playwright.sync_api import expect

from tests.support.manifests import job, node, priority_class, task

pytestmark = pytest.mark.browser

NODES = [node("n1", gpu=2)]
MARKUP = "<img src=x onerror=alert(1)>"


def until(gate):
    return f"until test -e {gate}; do sleep 0.1; done"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def names(api, phase):
    return sorted(each["name"] for each in api.get(f"jobs/?phase={phase}")["results"])


def test_ticks_belong_to_ids(visitor):
    api = visitor.api
    api.apply(*(job(f"j{number:02}", gpu=3) for number in range(52)))
    page = visitor.go("/jobs/?phase=Pending")
    ticked, count = page.locator("tbody tr:has(:checked) .name"), page.locator("[data-ticks-count]")
    for name in ("j50", "j02"):
        page.get_by_label(f"Select {name}").check()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('tbody .name'))")
    api.submit(job("newer", gpu=3))
    expect(count).to_have_text("2 selected, 1 not on this page")
    assert page.evaluate("getSelection().toString()") == "j51"
    page.get_by_role("link", name="j50").click()
    expect(page.locator("#why")).to_be_visible()
    api.submit(job("newest", gpu=3))
    visitor.back()
    expect(page.get_by_role("link", name="newest")).to_be_visible()
    expect(ticked).to_have_text(["j50"])
    page.get_by_role("link", name="Next").click()
    page.get_by_label("Select j00").check()
    page.reload()
    expect(ticked).to_have_text(["j02", "j00"])
    press(page, "Cancel…")
    page.get_by_role("link", name="Go back").click()
    expect(count).to_have_text("3 selected, 1 not on this page")
    assert visitor.serious_faults() == []

    press(page, "Cancel…")
    visitor.add_latency(200)
    page.get_by_role("button", name="Cancel 3 jobs").dblclick()
    expect(page.get_by_role("alert")).to_have_text("Cancel: done for 3 of 3.")
    expect(count).to_be_hidden()
    assert names(api, "Terminated") == ["j00", "j02", "j50"]


def test_a_confirmation_spares_a_job_that_started_while_it_was_open(visitor):
    api = visitor.api
    api.reaches(blocker := api.submit(job("blocker", "sleep 999", gpu=2)), "Running")
    starts, _ = api.apply(job("starts", "sleep 999", gpu=2), job("waits", gpu=3))
    page = visitor.go("/jobs/?phase=Pending")
    page.get_by_label("Phase").select_option("Running")
    expect(page.locator("tbody .name")).to_have_text(["blocker"])
    visitor.back()
    expect(page.get_by_label("Phase")).to_have_value("Pending")
    page.get_by_label("Select waits").check()
    page.get_by_label("Which jobs").select_option(label="All that match (Pending)")
    press(page, "Cancel…")
    expect(page.locator("tbody tr")).to_have_text(
        [f"{name} Pending admin default Cancelled" for name in ("waits", "starts")], use_inner_text=True
    )
    assert visitor.serious_faults() == []
    own = page.context.new_page()
    own.goto(f"{api.url}/jobs/{starts}/?tab=pods")
    press(own, "Cancel")
    expect(own.locator("#question")).to_contain_text("which is pending")

    api.command(blocker, "suspend")
    api.reaches(starts, "Running")
    press(own, "Confirm")
    expect(own.get_by_role("alert")).to_contain_text("is now Running; nothing was done")
    press(page, "Cancel 2 jobs")
    expect(page.get_by_role("alert")).to_contain_text(["done for 1 of 2", "Job starts has changed"])
    assert (names(api, "Running"), names(api, "Terminated")) == (["starts"], ["waits"])


def test_a_jobs_page_shows_the_pod_that_failed_and_the_numbers_that_it_has(visitor, tmp_path):
    api, gate = visitor.api, tmp_path / "gate"
    tasks = [task(f"{until(gate)}; exit 3", "master"), task("sleep 999", minimum=1)]
    spec = {"policies": [{"event": "PodFailed", "action": "AbortJob"}]}
    [job_id] = api.apply(priority_class("high", 7), job(tasks=tasks, spec=spec))
    api.reaches(job_id, "Running")
    page = visitor.go(f"/jobs/{job_id}/?tab=pods")
    page.get_by_text("Adjust").click()
    expect(page.get_by_label("Priority class (now 0)")).to_have_value("")
    api.command(job_id, "priority", priorityClassName="high")
    api.command(job_id, "scale", replicas=2, task="worker")
    gate.touch()
    expect(page.locator("#heading .badge")).to_have_text("Suspended")
    expect(page.get_by_label("Priority class (now 7)")).to_have_value("high")
    expect(page.get_by_label("Replicas of worker")).to_have_value("2")
    expect(page.locator("#pod-table tr:has(.bad)")).to_contain_text(["master-0"])
    expect(page.locator("#pod-table tr", has_text="worker-0")).to_contain_text("Stopped")
    expect(page.locator("#pod-table tr", has_text="worker-0")).to_contain_text("pod master-0 failed")
    assert visitor.serious_faults() == []
    press(page, "Delete")
    press(page, "Confirm")
    expect(page.get_by_role("alert")).to_have_text("Job job is deleted.")


def test_each_pods_log_shows_its_end_and_goes_on_when_the_job_is_resumed(visitor, tmp_path):
    api, gate = visitor.api, tmp_path / "gate"
    first = rf"seq 6000; printf '\r10%%\r20%%'; {until(gate)}"
    script = f"if test -e {gate}; then echo '{MARKUP}'; else {first}; fi"
    page = visitor.go(f"/jobs/{(job_id := api.submit(job(script=script, replicas=2)))}/")
    panes = [page.get_by_role("group", name=f"Log of worker-{index}") for index in (0, 1)]
    for pane in panes:
        expect(pane.locator("div").last).to_have_text("20%")
        pane.scroll_into_view_if_needed()
        expect(pane.locator("div").nth(-2)).to_have_text("6000")
        expect(pane.locator("div").last).to_be_in_viewport()
    api.command(job_id, "suspend")
    expect(page.locator("#log-state")).to_have_text("End of the log · the last 2,500 lines of each are shown")
    gate.touch()
    api.command(job_id, "resume")
    for pane in panes:
        expect(pane.locator("div").last).to_have_text(MARKUP)
        expect(pane.locator("div").nth(-2)).to_have_text("20%")
        expect(pane.get_by_role("heading")).to_have_text(["Attempt 1", "Attempt 2"])

    page.get_by_label("Attempt").select_option("2")
    expect(page.locator("#log div")).to_have_text([MARKUP] * 2)
    assert visitor.serious_faults() == []
    page.get_by_label("Search the log").fill("absent")
    expect(page.locator("#log-state")).to_contain_text("0 of 2 lines match")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == f"[worker-0] {MARKUP}\n[worker-1] {MARKUP}\n"
    visitor.back()
    expect(page.get_by_label("Attempt")).to_have_value("")


def test_submitting_leads_to_the_log(visitor):
    page = visitor.go("/jobs/")
    page.get_by_role("link", name="Submit a job").click()
    page.get_by_label("Image").fill("busybox")
    page.get_by_label("Command").fill(f"echo '{MARKUP}'")
    press(page, "Submit job")
    expect(page.locator("#log")).to_have_text(MARKUP)
    expect(page.locator("#log-state")).to_have_text("End of the log")

    visitor.go("/api/v1/docs/")
    expect(page.get_by_text("/api/v1/apply/")).to_be_visible()
