"""Real Chromium on the pages of a real `batchyard up`. Any error in its console fails the test."""

import re
import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Visitor:
    def __init__(self, page, server, api=None):
        self.page, self.server, self.api, self.errors = page, server, api, []
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def arrive(self, *options, **environment):
        """Starts the server and logs in as its admin."""
        self.api = self.server.start(*options, **environment)
        self.log_in()
        return self.page, self.api

    def log_in(self, name="admin", password=None):
        self.go("/login/")
        self.page.get_by_label("User name").fill(name)
        self.page.get_by_label("Password").fill(
            password or re.search(r"password (\w+)", self.server.output)[1]
        )
        self.page.get_by_role("button", name="Log in").click()
        expect(self.page.get_by_role("navigation", name="Main")).to_be_visible()

    def go(self, path):
        self.page.goto(self.api.url + path)
        return self.page

    def back(self):
        """Playwright's `go_back` can return too early, or never, for a page in the back/forward cache."""
        with self.page.expect_event("load"):
            self.page.evaluate("setTimeout(() => history.back())")

    def add_latency(self, milliseconds=400):
        session = self.page.context.new_cdp_session(self.page)
        session.send("Network.enable")
        conditions = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
        session.send("Network.emulateNetworkConditions", conditions | {"latency": milliseconds})

    def expect_status(self, *statuses):
        """Chromium logs every 4xx answer as an error. This accepts those so far that have these statuses."""
        self.errors[:] = [
            each for each in self.errors if not any(f"status of {status}" in each for status in statuses)
        ]

    def serious_faults(self):
        """What axe finds on the page, as (rule, selector)."""
        return [
            (each["id"], *node["target"])
            for each in Axe().run(self.page).response["violations"]
            if each["impact"] in ("serious", "critical")
            for node in each["nodes"]
        ]


@contextmanager
def chromium():
    """While this is open, Playwright runs an event loop on this thread, so Django refuses queries."""
    with sync_playwright() as playwright:
        # Playwright turns the back/forward cache off, but users have it.
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=_QUIET, ignore_default_args=["--disable-back-forward-cache"]
        )
        expect.set_options(timeout=30_000)
        yield browser
        browser.close()


@pytest.fixture
def visitor(server):
    """For a test that starts a server of its own. Those in tests/browser share one."""
    with chromium() as browser:
        yield (visitor := Visitor(browser.new_page(), server))
    assert visitor.errors == []
