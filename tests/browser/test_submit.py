from playwright.sync_api import expect

from tests.support.manifests import cronjob, job, template


def editor_of(page):
    """A page's elements are there before its scripts have made the editor."""
    expect(page.locator("#editor .ace_content")).to_be_attached()
    return page.evaluate_handle("ace.edit('editor')")


def text_of(page):
    return editor_of(page).evaluate("editor => editor.getValue()")


def replace(page, old, new):
    """Selects the words in the editor, and types over them."""
    editor_of(page).evaluate("(editor, old) => (editor.find(old), editor.focus())", old)
    page.keyboard.insert_text(new)


def open_tab(page, name):
    with page.expect_event("load"):
        page.get_by_role("navigation", name="Ways to submit").get_by_role("link", name=name).click()


def newest_container(api):
    newest = api.job(api.get("jobs/")["results"][0]["id"])
    return newest["manifest"]["spec"]["tasks"][0]["template"]["spec"]["containers"][0]


def test_the_editor_applies_the_text_that_it_shows(visitor):
    page = visitor.go(f"/submit/yaml/?clone={visitor.api.submit(job(script='exit 3', gpu=99))}")
    replace(page, "exit 3", "exit 0")
    page.reload()
    expect(page.locator("#editor")).to_be_visible()
    assert "exit 0" in text_of(page)
    visitor.add_latency(100)
    page.get_by_role("button", name="Apply").dblclick()
    expect(page.get_by_role("heading", name="job-2")).to_be_visible()
    assert newest_container(visitor.api)["command"][-1] == "exit 0"

    visitor.back()
    expect(page.locator("#editor")).to_contain_text("job-3")
    shown = text_of(page)
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_role("heading", name="job-3")).to_be_visible()
    assert f"- {newest_container(visitor.api)['command'][-1]}\n" in shown
    assert len(visitor.api.get("jobs/")["results"]) == 3


def test_typed_work_survives_moving_between_the_tabs(visitor):
    visitor.api.apply(template(parameters=[{"name": "data"}]))
    page = visitor.go("/submit/?queue=default")
    page.get_by_label("Command").fill("echo form")
    open_tab(page, "YAML")
    replace(page, "echo form", "echo yaml")
    open_tab(page, "Template")
    page.get_by_role("link", name="stage").click()
    page.get_by_label("data").fill("cats")
    open_tab(page, "Form")
    expect(page.get_by_label("Command")).to_have_value("echo form")
    open_tab(page, "YAML")
    assert "echo yaml" in text_of(page)
    page.get_by_role("button", name="Discard draft").click()
    assert "echo form" in text_of(page)
    open_tab(page, "Template")
    expect(page.get_by_label("data")).to_have_value("cats")


def test_a_templates_values_survive_and_its_errors_stand_beside_their_fields(visitor):
    parameters = [
        {"name": "config", "default": "lr: 0.1\nbatch: 32"},
        {"name": "workers", "default": 2},
        {"name": "memory", "default": "1Gi"},
        {"name": "resume", "type": "boolean"},
    ]
    env = [{"name": "CONFIG", "value": "${{ params.config }}"}]
    sizes = {"replicas": "${{ params.workers }}", "memory": "${{ params.memory }}"}
    [key] = visitor.api.apply(template(parameters=parameters, env=env, **sizes))
    page = visitor.go(f"/submit/templates/{key}/")
    expect(page.locator("#feasibility")).to_have_text("Fill in resume to see whether it would start now.")
    expect(page.locator(".error")).to_have_count(0)
    page.get_by_label("workers").fill("0")
    page.get_by_label("memory").fill("4 GB")
    expect(page.locator(".field:has(.error) label")).to_have_text(["workers", "memory"])
    page.get_by_role("button", name="Submit job").click()
    expect(page.locator(".field:has(.error) label")).to_have_text(["workers", "memory", "resume"])
    assert visitor.serious_faults() == []
    page.get_by_label("workers").fill("1")
    page.get_by_label("memory").fill("4Gi")
    expect(page.locator(".field:has(.error) label")).to_have_text(["resume"])
    page.get_by_label("resume").select_option("true")
    page.get_by_role("button", name="Submit job").click()
    page.wait_for_url("**/jobs/*/")
    assert newest_container(visitor.api)["env"][0]["value"] == "lr: 0.1\nbatch: 32"


def test_a_stale_edit_page_does_not_resume_a_schedule(visitor):
    [key] = visitor.api.apply(cronjob("@yearly"))
    page = visitor.go(f"/submit/yaml/?schedule={key}")
    replace(page, "@yearly", "@monthly")
    visitor.api.ok("POST", f"cronjobs/{key}/suspend/")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#feasibility")).to_contain_text("Nothing was applied")
    assert ("@monthly" in text_of(page), visitor.serious_faults()) == (True, [])
    page.reload()
    page.get_by_role("button", name="Use my draft instead").click()
    expect(page.locator("#feasibility")).to_contain_text("spec.suspend from true to false")
    assert visitor.api.get(f"cronjobs/{key}/")["manifest"]["spec"]["suspend"]


def test_it_would_start_now_is_said_only_while_it_is_true(visitor):
    visitor.page.clock.install()
    page, api = visitor.go("/submit/"), visitor.api
    answer = page.locator("#feasibility")
    page.get_by_label("Image").fill("busybox")
    expect(answer).to_contain_text("It would fail at once")
    page.get_by_label("Command").fill("true")
    page.get_by_label("GPUs").fill("4")
    expect(answer).to_contain_text("It would start now")
    api.reaches(api.submit(job("other", "sleep 999", gpu=6, replicas=2)), "Running")
    page.clock.fast_forward(60_000)
    expect(answer).to_contain_text("2 lack free nvidia.com/gpu (4 asked, at most 2 free)")
    page.get_by_label("Name", exact=True).fill("other")
    expect(page.locator("#id_name_error")).to_contain_text("is named other")
    expect(answer).to_contain_text("It would be refused")
