import pytest
from playwright.sync_api import expect

from tests.support.manifests import job, node

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)>"


def test_submitting_watching_and_asking_why(visitor, server, tmp_path):
    page, api = visitor.arrive("--nodes", server.file("nodes.yaml", node("n1", gpu=2)))
    page.get_by_role("banner").get_by_role("link", name="Submit").click()
    page.get_by_label("Image").fill("busybox")
    gate = tmp_path / "gate"
    page.get_by_label("Command").fill(f"echo '{MARKUP}'; until test -e {gate}; do sleep 0.1; done; echo done")
    page.get_by_label("Name", exact=True).fill("first")
    page.get_by_label("GPUs").fill("3")
    expect(page.locator("#feasibility")).to_contain_text("It would never fit")
    page.get_by_label("GPUs").fill("2")
    expect(page.locator("#feasibility")).to_contain_text("It would start now")
    page.get_by_role("button", name="Submit job").click()
    expect(page.locator("#log")).to_have_text(MARKUP)
    first = page.url

    visitor.go(f"/jobs/{api.submit(job('second', 'sleep 999', gpu=1))}/")
    expect(page.locator("#why")).to_contain_text("1 lacks free nvidia.com/gpu")
    expect(page.locator("#why")).to_contain_text("number 1 in line")

    page.goto(first)
    expect(page.locator("#log")).to_have_text(MARKUP)
    gate.touch()
    expect(page.locator("#heading .badge")).to_have_text("Completed")
    expect(page.locator("#log-state")).to_have_text("End of the log")
    page.get_by_label("Search the log").fill("DONE")
    expect(page.locator("#log div:visible")).to_have_text(["done"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == f"{MARKUP}\ndone\n"

    page.get_by_role("link", name="Clone").click()
    expect(page.locator("#editor")).to_contain_text("name: first")
    expect(page.locator("#feasibility")).to_contain_text("It would wait")

    visitor.go("/jobs/")
    (box := page.get_by_label("Select second")).check()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('tbody .name'))")
    api.submit(job("third"))
    expect(page.get_by_role("link", name="third")).to_be_visible()
    expect(box).to_be_checked()
    expect(box).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "second"
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_role("button", name="Cancel 1 job").click()
    page.get_by_role("link", name="second").click()
    expect(page.locator("#heading .badge")).to_have_text("Terminated")
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_role("alert")).to_have_text("Job second is deleted.")

    visitor.go("/api/v1/docs/")
    expect(page.get_by_text("/api/v1/jobs/check/")).to_be_visible()
