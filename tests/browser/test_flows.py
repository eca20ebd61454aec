import re

import pytest
from playwright.sync_api import expect

from tests.support.manifests import cronjob, flow, step, template
from tests.support.waiting import eventually

pytestmark = pytest.mark.browser

LONG = "evaluate-the-checkpoint-of-{}-on-the-held-out-split"


def until_there_is(path, then="true"):
    return f"until test -e {path}; do sleep 0.05; done; {then}"


def ask(page, button):
    page.get_by_role("button", name=button, exact=True).click()
    expect(page.get_by_role("dialog")).to_be_visible()


def confirm(page):
    page.get_by_role("dialog").get_by_role("button", name="Confirm").click()


def test_a_failed_flow_is_retried_from_its_graph(visitor, tmp_path):
    api = visitor.api
    script = f"test -e {tmp_path}/mended || {{ echo no data; exit 3; }}"
    [key] = api.apply(flow(step("fetch"), step("train", "fetch", script=script), step("publish", "train")))
    assert api.flow_ends(key)["phase"] == "Failed"
    page = visitor.go("/flows/")
    page.get_by_role("link", name="flow", exact=True).click()
    page.get_by_role("link", name="fetch: Completed").focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    page.wait_for_url("**?step=train")
    page.get_by_role("link", name="Logs of flow-train").click()
    expect(page.get_by_role("group", name="Log of")).to_contain_text("no data")
    visitor.back()
    (tmp_path / "mended").touch()
    page.get_by_role("button", name="Retry from failure").click()
    expect(page.get_by_role("link", name="publish: Completed")).to_be_visible()
    expect(page.locator("#heading .badge")).to_have_text("Completed")
    assert len(api.flow(key)["steps"]["fetch"]["items"][0]["jobs"]) == 1


def test_an_abort_that_is_confirmed_too_late_does_nothing(visitor, tmp_path):
    train = step("train", script=until_there_is(tmp_path / "fail", "exit 1"))
    tidy = step("tidy", "train", when="always", script=until_there_is(tmp_path / "tidied"))
    [key] = visitor.api.apply(flow(train, tidy, abort_after=0))
    page = visitor.go(f"/flows/{key}/")
    ask(page, "Abort")
    (tmp_path / "fail").touch()
    expect(page.locator("#abort-all")).to_be_attached()
    assert visitor.serious_faults() == []
    confirm(page)
    expect(page.get_by_role("alert")).to_contain_text("has been aborted meanwhile; nothing was done")

    ask(page, "Abort all")
    (tmp_path / "tidied").touch()
    expect(page.locator("#heading .badge")).to_have_text("Aborted")
    confirm(page)
    expect(page.get_by_role("alert")).to_contain_text("has ended meanwhile")
    assert visitor.api.flow(key)["steps"]["tidy"]["phase"] == "Completed"


def test_the_graph_follows_the_flow_until_it_is_panned(visitor, tmp_path):
    names = [LONG.format(each) for each in ("small", "large", "giant")]
    steps = [
        step(name, *names[:n][-1:], script=until_there_is(tmp_path / name)) for n, name in enumerate(names)
    ]
    [key] = visitor.api.apply(flow(*steps))
    visitor.page.set_viewport_size({"width": 390, "height": 800})
    page = visitor.go(f"/flows/{key}/")
    assert page.locator(".box .label").all_text_contents() == names
    first, second, third = (page.locator(f"#box-{name}") for name in names)
    (tmp_path / names[0]).touch()
    expect(second).to_be_in_viewport(ratio=0.9)

    page.locator("#graph").hover()
    page.mouse.wheel(-1000, 0)
    expect(first).to_be_in_viewport(ratio=0.9)
    (tmp_path / names[1]).touch()
    expect(third).to_have_class(re.compile("running"))
    expect(first).to_be_in_viewport(ratio=0.9)
    page.get_by_role("link", name="Follow the flow").click()
    expect(third).to_be_in_viewport(ratio=0.9)


def test_a_suspended_job_holds_its_step_until_it_is_resumed(visitor, tmp_path):
    api = visitor.api
    [key] = api.apply(flow(step("train", script=until_there_is(tmp_path / "done")), step("publish", "train")))
    eventually(lambda: api.flow(key)["phase"] == "Running")
    page = visitor.go(f"/flows/{key}/")
    page.get_by_role("link", name="flow-train", exact=True).click()
    ask(page, "Suspend")
    confirm(page)
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    visitor.go(f"/flows/{key}/")
    expect(page.locator("#step-heading .badge")).to_have_text("Suspended")
    (tmp_path / "done").touch()
    page.get_by_role("link", name="flow-train", exact=True).click()
    page.get_by_role("button", name="Resume").click()
    assert api.flow_ends(key)["phase"] == "Completed"


def test_a_clone_shows_its_errors_and_a_double_click_makes_one_flow(visitor):
    text = "\nlr: 0.1\r\nbatch: 32\n"
    parameters = [{"name": "workers", "default": 1}, {"name": "config", "default": text}]
    [key] = visitor.api.apply(flow(step("a"), parameters=parameters))
    page = visitor.go(f"/flows/{key}/clone/")
    page.get_by_label("Name").fill("No Name")
    page.get_by_label("workers").fill("many")
    page.get_by_role("button", name="Start the flow").click()
    expect(page.locator("[aria-invalid=true]")).to_have_count(2)
    assert visitor.serious_faults() == []

    page.get_by_label("Name").fill("")
    page.get_by_label("workers").fill("2")
    visitor.add_latency()
    page.get_by_role("button", name="Start the flow").dblclick(delay=50)
    expect(page.locator("#heading")).to_be_visible()
    page.reload()
    clone, _ = visitor.api.get("flows/")["results"]
    assert [each["default"] for each in visitor.api.flow(clone["id"])["manifest"]["spec"]["parameters"]] == [
        2,
        text,
    ]


def test_a_double_click_makes_one_run_and_deleting_its_template_warns(visitor):
    work = {"spec": flow(step("a", template="stage"))["spec"]}
    nightly = cronjob("@yearly", "nightly", concurrencyPolicy="Forbid", flowTemplate=work)
    stage, key = visitor.api.apply(template(script="sleep 600"), nightly)
    page = visitor.go(f"/flows/schedules/{key}/")
    visitor.add_latency()
    page.get_by_role("button", name="Run now").dblclick(delay=50)
    expect(page.get_by_role("alert")).to_contain_text("is submitted")
    page.reload()
    ask(page, "Run now")
    expect(page.get_by_role("dialog")).to_contain_text("Forbid")
    assert len(visitor.api.get("flows/")["results"]) == 1

    visitor.go(f"/flows/templates/{stage}/")
    ask(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("of this name: nightly")
    assert visitor.serious_faults() == []
