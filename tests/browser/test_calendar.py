from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.support.browser import Visitor
from tests.support.manifests import job, node, queue

pytestmark = pytest.mark.browser

NODES = [node("n1", gpu=8)]
ZONE = "Asia/Tokyo"


def test_a_reservation_is_made_from_the_calendar_previewed_and_read_in_a_reason(site, visitor):
    api = visitor.api
    api.apply(queue("vision"))
    api.reaches(api.submit(job("borrower", "trap 'exit 0' TERM; sleep 999 & wait", gpu=4)), "Running")
    with site.browser.new_context(storage_state=site.admins_cookies, timezone_id=ZONE) as context:
        reader = Visitor(context.new_page(), site.server, api)
        reader.go("/")
        page, day = reader.go("/calendar/"), datetime.now(ZoneInfo(ZONE)) + timedelta(days=2)
        page.get_by_label(f"Reserve on {day:%a} {day.day}").click()
        page.get_by_label("Name").fill("launch")
        page.get_by_label("Queue").select_option("vision")
        page.get_by_label("GPUs").fill("9")
        page.get_by_role("button", name="Preview", exact=True).click()
        expect(page.locator("#id_gpus_error")).to_contain_text("8 can be kept")
        page.get_by_label("GPUs").fill("8")
        page.keyboard.press("Enter")
        expect(page.locator("#would-evict")).to_contain_text("borrower in default, 1 pod, in ")
        assert api.get("reservations/")["results"] == []
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#facts")).to_contain_text(f"{day:%F} 09:00 JST")
        assert api.get("reservations/launch/")["spec"]["start"] == f"{day:%F}T00:00:00Z"

        waiter = api.submit(job("waiter", gpu=1, spec={"activeDeadlineSeconds": 7 * 86_400}))
        expect(reader.go(f"/jobs/{waiter}/").locator("main")).to_contain_text(
            f"kept for reservation launch from {day:%F} 09:00 JST until {day:%F} 17:00 JST"
        )
        expect(reader.go("/calendar/").locator(".load .reserved").first).to_be_visible()
        assert (reader.serious_faults(), reader.errors) == ([], [])
