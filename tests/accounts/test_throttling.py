import subprocess
import sys
from datetime import timedelta

import pytest
from axes.models import AccessAttempt
from django.test import Client, RequestFactory
from django.utils import timezone

from batchyard.accounts.models import User
from batchyard.accounts.throttling import address_of
from tests.support.server import clean_environment
from tests.support.teams import pages_of

PASSWORD = "the right password"


@pytest.fixture
def carol(db):
    return User.objects.create_user("carol", password=PASSWORD)


def log_in(password=PASSWORD, name="carol", address="192.0.2.1"):
    return Client(REMOTE_ADDR=address).post("/login/", {"username": name, "password": password})


def test_five_failures_lock_a_name_at_one_address_for_a_while(carol):
    assert [log_in("a wrong guess").status_code for _ in range(5)] == [200, 200, 200, 200, 429]
    locked = log_in()
    assert (locked.status_code, locked["Retry-After"], "15 minutes" in locked.text) == (429, "900", True)
    assert "Content-Security-Policy" in locked
    assert log_in(address="192.0.2.2").status_code == 302
    assert log_in("a wrong guess", name="dave").status_code == 200
    assert "wrong guess" not in str(list(AccessAttempt.objects.values()))
    AccessAttempt.objects.update(attempt_time=timezone.now() - timedelta(minutes=16))
    assert log_in().status_code == 302


def test_a_success_or_a_new_password_clears_the_count(carol, api):
    assert [log_in(each).status_code for each in [*"xxxx", PASSWORD, *"xxxxx"]][-2:] == [200, 429]
    api.ok("PATCH", "users/carol/", {"password": "quite another one"})
    assert log_in("quite another one").status_code == 302


def test_failures_on_many_names_lock_the_address(carol, settings):
    settings.AXES_FAILURE_LIMIT = 2
    assert [log_in("x", name=f"{number}{'n' * 400}").status_code for number in range(40)][-2:] == [200, 429]
    assert [log_in().status_code, log_in(address="192.0.2.2").status_code] == [429, 302]


def claiming(address, password=PASSWORD, name="carol", peer="10.0.0.7", browser=None):
    form, headers = (
        {"username": name, "password": password},
        {"X-Forwarded-For": address, "User-Agent": address},
    )
    return (browser or Client()).post("/login/", form, headers=headers, REMOTE_ADDR=peer).status_code


def test_a_client_that_claims_many_addresses_is_locked_and_no_other(carol, settings):
    settings.PROXIES = 1
    assert [claiming(f"198.51.100.{each}", "x") for each in range(10)][-2:] == [200, 429]
    assert claiming("203.0.113.1") == 429
    assert claiming("203.0.113.1", peer="10.0.0.8") == 302
    assert claiming("203.0.113.2") == 429

    settings.AXES_FAILURE_LIMIT = 2
    sprayed = [claiming(f"192.0.2.{each}", "x", f"user-{each}", "10.0.0.9") for each in range(80)]
    assert (sprayed[-2:], claiming("203.0.113.1", peer="10.0.0.9")) == ([200, 429], 429)


def test_one_client_of_a_proxy_does_not_lock_the_others(carol, settings):
    settings.PROXIES = 1
    assert [claiming("198.51.100.1", "x") for _ in range(12)][-1] == 429
    assert claiming("198.51.100.2") == 302


def test_a_browser_that_has_logged_in_is_locked_only_by_such_browsers(carol, settings):
    settings.PROXIES = 1
    User.objects.create_user("dave", password=PASSWORD)
    hers, his = Client(), Client()
    assert [claiming("203.0.113.1", browser=hers), claiming("203.0.113.2", name="dave", browser=his)] == [
        302
    ] * 2
    for address in ["203.0.113.1"] * 5 + ["198.51.100.1"] * 5:
        claiming(address, "x")
    assert [claiming("203.0.113.1", browser=each) for each in (his, hers)] == [429, 302]
    assert [claiming(f"192.0.2.{each}", "x", browser=hers) for each in range(5)][-2:] == [200, 429]


def test_guesses_on_the_password_page_count_and_are_not_stored(carol):
    browser = pages_of("carol")
    form = {"current": "hush, a guess", "password": "hush, a new one", "again": "hush, a new one"}
    assert [browser.post("/account/password/", form).status_code for _ in range(5)][-2:] == [400, 429]
    assert "hush" not in str(list(AccessAttempt.objects.values()))


@pytest.mark.parametrize(
    ("proxies", "forwarded", "expected"),
    [
        (0, "198.51.100.1", "192.0.2.1"),
        (1, "203.0.113.9, 198.51.100.1", "198.51.100.1"),
        (2, "203.0.113.9, 198.51.100.1:4711, 192.0.2.7", "198.51.100.1"),
        (1, "[2001:db8::1:2]:4711", "2001:db8::"),
        (1, "nonsense", "192.0.2.1"),
        (3, "198.51.100.1", "192.0.2.1"),
    ],
)
def test_only_trusted_proxies_say_where_a_request_is_from(settings, proxies, forwarded, expected):
    settings.PROXIES = proxies
    request = RequestFactory().get("/", REMOTE_ADDR="192.0.2.1", HTTP_X_FORWARDED_FOR=forwarded)
    assert address_of(request) == expected


BEHIND_A_PROXY = """
from batchyard.cli.startup import set_up_django
set_up_django()
from django.test import Client
browser = Client(enforce_csrf_checks=True, headers={"Host": "localhost", "X-Forwarded-Proto": "https"})
page = browser.get("/login/", headers={"X-Forwarded-Host": "yard.example"})
cookie = page.cookies["batchyard_csrf"]
print(page.wsgi_request.build_absolute_uri(), cookie["secure"])
for origin in ("https://yard.example", "https://another.example"):
    form = {"csrfmiddlewaretoken": cookie.value}
    print(browser.post("/login/", form, headers={"Origin": origin}).status_code)
"""


def test_behind_a_proxy_cookies_are_secure_and_forms_come_from_the_public_address(tmp_path):
    def run(address):
        given = {"STATE": str(tmp_path), "PROXIES": "1", "PUBLIC_URL": address}
        environment = clean_environment() | {f"BATCHYARD_{name}": value for name, value in given.items()}
        return subprocess.run(
            [sys.executable, "-c", BEHIND_A_PROXY], env=environment, capture_output=True, text=True
        )

    assert run("https://Yard.example:443/").stdout.split() == [
        "https://yard.example/login/",
        "True",
        "200",
        "403",
    ]
    assert "BATCHYARD_PUBLIC_URL must have no path" in run("https://yard.example/batch").stderr
