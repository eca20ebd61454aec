import pytest
from playwright.sync_api import expect

from tests.support.manifests import GPU, job, node, queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.browser

NODES = [node("n1", gpu=8)]
FOREVER = "trap 'exit 0' TERM; sleep 999 & wait"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_quota_change_is_previewed_and_then_happens_once(visitor):
    api = visitor.api
    api.apply(queue("vision", deserved={GPU: 8}), queue("speech", deserved={GPU: 4}))
    borrower = api.submit(job("borrower", FOREVER, queue="vision", replicas=2, minimum=1, gpu=4))
    eventually(lambda: api.job(borrower)["pods"]["running"] == 2)
    waiter = api.submit(job("waiter", FOREVER, queue="speech", gpu=4))
    api.waits(waiter, "NoNodeFits")
    page = visitor.go("/queues/vision/edit/")
    page.get_by_label("Deserved of GPU").fill("4")
    page.keyboard.press("Enter")
    expect(page.locator("#would-start")).to_contain_text("waiter in speech, 1 pod, at once")
    expect(page.locator("#would-evict")).to_contain_text("borrower in vision, 1 pod, at once")
    assert (api.job(borrower)["evictions"], visitor.serious_faults()) == (0, [])
    visitor.add_latency(200)
    with page.expect_request(lambda request: request.method == "POST") as sent:
        page.get_by_role("button", name="Save").dblclick(delay=30)
    expect(page.get_by_text("Queue vision is saved.")).to_have_count(1)
    repeated = page.request.fetch(sent.value)  # the page holds a second click back, but a proxy may resend
    assert repeated.url == page.url
    assert "Nothing was saved" not in page.content() + repeated.text()
    assert len(api.get("audit/?name=vision&action=change")["results"]) == 1
    api.reaches(waiter, "Running")
    assert api.job(borrower)["evictions"] == 1
    expect(page.locator("#figures tbody tr").first.locator("strong")).to_have_text("4")
    api.apply(queue("vision"), queue("speech"))


def test_errors_a_reload_and_a_conflict_lose_nobodys_work(visitor):
    api = visitor.api
    api.apply(queue("shared", guarantee={"cpu": 2}))
    page = visitor.go("/queues/shared/edit/")
    faulty = page.locator("[aria-invalid=true]")
    expect(faulty).to_have_count(0)
    for label, text in (("Capability of CPU", "1"), ("Minimum runtime", "soon"), ("Weight", "3")):
        page.get_by_label(label).fill(text)
    press(page, "Preview")
    expect(faulty).to_have_count(2)
    expect(page.get_by_label("Capability of CPU")).to_have_accessible_description(
        "Queue shared is guaranteed 2 CPU, above the capability of shared, which is 1"
    )
    assert visitor.serious_faults() == []
    for label in ("Capability of CPU", "Minimum runtime"):
        page.get_by_label(label).fill("")
    press(page, "Preview again")
    expect(page.locator("#preview")).to_be_visible()
    api.ok("PATCH", "queues/shared/", {"spec": {"maxRunningJobs": 6}})
    page.reload()
    expect(page.get_by_label("Weight")).to_have_value("3")
    press(page, "Preview")
    expect(page.locator("#preview")).to_be_visible()
    api.ok("PATCH", "queues/shared/", {"spec": {"priority": 7, "weight": 2}})
    press(page, "Save")
    expect(page.locator("#contested tbody tr")).to_have_text(["Weight123Replaces theirs"])
    press(page, "Preview again")
    expect(page.locator("#overtaken")).to_have_count(0)
    press(page, "Save")
    expect(page.get_by_text("Queue shared is saved.")).to_be_visible()
    assert (
        api.get("queues/shared/")["spec"].items() >= {"weight": 3, "priority": 7, "maxRunningJobs": 6}.items()
    )


def test_a_queue_admin_moves_quota_and_sees_it_on_a_phone(site, visit):
    site.api.apply(queue("lab"), *(queue(name, parent="lab", deserved={GPU: 4}) for name in ("east", "west")))
    visitor = visit("lead", lab="admin")
    visitor.page.set_viewport_size({"width": 390, "height": 800})
    page = visitor.go("/queues/lab/")
    page.get_by_role("link", name="Divide quota").click()
    page.get_by_label("Deserved of GPU in east").fill("2")
    page.get_by_label("Deserved of GPU in west").fill("6")
    press(page, "Preview")
    expect(page.locator("#changes tbody tr")).to_have_count(2)
    assert visitor.serious_faults() == []
    press(page, "Save")
    expect(page.get_by_text("The 2 queues are saved.")).to_be_visible()
    numbers = visitor.go("/queues/").locator("#queue-west .number")
    expect(numbers).to_have_text(["0", "6", "0", "0", "0", "8"])
    for each in numbers.all():
        expect(each).to_be_in_viewport(ratio=1)


def test_a_confirmation_does_nothing_once_its_subject_has_changed(visitor):
    api = visitor.api
    api.apply(queue("doomed"))
    role = {"queue": "doomed", "user": "admin"}
    for path, button, meanwhile in (
        ("/queues/doomed/", "Delete", role | {"role": "viewer"}),
        ("/account/roles/?queue=doomed", "Remove user admin from doomed", role | {"role": "submitter"}),
    ):
        press(page := visitor.go(path), button)
        api.ok("POST", "memberships/", meanwhile, 201)
        page.get_by_role("dialog").get_by_role("button", name="Confirm").click()
        expect(page.get_by_text("has changed since you were asked")).to_be_visible()
    expect(page.get_by_text("But admin as a site admin")).to_be_visible()
    assert [each["role"] for each in api.get("memberships/?queue=doomed")["results"]] == ["submitter"]
