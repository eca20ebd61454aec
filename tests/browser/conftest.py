"""A module's tests share one server and one Chromium, since starting them takes longer than most tests.

A module may set `NODES`, and `OPTIONS` for `batchyard up`. Each test starts with no jobs, flows, schedules or
templates. Queues and users stay, so tests give theirs names of their own.
"""

from typing import NamedTuple

import pytest
from playwright.sync_api import Browser

from tests.support.api import Api
from tests.support.browser import Visitor, chromium
from tests.support.manifests import node
from tests.support.server import Server
from tests.support.waiting import eventually

NODES = [node("n1", gpu=8), node("n2", gpu=8)]
PASSWORD = "a long enough password"


class Site(NamedTuple):
    server: Server
    api: Api
    browser: Browser
    admins_cookies: dict


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("site"))
    nodes = server.file("nodes.yaml", *getattr(request.module, "NODES", NODES))
    try:
        with chromium() as browser:
            first = Visitor(browser.new_page(), server)
            page, api = first.arrive(*getattr(request.module, "OPTIONS", ("--nodes", nodes)))
            cookies = page.context.storage_state()
            page.close()
            yield Site(server, api, browser, cookies)
    finally:
        server.stop()


@pytest.fixture
def visit(site):
    """Opens a new browser profile: as the site admin, or as a new user with roles such as `team="viewer"`."""
    visitors = []

    def open_profile(username=None, **roles):
        context = site.browser.new_context(storage_state=None if username else site.admins_cookies)
        visitors.append(visitor := Visitor(context.new_page(), site.server, site.api))
        if username:
            site.api.ok("POST", "users/", {"username": username, "password": PASSWORD}, 201)
            for queue, role in roles.items():
                site.api.ok("POST", "memberships/", {"queue": queue, "user": username, "role": role}, 201)
            visitor.log_in(username, PASSWORD)
        return visitor

    yield open_profile
    for each in visitors:
        each.page.context.close()
    _delete_work(site.api)
    print(site.server.output)
    assert [error for each in visitors for error in each.errors] == []


@pytest.fixture
def visitor(visit):
    return visit()


def _delete_work(api):
    def delete(kind):
        rows = api.get(f"{kind}/")["results"]
        for each in rows:
            api.send("DELETE", f"{kind}/{each['id']}/")
        return rows

    for kind in ("cronjobs", "flows", "jobs", "templates"):
        eventually(lambda kind=kind: delete(kind), lambda rows: not rows)
