"""Real Chromium on the pages of a real `batchyard up`. Any error in its console fails the test."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Visitor:
    def __init__(self, page, server):
        self.page, self.server, self.api = page, server, None

    def arrive(self, *options, **environment):
        """Starts the server and logs in as its admin."""
        self.api = self.server.start(*options, **environment)
        self.go("/")
        self.page.get_by_label("User name").fill("admin")
        self.page.get_by_label("Password").fill(re.search(r"password (\w+)", self.server.output)[1])
        self.page.get_by_role("button", name="Log in").click()
        expect(self.page.get_by_role("navigation", name="Main")).to_be_visible()
        return self.page, self.api

    def go(self, path):
        self.page.goto(self.api.url + path)


@pytest.fixture
def visitor(server):
    """For one test only, since Playwright keeps an event loop running on this thread."""
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)
        page = browser.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        expect.set_options(timeout=30_000)
        yield Visitor(page, server)
        browser.close()
    assert errors == []
