"""What every page inherits: true filters, drafts, forms that act once, and confirmations."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs

import pytest
import urllib3
from playwright.sync_api import expect

from tests.browser.conftest import PASSWORD
from tests.support.manifests import job, template

NOTE_CACHING = "addEventListener('pageshow', (event) => event.persisted && (localStorage.cached = 'yes'))"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def allow_caching(route):
    """Chromium keeps a page that says no-store out of its back/forward cache, but not every browser does."""
    answer = route.fetch()
    route.fulfill(response=answer, headers=answer.headers | {"cache-control": "no-cache"})


def posts_of(page):
    posts = []
    page.on(
        "request", lambda each: each.method == "POST" and each.is_navigation_request() and posts.append(each)
    )
    return posts


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_filter_shows_what_the_address_says(visitor, is_cached):
    visitor.page.add_init_script(NOTE_CACHING)
    if is_cached:
        visitor.page.route("**/jobs/?queue=gone", allow_caching)
    page = visitor.go("/jobs/?queue=gone")
    phase, search = (
        page.get_by_role("combobox", name="Phase"),
        page.get_by_role("searchbox", name="Search by name"),
    )
    expect(page.get_by_role("combobox", name="Queue")).to_have_value("gone")
    search.fill("train")
    phase.select_option("Failed")
    page.wait_for_url(re.compile("phase=Failed"))
    visitor.back()
    assert (phase.input_value(), search.input_value()) == ("", "")
    assert page.evaluate("'cached' in localStorage") == is_cached


def test_a_double_click_makes_one_token_and_reload_sends_nothing(visitor):
    page = visitor.go("/account/tokens/")
    posts, name = posts_of(page), page.get_by_label("Name", exact=True)
    name.fill("laptop")
    visitor.add_latency(200)
    button(page, "Make token").dblclick(delay=30)
    secret = page.locator("#secret").inner_text()
    assert secret not in page.evaluate("JSON.stringify(sessionStorage)")
    visitor.add_latency(0)
    page.reload()
    expect(page.locator("#secret")).to_have_count(0)
    expect(name).to_have_value("")

    name.fill("laptop")
    button(page, "Make token").click()
    expect(page.get_by_role("alert")).to_contain_text("already")
    assert visitor.serious_faults() == []
    visitor.expect_status(400)
    visitor.go("/jobs/")
    visitor.back()
    expect(name).to_have_value("laptop")
    assert len(posts) == 2


@pytest.mark.parametrize("is_still_loading", [False, True])
def test_reload_leaves_a_confirmation_page_for_the_page_that_led_to_it(visitor, is_still_loading):
    visitor.api.submit(job("waiting", gpu=99))
    page = visitor.go("/jobs/?q=wait")
    posts = posts_of(page)
    page.get_by_label("Select waiting").check()
    if is_still_loading:
        page.route("**/static/batchyard/fields.js", lambda _never_answered: None, times=1)
    button(page, "Cancel…").click()
    expect(button(page, "Cancel 1 job")).to_be_visible()
    if not is_still_loading:
        page.wait_for_load_state()
    page.reload()
    expect(page.get_by_role("searchbox", name="Search by name")).to_have_value("wait")
    assert len(posts) == 1


def test_requests_at_the_same_moment_make_one_job(visitor):
    page = visitor.go("/submit/yaml/")
    manifest = job() | {"metadata": {"generateName": "twice-"}}
    token = page.locator("[name=csrfmiddlewaretoken]").input_value()
    fields = {"csrfmiddlewaretoken": token, "manifests": json.dumps(manifest)}
    cookies = {"Cookie": "; ".join(f"{each['name']}={each['value']}" for each in page.context.cookies())}

    def send(address):
        return urllib3.request("POST", address, fields=fields, headers=cookies, redirect=False).headers[
            "Location"
        ]

    with ThreadPoolExecutor(8) as pool:
        addresses = set(pool.map(send, [page.url] * 8))
    assert addresses == {f"/jobs/{each['id']}/" for each in visitor.api.get("jobs/")["results"]}
    assert len(addresses) == 1


def test_a_draft_outlives_a_login_and_reaches_nobody_else(visitor):
    for name in ("dana", "erik"):
        visitor.api.ok("POST", "users/", {"username": name, "password": PASSWORD, "admin": True}, 201)
    visitor.page.context.clear_cookies()  # or the login would end the session that the other tests use
    visitor.log_in("dana", PASSWORD)
    page = visitor.go("/account/users/")
    name = page.get_by_label("User name")
    name.fill("frida")
    page.get_by_label("Password").fill("never to be kept")
    page.reload()
    expect(name).to_have_value("frida")
    assert "never" not in page.evaluate("JSON.stringify(sessionStorage)")

    page.context.clear_cookies(name="batchyard_session")
    name.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("nothing was done")
    name.fill("dana")
    page.get_by_label("Password").fill(PASSWORD)
    button(page, "Log in").click()
    expect(name).to_have_value("frida")

    page.context.add_cookies(
        [{"name": "batchyard_csrf", "value": "a" * 32, "url": page.url.split("/account")[0]}]
    )
    name.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("earlier login")
    name.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("The user frida is created.")
    visitor.back()
    expect(name).to_have_value("")

    name.fill("private")
    visitor.log_in("erik", PASSWORD)
    visitor.go("/account/users/")
    expect(name).to_have_value("")
    assert "private" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_a_draft_does_not_override_what_has_changed_since(visitor):
    [template_id] = visitor.api.apply(template(script="echo first"))
    page = visitor.go(f"/submit/yaml/?template={template_id}")
    editor, field = page.locator("#editor"), page.locator("[name=manifests]")
    page.evaluate("ace.edit('editor').replaceAll('echo mine', {needle: 'echo first'})")
    page.reload()
    expect(editor).to_contain_text("echo mine")

    visitor.api.apply(template(script="echo theirs"))
    page.reload()
    expect(editor).to_contain_text("echo theirs")
    button(page, "Use my draft instead").click()
    expect(editor).to_contain_text("echo mine")
    expect(field).to_have_value(re.compile("echo mine"))
    button(page, "Discard draft").click()
    page.reload()
    expect(field).to_have_value(re.compile("echo theirs"))
    expect(page.locator(".draft")).to_have_count(0)


CONTROLS = """<form method="post" action="/jobs/command/"><input name="count" aria-label="Count" value="{0}">
<input name="typed" aria-label="Typed" value="{0}">
<select name="size" aria-label="Size"><option>0<option selected>{0}</select>
<button name="command" value="stop" data-confirm="Stop {0}?" data-seen="{0}">Stop</button></form>"""


def test_live_controls_follow_the_server_and_a_confirmation_sends_what_it_asked(visitor):
    page, regions = visitor.page, [CONTROLS.format(1)]

    def with_region(route):
        region = f'<div id="region" data-live>{regions[-1]}</div></main>'
        route.fulfill(content_type="text/html", body=route.fetch().text().replace("</main>", region))

    page.route("**/account/", with_region)
    page.route("**/jobs/command/", lambda route: route.fulfill(body="sent"))
    posts = posts_of(visitor.go("/account/"))
    page.get_by_label("Typed").fill("mine")
    button(page, "Stop").click()
    button(page, "Confirm").hover()
    page.mouse.down(click_count=2)  # as the second half of a double click on Stop
    page.mouse.up(click_count=2)
    button(page, "Go back").click()
    regions.append(CONTROLS.format(2))
    expect(page.get_by_label("Count", exact=True)).to_have_value("2")
    button(page, "Stop").click()
    regions.append("It has ended.")
    expect(page.locator("#region")).to_have_text("It has ended.")
    expect(page.get_by_role("dialog")).to_contain_text("Stop 2?")
    page.emulate_media(color_scheme="dark")
    assert visitor.serious_faults() == []
    button(page, "Confirm").dblclick()
    expect(page.locator("body")).to_have_text("sent")
    expected = {"count": ["2"], "typed": ["mine"], "size": ["2"], "command": ["stop"], "seen": ["2"]}
    assert [parse_qs(each.post_data) for each in posts] == [expected]
