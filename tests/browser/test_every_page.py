"""Tours every page of the demo: its links lead somewhere, axe finds no serious fault, and it fits a phone."""

import html
import re
from collections import Counter, deque
from urllib.parse import parse_qs, urldefrag, urljoin, urlsplit
from uuid import uuid4

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.urls import Resolver404, URLResolver, resolve

from batchyard_frontend.urls import urlpatterns
from tests.browser.conftest import PASSWORD
from tests.support.browser import Visitor
from tests.support.waiting import eventually

OPTIONS = ("--demo",)
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 390, "height": 800}
LINKS_OF_A_KIND = 2
# No link leads to these while the user is logged in. The steps of single sign-on only redirect.
LOGIN_ROUTES = {"login/", "login/sso/", "login/sso/done/"}
STREAMS = {"jobs/<uuid:job_id>/log/"}  # a page's script reads each of these
# Only these of axe's rules can give another answer in the dark, or on a phone.
SECOND_RULES = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]
FAULTS = """async (options) => (await axe.run({resultTypes: ["violations"], ...options})).violations
    .filter((each) => ["serious", "critical"].includes(each.impact))
    .map((each) => `${each.id} at ${each.nodes[0].target} (${each.nodes.length} in all)`)"""
SQUEEZED = """() => [...document.querySelectorAll("td")]
    .filter((each) => each.innerText.length > 12 && each.offsetWidth && each.offsetWidth < 45)
    .map((each) => each.innerText)"""


def routes(patterns, prefix=""):
    for each in patterns:
        route = prefix + str(each.pattern)
        yield from routes(each.url_patterns, route) if isinstance(each, URLResolver) else [route]


def route_of(address):
    try:
        return resolve(urlsplit(address).path).route
    except Resolver404:
        return address


def crawl(visitor, *starts):
    """Follows a few links of each kind. Returns the pages that it found, and the links that are broken."""
    queue, seen, kinds, pages, broken = deque((each, "") for each in starts), set(starts), Counter(), [], []
    while queue:
        address, source = queue.popleft()
        answer = visitor.page.request.get(visitor.api.url + address)
        if not answer.ok or route_of(answer.url) in LOGIN_ROUTES:
            broken.append(f"{address} gives {answer.status}, and {source} links to it")
        elif answer.headers["content-type"].startswith("text/html") and not address.startswith("/api/"):
            pages.append(address)
            for link in re.findall(r'<a\b[^>]*? href="([^"]*)"', answer.text()):
                link = urldefrag(urljoin(address, html.unescape(link))).url
                kind = (*page_kind(link), *sorted(parse_qs(urlsplit(link).query)))
                if link.startswith("/") and link not in seen and kinds[kind] < LINKS_OF_A_KIND:
                    seen.add(link)
                    kinds[kind] += 1
                    queue.append((link, address))
    return pages, broken


def page_kind(address):
    return route_of(address), *parse_qs(urlsplit(address).query).get("tab", [])


def faults_of(page, address):
    """Wide and light, and then narrow and dark, on one load of the page."""
    page.set_viewport_size(WIDE)
    page.emulate_media(color_scheme="light")
    page.goto(address)
    page.evaluate(Axe().axe_script)
    found = page.evaluate(FAULTS, {})
    page.set_viewport_size(NARROW)
    page.emulate_media(color_scheme="dark")
    found += [f"narrow and dark: {each}" for each in page.evaluate(FAULTS, {"runOnly": SECOND_RULES})]
    if (width := page.evaluate("document.documentElement.scrollWidth")) > NARROW["width"]:
        found.append(f"it is {width} px wide on a phone")
    found += [f"a cell is too narrow on a phone for {each!r}" for each in page.evaluate(SQUEEZED)[:1]]
    return [f"{address}: {each}" for each in found]


@pytest.fixture(scope="module")
def jobs(site):
    """The newest job of each name, once the demo has settled."""

    def newest():
        return {each["name"]: each for each in reversed(site.api.get("jobs/?limit=30")["results"])}

    def has_settled(found):
        phases = {name: each["phase"] for name, each in found.items()}
        return {"hello-gang": "Completed", "release-recogniser-train-1": "Running"}.items() <= phases.items()

    return eventually(newest, has_settled, seconds=60)


@pytest.fixture(scope="module")
def admin(site):
    """Not the `visitor` fixture, which deletes all work after each test."""
    site.api.ok("POST", "groups/", {"name": "speech"}, 201)
    return Visitor(
        site.browser.new_context(storage_state=site.admins_cookies).new_page(), site.server, site.api
    )


@pytest.fixture(scope="module")
def admins_tour(admin, jobs):
    failed = admin.api.get("jobs/?phase=Failed&limit=1")["results"][0]
    shown = [f"/jobs/{each['id']}/" for each in (jobs["pretrain-detector"], jobs["next-in-line"], failed)]
    pages, broken = crawl(admin, *shown, "/queues/demo-research/", "/")
    first_of_each_kind = {page_kind(each): each for each in reversed(pages)}
    return sorted({*shown, *first_of_each_kind.values()}), broken


def test_the_demo_shows_gangs_a_borrower_and_jobs_that_wait_and_leaves_a_node_free(admin, jobs):
    running = ("pretrain-detector", "embed-catalogue", "long-training", "release-recogniser-train-0")
    for name in running:
        admin.api.reaches(jobs[name]["id"], "Running")
    waiting = {"next-in-line": "NoNodeFits", "evaluate-ranker": "QueueCapability"}
    eventually(
        lambda: (
            {each: admin.api.get(f"jobs/{jobs[each]['id']}/")["reasonCode"] for each in waiting} == waiting
        )
    )
    assert admin.api.get("queues/demo-vision/")["spec"]["deserved"] == {"nvidia.com/gpu": "8"}
    eventually(lambda: admin.api.get("queues/demo-vision/")["status"]["used"]["nvidia.com/gpu"] == "16")
    [idle] = eventually(lambda: admin.api.get("nodes/?use=idle")["results"], lambda found: len(found) == 1)
    assert {"kubernetes.io/hostname", "kubernetes.io/os", "nvidia.com/gpu.product"} < idle["labels"].keys()


def test_the_tour_reaches_every_route_that_answers_get(admin, admins_tour):
    def answers_get(route):
        path = re.sub(r"<(\w+):\w+>", lambda match: str(uuid4()) if match[1] == "uuid" else "1", route)
        return admin.page.request.get(f"{admin.api.url}/{path}").status != 405

    missed = set(routes(urlpatterns)) - LOGIN_ROUTES - STREAMS - set(map(route_of, admins_tour[0]))
    assert list(filter(answers_get, missed)) == []


def test_no_link_is_broken_for_a_site_admin_or_for_a_teams_member(site, admins_tour):
    site.api.ok("POST", "users/", {"username": "member", "password": PASSWORD}, 201)
    site.api.ok("POST", "memberships/", {"queue": "demo-speech", "user": "member", "role": "viewer"}, 201)
    member = Visitor(site.browser.new_page(), site.server, site.api)
    member.log_in("member", PASSWORD)
    member.page.goto("about:blank")  # so that it polls no more
    assert admins_tour[1] + crawl(member, "/")[1] == []


def test_every_page_passes_axe_and_fits_a_phone(site, admin, admins_tour):
    found = [fault for each in admins_tour[0] for fault in faults_of(admin.page, site.api.url + each)]
    assert admin.errors == []
    found += faults_of(admin.page, f"{site.api.url}/nowhere/")
    found += faults_of(site.browser.new_page(), f"{site.api.url}/login/")
    assert not found, "\n".join(found)
