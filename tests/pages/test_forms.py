"""What every form inherits on the server: it acts once, and it outlives a login."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import OperationalError, connection
from django.test import Client
from django.utils import timezone

from batchyard.accounts import tokens
from batchyard.accounts.models import Token, User
from batchyard.core import disk
from batchyard.jobs.models import Job
from batchyard_frontend import receipts
from batchyard_frontend.models import Receipt
from tests.support.manifests import job
from tests.support.teams import pages_of

TOKENS, GROUPS = "/account/tokens/", "/account/groups/"
BROWSER = {"Accept": "text/html", "Referer": f"http://testserver{GROUPS}?q=a"}


@pytest.fixture
def pages(api):
    return pages_of("admin")


def filled(pages, **fields):
    """A form on a page that was just loaded."""
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', pages.get(TOKENS).text)[1]
    return {"csrfmiddlewaretoken": token, **fields}


def with_same_cookies(pages, **options):
    other = Client(**options)
    other.cookies = deepcopy(pages.cookies)
    return other


def notes(answer):
    return [str(each) for each in answer.context["messages"]]


def secret_in(answer):
    return re.search(r'id="secret"[^>]*>([^<]+)', answer.text)[1]


@pytest.mark.parametrize("was_first_shown", [False, True])
def test_a_repeat_gets_the_first_answer_and_its_messages_once(pages, was_first_shown):
    form = filled(pages, username="carol")
    pages.post("/account/users/", form, follow=was_first_shown)
    second = pages.post("/account/users/", form, follow=True)
    assert notes(second) == ["The user carol is created."]
    assert notes(pages.get(TOKENS)) == []


def test_a_poll_leaves_messages_for_the_next_page(pages):
    pages.post("/account/users/", {"username": "carol"})
    pages.get("/jobs/", headers={"HX-Request": "true"})
    assert "The user carol is created." in pages.get(TOKENS).text


def test_a_form_from_a_new_page_or_with_other_values_acts_again(pages):
    fields = {"image": "trainer", "command": "train", "queue": "default"}
    form = filled(pages, **fields)
    sent = [form, form, form | {"command": "test"}, filled(pages, **fields)]
    addresses = [pages.post("/submit/", each)["Location"] for each in sent]
    assert (addresses[0] == addresses[1], len(set(addresses)), Job.objects.count()) == (True, 3, 3)


def test_another_file_is_another_form(pages):
    form = filled(pages, load="", manifests="")
    for text in ("kind: first", "kind: other"):
        file = SimpleUploadedFile("job.yaml", text.encode())
        assert text in pages.post("/submit/yaml/", form | {"file": file}).text


def test_a_check_by_htmx_is_answered_anew(pages):
    pages.post("/submit/yaml/", filled(pages, check=1, manifests=""), headers={"HX-Request": "true"})
    assert not Receipt.objects.exists()


def test_a_token_is_shown_again_only_to_its_sender_and_is_not_stored(pages):
    form = filled(pages, name="laptop", days="7")
    first, second = pages.post(TOKENS, form), pages.post(TOKENS, form)
    assert (secret := secret_in(first)) == secret_in(second)
    assert first["Content-Security-Policy"] == second["Content-Security-Policy"]
    assert secret.encode() not in bytes(Receipt.objects.get().answer)
    assert secret not in str([each.get_decoded() for each in Session.objects.all()])

    copy, stranger = with_same_cookies(pages), pages_of(User.objects.create(username="carol").username)
    stranger.cookies["batchyard_csrf"] = pages.cookies["batchyard_csrf"].value
    assert secret not in stranger.post(TOKENS, form, follow=True).text
    pages.post("/logout/")
    assert copy.post(TOKENS, form)["Location"].startswith("/login/")


def test_a_repeated_change_of_password_stays_logged_in(api):
    User.objects.create_user("carol", password="the old password")
    pages = pages_of("carol")
    form = filled(pages, current="the old password", password="a newer password", again="a newer password")
    with_same_cookies(pages).post("/account/password/", form)  # the browser drops this answer's cookie
    [note] = notes(pages.post("/account/password/", form, follow=True))
    assert note.startswith("Your password is changed")


@pytest.mark.django_db(transaction=True)
def test_a_repeat_waits_for_a_first_that_is_still_running(pages, monkeypatch):
    is_waiting, create = threading.Event(), tokens.create_token
    monkeypatch.setattr(receipts, "sleep", lambda seconds: is_waiting.set())
    monkeypatch.setattr(tokens, "create_token", lambda *given: is_waiting.wait(30) and create(*given))
    form = filled(pages, name="laptop", days="7")

    def send(client):
        try:
            return secret_in(client.post(TOKENS, form))
        finally:
            connection.close()

    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(send, [pages, with_same_cookies(pages)]))) == 1
    assert (is_waiting.is_set(), Token.objects.filter(name="laptop").count()) == (True, 1)


def test_after_a_crash_a_repeat_says_so_and_a_new_form_works(pages):
    pages.post(GROUPS, form := filled(pages, name="first"))
    Receipt.objects.update(answer=None, created_at=timezone.now() - receipts.LONGEST_WAIT)
    [note] = notes(pages.post(GROUPS, form, headers=BROWSER, follow=True))
    assert "its result is not known" in note
    assert pages.post(GROUPS, filled(pages, name="second"))["Location"] != BROWSER["Referer"]


def test_receipts_are_bounded_and_expire(pages, monkeypatch):
    monkeypatch.setattr(receipts, "MOST_PER_USER", 3)
    form = filled(pages)
    for number in range(5):
        pages.post(GROUPS, form | {"name": f"group-{number}"})
    assert Receipt.objects.count() == 3
    Receipt.objects.update(created_at=timezone.now() - receipts.LIFE - timedelta(seconds=1))
    assert pages.post(GROUPS, form | {"name": "group-4"}).status_code == 400  # it exists
    assert Receipt.objects.count() == 1


@pytest.mark.parametrize("is_full", [True, False])
def test_only_a_full_disk_lets_a_form_act_without_a_receipt(api, pages, monkeypatch, is_full):
    def fail(*arguments, **options):
        raise OperationalError("disk I/O error")

    job_id, form = api.submit(job()), filled(pages, command="delete")
    monkeypatch.setattr(disk, "_space", lambda folder: (0 if is_full else 2**30, 2**30))
    monkeypatch.setattr(Receipt, "save", fail)
    assert pages.post(f"/jobs/{job_id}/command/", form).status_code == (302 if is_full else 503)
    assert api.send("GET", f"jobs/{job_id}/").status == (404 if is_full else 200)


@pytest.mark.parametrize("lost", [["batchyard_session"], ["batchyard_session", "batchyard_csrf"]])
def test_after_an_ended_login_the_page_of_the_form_comes_next(pages, lost):
    form, browser = filled(pages), with_same_cookies(pages, enforce_csrf_checks=True)
    for name in lost:
        del browser.cookies[name]
    answer = browser.post("/account/tokens/1/revoke/", form, headers=BROWSER, follow=True)
    assert (answer.context["next"], "nothing was done" in answer.text) == (f"{GROUPS}?q=a", True)
    assert not Receipt.objects.exists()


def test_a_form_from_an_earlier_login_is_shown_again_unless_another_site_sent_it(pages):
    form, browser = filled(pages, name="late"), with_same_cookies(pages, enforce_csrf_checks=True)
    browser.cookies["batchyard_csrf"] = "a" * 32
    answer = browser.post(GROUPS, form, headers=BROWSER, follow=True)
    assert answer.redirect_chain == [(f"{GROUPS}?q=a", 302)]
    assert "nothing was done" in notes(answer)[0]
    for referer in ("https://example.com/", "http://testserver//example.com/"):
        assert browser.post(GROUPS, form, headers=BROWSER | {"Referer": referer}).status_code == 403
