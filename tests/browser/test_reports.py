"""The overview's and the usage page's controls say what the page, and the download, hold."""

from pathlib import Path

from playwright.sync_api import expect

from tests.support.manifests import job, queue
from tests.support.waiting import eventually


def test_download_csv_follows_the_form_as_typed_and_bad_dates_are_marked(visitor):
    api = visitor.api
    api.apply(
        queue("vision"), job("ours", "sleep 999", queue="vision", gpu=1), job("other", "sleep 999", gpu=1)
    )
    eventually(lambda: len(api.get("usage/")["results"]) == 2)
    page = visitor.go("/usage/")
    visitor.add_latency(200)

    def download():
        with page.expect_download() as started:
            page.get_by_role("button", name="Download CSV").click()
        rows = Path(started.value.path()).read_text().splitlines()[1:]
        return started.value.suggested_filename, [row.split(",")[0] for row in rows]

    page.get_by_label("From", exact=True).fill("2020-01-01")
    page.get_by_label("To", exact=True).fill("2999-01-01")
    page.get_by_label("Queue", exact=True).select_option("vision")
    assert download() == ("usage-2020-01-01-2999-01-01.csv", ["vision"])
    page.get_by_label("To", exact=True).fill("2020-01-31")
    assert download() == ("usage-2020-01-01-2020-01-31.csv", [])

    page.get_by_label("From", exact=True).fill("1900-01-01")
    page.get_by_label("To", exact=True).fill("3100-01-01")
    page.get_by_role("button", name="Download CSV").click()
    for name in ("From", "To"):
        field = page.get_by_label(name, exact=True)
        expect(field).to_have_accessible_description("Must be in the years 1971 to 2999")
    assert visitor.serious_faults() == []
    visitor.expect_status(400)
    visitor.back()
    expect(page.get_by_label("Queue", exact=True)).to_have_value("")
    expect(page.locator("#usage-table tbody tr")).to_have_count(2)


def test_the_pickers_show_what_the_page_shows_after_back_and_reload(visitor):
    page = visitor.go("/")
    visitor.add_latency(200)
    period, resource = page.get_by_label("Period"), page.get_by_label("Resource")
    for picker, value in ((period, "7d"), (resource, "cpu")):
        with page.expect_event("load"):
            picker.select_option(value)
    visitor.back()
    expect(resource).to_have_value("gpu")
    expect(page.get_by_text("Average GPUs held")).to_be_visible()
    page.reload()
    expect(period).to_have_value("7d")
    visitor.back()
    expect(period).to_have_value("6h")
    assert "period" not in page.url
